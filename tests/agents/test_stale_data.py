"""V-trace and Retrace learn about one policy from the actions of another."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.estimators.test_estimator import Spy
from tests.helpers import (
    column,
    experience,
    first_steps,
    linear,
    make_agent,
    predict,
    set_weights,
    sgd,
)
from tfa_ext import InputError
from tfa_ext.estimators import Retrace, VTrace
from tfa_ext.networks import QTableNetwork, StateValueNetwork
from tfa_ext.objectives import ActionValue, StateValue
from tfa_ext.optimizers import Synchronization
from tfa_ext.policies import SamplingPolicy


def vtrace_agent(estimator, **options):
    baseline = {"baseline": StateValueNetwork(linear()), "baseline_objective": StateValue()}
    agent = make_agent(
        network=linear(),
        objective=Spy(),
        optimizer=sgd(0.25),
        estimator=estimator,
        **baseline,
        **options,
    )
    set_weights(agent.networks["policy"], [0, np.log(4)])
    return agent


def test_vtrace_finds_the_value_of_the_learners_policy():
    """The actor took each action half the time. The learner takes the one that pays 80% of it."""
    batch = experience([0], ends={0: 0}, copies=2)
    batch.action[1], batch.reward[1, 0] = 1, 1
    for recorded, expected in (([0.5, 0.5], 0.8), ([0.2, 0.8], 0.5)):
        agent = vtrace_agent(VTrace(clip_rho=10.0))
        info = {"log_probability": np.log(np.float32([recorded] * 2).T)}
        for _ in range(30):
            agent.train(batch._replace(policy_info=info))
        assert_allclose(predict(agent, "baseline", column(1)).value, expected, 1e-4)


def test_the_collect_policy_records_its_log_probability():
    step = vtrace_agent(VTrace()).collect_policy.action(first_steps(tf.ones([50, 1])))
    assert_allclose(np.exp(step.info["log_probability"]), np.where(step.action, 0.8, 0.2), 1e-5)
    with pytest.raises(InputError, match="no epsilon"):
        vtrace_agent(VTrace(), collect_policy=lambda *a, **k: SamplingPolicy(*a, epsilon=0.1, **k))


@pytest.mark.parametrize(
    ("actions", "trace", "expected"),
    [
        ([1, 0, 0, 0], 1.0, 1 + 2 / 2 + 4 / 4 + 8 / 8),
        ([1, 0, 1, 0], 1.0, 1 + 2 / 2 + 8 / 4),
        ([0, 1, 0, 0], 1.0, 1 + 8 / 2),
        ([0, 0, 1, 0], 0.5, 1 + (8 + (2 + 8 / 2)) / 4),
    ],
)
def test_retrace_follows_the_data_only_while_it_is_greedy(actions, trace, expected):
    """Q is [8, 3] everywhere."""
    network = QTableNetwork(linear())
    agent = make_agent(
        network=network,
        objective=ActionValue(),
        optimizer=sgd(0.0),
        estimator=Retrace(0.5, 3, trace),
        baseline=network.copy(),
        baseline_optimizer=Synchronization(),
    )
    set_weights(network, [8, 3])
    metrics = agent.train(experience([1, 2, 4], actions=np.int32(actions))).extra.metrics
    assert_allclose(metrics["policy/return"], expected)
