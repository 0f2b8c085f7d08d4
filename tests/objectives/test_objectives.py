import math

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.helpers import (
    choices,
    column,
    experience,
    floats,
    linear,
    make_agent,
    masked,
    predict,
    set_weights,
    sgd,
    weights_of,
)
from tfa_ext import objectives as j
from tfa_ext import optimizers as o
from tfa_ext.agents import Stage
from tfa_ext.estimators import Estimator
from tfa_ext.networks import ActionValueNetwork, PolicyNetwork, QTableNetwork, Temperature

THREE = experience([3], ends={0: 0})


def zeroed(objective, optimizer=None, **options):
    options = {"network": linear(), "estimator": Estimator(), **options}
    agent = make_agent(objective=objective, optimizer=optimizer or sgd(0.0), **options)
    set_weights(agent.networks["policy"], 0.0)
    return agent


def probability_of_zero(agent):
    return tf.nn.softmax(predict(agent, "policy", column(1)).distribution.choices.logits)[0, 0, 0]


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        (j.PolicyGradient, 3 * math.log(2)),
        (lambda: j.PolicyGradient(ratio=True), -3),
        (j.Imitation, math.log(2)),
        (j.Entropy, -math.log(2)),
        (j.StateValue, 4.5),
        (lambda: j.StateValue(huber=1.0), 2.5),
        (lambda: j.ActionValue(huber=4.0), 4.5),
        (lambda: 2 * j.StateValue() + j.WeightedSum([j.ActionValue(1.0)], [0.1]), 9.25),
    ],
)
def test_known_losses(objective, expected):
    assert_allclose(
        zeroed(objective(), network=QTableNetwork(linear())).loss(THREE).loss, expected, 1e-6
    )


def test_each_term_is_logged_by_name_with_its_own_reference():
    objective = j.PolicyGradient(ratio=True) + 0.5 * j.KlPenalty() + j.Imitation() + j.Imitation()
    agent = zeroed(objective, sgd(0.1))
    metrics, p = agent.train(THREE).extra.metrics, probability_of_zero(agent)
    assert_allclose(metrics["policy/policy_gradient"], -3 * p / 0.5, 1e-5)
    assert_allclose(metrics["policy/kl_penalty"], -0.5 * np.log(4 * p * (1 - p)), 1e-4)
    assert_allclose(metrics["policy/imitation_2"], -np.log(p), 1e-5)


def test_entropy_under_a_mask_is_finite():
    agent = zeroed(j.Entropy(), sgd(0.1), observation=masked([3]), action=choices(2))
    seen = {"observation": column(1, 1), "action_mask": np.array([[True, False, True]] * 2)}
    info = agent.train(experience([0], seen))
    assert_allclose(info.loss, -math.log(2), 1e-6)
    assert info.extra.skipped == 0
    assert_allclose(weights_of(agent.networks["policy"]), 0, atol=1e-7)


def test_log_probabilities_sum_over_components_of_unequal_size():
    agent = zeroed(j.Imitation(), action=choices([2, 1], shape=[2]))
    assert_allclose(agent.loss(experience([0], actions=np.int32([[2, 1]] * 2))).loss, 1.7918, 1e-4)


@pytest.mark.parametrize(
    "nest",
    [
        lambda: o.MultiStep(sgd(0.02), 40),
        lambda: o.LineSearch(o.MultiStep(sgd(0.02), 40)),
        lambda: o.InSequence([o.MultiStep(sgd(0.02), 20), o.Minibatches(sgd(0.02), 20, 1)]),
        lambda: o.MultiStep(o.DoubleCheck(o.Subsample(o.MultiStep(sgd(0.02), 8), 0.5)), 5),
        lambda: o.MultiStep(o.NaturalGradient(1e-4), 60),
    ],
)
def test_clipping_holds_in_every_nesting(nest):
    probabilities = []
    for clip in (0.2, None):
        agent = zeroed(j.PolicyGradient(True, clip), nest())
        metrics = agent.train(experience([3], ends={0: 0}, copies=4)).extra.metrics
        probabilities.append(probability_of_zero(agent))
        assert clip is None or metrics["policy/clip_fraction"] == 1
    assert 0.6 <= probabilities[0] < 0.62 and probabilities[1] > 0.7


def test_weights_scale_each_samples_loss_and_errors_come_back():
    agent, batch = zeroed(j.StateValue()), experience([1], ends={0: 0}, copies=2)
    batch.reward[1] *= 3
    info = agent.train(batch, weights=tf.constant([1.0, 0.5]))
    assert_allclose(info.loss, (0.5 + 0.5 * 4.5) / 2)
    assert_allclose(info.extra.td_error, [1, 3])


@pytest.mark.slow
def test_the_soft_actor_and_its_temperature_find_a_known_optimum():
    """For Q = 4 a and a fixed temperature T, the best density on [-1, 1] is exp(4 a / T) / Z."""

    def agent_with(*stages):
        networks = {"q": ActionValueNetwork(linear()), "temperature": Temperature(2.0)}
        actor = Stage(o.MultiStep(o.Gradient(None, 0.02), 5), j.SoftPolicyGradient(["q"]))
        critic = Stage(sgd(0.0), j.ActionValue(), Estimator(), ["q"])
        network = PolicyNetwork(linear(), "squashed")
        agent = make_agent(
            action=floats(), network=network, networks=networks, stages=[critic, actor, *stages]
        )
        set_weights(networks["q"], [[0], [4]])
        batch = experience([0], actions=column(0, 0), copies=256)
        metrics = [agent.train(batch).extra.metrics for _ in range(200)][-1]
        distribution = predict(agent, "policy", column(*[1] * 9000)).distribution
        return metrics, distribution.to_action(distribution.sample(tf.constant([1, 2]))).reals

    assert_allclose(np.mean(agent_with()[1]), 1 / np.tanh(2) - 1 / 2, atol=0.04)
    tuner = Stage(o.Gradient(None, 0.05), j.TargetEntropy(-0.7), None, ["temperature"])
    assert_allclose(agent_with(tuner)[0]["entropy"], -0.7, atol=0.1)
