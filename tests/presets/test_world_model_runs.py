"""`planet` and `dreamer` as ordinary presets, and the tasks that they are usually given."""

import functools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from benchmarks.play import Control, play
from tests import toys
from tests.helpers import linear, run, slow
from tests.networks.test_world_model import small
from tests.runs.test_resume import Crash, crash_after, final_state
from tests.runs.test_stored_runs import assert_acts_as_the_export
from tfa_ext import InputError, presets, scalarizers
from tfa_ext.environments import load
from tfa_ext.evaluation import beliefs
from tfa_ext.train import Trainer, UpdateSchedule, load_run, record


def trainer(folder, preset, task, steps=120, own=None, start=40, **options):
    def agent(time_step_spec, action_spec, seed):
        sizes = {"model": small(), "trained_steps": 4, "horizon": 3, **(own() if own else {})}
        return preset(time_step_spec, action_spec, seed=seed, **sizes)

    schedule = functools.partial(UpdateSchedule, batch_size=8, frequency=4, start=start)
    options = {"progress": False, "eval_episodes": 2, "eval_interval": 0, **options}
    return Trainer(folder, task, agent, schedule, steps=steps, **options)


@pytest.mark.parametrize("preset", [slow(presets.planet), presets.dreamer])
def test_a_run_resumes_exactly_and_everything_acts_as_its_policy(preset, tmp_path, monkeypatch):
    monkeypatch.setattr("tfa_ext.train.runner._LARGEST_SAVING_SHARE", 1e9)
    make = functools.partial(trainer, preset=preset, task="Pendulum-v1", eval_step_cap=10)
    rows, variables = final_state(make(tmp_path / "whole"))
    with pytest.raises(Crash):
        make(tmp_path / "run", checkpoint_seconds=0, callbacks=[crash_after(80)]).run()
    resumed = final_state(made := make(tmp_path / "run"))
    assert resumed[0] == rows
    tf.nest.map_structure(assert_array_equal, resumed[1], variables)
    assert_acts_as_the_export(made, tmp_path / "run/policy")

    record("Pendulum-v1", tmp_path / "logs.npz", 1, made.agent, step_cap=4)
    logs, loaded = np.load(tmp_path / "logs.npz"), load_run(tmp_path / "run", agent=made.agent)
    state = loaded.initial_state(1)
    for seen, recorded in zip(logs["observations"], logs["actions"]):
        action, state = loaded.act(observation=seen[np.newaxis], state=state)
        assert_allclose(action[0], recorded, atol=1e-4)


