"""Relabelled goals, rewards and ends, against a hand calculation."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.trajectory import Trajectory

from tests.helpers import FIRST, LAST, MID, choices, linear
from tfa_ext import InputError, presets
from tfa_ext.environments import load
from tfa_ext.replay import Hindsight, PrioritizedMemory, UniformMemory
from tfa_ext.replay.base import Window
from tfa_ext.replay.rows import RowFormat
from tfa_ext.train import UpdateSchedule

PLACE, WHOLE = tf.TensorSpec([1]), tf.TensorSpec([], tf.int32)
GOALS = {"achieved_goal": PLACE, "desired_goal": PLACE}
FORMAT = RowFormat(Trajectory(WHOLE, GOALS, choices(1), (), WHOLE, *[tf.TensorSpec([])] * 2))


def is_there(achieved, desired, info):
    return (achieved == desired).all(-1)


def reward(achieved, desired, info):
    return is_there(achieved, desired, info) - 1.0


def reward_of_one_step(achieved, desired, info):
    return -float(np.abs(achieved - desired).sum() > 0)


def episode(places, goal, last_discount):
    """A walk through `places`, with its boundary row."""
    count, places = len(places), np.float32(places)[:, np.newaxis]
    seen = {"achieved_goal": places, "desired_goal": np.full_like(places, goal)}
    types = np.int32([FIRST, *[MID] * (count - 2), LAST, FIRST])
    rewards = np.float32([*reward(places[1:], goal, {}), 0])
    discounts = np.float32([*[1] * (count - 2), last_discount, 1])
    row = Trajectory(types[:-1], seen, np.zeros(count, np.int32), (), types[1:], rewards, discounts)
    return FORMAT.pack(row)[:, np.newaxis]


def relabelled(episodes, hindsight, length=2, kind=UniformMemory):
    """The share of each outcome: (first place, goal, then reward and discount of each step)."""
    memory = kind(999)
    memory.build(FORMAT, Window(length), "timesteps", 0)
    hindsight.build(FORMAT, Window(length), None)
    for rows in episodes:
        memory.add(rows)
    stored = memory.get_state()["rows"].copy()
    sample = memory.sample(20_000, 1, None)
    hindsight(sample.rows[0], memory.episodes_of(sample))
    assert (memory.get_state()["rows"] == stored).all()
    rows, outcomes = FORMAT.unpack(sample.rows[0]), {}
    for i, types in enumerate(rows.step_type):
        count = [*types[:-1], LAST].index(LAST)
        place, goals = (
            rows.observation["achieved_goal"][i, 0, 0],
            rows.observation["desired_goal"][i, : count + 1, 0],
        )
        assert (
            len(set(goals)) == 1 and (rows.next_step_type[i, :count] == types[1 : count + 1]).all()
        )
        key = (place, goals[0], *np.stack([rows.reward[i], rows.discount[i]], 1)[:count].ravel())
        outcomes[key] = outcomes.get(key, 0) + 1 / 20_000
    return outcomes


def assert_shares(found, expected):
    assert found.keys() == expected.keys()
    assert_allclose([found[key] for key in expected], list(expected.values()), atol=0.012)


@pytest.mark.parametrize("function", [reward, reward_of_one_step])
@pytest.mark.parametrize("kind", [UniformMemory, PrioritizedMemory])
def test_goals_come_uniformly_from_later_in_the_same_episode(function, kind):
    episodes = [episode([0, 1, 2], 9, 1), episode([5, 6], 8, 1)]
    expected = {
        **{(place, goal, -1, 1): 1 / 12 for place, goal in ((0, 9), (1, 9), (5, 8))},
        (0, 1, 0, 1): 1 / 8,
        (0, 2, -1, 1): 1 / 8,
        (1, 2, 0, 1): 1 / 4,
        (5, 6, 0, 1): 1 / 4,
    }
    assert_shares(relabelled(episodes, Hindsight(0.75, function), kind=kind), expected)


def test_a_new_goal_ends_the_episode_where_it_is_reached_and_the_old_one_no_longer_does():
    # The first walk reaches its goal, 3, and the second falls off a cliff at 7.
    episodes = [episode([0, 1, 2, 3], 3, 0), episode([5, 6, 7], 9, 0), episode([0, 0], 9, 1)[:1]]
    expected = {
        (0, 1, 0, 0): 1 / 15,
        (0, 2, -1, 1, 0, 0): 1 / 15,
        (0, 3, -1, 1, -1, 1): 1 / 15,
        (1, 2, 0, 0): 1 / 10,
        (1, 3, -1, 1, 0, 0): 1 / 10,
        (2, 3, 0, 0): 1 / 5,
        (5, 6, 0, 0): 1 / 10,
        (5, 7, -1, 1, 0, 0): 1 / 10,
        (6, 7, 0, 0): 1 / 5,
    }
    assert_shares(relabelled(episodes, Hindsight(1.0, reward, is_there), 3), expected)


def test_an_end_stays_unless_only_the_old_goal_caused_it():
    def beyond(achieved, desired, info):
        """No later goal is passed, so no new end appears."""
        return (achieved > desired).all(-1)

    episodes = [episode([0, 4], 3, 0), episode([5, 7], 9, 0)]
    found = relabelled(episodes, Hindsight(1.0, reward, beyond))
    assert_shares(found, {(0, 4, 0, 1): 1 / 2, (5, 7, 0, 0): 1 / 2})


def test_a_long_episode_is_searched_to_its_end():
    found = relabelled(
        [episode(range(80), -1, 1), episode([500, 501], -1, 1)], Hindsight(1.0, reward)
    )
    assert all(place < goal <= (79 if place < 500 else 501) for place, goal, *_ in found)
    assert max(goal - place for place, goal, *_ in found) > 75


@pytest.mark.parametrize(
    ("episodes", "function", "message"),
    [
        ([episode([0, 1], 9, 1)], lambda *_: 5.0, "compute_reward gives"),
        ([episode([0, 1], 1, 0)], reward, "needs compute_terminated"),
        ([episode([0, 1], 9, 1)], lambda a, d, info: info["crashed"], "stores no info"),
    ],
)
def test_functions_that_do_not_explain_the_task_are_refused(episodes, function, message):
    with pytest.raises(InputError, match=message):
        relabelled(episodes, Hindsight(1.0, function))


@pytest.mark.parametrize("workers", [0, 1])
def test_the_tasks_own_methods_are_found(workers):
    environment = load("benchmarks.tasks:BitFlipping15-v0", workers=workers)
    specs = tensor_spec.from_spec((environment.time_step_spec(), environment.action_spec()))
    hindsight = Hindsight()
    UpdateSchedule(
        presets.dqn(*specs, network=linear()), transforms=[hindsight], environment=environment
    )
    assert hindsight._reward(np.eye(15)[:2], np.eye(15)[[0, 5]]).tolist() == [1, 0]
    environment.close()
    with pytest.raises(InputError, match="needs compute_reward"):
        UpdateSchedule(presets.dqn(*specs, network=linear()), transforms=[Hindsight()])
    with pytest.raises(InputError, match="off-policy"):
        UpdateSchedule(presets.vpg(*specs), transforms=[Hindsight(0.5, reward)])


def test_an_end_near_the_goal_is_noticed_under_a_shaped_reward():
    def shaped(achieved, desired, info):
        distance = np.abs(achieved - desired).sum(-1)
        return (distance < 0.1) - 0.1 * distance

    random, walks = np.random.default_rng(0), []
    for goal in random.uniform(5, 9, 30):
        rows = FORMAT.unpack(
            episode([*random.uniform(0, 4, 4), goal + random.uniform(0, 0.09)], goal, 0)
        )
        rows.reward[:-1] = shaped(*(rows.observation[x][1:] for x in GOALS), {})
        walks.append(FORMAT.pack(rows))
    with pytest.raises(InputError, match="needs compute_terminated"):
        relabelled(walks, Hindsight(1.0, shaped))
