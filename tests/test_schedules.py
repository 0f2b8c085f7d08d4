import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.helpers import experience, linear, make_agent, set_weights, sgd
from tfa_ext import InputError, schedules
from tfa_ext.estimators import Estimator
from tfa_ext.objectives import StateValue
from tfa_ext.optimizers import Gradient, MultiStep

KERAS = tf.keras.optimizers.schedules


def values(curve, counts, **options):
    counter = tf.Variable(0)
    schedule = tf.function(schedules.Schedule(curve, counter=counter, **options))
    return np.array([(counter.assign(n), schedule())[1] for n in counts])


def test_keras_curves_and_their_transforms():
    halving = KERAS.ExponentialDecay(0.8, 10, 0.5)
    assert_allclose(values(halving, [0, 10]), [0.8, 0.4])
    transformed = values(halving, [0, 10], increasing=True, inverse=True, scale=3.0)
    assert_allclose(transformed, [3 / 0.2, 3 / 0.6], 1e-6)
    assert_allclose(values(KERAS.PiecewiseConstantDecay([5], [1.0, 2.0]), [5, 6]), [1, 2])


def test_linear_cosine():
    expected = [2.002, 2 * (0.5 * 0.5 + 0.001), 0.002]
    assert_allclose(values(schedules.LinearCosine(2.0, 10), [0, 5, 20]), expected, atol=1e-6)


def test_random_draws_use_both_bounds():
    draws = values(schedules.RandomDraw("uniform", 2.0, 6.0, seed=0), range(500))
    assert_allclose(np.quantile(draws, [0, 0.5, 1]), [2, 4, 6], atol=0.3)


def test_ornstein_uhlenbeck_follows_its_recurrence():
    x = values(schedules.OrnsteinUhlenbeck(0.15, 0.3, 1.0, seed=0), range(1500))
    shocks = x[1:] - x[:-1] - 0.15 * (1 - x[:-1])
    assert x[0] == 1
    assert_allclose([shocks.mean(), shocks.std()], [0, 0.3], atol=0.025)
    assert abs(np.corrcoef(shocks, x[:-1])[0, 1]) < 0.08


def test_options_follow_their_counters_without_retracing():
    rate = schedules.Linear(0.0, 0.4, 8, "timesteps")
    weight = schedules.Linear(1.0, 0.0, 4, "episodes")
    steps = schedules.Linear(1.0, 3.0, 2, "updates")
    agent = make_agent(
        network=linear(),
        objective=StateValue() * weight,
        optimizer=MultiStep(Gradient(sgd(9.0), rate), steps),
        estimator=Estimator(schedules.Linear(0.0, 1.0, 2, "updates")),
        jit_compile=True,
    )
    window = experience([1, 1], ends={1: 0})
    for n in range(3):
        set_weights(agent.networks["policy"], 0.0)
        agent.counters(window)
        metrics = agent.train(window).extra.metrics
        target, step = 1 + n / 4, 2 * 0.1 * (n + 1) * (1 - (n + 1) / 4)
        assert (metrics["policy/steps"], metrics["policy/return"]) == (n + 1, target)
        value = sum(w.numpy().sum() for w in agent.networks["policy"].trainable_variables)
        assert_allclose(value, target * (1 - (1 - step) ** (n + 1)), 1e-5)
    assert agent._traces._function(agent.jit_compile).experimental_get_tracing_count() == 1


def test_a_schedule_that_nothing_counts_for_is_an_error():
    agent = make_agent(objective=StateValue(), optimizer=Gradient(None, schedules.Linear(1, 0, 9)))
    with pytest.raises(InputError, match=r"agent\.counters"):
        agent.train(experience([1]))
