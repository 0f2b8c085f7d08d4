"""Stacked frames against Gymnasium's wrapper: in memories, Reverb, the policy and its export."""

import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers import py_driver
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy

from tests.helpers import LAST, linear
from tfa_ext import InputError, environments, networks, presets, replay
from tfa_ext._files import replay_pieces
from tfa_ext.agents.batches import BatchReader
from tfa_ext.config.reader import Config
from tfa_ext.train import Trainer, UpdateSchedule, export_policy

FRAMES = 3


class Counting(gymnasium.Env):
    """Every observation is new. Episodes last one to six steps, and end in either way."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = self.np_random.integers(1, 7)
        return self._seen(), {"action_mask": [1, 1]}

    def step(self, action):
        self._left -= 1
        is_over, is_true = not self._left, self.np_random.random() < 0.5
        return self._seen(), 1.0, is_over and is_true, is_over, {"action_mask": [1, 1]}

    def _seen(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)


def stacked(task):
    return gymnasium.wrappers.FrameStackObservation(task, FRAMES)


def true_stacks(steps):
    """What the wrapper gives, by the newest frame."""
    task = environments.load(Counting, batch_size=2, seed=0, wrappers=[stacked])
    seen = [task.reset(), *(task.step(np.int64([0, 0])) for _ in range(steps + 1))]
    return {x[-1].tobytes(): x for step in seen for x in step.observation["observation"]}


def agent_for(preset, task, **options):
    preprocessing = networks.Preprocessing(frames=FRAMES)
    specs = task.time_step_spec(), task.action_spec()
    return preset(*specs, network=linear(), preprocessing=preprocessing, seed=0, **options)


def in_reverb():
    pytest.importorskip("reverb")
    return {"store": replay.ReverbStore()}


MEMORIES = {
    "uniform": (presets.dqn, dict),
    "a ring that has wrapped": (presets.dqn, lambda: {"memory": replay.UniformMemory(101)}),
    "priorities": (presets.dqn, lambda: {"memory": replay.PrioritizedMemory()}),
    "reverb": (presets.dqn, in_reverb),
    "rows": (presets.ppo, lambda: {"unit": "rows"}),
    "timesteps": (presets.ppo, lambda: {"unit": "timesteps"}),
    "episodes": (presets.ppo, lambda: {"unit": "episodes"}),
}


@pytest.mark.parametrize("name", MEMORIES)
def test_sampled_stacks_are_those_of_gymnasiums_wrapper(name):
    preset, options = MEMORIES[name]
    task = environments.load(Counting, batch_size=2, seed=0)
    agent = agent_for(preset, task, **({"horizon": 2} if preset is presets.dqn else {}))
    schedule = UpdateSchedule(agent, frequency="never", **options())
    policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True, batch_time_steps=False)
    now, state = task.reset(), policy.get_initial_state(2)
    truth, reader = true_stacks(300), BatchReader(agent.networks, agent.preprocessing, agent.needs)
    for steps in (12, 288):  # The first batch begins with the very first row.
        for _ in range(steps):
            action = policy.action(now, state)
            now, before, state = task.step(action.action), now, action.state
            schedule(py_driver.trajectory.from_transition(before, action, now))
        size = 500 if preset is presets.dqn else 2 if name == "episodes" else 11
        rows = schedule.collected.unpack(schedule.memory.sample(size, 1, None).rows[0])
        batch = reader.read(tf.nest.map_structure(tf.constant, rows)).during(FRAMES - 1, None)
        is_padding = (rows.step_type[:, :-1] == LAST) & (rows.step_type[:, 1:] == LAST)
        stacks = batch.steps.observation.numpy()[~is_padding[:, FRAMES - 2 :]]
        assert len(stacks) > 3 and rows.observation["observation"].shape[2:] == (2,)
        np.testing.assert_array_equal(stacks, [truth[x[-1].tobytes()] for x in stacks])
    schedule.memory.close()


def test_reverb_holds_each_frame_once(tmp_path):
    class Noise(Counting):
        observation_space = gymnasium.spaces.Box(0, 255, (4000,), np.uint8)

        def _seen(self):
            return self.np_random.integers(256, size=4000, dtype=np.uint8)

    agent = functools.partial(
        presets.dqn, network=linear(), preprocessing=networks.Preprocessing(frames=4)
    )
    schedule = functools.partial(UpdateSchedule, frequency="never", **in_reverb())
    result = Trainer(
        tmp_path, Noise, agent, schedule, steps=700, eval_interval=0, progress=False
    ).run()
    saves = [
        sum(x.stat().st_size for x in folder.iterdir())
        for folder in (tmp_path / "replay").iterdir()
    ]
    rows = result["env_steps"] * 4.5 / 3.5  # With the final observations.
    assert 0.9 < max(saves) / (4000 * rows) < 1.25


def test_frames_give_the_update_and_the_export_of_a_stacked_task(tmp_path):
    plain, wrapped = (environments.load(Counting, seed=0, wrappers=x) for x in ([], [stacked]))
    agents = [
        presets.dqn(
            x.time_step_spec(),
            x.action_spec(),
            preprocessing=networks.Preprocessing(None, None, True, n),
            network=linear(),
            seed=0,
        )
        for x, n in ((plain, FRAMES), (wrapped, 1))
    ]
    for task, agent, first in zip((plain, wrapped), agents, (0, FRAMES - 1)):
        rows, policy = [], PyTFEagerPolicy(agent.policy, True, batch_time_steps=False)
        py_driver.PyDriver(task, policy, [rows.append], max_steps=40).run(
            task.reset(), policy.get_initial_state(1)
        )
        windows = [
            tf.nest.map_structure(lambda *x: np.concatenate(x), *rows[i + first : i + FRAMES + 1])
            for i in range(30)
        ]
        agent.train(tf.nest.map_structure(lambda *x: np.stack(x), *windows), np.linspace(0, 1, 30))
    for ours, theirs in zip(*(agent.named_variables().values() for agent in agents)):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    said = export_policy(agents[0], tmp_path, plain, ["onnx", "tflite"])
    export, (task, other) = tf.saved_model.load(str(tmp_path)), (Counting(), stacked(Counting()))
    actions = []
    for seed in range(12):
        frame, stack, state = (
            task.reset(seed=seed)[0],
            other.reset(seed=seed)[0],
            export.initial_state(1),
        )
        for _ in range(4):
            action, state = export.act(frame[None], np.bool_([[1, 1]]), state)
            seen = {"observation": stack[None], "action_mask": np.bool_([[1, 1]])}
            wanted = agents[1].policy.action(wrapped.reset()._replace(observation=seen)).action
            actions.append((int(action[0]), int(wanted[0])))
            frame, stack = task.step(0)[0], other.step(0)[0]
    assert set(actions) == {(0, 0), (1, 1)}
    assert "policy.onnx" in said and "policy.tflite" in said


def test_a_recordings_first_steps_are_drawn_too():
    task, rows = environments.load(Counting, seed=0), []
    agent = agent_for(presets.dqn, task)
    policy = PyTFEagerPolicy(agent.policy, True, batch_time_steps=False)
    py_driver.PyDriver(task, policy, [rows.append], max_episodes=1).run(
        task.reset(), policy.get_initial_state(1)
    )
    schedule = UpdateSchedule(agent)
    schedule.experience(tf.nest.map_structure(lambda *x: np.concatenate(x), *rows))
    drawn = schedule.memory.sample(200, 1, None).rows["observation_1"][0, :, FRAMES - 1, 0]
    assert set(drawn) == {row.observation["observation"][0, 0] for row in rows[:-1]}


@pytest.mark.slow
def test_a_large_replay_is_saved_in_pieces_that_checkpoints_share(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(replay_pieces, "PIECE_BYTES", 2048)

    def run(name, steps):
        agent = functools.partial(agent_for, presets.dqn)(environments.load(Counting))
        schedule = UpdateSchedule(agent, replay.UniformMemory(1000), batch_size=8, frequency=50)
        options = {"eval_interval": 0, "eval_episodes": 1, "progress": False}
        trainer = Trainer(tmp_path / name, Counting, agent, schedule, steps=steps, **options)
        trainer.run()
        return trainer

    def pieces():
        return {x.name: x.stat().st_mtime_ns for x in (tmp_path / "a/checkpoints/pieces").iterdir()}

    run("a", 1000)
    before = pieces()
    run("a", 1050)
    new = pieces().items() - before.items()
    assert len(before) > 15 and 0 < len(new) < len(before) / 3
    newest = max(pieces(), key=pieces().get)
    (tmp_path / "a/checkpoints/pieces" / newest).write_bytes(b"")
    resumed, whole = run("a", 2000), run("b", 2000)
    assert "is damaged" in caplog.text and len(pieces()) < 2.1 * len(before)
    for a, b in zip(*(x.agent.named_variables().values() for x in (resumed, whole))):
        np.testing.assert_array_equal(a, b)
    monkeypatch.undo()
    memories = [x.schedule.memory.get_state()["rows"] for x in (resumed, whole)]
    np.testing.assert_array_equal(*memories)


def test_piece_names_follow_every_change_of_a_ring(monkeypatch):
    monkeypatch.setattr(replay_pieces, "PIECE_BYTES", 100)
    task = environments.load(Counting, batch_size=2, seed=0)
    schedule = UpdateSchedule(agent_for(presets.dqn, task), replay.UniformMemory(97))
    random = np.random.default_rng(0)
    for _ in range(200):
        rows = np.zeros(random.integers(1, [9, 4]), schedule.collected.dtype)
        rows["step_type"], rows["next_step_type"] = random.integers(3, size=(2, *rows.shape))
        rows["reward"] = random.random(rows.shape)
        schedule.memory.add(rows, random.random() < 0.3)
        saved = schedule.memory.get_state()["rows"]
        if isinstance(saved, replay_pieces.Pieces):
            assert saved.names == replay_pieces.PieceNames().pieces_of(saved.vector).names
    assert isinstance(saved, replay_pieces.Pieces)


def test_an_atari_game_is_whole_sticky_and_can_be_replayed():
    Config(["dqn_atari.gin"]).apply()
    first, second = (environments.load("ALE/Breakout-v5", batch_size=1, seed=0) for _ in range(2))
    actions, ends = np.random.default_rng(0).integers(4, size=(400, 1)), []
    assert first.reset().observation.shape == (1, 84, 84)
    for action in actions[:350]:
        if first.step(action).is_last():
            ends += first.take_endings()
    assert ends and all(info["lives"] == 0 for _, info in ends)
    assert first.task_method("get_wrapper_attr")("repeat_action_probability") == 0.25
    second.set_state(first.get_state())
    for action in actions[350:]:
        np.testing.assert_array_equal(
            first.step(action).observation, second.step(action).observation
        )
    with pytest.raises(InputError, match="no Atari game"):
        environments.load("CartPole-v1", env_kwargs=None)
