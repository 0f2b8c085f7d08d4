"""Every feature of a task, through every kind of environment that `Trainer` takes."""

import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv
from numpy.testing import assert_array_equal
from tf_agents.bandits.environments import (
    random_bandit_environment,
    stationary_stochastic_py_environment,
)
from tf_agents.environments import (
    batched_py_environment,
    py_environment,
    tf_py_environment,
    wrappers,
)
from tf_agents.specs import array_spec, tensor_spec
from tf_agents.trajectories import time_step as ts

from tests import random_tasks, toys
from tests.helpers import FIRST, LAST, MID, logged_rows
from tests.runs.test_resume import Crash, crash_after, final_state
from tests.train.test_trainer import small_agent, trainer
from tfa_ext import InputError
from tfa_ext.acting import make_actor
from tfa_ext.distributions import find_splitter
from tfa_ext.environments import load
from tfa_ext.environments.adapters import as_batched
from tfa_ext.loops.collection import Collector
from tfa_ext.policies import MaskedRandomPolicy


def vector(make):
    return (MOSyncVectorEnv if hasattr(make().unwrapped, "reward_space") else SyncVectorEnv)(
        [make] * 2
    )


class Pool:
    """A vector environment with EnvPool's interface."""

    def __init__(self, inner, batch_size=2):
        self.inner, self.batch_size, self.step = inner, batch_size, inner.step
        self.observation_space = inner.single_observation_space
        self.action_space, self.close = inner.single_action_space, inner.close
        self.reward_space = getattr(inner, "reward_space", None)

    def __len__(self):
        return 2

    def async_reset(self):
        raise NotImplementedError

    def reset(self):
        observation, info = self.inner.reset(seed=0)
        return observation, {**info, "env_id": np.arange(self.batch_size)}


class Foreign(wrappers.PyEnvironmentBaseWrapper):
    """Stands for a user's own batched `PyEnvironment`."""

    def time_step_spec(self):
        return self._env.time_step_spec()


KINDS = {
    "loaded": lambda make: load(make, batch_size=2, seed=0),
    "one instance": lambda make: make(),
    "workers": lambda make: load(make, batch_size=2, seed=0, workers=1),
    "vector": vector,
    "wrapped vector": lambda make: gymnasium.wrappers.vector.DictInfoToList(vector(make)),
    "asynchronous vector": lambda make: AsyncVectorEnv(
        [make] * 2, context="spawn", shared_memory=False
    ),
    "pool": lambda make: Pool(vector(make)),
    "PyEnvironment": lambda make: Foreign(load(make, batch_size=2, seed=0)),
    "TFPyEnvironment": lambda make: tf_py_environment.TFPyEnvironment(KINDS["PyEnvironment"](make)),
}
CAN_RESUME = ("loaded", "one instance", "workers", "PyEnvironment", "TFPyEnvironment")


def kinds_for(design):
    form, is_vector_reward = random_tasks.MASK_FORMS[design % 7], design % 3 == 0
    skipped = {"workers", "asynchronous vector"} if design > 6 else set()  # They start slowly.
    skipped |= {"asynchronous vector"} if is_vector_reward else set()  # Gymnasium has none.
    skipped |= {"pool"} if form == "method" else set()  # A pool's tasks have no methods.
    return [kind for kind in KINDS if kind not in skipped]


def assert_rows_are_the_tasks(rows, task):
    for index in np.ndindex(rows.step_type.shape):
        row = tf.nest.map_structure(lambda x, index=index: x[index], rows)
        seen = row.observation.get("observation", row.observation)
        clock = int(seen["clock"])
        observation, _, allowed, _ = task.at(clock)
        for ours, theirs in zip(*map(tf.nest.flatten, (seen["x"], observation)), strict=True):
            assert_array_equal(ours, theirs)
        assert row.step_type == [FIRST, MID, MID, LAST][clock % 4]
        if row.step_type != LAST:
            assert_array_equal(row.reward, task.at(clock + 1)[3])
            assert row.discount == (clock % 8 != 2)
            discrete = [np.ravel(x) for x in tf.nest.flatten(row.action) if x.dtype.kind == "i"]
            assert task.form == "none" or np.concatenate(discrete).tolist() == allowed


@pytest.mark.parametrize("design", range(21))
def test_random_spaces_masks_rewards_and_ends_come_through_every_kind(design):
    make, actors = functools.partial(random_tasks.make, design), {}
    for kind in kinds_for(design):
        environment = as_batched(KINDS[kind](make), 0)
        specs = tensor_spec.from_spec((environment.time_step_spec(), environment.action_spec()))
        if not actors:  # Every kind must have the specs of the first.
            splitter = find_splitter(specs[0].observation)
            policy = MaskedRandomPolicy(*specs, observation_and_action_constraint_splitter=splitter)
            random, first_specs = np.random.default_rng(0), specs
            actors = {width: make_actor(policy, width, random) for width in (1, 2)}
        assert specs == first_specs, kind
        collector = Collector(environment, policy)
        rows = collector.collect(actors[collector.width], 18)
        if kind in CAN_RESUME:
            state, again = collector.get_state(), as_batched(KINDS[kind](make), 1)
            resumed = Collector(again, policy)
            assert resumed.set_state(state), kind
            later = [each.collect(actors[each.width], 9) for each in (collector, resumed)]
            assert_array_equal(later[0]["reward"], later[1]["reward"])
            again.close()
        else:
            assert collector.get_state() is None
        assert_rows_are_the_tasks(collector.format.unpack(rows), make().unwrapped)
        environment.close()