class Mixed(toys.MixedActions):
    """With an image, a category and a mask too."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (3, 8, 8), np.uint8), wanted=toys.MixedActions.observation_space
    )

    def see(self):
        seen = {"image": np.full((3, 8, 8), 9, np.uint8), "wanted": super().see()[0]}
        return seen, {"action_mask": {"parts": np.bool_([1, 0, 1, 1, 1])}}

    def pay(self, action):
        assert action["parts"][0] != 1
        return super().pay(action)[0], self.age == 5


def keras_parts():
    dense = [tf.keras.Sequential([tf.keras.layers.Dense(4, "relu")]) for _ in range(3)]
    return dict(zip(("model", "network", "critic"), dense))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "task", "own"),
    [
        (presets.dreamer, Mixed, None),
        (presets.planet, Mixed, None),
        (presets.dreamer, "CartPole-v1", keras_parts),
    ],
)
def test_they_take_what_users_bring(preset, task, own, tmp_path):
    made = trainer(tmp_path, preset, functools.partial(load, task), own=own)
    before = {name: x.numpy() for name, x in made.agent.named_variables().items()}
    made.run()
    kernels = {k: x for k, x in made.agent.named_variables().items() if k.endswith("kernel")}
    assert len(kernels) > 12 and all((before[k] != x).numpy().any() for k, x in kernels.items())
    beliefs.draw(made.agent, load(task), tmp_path / "imagined.png", 0)
    assert np.ptp(Image.open(tmp_path / "imagined.png")) == 255


class TwoPrizes(toys.Toy):
    """Each action pays one of two objectives."""

    reward_space = spaces.Box(0, 1, (2,))

    def pay(self, action):
        return np.eye(2)[action], self.age == 2


@pytest.mark.slow
@pytest.mark.parametrize("preset", [presets.dreamer, presets.planet])
def test_the_scalarizer_applies_to_imagined_rewards(preset, tmp_path):
    def own():
        rate = "model_learning_rate" if preset is presets.dreamer else "learning_rate"
        return {"scalarizer": scalarizers.LinearUtility(), rate: 0.01}

    trainer(tmp_path, preset, functools.partial(load, TwoPrizes), 1000, own).run()
    policy, preference = tf.saved_model.load(str(tmp_path / "policy")), np.float32([[0.8, 0.2]])
    action, _ = policy.act(
        observation=np.ones((2, 1), np.float32),
        state=policy.initial_state(2),
        preference=np.concatenate([preference, preference[:, ::-1]]),
        reward=np.zeros((2, 2), np.float32),
    )
    assert_array_equal(action, [0, 1])


def test_constraints_logs_and_drawing_without_a_model_are_refused(tmp_path):
    task, limit = load(TwoPrizes), scalarizers.ConstrainedUtility(at_least={"1": 1.0})
    with pytest.raises(InputError, match="constraints"):
        presets.dreamer(task.time_step_spec(), task.action_spec(), scalarizer=limit)
    record("CartPole-v1", tmp_path / "logs.npz", 3)
    with pytest.raises(InputError, match="no recurrent state"):
        trainer(tmp_path / "run", presets.dreamer, "CartPole-v1", data=tmp_path / "logs.npz")
    task = load("CartPole-v1")
    agent = presets.vpg(task.time_step_spec(), task.action_spec(), network=linear())
    with pytest.raises(InputError, match="planet or dreamer"):
        beliefs.draw(agent, task, tmp_path / "imagined.png", 0)


@pytest.mark.slow
def test_dreamer_recalls_from_reverbs_sequences(tmp_path):
    pytest.importorskip("reverb")
    files, task = ("--gin_file=dreamer.gin", "--gin_file=reverb.gin"), "tests.toys:Recall-v0"
    run("-m", "tfa_ext", "train", *files, f"--env={task}", "--steps=4000", f"--root_dir={tmp_path}")
    assert play(str(tmp_path / "policy"), task).mean() == 1


class Counting(toys.Toy):
    """Pays [1, age] in one array. The mask changes at step 4, and the episode ends at step 8."""

    reward_space, paid = spaces.Box(0, 9, (2,)), np.ones(2)

    def see(self):
        return np.float32([self.age / 10]), {"action_mask": np.bool_([self.age < 4, True])}

    def pay(self, action):
        self.paid[1] = self.age
        return self.paid, self.age == 7


def test_a_repeat_sums_rewards_and_stops_at_a_new_mask_and_at_the_end():
    task = load(Counting, action_repeat=3)
    task.reset()
    steps = [task.step(np.array([1])) for _ in range(4)]
    assert_array_equal([step.reward[0] for step in steps], [[3, 3], [1, 3], [3, 15], [1, 7]])
    assert steps[-1].is_last() and steps[-1].discount == 0


def test_a_control_task_is_the_suites_own_and_goes_on_from_a_saved_state():
    pytest.importorskip("dm_control")
    name = "dm_control/cartpole-swingup"
    ours, other = (load(name, seed=seed, action_repeat=8) for seed in (0, 1))
    ours.reset()
    suites, action = Control(name), np.float32([[0.5]])
    suites.reset(0)
    with (physics := suites._task.physics).reset_context():
        physics.set_state(ours._tasks._envs[0].unwrapped._task.physics.get_state())
    for _ in range(20):
        step, steps = ours.step(action), [suites.step(action[0]) for _ in range(8)]
        assert_allclose(step.reward, sum(each[1] for each in steps), 1e-5)
        assert_allclose(step.observation["velocity"][0], steps[-1][0]["velocity"], 1e-5)
    other.set_state(pickle.loads(pickle.dumps(ours.get_state())))
    for _ in range(105):
        tf.nest.map_structure(assert_array_equal, step := ours.step(action), other.step(action))
    assert step.is_last() and step.discount == 1
    with pytest.raises(InputError, match="Did you mean 'dm_control/ball_in_cup-catch-v0'"):
        load("dm_control/cup-catch")


def test_a_control_task_that_cannot_be_drawn_says_what_to_set(monkeypatch):
    pytest.importorskip("dm_control")
    monkeypatch.setenv("MUJOCO_GL", "off")  # It is read on import, hence the new process.
    code = "from tfa_ext._gym.control import *; ControlTask('cartpole', 'swingup').render()"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "InputError: MuJoCo cannot draw" in ended.stderr
