import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.trajectories import time_step as ts

from tests.helpers import (
    SCALAR,
    choices,
    first_steps,
    floats,
    frequencies,
    linear,
    masked,
    set_weights,
)
from tfa_ext import InputError
from tfa_ext.distributions import Beta, Gaussian, SquashedGaussian
from tfa_ext.networks import PolicyNetwork, QTableNetwork
from tfa_ext.policies import SamplingPolicy

ONES = tf.ones([20_000, 1])


def policy_of(network, action, kernel, observation=SCALAR, **options):
    policy = SamplingPolicy(ts.time_step_spec(observation), action, network, seed=0, **options)
    set_weights(network, kernel)
    return policy


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"temperature": 0.0}, [0, 0, 1, 0]),
        ({"temperature": 0.0, "epsilon": 0.3}, [0.1, 0, 0.8, 0.1]),
        ({"temperature": 1.0}, np.array([1, 0, 16, 4]) / 21),
        ({"temperature": 2.0}, np.array([1, 0, 4, 2]) / 7),
    ],
)
def test_greedy_epsilon_and_softmax_under_a_mask(options, expected):
    policy = policy_of(
        QTableNetwork(linear()), choices(3), np.log([1, 99, 16, 4]), masked([4]), **options
    )
    steps = first_steps(
        {"observation": ONES, "action_mask": np.array([[1, 0, 1, 1]] * 20_000, bool)}
    )
    assert_allclose(frequencies(policy.action(steps).action, 4), expected, 0.08)
    assert_allclose(policy.distribution(steps).action.probs_parameter()[0], expected, 1e-5)


@pytest.mark.parametrize(
    ("action", "q", "expected"),
    [(choices(2, shape=[2]), [1, 5, 2, 7, 0, 3], [1, 0]), (choices(1, -1), [9, 0, 0], -1)],
)
def test_q_heads_for_vectors_and_shifted_ranges(action, q, expected):
    policy = policy_of(QTableNetwork(linear()), action, q, temperature=0.0)
    assert_array_equal(policy.action(first_steps(ONES[:1])).action[0], expected)


def test_unequal_components_and_bools_stay_in_range():
    spec = {"pair": choices([2, 1], shape=[2]), "flag": tf.TensorSpec([], tf.bool)}
    policy = policy_of(PolicyNetwork(linear()), spec, [np.log(3), 0, 0, 0, 0, 0])
    action = policy.action(first_steps(ONES)).action
    assert_allclose(frequencies(action["pair"][:, 0], 3), 1 / 3, 0.04)
    assert_allclose(frequencies(action["pair"][:, 1], 3), [0.5, 0.5, 0], 0.04)
    assert_allclose(np.mean(action["flag"]), 0.75, 0.02)


def test_each_action_has_its_own_noise():
    spec = {"a": floats(-10, 10), "b": floats(0, 2)}
    options = {"temperature": {"a": 0.1, "b": 0}, "action_noise": {"a": 0, "b": 0.2}}
    action = (
        policy_of(PolicyNetwork(linear()), spec, 0.0, **options).action(first_steps(ONES)).action
    )
    assert_allclose(
        [np.std(action["a"]), np.mean(action["b"]), np.std(action["b"])], [1, 1, 0.2], 0.03
    )


def test_weight_noise_lasts_one_call():
    network = PolicyNetwork(linear())
    policy = policy_of(network, floats(-np.inf, np.inf), 1.0, temperature=0.0, weight_noise=0.1)
    act = tf.function(policy.action)
    actions = np.array([act(first_steps(ONES[:2])).action for _ in range(300)])
    assert_array_equal(actions[:, 0], actions[:, 1])
    assert_allclose([actions.mean(), actions.std()], [1, 0.1 * 2**0.5], 0.12)
    assert sum(w.numpy().sum() for w in network.trainable_variables) == 1


def filled(*values):
    return [tf.fill([20_000, 1], value) for value in values]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda: Gaussian(*filled(0.3, -0.5)), scipy.stats.norm(0.3, np.exp(-0.5))),
        (lambda: Beta(*filled(2.0, 5.0, 0.5, 0.5)), scipy.stats.beta(2, 5)),
    ],
)
def test_real_families_match_scipy(ours, theirs):
    sample = ours().sample(tf.constant([1, 2]))
    assert scipy.stats.kstest(sample[:, 0], theirs.cdf).statistic < 0.015
    assert_allclose(ours().log_prob(sample), theirs.logpdf(sample), atol=1e-4)
    assert_allclose(ours().entropy(), theirs.entropy(), 1e-4)


def test_the_squashed_density_is_that_of_its_actions():
    squashed = SquashedGaussian(Gaussian(*filled(0.5, -0.3)), *filled(0.0, 1.0))
    sample = squashed.sample(tf.constant([1, 2]))
    grid = tf.linspace(-0.9999, 0.9999, 20_000)[:, tf.newaxis]
    density = np.exp(squashed.log_prob(squashed.to_sample(grid)))
    assert_allclose(2 * density.mean(), 1, 1e-3)
    assert_allclose(2 * np.mean(density * grid), np.mean(squashed.to_action(sample)), atol=0.01)
    assert_allclose(
        squashed.entropy()[0], -2 * np.mean(density * np.log(density + 1e-30)), atol=0.005
    )


def test_an_output_that_is_not_finite_never_becomes_an_action():
    with pytest.raises(InputError, match="not finite"):
        policy_of(PolicyNetwork(linear()), choices(1), np.nan).action(first_steps(ONES[:1]))


def test_an_explored_value_is_held_for_n_steps_with_probability_one_over_n():
    options = {"temperature": 0.0, "epsilon": 1.0, "longest_repeat": 4}
    policy = policy_of(QTableNetwork(linear()), choices(199), 0.0, **options)
    state, actions = (), []
    for t in range(5):
        action, state, _ = policy.action(first_steps(ONES[:5000], min(t, 1)), state)
        actions.append(action)
    is_held = np.cumprod(np.equal(actions, actions[0]), 0)
    assert_allclose(is_held.mean(1), [1, 1 / 2, 1 / 3, 1 / 4, 0], atol=0.02)
