"""Quantiles, discrete SAC, critics' reductions and dropout, against known answers."""

import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from tf_agents.trajectories import time_step as ts

from tests.estimators.test_targets import targets
from tests.helpers import (
    SCALAR,
    choices,
    column,
    experience,
    first_steps,
    floats,
    frequencies,
    linear,
    masked,
    predict,
    set_weights,
)
from tfa_ext import InputError, presets
from tfa_ext import estimators as e
from tfa_ext import networks as n
from tfa_ext.acting import make_actor
from tfa_ext.acting.actors import NumpyActor
from tfa_ext.networks.outputs import Outputs
from tfa_ext.networks.steps import Mode
from tfa_ext.objectives import TargetEntropy
from tfa_ext.optimizers import Gradient
from tfa_ext.schedules import Linear


def stacked(windows):
    return tf.nest.map_structure(lambda *x: np.concatenate(x), *windows)


def test_quantiles_match_a_known_distribution_through_a_bootstrap():
    """State 0 pays 1 and leads to 1. There action 0 pays 0, 4, 8 or 12, and action 1 pays 5."""
    network = n.QuantileQNetwork(linear(), quantiles=4)
    rate = Gradient(None, Linear(0.2, 0.0, 600, "updates"))
    options = {"discount": 0.5, "huber": None, "target_period": 20, "optimizer": rate}
    agent = presets.dqn(ts.time_step_spec(choices(1)), choices(1), network=network, **options)
    last = [(0, 0), (0, 4), (0, 8), (0, 12), (1, 5)]
    windows = [experience([r], np.int32([1, 0]), np.int32([a, 0]), {0: 0}) for a, r in last]
    windows = stacked([*windows, experience([1], np.int32([0, 1]))])
    for _ in range(600):
        agent.train(windows)
    steps = network.example(choices(1))[0]._replace(observation=tf.range(2))
    table = network(steps, ())[0].table.numpy()[:, :, 0]
    assert_allclose(table[1].T, [[0, 4, 8, 12], [5] * 4], atol=0.05)
    # All quantiles follow the action with the best mean. Their own best would give 3.5, 3.5, 5, 7.
    assert_allclose(table[0, :, 0], [1, 3, 5, 7], atol=0.05)


@pytest.mark.parametrize(
    "preset",
    [
        functools.partial(presets.dqn, epsilon=0.5),
        functools.partial(presets.dqn, temperature=1.0),
        presets.thompson_dqn,
    ],
)
def test_any_exploring_policy_acts_on_the_mean_of_the_quantiles_within_the_mask(preset):
    trunk = n.Trunk([4], hidden_dropout=0.1)
    network = n.QuantileQNetwork(trunk, quantiles=2, dueling=True)
    agent = preset(ts.time_step_spec(masked([3])), choices(2), network=network)
    set_weights(network, 0.0)
    network.named_parts()["q"].bias.assign([99, -9, 1, 99, 9, 1])  # Means of 99, 0 and 1.
    steps = first_steps(
        {
            "observation": np.ones((999, 1), "f"),
            "action_mask": np.tile([False, True, True], [999, 1]),
        }
    )
    assert set(agent.policy.action(steps).action.numpy()) == {2}
    shares = frequencies(agent.collect_policy.action(steps).action, 3)
    assert shares[0] == 0 and shares[2] > 0.65


ALLOWED = np.array([[1, 1, 0], [1, 1, 1], [0, 0, 1]], bool)
REWARD = np.array([[0.0, 0.5, 9.0], [1.0, 0.0, 0.3], [9.0, 9.0, -1.0]])
FOLLOWING = np.array([[1, 2, 0], [0, 2, 1], [0, 0, 0]])


def test_discrete_sac_matches_soft_value_iteration_under_masks():
    q = np.zeros((3, 3))
    for _ in range(200):
        value = 0.5 * np.log(np.where(ALLOWED, np.exp(q / 0.5), 0).sum(1))
        q = REWARD + 0.6 * value[FOLLOWING]
    options = {"discount": 0.6, "target_rate": 0.2, "initial_temperature": 0.5}
    rate, spec = (
        Linear(0.05, 0.0, 1200, "updates"),
        ts.time_step_spec(masked([3], observation=choices(2))),
    )
    agent = presets.sac(
        spec, choices(2), network=linear(), critic=linear(), learning_rate=rate, **options
    )
    paths = [(np.int32([s, FOLLOWING[s, a]]), a) for s, a in zip(*ALLOWED.nonzero())]
    windows = stacked(
        experience(
            [REWARD[x[0], a]], {"observation": x, "action_mask": ALLOWED[x]}, np.int32([a, 0])
        )
        for x, a in paths
    )
    for _ in range(1200):
        agent.train(windows)
        agent.networks["temperature"].log_value.assign(np.log(0.5))
    steps = first_steps({"observation": np.int32([0, 1, 2]), "action_mask": ALLOWED})
    table = agent.networks["q1"](agent.preprocessing.steps(steps.observation, steps.step_type), ())[
        0
    ].table
    assert_allclose(table.numpy()[:, 0, 0][ALLOWED], q[ALLOWED], atol=0.01)
    probabilities = agent.collect_policy.distribution(steps).action.probs_parameter()
    assert_allclose(
        probabilities, np.where(ALLOWED, np.exp((q - value[:, None]) / 0.5), 0), atol=0.01
    )


