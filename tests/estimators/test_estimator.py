"""Returns are read off an agent whose V(s) is its one-number observation."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.helpers import column, experience, linear, make_agent, set_weights, sgd
from tfa_ext import InputError
from tfa_ext.estimators import Estimator, GreedyBootstrap, RecordedBootstrap, ValueBootstrap
from tfa_ext.networks import QTableNetwork, StateValueNetwork
from tfa_ext.objectives import ActionValue, Objective, StateValue
from tfa_ext.train import UpdateSchedule


class Spy(Objective):
    def loss(self, outputs, estimates, reference):
        return 0 * outputs.log_prob()

    def metrics(self, outputs, estimates, reference):
        return {
            name: tf.reshape(x, [-1]) for name, x in estimates._asdict().items() if tf.is_tensor(x)
        }


def spying_agent(baseline=None, kernel=1.0, bootstrap=None, **options):
    agent = make_agent(
        network=linear(),
        objective=Spy(),
        optimizer=sgd(0.0),
        estimator=Estimator(0.5, bootstrap=bootstrap or ValueBootstrap(), **options),
        baseline=baseline or StateValueNetwork(linear()),
        baseline_objective=StateValue(),
    )
    set_weights(agent.networks["baseline"], kernel)
    set_weights(agent.networks["policy"], [0, 1])
    return agent


def estimate(window, key="returns", agent=None, **options):
    metrics = (agent or spying_agent(**options)).train(window).extra.metrics
    return metrics[f"policy/{key}"][metrics["policy/weights"] > 0].numpy()


TENS = column(*[10] * 5)


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize(
    ("options", "end", "expected"),
    [
        ({"horizon": 1}, 0, [6, 7, 8, 4]),
        ({"horizon": 2}, 0, [4.5, 6, 5, 4]),
        ({"horizon": 1}, 1, [6, 7, 8, 9]),
        ({"horizon": 1, "bootstrap_at_end": True}, 0, [6, 7, 8, 9]),
        ({}, 0, [3.25, 4.5, 5, 4]),
        ({"lambda_": 0.5}, 0, [5.03125, 6.125, 6.5, 4]),
    ],
)
def test_worked_returns(options, end, expected, early):
    window = experience([1, 2, 3, 4], TENS, ends={3: end})
    assert_allclose(estimate(window, early=early, **options), expected)


def test_an_early_bootstrap_is_frozen_on_the_way_into_memory():
    for early, expected in ((True, 1 + 5), (False, 1 + 15)):
        agent = spying_agent(horizon=1, early=early)
        stored = agent.preprocess_sequence(experience([1, 1, 1, 1], TENS))
        set_weights(agent.networks["baseline"], 3.0)
        assert_allclose(estimate(stored, agent=agent), expected)


def test_an_early_bootstrap_passes_through_the_update_schedule():
    schedule = UpdateSchedule(spying_agent(horizon=1, early=True), batch_size=4, frequency="never")
    for t in range(5):
        schedule(tf.nest.map_structure(lambda x, t=t: x[:, t], experience([1, 1, 1, 1], TENS)))
    set_weights(schedule.agent.networks["baseline"], 3.0)
    assert schedule._train(1, True).metrics["policy/return"] == 6


@pytest.mark.parametrize("options", [{}, {"horizon": 1, "gae_lambda": 1.0}])
def test_gae_bootstraps_from_the_last_row(options):
    window = experience([0, 0], column(0, 0, 8))
    assert_allclose(estimate(window, "advantages", advantage=True, **options), [2, 4])


@pytest.mark.parametrize("horizon", [None, 3])
def test_a_time_limit_bootstraps_and_no_return_crosses_it(horizon):
    window = experience([1, 0, 100, 100], column(0, 10, 0, 0, 0), ends={0: 1})
    assert_allclose(estimate(window, horizon=horizon), [6, 150, 100])


def test_the_environments_own_discount_multiplies_gamma():
    window = experience([1, 1], column(0, 0, 8))
    assert_allclose(estimate(window._replace(discount=window.discount / 2)), [1.75, 3])


@pytest.mark.parametrize(
    ("bootstrap", "expected"),
    [(ValueBootstrap, 3.5), (GreedyBootstrap, 2), (RecordedBootstrap, 3.5)],
)
def test_plain_double_and_recorded_q(bootstrap, expected):
    """Q is [5, 2], the policy prefers action 1, and action 0 was taken."""
    options = {"baseline": QTableNetwork(linear()), "kernel": [5, 2], "bootstrap": bootstrap()}
    assert_allclose(estimate(experience([1]), **options), expected)


def test_advantages_are_normalised_over_valid_steps_only():
    window = experience([1, 0, 5, 2], column(0, 900, 0, 0, 0), ends={0: 0})
    advantages = estimate(window, "advantages", advantage=True, normalize_advantages=True)
    raw = np.array([1, 6, 2])
    assert_allclose(advantages, (raw - raw.mean()) / raw.std(), 1e-5)


@pytest.mark.parametrize("unit", [1, 1000])
def test_scaled_rewards_do_not_depend_on_their_unit(unit):
    """An endless stream is worth 2 units, which become 3. The bootstrap is 0."""
    scaled = estimate(experience([unit] * 3, column(0, 0, 0, 0)), scale_rewards=True)
    assert_allclose(scaled, 1.5 * np.array([1.75, 1.5, 1]), 1e-4)


def test_an_advantage_needs_a_bootstrap():
    with pytest.raises(InputError, match="advantage needs a bootstrap"):
        Estimator(advantage=True)


@pytest.mark.parametrize("ends", [{}, {0: 1.0}, {1: 0.0}, {1: 1.0}, {2: 1.0}])
def test_an_n_step_target_bootstraps_from_the_one_row_where_it_stops(ends):
    estimator = Estimator(0.5, 3, ValueBootstrap("policy"), trained_steps=1)
    agent = make_agent(
        network=QTableNetwork(linear()), objective=ActionValue(), estimator=estimator
    )
    set_weights(agent.networks["policy"], 1.0)  # Q is the observation.
    rewards, seen = [1, 10, 100], np.float32([[0], [3], [5], [7]])
    last = min(ends, default=2)
    target = sum(r / 2**t for t, r in enumerate(rewards[: last + 1]))
    target += ends.get(last, 1) * seen[last + 1, 0] / 2 ** (last + 1)
    loss = agent.loss(experience(rewards, seen, ends=ends)).loss
    assert float(loss) == pytest.approx(target**2 / 2)
