"""The eight arrangements of baseline, baseline_objective and baseline_optimizer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tf_agents.trajectories import time_step as ts

from tests.helpers import (
    SCALAR,
    choices,
    column,
    experience,
    floats,
    linear,
    make_agent,
    predict,
    set_weights,
    sgd,
)
from tfa_ext import InputError, presets
from tfa_ext.agents import Stage
from tfa_ext.estimators import Estimator, ValueBootstrap
from tfa_ext.networks import ActionValueNetwork, QTableNetwork, StateValueNetwork, Trunk
from tfa_ext.objectives import (
    L2,
    ActionValue,
    DeterministicPolicyGradient,
    PolicyGradient,
    StateValue,
)
from tfa_ext.optimizers import MultiStep, NaturalGradient, Synchronization

TEN = experience([10], ends={0: 0})


def arranged(row, objective, rate=0.1, own_rate=0.1, trunk=linear, **options):
    has_baseline, is_own, has_objective = row > 4, (row - 1) & 2, not row % 2
    return make_agent(
        network=trunk(),
        objective=objective,
        optimizer=sgd(rate),
        estimator=Estimator(bootstrap=ValueBootstrap(), advantage=True),
        baseline=StateValueNetwork(trunk()) if has_baseline else None,
        baseline_objective=StateValue() if has_objective else None,
        baseline_optimizer=sgd(own_rate) if is_own else None,
        **options,
    )


def moved(agent):
    """Which parts one update changes: the policy's trunk and heads, and a separate baseline."""
    policy, parts = agent.networks["policy"], {}
    for name, network in reversed(agent.networks.items()):
        for variable in network.trainable_variables:
            head = next((h for h in ("logits", "value") if h in variable.name), "trunk")
            parts[variable.ref()] = head if network is policy else name
    before = {ref: ref.deref().numpy() for ref in parts}
    agent.train(TEN)
    return {part for ref, part in parts.items() if (ref.deref().numpy() != before[ref]).any()}


@pytest.mark.parametrize(
    ("row", "objective", "by_baseline_step", "by_main_step"),
    [
        (1, StateValue, set(), {"trunk", "value"}),
        (2, PolicyGradient, set(), {"trunk", "logits", "value"}),
        (3, StateValue, {"trunk", "value"}, {"trunk", "value"}),
        (4, PolicyGradient, {"trunk", "value"}, {"trunk", "logits"}),
        (5, StateValue, set(), {"trunk", "value", "baseline"}),
        (6, PolicyGradient, set(), {"trunk", "logits", "baseline"}),
        (7, StateValue, {"baseline"}, {"trunk", "value"}),
        (8, PolicyGradient, {"baseline"}, {"trunk", "logits"}),
    ],
)
def test_exactly_the_stated_variables_move(row, objective, by_baseline_step, by_main_step):
    def trunk():
        return Trunk((4,))

    assert moved(arranged(row, objective(), 0.0, 0.1, trunk)) == by_baseline_step
    assert moved(arranged(row, objective(), 0.1, 0.0, trunk)) == by_main_step


@pytest.mark.parametrize("row", range(1, 9))
def test_the_baseline_learns_the_return_with_advantages_on(row):
    agent = arranged(row, StateValue() if row % 2 else PolicyGradient())
    for _ in range(60):
        agent.train(TEN)
    value = predict(agent, "baseline", column(1)).value
    if row == 5:  # The policy's value fits what the baseline leaves over.
        value += predict(agent, "policy", column(1)).value
    assert_allclose(value, 10, 1e-3)


@pytest.mark.parametrize(("options", "advantage"), [({}, 10), ({"baseline_first": True}, 5)])
def test_advantages_come_from_a_baseline_that_has_not_seen_the_batch(options, advantage):
    agent = arranged(8, PolicyGradient(), own_rate=0.25, **options)
    set_weights(agent.networks["baseline"], 0.0)
    assert_allclose(agent.train(TEN).extra.metrics["policy/advantage"], advantage)


@pytest.mark.parametrize("preset", [presets.trpo, presets.vpg])
def test_presets_move_the_policy_before_its_baseline(preset):
    agent = preset(ts.time_step_spec(SCALAR), choices(1))
    assert [stage.label for stage in agent.update.stages] == ["policy", "baseline"]


def test_joint_l2_counts_each_weight_once():
    agent = make_agent(
        network=Trunk((1,)),
        objective=L2(),
        optimizer=sgd(0.1),
        estimator=Estimator(),
        baseline=StateValueNetwork(Trunk((1,))),
        baseline_objective=StateValue() * 1e-12,
        baseline_optimizer=1,
    )
    weights = [w for network in agent.networks.values() for w in network.trunk.trainable_variables]
    for weight in weights:
        weight.assign(np.ones(weight.shape))
    agent.train(TEN)
    assert_allclose([w.numpy().item() for w in weights], [0.8] * 4)


def test_a_joint_critic_is_not_moved_by_the_deterministic_policy_gradient():
    agent = make_agent(
        action=floats(),
        network=linear(),
        objective=DeterministicPolicyGradient(),
        optimizer=sgd(0.1),
        estimator=Estimator(),
        baseline=ActionValueNetwork(linear()),
        baseline_objective=ActionValue() * 1e-12,
    )
    set_weights(agent.networks["baseline"], [[1], [3]])
    set_weights(agent.networks["policy"], 0.0)
    assert moved_by(agent) == pytest.approx({"policy": 0.3, "baseline": 0})


def moved_by(agent):
    before = {n: [w.numpy() for w in net.weights] for n, net in agent.networks.items()}
    agent.train(experience([10], actions=column(0, 0), ends={0: 0}))
    return {
        name: max(np.abs(w.numpy() - old).max() for w, old in zip(network.weights, before[name]))
        for name, network in agent.networks.items()
    }


def test_a_value_network_adds_no_kl_to_a_joint_natural_gradient():
    agent = make_agent(
        objective=PolicyGradient(),
        optimizer=NaturalGradient(1e-3),
        baseline=StateValueNetwork(),
        baseline_objective=StateValue(),
    )
    assert_allclose(agent.train(TEN).extra.metrics["kl_divergence"], 1e-3, 0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"baseline": StateValueNetwork()}, "Nothing trains.*baseline_objective"),
        (lambda: {"estimator": Estimator(bootstrap=ValueBootstrap())}, "Nothing trains"),
        (lambda: {"objective": DeterministicPolicyGradient()}, "needs float actions"),
        (
            lambda: {
                "baseline": StateValueNetwork(),
                "baseline_objective": StateValue(),
                "baseline_optimizer": MultiStep(NaturalGradient(), 2),
            },
            "needs a KL.*Gradient",
        ),
        (
            lambda: {"baseline": QTableNetwork(linear()), "baseline_optimizer": Synchronization()},
            "do not match",
        ),
        (lambda: {"stages": [Stage(sgd(1.0), StateValue())]}, "not both"),
        (lambda: {"objective": PolicyGradient().on("polcy")}, "Did you mean 'policy'"),
    ],
)
def test_what_cannot_learn_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        make_agent(**{"objective": PolicyGradient(), **options()})