@pytest.mark.parametrize(
    ("entropy", "target"), [(None, 0.5 * np.log([2, 3, 1])), (0.9, [0.98 * np.log(2), 0.9, 0])]
)
def test_the_target_entropy_follows_the_number_of_allowed_actions(entropy, target):
    agent = presets.sac(
        ts.time_step_spec(masked([3])), choices(2), network=linear(), critic=linear()
    )
    set_weights(agent.networks["policy"], 0.0)
    window = experience([0, 0], {"observation": column(1, 1, 1), "action_mask": ALLOWED})
    batch = agent.update._reader.read(tf.nest.map_structure(tf.constant, window))
    gap = TargetEntropy(entropy, 0.5).reference(
        Outputs(agent.networks, batch, tf.zeros(2, "int32"), Mode())
    )
    assert_allclose(gap[0], np.log([2, 3, 1]) - target, atol=1e-6)


def test_sac_refuses_mixed_actions():
    with pytest.raises(InputError, match="use ppo"):
        presets.sac(ts.time_step_spec(SCALAR), (choices(1), floats()))


@pytest.mark.parametrize(("reduction", "value"), [("min", 1), ("mean", 3), ("max", 6), (3, 1)])
def test_an_ensemble_of_critics_is_reduced_as_asked(reduction, value):
    bootstrap = e.GreedyBootstrap(["q0", "q1", "q2"], reduction=reduction)
    assert_allclose(targets(bootstrap, [(0, 2), (0, 6), (0, 1)], count=2), value)


def test_a_random_pair_of_critics_is_drawn_in_each_update():
    options = {"network": linear(), "critic": linear(), "learning_rate": 0.0, "target_rate": 0.0}
    agent = presets.sac(
        ts.time_step_spec(SCALAR),
        floats(),
        critic_count=3,
        reduction=2,
        discount=1.0,
        initial_temperature=1e-9,
        **options,
    )
    for i, value in enumerate([2.0, 6.0, 1.0], 1):
        set_weights(agent.networks[f"q{i}_target"], 0.0, value)
    window = experience([0], actions=column(0, 0))
    drawn = [round(float(agent.train(window).extra.metrics["critics/return"])) for _ in range(300)]
    assert_allclose(frequencies(drawn, 3), [0, 2 / 3, 1 / 3], atol=0.08)


@pytest.mark.parametrize(("dropout", "is_shared"), list(itertools.product([False, True], repeat=2)))
def test_dropout_in_targets_and_a_shared_mask(dropout, is_shared):
    from tfa_ext.agents import ModularAgent
    from tfa_ext.objectives import ActionValue
    from tfa_ext.optimizers import Synchronization

    network = n.QTableNetwork(linear(input_dropout=0.5, shares_dropout=is_shared))
    agent = ModularAgent(
        ts.time_step_spec(tf.TensorSpec([16])),
        choices(0),
        network=network,
        objective=ActionValue(),
        optimizer=tf.keras.optimizers.legacy.SGD(1.0),
        estimator=e.Estimator(1.0, 1, e.ValueBootstrap(dropout=dropout), trained_steps=1),
        baseline=network.copy(),
        baseline_optimizer=Synchronization(),
        jit_compile=False,
        seed=0,
    )
    set_weights(network, 1.0)
    info = agent.train(experience([0], np.ones((2, 16), "f"), copies=50)).extra
    # A self-loop without reward is at rest only if loss and target have the same draw.
    assert (info.metrics["policy/gradient_norm"] == 0) == (dropout and is_shared)
    assert (len(np.unique(info.td_error)) > 1) == (dropout and not is_shared)


def test_layer_normalisation_comes_before_the_activation_and_acts_in_numpy():
    agent = presets.dqn(
        ts.time_step_spec(SCALAR), choices(0), network=n.Trunk([2], "relu", layer_norm=True)
    )
    parts = agent.networks["policy"].named_parts()
    parts["trunk"].named_parts()["dense"][0].set_weights([np.float32([[3, 7]]), np.zeros(2)])
    parts["q"].set_weights([np.float32([[1], [10]]), np.zeros(1)])
    # (3 x, 7 x) becomes (-1, 1) for any x above 0, and (1, -1) below.
    assert_allclose(np.ravel(predict(agent, "policy", column(1, 50, -2)).value), [10, 10, 1], 1e-4)
    assert isinstance(make_actor(agent.policy, 2, np.random.default_rng(0)), NumpyActor)