def test_a_mask_in_the_observation_is_not_doubled():
    assert set(load("tests.stored_parts:Doors-v0").observation_spec()) == {"cue", "action_mask"}


def test_an_asynchronous_pool_and_other_autoresets_are_refused():
    with pytest.raises(InputError, match="asynchronous pool"):
        load(Pool(SyncVectorEnv([toys.Numbered] * 2), batch_size=1))
    same_step = SyncVectorEnv([toys.Numbered], autoreset_mode="SameStep")
    SyncVectorEnv([toys.Numbered])  # It overwrites the metadata that the two share.
    with pytest.raises(InputError, match="NEXT_STEP"):
        load(same_step)


def contextual_bandit():
    contexts = (np.float32([[t % 2], [1 - t % 2]]) * 2 - 1 for t in range(10**9))
    arms = [lambda context, sign=sign: float(sign * context[0] > 0) for sign in (-1, 1)]
    return stationary_stochastic_py_environment.StationaryStochasticPyEnvironment(
        lambda: next(contexts), arms, batch_size=2
    )


def tensorflow_bandit():
    import tensorflow_probability as tfp

    contexts = tfp.distributions.Independent(tfp.distributions.Normal(tf.zeros([2, 1]), 1), 1)
    actions = tensor_spec.BoundedTensorSpec([], tf.int32, 0, 1)
    return random_bandit_environment.RandomBanditEnvironment(
        contexts, tfp.distributions.Deterministic(tf.ones([2])), actions
    )


@pytest.mark.timeout(60)
@pytest.mark.parametrize("make", [contextual_bandit, tensorflow_bandit])
def test_each_step_of_a_bandit_is_an_episode(make, tmp_path):
    agent = functools.partial(small_agent, rate=1.0)
    result = trainer(tmp_path, make, agent, steps=200, eval_episodes=20).run()
    assert result["eval_return_mean"] == 1
    assert {row["episode_length"] for row in logged_rows(tmp_path)} == {"1.0"}


class Counting(py_environment.PyEnvironment):
    """Observes and pays a count that runs on across episodes, which never end by themselves."""

    def __init__(self, first=ts.StepType.FIRST, later=ts.StepType.MID):
        super().__init__()
        self.count, self.first, self.later = 0, first, later

    def observation_spec(self):
        return array_spec.ArraySpec((1,), np.float32)

    def action_spec(self):
        return array_spec.BoundedArraySpec((), np.int32, 0, 1)

    def get_state(self):
        return self.count

    def set_state(self, state):
        self.count = state

    def _reset(self):
        return ts.restart(np.float32([np.sin(self.count)]))._replace(step_type=self.first)

    def _step(self, action):
        self.count += 1 + int(action)
        step = ts.transition(np.float32([np.sin(self.count)]), self.count / 99)
        return step._replace(step_type=self.later)


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("types", "message"),
    [((ts.StepType.LAST,) * 2, "no transition"), ((ts.StepType.FIRST,) * 2, "must follow LAST")],
)
def test_a_task_without_a_transition_ends_the_run(types, message, tmp_path):
    with pytest.raises(InputError, match=message):
        trainer(tmp_path, lambda: Counting(*types)).run()


def limited():
    return wrappers.HistoryWrapper(wrappers.TimeLimit(Counting(), 7), 2, include_actions=False)


@pytest.mark.parametrize(
    "make", [Counting, lambda: batched_py_environment.BatchedPyEnvironment([limited(), limited()])]
)
def test_a_py_environment_with_a_state_resumes_exactly(make, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("tfa_ext.train.runner._LARGEST_SAVING_SHARE", 1e9)
    made = functools.partial(trainer, environment=make, steps=160, eval_step_cap=9, eval_interval=0)
    whole = final_state(made(tmp_path / "whole"))
    with pytest.raises(Crash):
        made(tmp_path / "broken", checkpoint_seconds=0, callbacks=[crash_after(90)]).run()
    assert final_state(made(tmp_path / "broken"))[0] == whole[0]
    assert "fresh episodes" not in caplog.text


@pytest.mark.parametrize(
    ("wrapper", "is_exact"),
    [
        (gymnasium.wrappers.NormalizeReward, False),
        (gymnasium.wrappers.NormalizeObservation, False),
        (gymnasium.wrappers.RecordEpisodeStatistics, True),
        (gymnasium.wrappers.TimeAwareObservation, True),
        (functools.partial(gymnasium.wrappers.FrameStackObservation, stack_size=3), True),
    ],
)
def test_resuming_under_a_wrapper_is_exact_or_says_that_it_is_not(wrapper, is_exact):
    first, second = (load("CartPole-v1", seed=seed, wrappers=[wrapper]) for seed in (0, 1))
    action = np.zeros(1, int)
    first.reset()
    while not first.step(action).is_first():  # At an episode's start, no reward gives it away.
        pass
    if is_exact:
        second.set_state(first.get_state())
        for _ in range(30):
            tf.nest.map_structure(assert_array_equal, first.step(action), second.step(action))
    else:
        with pytest.raises(NotImplementedError):
            second.set_state(first.get_state())
