"""Estimates from logs against hand calculations and dynamic programming."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from tf_agents.trajectories import time_step as ts

from benchmarks import off_policy
from tests.helpers import SCALAR, floats, linear
from tfa_ext import InputError, data, networks, presets
from tfa_ext.data.importance import WeightedEpisodes


def weighted(lengths, terminated, ratios, discount=0.5):
    arrays = map(np.array, (lengths, terminated, ratios))
    return WeightedEpisodes(*arrays, discount, max(lengths))


def column(*values):
    return np.array(values, float)[:, np.newaxis]


def test_weights_multiply_along_an_episode_and_are_normalised_at_each_step():
    episodes = weighted([1, 2, 2], [True] * 3, [2.0, 1, 3, 1, 0.5])
    first = (2 * 10 + 20 + 40) / 4
    second = (3 * 30 + 0.5 * 50) / 3.5  # Half of the weight has ended before it.
    assert episodes.sum(column(10, 20, 30, 40, 50)).value == pytest.approx(first + second / 4)
    assert episodes.effective_size == pytest.approx(5.5**2 / (4 + 9 + 0.25))


def test_an_episode_that_was_cut_off_does_not_count_as_ended():
    rewards = column(1, 1, 1, 1)
    assert weighted([1, 3], [False, False], np.ones(4), 1).sum(rewards).value == 3
    assert weighted([1, 3], [True, False], np.ones(4), 1).sum(rewards).value == 2
    lost = weighted([1, 3], [False, False], [1.0, 1, 0, 1], 1).sum(rewards)
    assert lost.unseen == pytest.approx(2 / 3)


def test_long_products_of_ratios_do_not_overflow():
    episodes = weighted([2000, 2000], [True] * 2, np.repeat([10.0, 0.1], 2000), 1)
    total = episodes.sum(np.repeat([1.0, 0.0], 2000)[:, np.newaxis]).value
    assert total == pytest.approx(2000, abs=0.02) and episodes.effective_size == 1


def test_without_weights_the_interval_is_students():
    returns = np.random.default_rng(0).normal(size=20)
    found = weighted([1] * 20, [True] * 20, np.ones(20)).sum(returns[:, np.newaxis])
    low, _ = stats.t.interval(0.95, 19, returns.mean(), stats.sem(returns))
    assert found.value - found.half_width == pytest.approx(low, 1e-4)


def test_a_bandits_interval_covers_the_truth():
    random, means, logger, covered = np.random.default_rng(0), column(0, 1, 3), [0.7, 0.2, 0.1], 0
    for _ in range(100):
        arms = random.choice(3, 1000, p=logger)
        ratios = (np.array([0.2, 0.2, 0.6]) / logger)[arms]
        rewards = means[arms] + random.normal(size=(1000, 1))
        found = weighted([1] * 1000, [True] * 1000, ratios).sum(rewards)
        covered += abs(found.value[0] - 2) <= found.half_width[0] < 0.4
    assert covered >= 90


def test_every_estimate_agrees_with_dynamic_programming():
    task = off_policy.SmallTask(7)
    logger, policy = (task.softmax(greed * task.q_of(None)) for greed in (0, 1.0))
    found = off_policy.judged(task.logs(logger, 3000, 0), policy)
    truth, logged = task.value_of(policy), task.value_of(logger)
    assert found.logged.low < logged < found.logged.high < truth - 1 and found.is_covered
    for each in (found.fitted_q, found.importance_sampling, found.doubly_robust):
        assert each.value == pytest.approx(truth, abs=0.12 * (truth - logged))
        assert each.low < truth < each.high < truth + 0.4 * (truth - logged)
    assert (found.horizon, found.episodes) == (20, 3000) and "not cover" not in str(found)


@pytest.mark.slow
@pytest.mark.parametrize("has_probabilities", [False, True])
def test_a_policy_that_the_logs_do_not_cover_gets_the_warning(has_probabilities):
    task = off_policy.SmallTask(7)
    shunned = np.zeros(task.mask.shape)
    shunned[np.argsort(task.starts * task.mask[:, 0])[-2:], 0] = 1000  # In two states of twelve.
    logs = task.logs(task.softmax(-shunned), 500, 0)
    logs = {k: x for k, x in logs.items() if has_probabilities or "prob" not in k}
    found = off_policy.judged(logs, task.softmax(shunned))
    assert not found.is_covered and "The logs do not cover what this policy does" in str(found)
    assert (found.doubly_robust is not None) == has_probabilities


@pytest.mark.slow
def test_float_actions_vector_rewards_and_a_time_limit():
    """Three steps that pay (1 - (a - x)^2, a). The policy plays a = x."""
    random = np.random.default_rng(0)
    seen, actions = random.uniform(-0.5, 0.5, (6000, 1)) + 0.2, random.uniform(-1, 1, (6000, 1))
    logs = {"observations": seen, "next_observations": np.roll(seen, -1, 0), "actions": actions}
    logs |= {"rewards": np.hstack([1 - (actions - seen) ** 2, actions]), "terminals": [0] * 6000}
    logs |= {"timeouts": np.arange(6000) % 3 == 2, "action_probabilities": [0.5] * 6000}
    specs = ts.time_step_spec(SCALAR, tf.TensorSpec([2])), floats()
    agent = presets.bc(*specs, network=linear(), scalarizer=lambda x: x[..., 0])
    head = agent.networks["policy"].named_parts()["location"]
    head.kernel.assign([[1.0], [0.0], [0.0]])  # It also sees the two rewards that have accrued.
    found = data.estimate_return(agent.policy, data.load(logs, *specs), discount=1)
    for each in (found.fitted_q, found.importance_sampling, found.doubly_robust):
        np.testing.assert_allclose(each.value, [3, 0.6], atol=0.15)
    np.testing.assert_allclose(found.logged.value, [3 * (1 - 1 / 3 - 1 / 12 - 0.04), 0], atol=0.06)


def test_what_cannot_be_judged_is_refused():
    logs = {"observations": [1, 2], "actions": [0.5, 1], "rewards": [0, 1], "terminals": [0, 1]}
    dataset = data.load(logs)
    specs = dataset.time_step_spec, dataset.action_spec
    with pytest.raises(InputError, match="policy with memory"):
        data.estimate_return(
            presets.ppo(*specs, network=networks.Trunk(cell="gru")).policy, dataset
        )
    with pytest.raises(InputError, match="policy's specs"):
        data.estimate_return(presets.bc(specs[0], floats(shape=[2])).policy, dataset)
