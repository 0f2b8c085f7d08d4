"""What a task returns is stored as it is, or refused."""

import warnings

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_array_equal
from tf_agents.environments import py_environment
from tf_agents.specs import array_spec
from tf_agents.trajectories import time_step as ts

from tests.helpers import choices, experience, make_agent
from tests.toys import Toy
from tfa_ext import InputError
from tfa_ext.environments import load
from tfa_ext.environments.adapters import as_batched
from tfa_ext.objectives import Imitation

BYTES = spaces.Box(0, 255, (3,), np.uint8)


class Shows(Toy):
    """Its first observation is a fair one, and `value` comes with the first step."""

    def __init__(self, space, value):
        self.observation_space, self.value = space, value

    def see(self):
        return self.value if self.age else self.observation_space.sample(), {}

    def pay(self, action):
        return 0.0, False


class ShowsToTFAgents(py_environment.PyEnvironment):
    def __init__(self, space, value):
        super().__init__()
        self._spec, self.value = load(lambda: Shows(space, value)).observation_spec(), value
        self.first = space.sample()

    def observation_spec(self):
        return self._spec

    def action_spec(self):
        return array_spec.BoundedArraySpec((), np.int64, 0, 1)

    def _reset(self):
        return ts.restart(self.first)

    def _step(self, action):
        return ts.transition(self.value, 0.0)


def second_observation(make):
    environment = as_batched(make(), 0)
    environment.reset()
    return environment.step(np.zeros(environment.batch_size, np.int64)).observation


@pytest.mark.parametrize("kind", [Shows, ShowsToTFAgents])
@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Discrete(4), 7, "gave 7 as its observation.*from 0 to 3"),
        (spaces.Discrete(4, start=1), 0, "gave 0"),
        (spaces.Discrete(4), 1.5, "gave 1.5"),
        (spaces.MultiDiscrete([3, 2]), [0, 2], "gave 2"),
        (spaces.Box(0, 10, (2,), int), [3, 20], "gave 20"),
        (BYTES, np.array([0.7, -1.5, 300.2]), "gave 0.7.*uint8"),
        (BYTES, np.array([1, 2, 300]), "gave 300"),
        (spaces.Box(0, 1, (2,), bool), [0, 2], "gave 2"),
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2)), r"shape \(3, 2\)"),
        (spaces.Box(0, 1, (1,)), [1j], "gave 1j"),
        (spaces.Box(0, 1, (1,)), ["0.5"], "gave '0.5'"),
        (spaces.Dict(a=BYTES, b=BYTES), {"a": np.zeros(3, "u1")}, "'b'"),
        (spaces.Tuple([BYTES]), (np.zeros(3, "u1"),) * 2, "Tuple of 1|structure"),
    ],
)
def test_a_value_that_would_be_changed_or_lost_is_refused(kind, space, value, message):
    with pytest.raises(InputError, match=message):
        second_observation(lambda: kind(space, value))


@pytest.mark.parametrize("kind", [Shows, ShowsToTFAgents])
@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Box(0, 1, (2,)), np.array([0.1, 1.01])),
        (spaces.Box(0, 1, (2, 1)), np.float32([[0.5, 1]])),
        (spaces.Box(0, 1, (1,)), 0.25),
        (spaces.Discrete(4), np.array([3.0])),
        (BYTES, [0, 7.0, 255]),
        (spaces.Box(0, 10**6, (2,), int), [0, 10**7]),
    ],
)
def test_a_harmless_difference_is_accepted_in_silence(kind, space, value, caplog):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        seen = second_observation(lambda: kind(space, value))
    assert seen.dtype == space.dtype and not caplog.records
    assert_array_equal(seen, np.array(value, space.dtype).reshape(1, *space.shape))


def test_training_refuses_a_category_that_came_by_another_way():
    with pytest.raises(InputError, match="category outside"):
        make_agent(choices(3), objective=Imitation(), jit_compile=True).train(
            experience([0], np.int32([7, 0]))
        )


def masking(*masks, actions=Toy.action_space):
    class Masking(Toy):
        action_space = actions

        def see(self):
            return np.ones(1, "f"), {} if masks[self.age] is None else {
                "action_mask": masks[self.age]
            }

        def pay(self, action):
            return 0.0, False

    return Masking


@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ((None, [1, 0]), "not with the first reset"),
        (([1, 0], None), "not with step"),
        (([1, 0], [1]), "an entry for every action"),
        (([1, 0], [0, -np.inf]), "0 for forbidden"),
    ],
)
def test_a_mask_that_comes_and_goes_is_refused(masks, message, is_vector):
    task = masking(*masks)
    with pytest.raises(InputError, match=message):
        second_observation(lambda: gymnasium.vector.SyncVectorEnv([task]) if is_vector else task())


class NoSeed(Toy):
    def reset(self):
        return np.ones(1, np.float32)


class NoInfo(Toy):
    observation_space = spaces.Box(0, 1, (2,))

    def reset(self, seed=None, options=None):
        return np.ones(2, np.float32)


class FourValues(Toy):
    def step(self, action):
        return np.ones(1, np.float32), 0.0, False, {}


class NotGymnasium:
    def step(self, action):
        raise NotImplementedError


@pytest.mark.parametrize("task", [NoSeed, NoInfo, FourValues, NotGymnasium])
def test_old_gym_is_refused_with_the_wrapper_that_converts_it(task):
    name = f"Old{task.__name__}-v0"
    gymnasium.register(name, task, max_episode_steps=9)
    ways = [task, lambda: load(task), lambda: load(name)]
    if task is not NotGymnasium:
        ways += [lambda: gymnasium.make(name), lambda: gymnasium.vector.SyncVectorEnv([task])]
    for make in ways:
        with pytest.raises(InputError, match="GymV21CompatibilityV0"):
            second_observation(make)


def test_a_users_own_error_is_left_as_it_is():
    class Broken(Toy):
        def pay(self, action):
            _, _ = [1]

    with pytest.raises(ValueError, match="unpack") as caught:
        second_observation(Broken)
    assert not isinstance(caught.value, InputError)


def test_a_task_with_a_random_state_plays_and_resumes():
    class Legacy(Toy):
        def reset(self, *, seed=None, options=None):
            if seed is not None:
                self.np_random = np.random.RandomState(seed)
            return super().reset()

        def see(self):
            return np.float32([self.np_random.rand()]), {}

        def pay(self, action):
            return 0.0, self.age == 2

    first, second, action = load(Legacy, seed=0), load(Legacy, seed=1), np.zeros(1, int)
    first.reset()
    for _ in range(9):
        first.step(action)
    second.set_state(first.get_state())
    for _ in range(9):
        tf.nest.map_structure(assert_array_equal, first.step(action), second.step(action))


def test_one_task_cannot_stand_for_a_whole_batch():
    task = Toy()
    with pytest.raises(InputError, match="same environment twice"):
        load(lambda: task, batch_size=2)
