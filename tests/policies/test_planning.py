"""The cross-entropy method, in models whose best actions are known."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.trajectories import time_step as ts

from tests.helpers import MID, SCALAR, choices, column, first_steps, floats, masked
from tfa_ext import InputError
from tfa_ext.environments import load
from tfa_ext.networks.dynamics import KnownDynamics
from tfa_ext.policies import PlanningPolicy

A, B = np.float32([[1, 0.5], [0, 1]]), np.float32([[0.1], [0.5]])
STATES = np.float32([[1, 0], [-0.5, 1], [0, -1]])


def linear_quadratic(x, u):
    return x @ A.T + u @ B.T, -tf.reduce_sum(x**2, -1) - 0.3 * u[:, 0] ** 2


def riccati_gain(horizon, discount):
    cost = np.zeros((2, 2))
    for _ in range(horizon):
        gain = np.linalg.solve(0.3 + discount * B.T @ cost @ B, discount * B.T @ cost @ A)
        cost = np.eye(2) + discount * A.T @ cost @ (A - B @ gain)
    return gain


def planner(dynamics=linear_quadratic, observation=None, action=None, **options):
    spec = ts.time_step_spec(observation or tf.TensorSpec([2]))
    options = {"jit_compile": False, "seed": 0, **options}
    return PlanningPolicy(spec, action or floats(-4, 3), dynamics, **options)


@pytest.mark.parametrize(("discount", "compiled"), [(1.0, True), (0.5, False)])
def test_it_finds_the_optimum_of_a_linear_quadratic_task(discount, compiled):
    sizes = {"horizon": 6, "candidates": 600, "elites": 60, "rounds": 25}
    policy = planner(discount=discount, jit_compile=compiled, **sizes)
    action = policy.action(first_steps(STATES)).action
    assert_allclose(action, -STATES @ riccati_gain(6, discount).T, atol=0.02)
    assert np.abs(STATES @ (riccati_gain(6, 1.0) - riccati_gain(6, 0.5)).T).max() > 0.3


def test_a_plan_is_carried_within_an_episode_and_ignores_the_other_rows():
    act = tf.function(planner(horizon=4, rounds=1).action)
    first = act(first_steps(STATES))
    assert_array_equal(act(first_steps(STATES), first.state).action, first.action)
    assert (act(first_steps(STATES, MID), first.state).action != first.action).numpy().all()
    assert_allclose(act(first_steps(STATES[2:])).action, first.action[2:], 1e-5)


@pytest.mark.parametrize(("ends", "expected"), [(True, 0), (False, 1)])
def test_nothing_counts_after_an_end(ends, expected):
    def stay_or_leave(x, action):
        leaves = tf.cast(action, tf.float32)
        return (x, 1 + leaves, 1 - leaves)[: 2 + ends]

    policy = planner(stay_or_leave, SCALAR, choices(1), horizon=4)
    assert policy.action(first_steps(column(0))).action == [expected]


def test_candidates_obey_the_real_mask_and_then_the_predicted_one():
    class Doors(KnownDynamics):
        """Door 2 pays 9 at once. Door 1 leads to where it would pay 9 too, but is shut."""

        def imagine(self, latent, action, seed=None):
            step = super().imagine(latent, action)
            return step._replace(mask=[[True, True, False]] | (step.latent[..., None] != 1))

    def doors(place, action):
        is_later = tf.cast(place[:, 0] >= 0, tf.float32)
        pay = tf.gather([0.0, 1.0, 9.0], action) + 3 * is_later * tf.cast(place[:, 0], tf.float32)
        return tf.cast(action, tf.float32)[:, None], pay

    policy = planner(Doors(doors), masked([3]), choices(2), horizon=2)
    seen = {"observation": column(-1, -1), "action_mask": np.bool_([[1, 1, 1], [1, 1, 0]])}
    # Without door 2 at first, door 0 is worth 0 + 9, and door 1 only 1 + 3 + 1.
    assert_array_equal(policy.action(first_steps(seen)).action, [2, 0])


def test_a_stock_driver_plays_a_users_pendulum_model():
    def pendulum(seen, torque):
        angle, speed, torque = tf.atan2(seen[:, 1], seen[:, 0]), seen[:, 2], torque[:, 0]
        reward = -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
        speed = tf.clip_by_value(speed + (15 * tf.sin(angle) + 3 * torque) / 20, -8, 8)
        angle += speed / 20
        return tf.stack([tf.cos(angle), tf.sin(angle), speed], 1), reward

    task = TFPyEnvironment(load("Pendulum-v1", batch_size=3, seed=0))
    policy = PlanningPolicy(task.time_step_spec(), task.action_spec(), pendulum, horizon=20)
    last, _ = tf.function(DynamicStepDriver(task, policy, num_steps=3 * 150).run)()
    assert (last.observation[:, 0] > 0.99).numpy().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamics": lambda x, u: x}, "returns .next observation, reward"),
        ({"dynamics": lambda x, u: (x, u)}, "one reward and discount for each row"),
        ({"dynamics": lambda x, u: (u, u[:, 0])}, "turns observations of"),
        ({"observation": masked([2]), "action": choices(1)}, "later masks"),
        ({"candidates": 5}, "elites must be from 1 to 5"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        planner(**options).action(first_steps(STATES))
    assert tf.compat.v1.get_variable_scope().caching_device is None
