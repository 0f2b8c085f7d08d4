"""Which pairs of rows are a transition: the same in `train`, in every memory and in Reverb."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.trajectory import Trajectory

from tests.helpers import FIRST, LAST, MID, linear, make_agent, predict, set_weights, sgd
from tfa_ext import InputError
from tfa_ext.estimators import Estimator, ValueBootstrap
from tfa_ext.objectives import StateValue
from tfa_ext.replay import (
    PrioritizedMemory,
    RecentMemory,
    ReverbObserver,
    ReverbStore,
    UniformMemory,
)
from tfa_ext.train import UpdateSchedule

STATES = tf.TensorSpec([6])
# (step type, next step type, reward, discount), in states 0, 1, 2 and so on.
ENDED = [(FIRST, MID, 0, 1), (MID, MID, 0, 1), (MID, LAST, 7, 0)]
TIMED_OUT = [*ENDED[:2], (MID, LAST, 7, 1)]
ABANDONED = [(FIRST, MID, 1, 1), (MID, MID, 2, 1), (MID, MID, 99, 1)]
OTHER = [(FIRST, MID, 50, 1), (MID, LAST, 10, 0)]


def rows(steps, repeats=1):
    types, next_types, rewards, discounts = np.tile(np.array(steps), [repeats, 1]).T
    seen = np.tile(np.eye(6, dtype=np.float32)[: len(steps)], [repeats, 1])
    types, next_types = types.astype(np.int32), next_types.astype(np.int32)
    floats = np.float32(rewards), np.float32(discounts)
    return Trajectory(types, seen, np.zeros_like(types), (), next_types, *floats)


def one(trajectory, index):
    return tf.nest.map_structure(lambda x: x[index], trajectory)


def valuing(rate=1.0, **options):
    """A table of values. Its bias is frozen, so that states do not mix."""
    estimator = Estimator(1.0, **{"bootstrap": ValueBootstrap(), **options})
    agent = make_agent(
        STATES, network=linear(), objective=StateValue(), estimator=estimator, optimizer=sgd(rate)
    )
    set_weights(agent.networks["policy"], 0.0)
    return agent


def values(agent):
    return np.ravel(predict(agent, "policy", np.eye(6, dtype=np.float32)).value)


def losses(agent, steps):
    """For each step, (value - return)^2 / 2, or 0 if it is not trained on."""
    window, count = one(rows(steps), np.newaxis), len(steps) - 1
    return np.array([agent.loss(window, each[None]).loss for each in np.eye(count)])


def test_train_never_joins_two_episodes():
    agent = valuing()
    set_weights(agent.networks["policy"], 0.0, 4.0)  # Every state is now worth 4.
    # The abandoned row is no transition, but the steps before it bootstrap from its observation.
    assert_allclose(losses(agent, ABANDONED + OTHER) * 2 * 3, np.square([3, 2, 0, 50]), 1e-5)
    assert_allclose(losses(agent, ENDED + OTHER) * 2 * 4, np.square([3, 3, 3, 50]), 1e-5)


def test_a_missing_final_observation_is_refused_only_where_it_is_needed():
    for steps, options in ((TIMED_OUT, {}), (ENDED, {"bootstrap_at_end": True})):
        agent, recorded = valuing(**options), rows(steps + OTHER)
        schedule = UpdateSchedule(agent, frequency="never")
        for call in (
            lambda a=agent, r=recorded: a.train(one(r, np.newaxis)),
            lambda s=schedule, r=recorded: s.experience(r),
            lambda s=schedule, r=recorded: [s(one(r, t)) for t in range(4)],
        ):
            with pytest.raises(InputError, match="final observation"):
                call()
        assert not values(agent).any()
    assert_allclose(losses(valuing(bootstrap=None), TIMED_OUT + OTHER)[:3] * 2 * 4, 49)


REPLAY = {"horizon": 1, "trained_steps": 1}
MEMORIES = {
    "uniform": (REPLAY, lambda: {"memory": UniformMemory(), "batch_size": 32}),
    "three steps": ({**REPLAY, "horizon": 3}, lambda: {"batch_size": 32}),
    "prioritised": (REPLAY, lambda: {"memory": PrioritizedMemory(), "batch_size": 32}),
    "reverb": (REPLAY, lambda: {"store": ReverbStore(), "batch_size": 32}),
    "episodes": ({}, lambda: {"memory": UniformMemory(), "unit": "episodes", "batch_size": 4}),
    "recent rows": ({}, lambda: {"memory": RecentMemory(), "batch_size": 10}),
    "recent episodes": ({}, lambda: {"unit": "episodes", "batch_size": 2}),
}
WAYS = {
    "a row at a time": lambda s: [s(one(rows(ENDED + OTHER, 4), t)) for t in range(20)],
    "all at once": lambda s: s.experience(rows(ENDED + OTHER, 4)),
    "an episode at a time": lambda s: [
        s.experience(one(rows(ENDED + OTHER), part)) for part in [slice(3), slice(3, 5)] * 4
    ],
}


@pytest.mark.parametrize("memory", MEMORIES)
def test_every_memory_keeps_episodes_without_boundary_rows_whole_and_apart(memory):
    if memory == "reverb":
        pytest.importorskip("reverb")
    estimator, options = MEMORIES[memory]
    agent = valuing(0.9, **estimator)
    for way, give in WAYS.items():
        set_weights(agent.networks["policy"], 0.0)
        schedule = UpdateSchedule(agent, frequency="never", **options())
        give(schedule)
        for _ in range(200):
            schedule.update()
        schedule.memory.close()
        assert_allclose(values(agent)[:5], [7, 7, 7, 60, 10], atol=0.05, err_msg=way)


def test_episodes_without_boundary_rows_are_counted():
    schedule = UpdateSchedule(valuing(), unit="episodes", batch_size=2)
    WAYS["a row at a time"](schedule)
    assert schedule.counts() == (20, 7, 3)


def test_the_observer_ends_an_episode_that_a_driver_abandons():
    reverb = pytest.importorskip("reverb")
    spec = valuing().collect_data_spec
    table = reverb.Table.queue("windows", 9, signature=tensor_spec.add_outer_dim(spec, 5))
    server = reverb.Server([table])
    observer = ReverbObserver(f"localhost:{server.port}", "windows", spec, 5)
    both = tf.nest.map_structure(
        lambda *x: np.stack(x, 1), rows(ABANDONED + OTHER), rows(ENDED + OTHER)
    )
    for t in range(5):
        observer(one(both, t))
    observer.close()
    items = server.localhost_client().sample("windows", 4, emit_timesteps=False)
    windows = [tf.nest.pack_sequence_as(spec, item.data) for item in items]
    assert [w.step_type.tolist() for w in windows[:2]] == [[0, 1, 2, 0, 1], [0, 1, 1, 0, 1]]
    assert windows[0].next_step_type.tolist() == [1, 2, 0, 1, 2]
    for last in windows[2:]:  # The true end that came last is kept.
        assert (last.step_type.tolist(), last.reward[0]) == ([1, 2, 2, 2, 2], 10)
    server.stop()


def test_recordings_that_do_not_fit_or_lack_their_end_are_reported(caplog):
    schedule = UpdateSchedule(valuing(**REPLAY), UniformMemory(100))
    schedule.experience(rows([*ENDED, (LAST, FIRST, 0, 1)], 250))
    assert "1000 recorded rows were given to a memory of 100" in caplog.text
    assert "left out" not in caplog.text
    schedule.experience(rows(TIMED_OUT))
    assert "last step is left out" in caplog.text


@pytest.mark.parametrize(("action", "message"), [(2, "outside the bounds"), (2**32, "cannot hold")])
def test_a_recorded_action_outside_its_spec_is_refused(action, message):
    schedule = UpdateSchedule(valuing(), batch_size=2)
    with pytest.raises(InputError, match=message):
        schedule.experience(rows(ABANDONED)._replace(action=np.full(3, action)))
        schedule.update()
