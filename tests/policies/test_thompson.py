import itertools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies.policy_saver import PolicySaver
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.trajectories import time_step as ts

from tests.helpers import (
    MID,
    SCALAR,
    choices,
    first_steps,
    frequencies,
    linear,
    masked,
    set_weights,
)
from tfa_ext import InputError, presets, schedules
from tfa_ext.environments import load
from tfa_ext.networks import QTableNetwork, Trunk
from tfa_ext.policies import DropoutThompsonPolicy

KERNEL = np.float32([[1.0, 0.1, 0.5], [0.0, 0.9, 0.45], [0.2, 0.3, 0.62]])
BIAS = np.float32([0, 0.01, 0.02])
THREE, ROWS = tf.TensorSpec([3]), 20_000


def tiny(observation=THREE, action=None, dropout=0.3, seed=0, **options):
    network, spec = QTableNetwork(linear(input_dropout=dropout)), ts.time_step_spec(observation)
    policy = DropoutThompsonPolicy(spec, action or choices(2), network, seed=seed, **options)
    set_weights(network, KERNEL, BIAS)
    return policy


def enumerated(rate):
    """The probability and the Q values of each of the eight dropout masks."""
    kept = np.array(list(itertools.product([0, 1], repeat=3)))
    return np.where(kept, 1 - rate, rate).prod(1), kept @ KERNEL / (1 - rate) + BIAS


def shares(rate, allowed=True):
    probabilities, q = enumerated(rate)
    return np.bincount(np.where(allowed, q, -np.inf).argmax(1), probabilities, 3)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("period", [1, "episode"])
def test_frequencies_match_an_enumeration_of_the_masks(period, compiled):
    policy = tiny(period=period)
    act = tf.function(policy.action, jit_compile=compiled)
    action = act(first_steps(tf.ones([ROWS, 3])), policy.get_initial_state(ROWS)).action
    assert_allclose(frequencies(action, 3), shares(0.3), atol=0.01)


def test_masks_shifted_ranges_and_a_scheduled_rate():
    counter, allowed = tf.Variable(0), np.array([True, True, False])
    rate = schedules.Linear(0.6, 0.1, 10, counter=counter)
    act = tf.function(tiny(masked([3], observation=THREE), choices(1, -1), rate=rate).action)
    steps = first_steps(
        {"observation": tf.ones([ROWS, 3]), "action_mask": np.stack([allowed] * ROWS)}
    )
    for now in (0.6, 0.1):
        assert_allclose(frequencies(act(steps).action + 1, 3), shares(now, allowed), atol=0.01)
        counter.assign(10)


def test_statistics_and_distribution():
    policy, steps = tiny(draws=ROWS, emit_q_statistics=True), first_steps(tf.ones([1, 3]))
    (probabilities, q), info = enumerated(0.3), policy.action(steps).info
    assert_allclose(info["q_mean"][0], probabilities @ q, 0.02)
    assert_allclose(info["q_std"][0], np.sqrt(probabilities @ (q - probabilities @ q) ** 2), 0.02)
    assert_allclose(policy.distribution(steps).action.probs_parameter()[0], shares(0.3), atol=0.01)


@pytest.mark.parametrize(
    ("period", "changes"), [(1, [1, 2, 3, 4, 5, 6, 7]), (3, [3, 5]), ("episode", [5])]
)
def test_how_long_a_draw_lasts(period, changes):
    policy, actions = tiny(period=period), []
    state = policy.get_initial_state(100)
    for t in range(8):
        action, state, _ = policy.action(first_steps(tf.ones([100, 3]), MID * (t % 5 > 0)), state)
        actions.append(action.numpy())
    assert [t for t in range(1, 8) if (actions[t] != actions[t - 1]).any()] == changes


def test_seeds_hold_under_xla():
    steps = first_steps(tf.ones([100, 3]))
    a, b, c = (tf.function(tiny(seed=s).action, jit_compile=True)(steps).action for s in (1, 1, 2))
    assert a.numpy().tolist() == b.numpy().tolist() != c.numpy().tolist()


def test_hidden_units_drop_so_a_zero_input_explores_but_evaluation_does_not():
    network = QTableNetwork(Trunk((16,), "sigmoid", hidden_dropout=0.5))
    agent = presets.thompson_dqn(
        ts.time_step_spec(SCALAR), choices(3, shape=[2]), network=network, seed=0
    )
    steps = first_steps(tf.zeros([500, 1]))
    assert len(np.unique(agent.collect_policy.action(steps).action, axis=0)) > 4
    assert len(np.unique(agent.policy.action(steps).action, axis=0)) == 1


def test_acting_leaves_batch_normalisation_alone():
    layers = tf.keras.layers
    model = tf.keras.Sequential([layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(3)])
    policy = DropoutThompsonPolicy(ts.time_step_spec(THREE), choices(2), model, seed=0)
    set_weights(model.layers[2], KERNEL, BIAS)
    action = policy.action(first_steps(tf.ones([ROWS, 3]))).action
    assert_allclose(frequencies(action, 3), shares(0.3), atol=0.01)
    assert_array_equal(model.layers[0].moving_mean, 0)


def test_a_network_without_dropout_is_refused():
    with pytest.raises(InputError, match="no dropout"):
        tiny(dropout=0.0)


def test_collects_beside_a_stock_dqn_agent():
    environment = TFPyEnvironment(load("tests.toys:TimeLimitTrap-v0", batch_size=8, seed=0))
    specs = environment.time_step_spec(), environment.action_spec()
    tf.keras.utils.set_random_seed(0)
    network = QNetwork(
        specs[0].observation, specs[1], fc_layer_params=(16,), dropout_layer_params=(0.3,)
    )
    agent = DqnAgent(*specs, network, tf.keras.optimizers.legacy.Adam(0.05), gamma=0.0)
    policy = DropoutThompsonPolicy(*specs, network, seed=0)
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, 8, 100)
    collect = tf.function(
        DynamicStepDriver(environment, policy, [buffer.add_batch], num_steps=400).run
    )
    collect()
    assert 0.02 < np.mean(buffer.gather_all().action) < 0.98
    train = tf.function(agent.train)
    for batch, _ in buffer.as_dataset(64, 2).take(60):
        train(batch)
    assert np.mean(policy.action(first_steps(tf.ones([500, 1]))).action) > 0.98


def test_is_still_stochastic_after_the_stock_saver(tmp_path):
    PolicySaver(tiny(period="episode")).save(str(tmp_path))
    loaded, steps = tf.saved_model.load(str(tmp_path)), first_steps(tf.ones([ROWS, 3]))
    a, b = (loaded.action(steps, loaded.get_initial_state(ROWS)).action.numpy() for _ in range(2))
    assert_allclose(frequencies(a, 3), shares(0.3), atol=0.01)
    assert (a != b).any()
