import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.environments import utils
from tf_agents.specs import array_spec

from tests import toys
from tests.helpers import FIRST, LAST, MID, start
from tfa_ext import InputError
from tfa_ext.environments import CompiledCartPole, load

SPACES = [
    spaces.Box(-2, 3, (2, 3), np.float64),
    spaces.Box(0, 255, (4,), np.uint8),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([3, 2], start=[1, -4]),
    spaces.MultiBinary(3),
    spaces.Dict(
        b=spaces.Discrete(2), a=spaces.Tuple([spaces.Box(0, 1, ()), spaces.MultiBinary(2)])
    ),
]


class Echo(toys.Toy):
    def __init__(self, space):
        self.observation_space = self.action_space = space
        self.last = space.sample()

    def see(self):
        return self.last, {}

    def pay(self, action):
        self.last = action
        return 0.0, False


def play(environment, steps):
    history = [environment.reset()]
    for t in range(steps):
        history.append(environment.step(np.full(environment.batch_size, t % 5 % 2)))
    return tf.nest.map_structure(lambda *leaves: np.stack(leaves), *history)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_every_space_makes_the_round_trip(space):
    environment = load(lambda: Echo(space), batch_size=3, seed=0)
    environment.reset()
    action = tf.nest.map_structure(lambda *x: np.stack(x), *(space.sample() for _ in range(3)))
    seen = environment.step(action).observation
    tf.nest.map_structure(assert_array_equal, seen, action)
    one = tf.nest.map_structure(lambda x: x[0], seen)
    assert array_spec.check_arrays_nest(one, environment.observation_spec())


def test_passes_the_stock_validation():
    utils.validate_py_environment(load("CartPole-v1", seed=0), episodes=2)


def test_a_time_limit_differs_from_a_true_end_and_both_keep_the_final_observation():
    trap = load("tests.toys:TimeLimitTrap-v0", batch_size=2)
    trap.reset()
    for _ in range(4):
        trap.step(np.array([0, 0]))
    last = trap.step(np.array([0, 1]))
    assert (last.step_type.tolist(), last.discount.tolist()) == ([LAST, LAST], [1, 0])
    steps = play(load("CartPole-v1", seed=0), 100)
    end = np.argmax(steps.step_type == LAST)
    assert steps.step_type[end - 1 : end + 2, 0].tolist() == [MID, LAST, FIRST]
    assert abs(steps.observation[end, 0, 2]) > 0.2 > abs(steps.observation[end + 1, 0, 2])


class ByMethod(toys.Toy):
    def action_masks(self):
        return [False, True]


class ByInfo(toys.Toy):
    def see(self):
        return np.ones(1, np.float32), {"action_mask": np.int8([0, 1])}


class ByEntry(toys.Toy):
    observation_space = spaces.Dict(x=spaces.Discrete(2), action_mask=spaces.MultiBinary(2))

    def see(self):
        return {"x": 0, "action_mask": np.int8([0, 1])}, {}


@pytest.mark.parametrize("task", [ByMethod, ByInfo, ByEntry])
def test_finds_the_mask(task):
    environment = load(task, wrappers=[gymnasium.wrappers.RecordEpisodeStatistics])
    assert environment.reset().observation["action_mask"].tolist() == [[0, 1]]


def test_copies_are_seeded_apart_and_repeatably():
    a, b, c = (load("CartPole-v1", batch_size=2, seed=s).reset().observation for s in (1, 1, 2))
    assert_array_equal(a, b)
    assert len(np.unique([a, c])) == 16


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("CartPol-v1", {}, "Did you mean 'CartPole-v1'"),
        ("nowhere:Task-v0", {}, "No module named 'nowhere'"),
        ("CartPole-v1", {"env_kwargs": {"mass": 1}}, "mass"),
        (lambda: Echo(spaces.Text(3)), {}, "no fixed shape"),
    ],
)
def test_bad_input_is_named(name, options, message):
    with pytest.raises(InputError, match=message):
        load(name, **options)


def test_workers_give_the_same_steps_as_one_process():
    alone, shared = (load("Taxi-v3", batch_size=3, seed=0, workers=n) for n in (0, 2))
    tf.nest.map_structure(assert_array_equal, play(alone, 220), play(shared, 220))
    shared.close()


def test_workers_end_when_their_parent_is_killed():
    script = (
        "import functools, time\n"
        "from tfa_ext._gym import tasks, workers\n"
        "make = functools.partial(tasks.make_task, 'CartPole-v1', {}, ())\n"
        "batch = workers.WorkerTasks(make, [0, 1], False, 2)\n"
        "print(*(p.pid for p in batch._processes), flush=True)\n"
        "time.sleep(60)"
    )
    parent = start("-c", script)
    states = [Path(f"/proc/{pid}/cmdline") for pid in parent.stdout.readline().split()]
    assert [b"workers" in path.read_bytes() for path in states] == [True, True]
    os.kill(parent.pid, signal.SIGKILL)
    parent.communicate(timeout=20)  # The workers hold the same pipes open for as long as they live.
    time.sleep(0.2)
    assert not any(path.exists() and path.read_bytes() for path in states)


def test_a_vector_environment_gives_the_same_kind_of_steps():
    steps = play(load(gymnasium.make_vec("CartPole-v1", 2, "sync"), seed=0), 150)
    ends = steps.step_type[:-1] == LAST
    assert ends.sum() > 3
    assert_array_equal(steps.step_type[1:] == FIRST, ends)
    assert_array_equal(steps.reward[1:], ~ends)
    assert_array_equal(steps.discount[:-1], ~ends)


def test_the_compiled_cartpole_follows_gymnasium_step_for_step():
    ours, theirs = CompiledCartPole(1, seed=0), gymnasium.make("CartPole-v1")
    step, random, lengths = tf.function(ours.step, jit_compile=True), np.random.default_rng(0), []
    now = ours.reset()
    for balances in (False, False, False, True):
        assert now.is_first() and np.abs(now.observation).max() <= 0.05
        theirs.reset()
        lengths.append(0)
        while not now.is_last():
            theirs.unwrapped.state = state = now.observation.numpy()[0].astype(float)
            action = int(state @ [0.1, 0.3, 3, 1] > 0) if balances else int(random.integers(2))
            now, lengths[-1] = step(tf.constant([action], tf.int64)), lengths[-1] + 1
            seen, reward, terminated, truncated, _ = theirs.step(action)
            assert_allclose(now.observation[0], seen, atol=1e-5)
            assert (now.reward, now.discount) == (reward, 1 - terminated)
            assert now.is_last() == (terminated or truncated)
        now = step(tf.constant([0], tf.int64))
    assert max(lengths[:3]) < 100 and lengths[3] == 500
