"""Fitted Q evaluation on tasks whose values are known."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.policies import fixed_policy

from tests.helpers import slow
from tfa_ext import data
from tfa_ext.data.estimation import Judge


def clocked(length, death=0.0, episodes=300):
    """An episode shows its step, and pays 1 at the last, if it gets that far."""
    random = np.random.default_rng(0)
    lengths = np.minimum(random.geometric(death, episodes) if death else 9999, [length] * episodes)
    time = np.concatenate(list(map(np.arange, lengths)))
    is_last = time == np.repeat(lengths - 1, lengths)
    logs = {"observations": np.float32(time)[:, None], "terminals": is_last}
    logs |= {"actions": random.integers(2, size=len(time)), "rewards": 1.0 * (time == length - 1)}
    return data.load(logs)


def first_action(logs):
    action = tf.zeros((), logs.action_spec.dtype)
    return fixed_policy.FixedPolicy(action, logs.time_step_spec, logs.action_spec)


@pytest.mark.parametrize(
    ("length", "death", "discount", "truth"),
    [(40, 0, 0.99, 0.99**39), slow(100, 0, 0.99, 0.99**99), slow(40, 0.02, 1, 0.98**39)],
)
def test_a_reward_at_the_last_step_is_found(length, death, discount, truth):
    logs = clocked(length, death, 1000 if death else 300)
    found = Judge(first_action(logs), logs, None, discount, 1, 0).start_values()[0].mean()
    assert found == pytest.approx(truth, abs=0.03)


def test_the_default_is_the_undiscounted_return():
    logs = clocked(5)
    estimates = data.estimate_return(first_action(logs), logs)
    assert estimates.discount == 1 and estimates.fitted_q.value == pytest.approx(1, abs=0.02)


def test_a_policy_that_has_memorised_its_luck_is_not_flattered():
    """Every action pays noise. Where it was trained, the policy repeats the lucky ones."""
    random, count = np.random.default_rng(0), 600
    seen, actions, noise = (
        random.normal(size=(count, 16)),
        np.arange(count) % 2,
        random.normal(size=count),
    )
    logs = {"observations": np.float32(seen), "actions": actions, "rewards": noise}
    logs = data.load(logs | {"terminals": np.ones(count, bool)})
    trained, held_out = logs.split(0.3)
    rows = trained.sample(5000, 2, seed=0)
    known, wanted = rows.observation[:, 0], np.where(rows.reward > 0, rows.action, 1 - rows.action)

    class Memorises(fixed_policy.FixedPolicy):
        def _action(self, time_step, policy_state, seed):
            nearest = tf.argmax(tf.matmul(time_step.observation, known, transpose_b=True), 1)
            step = super()._action(time_step, policy_state, seed)
            return step._replace(action=tf.gather(wanted[:, 0], nearest))

        def _distribution(self, time_step, policy_state):
            raise NotImplementedError

    policy = Memorises(tf.zeros((), tf.int64), logs.time_step_spec, logs.action_spec)
    found = Judge(policy, logs, held_out, 1.0, 1, 0).start_values()[0].mean()
    assert abs(found) < 0.2
