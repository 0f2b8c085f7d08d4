"""Returns, advantages and validity weights for windows of experience."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.trajectories.time_step import StepType

from tfa_ext import returns, schedules
from tfa_ext._configurable import configurable
from tfa_ext._errors import require
from tfa_ext._tensors import weighted_mean
from tfa_ext.estimators.bootstraps import Bootstrap
from tfa_ext.networks.outputs import Outputs
from tfa_ext.networks.preprocessing import RunningMoments
from tfa_ext.schedules import Parameter


class Transitions(NamedTuple):
    """The T transitions of a window of T + 1 rows."""

    reward: tf.Tensor  # [B, T, K]
    discount: tf.Tensor  # [B, T], the environment's own: 0 at a true end
    is_valid: tf.Tensor  # [B, T]: false on the boundary row between two episodes
    is_end: tf.Tensor  # [B, T]: the next row holds the episode's final observation
    stored_values: Any = ()  # [B, T + 1, H], for an early bootstrap

    @classmethod
    def of(cls, experience: Any, reward: tf.Tensor, stored_values: Any = ()) -> "Transitions":
        is_valid = tf.not_equal(experience.step_type[:, :-1], StepType.LAST)
        is_end = tf.equal(experience.next_step_type[:, :-1], StepType.LAST)
        reward = reward if reward.shape.rank == 3 else reward[..., tf.newaxis]
        discount = tf.cast(experience.discount[:, :-1], tf.float32)
        return cls(reward[:, :-1], discount, is_valid, is_end, stored_values)


class Estimates(NamedTuple):
    """Constants for the objectives: no gradient passes through them."""

    returns: tf.Tensor  # [B, T, H]
    advantages: tf.Tensor  # [B, T]; the returns themselves unless advantages were asked for
    weights: tf.Tensor  # [B, T]: 0 on rows that must not be trained on


@configurable
class Estimator(tf.Module):
    """G_t = r_t + d_t ((1 - lambda) b(s_{t+1}) + lambda G_{t+1}), over at most `horizon` rewards.

    d_t is `discount` times the environment's own. No return crosses into the next episode: a time
    limit bootstraps from the final observation, and a true end does not bootstrap.

    Args:
      discount: gamma.
      horizon: how many rewards to sum; 1 is one-step TD. None goes to the episode's or window's end.
      bootstrap: b. With None it is zero.
      lambda_: 1 gives n-step or Monte Carlo returns. With `advantage`, lower values give GAE.
      advantage: subtract the bootstrap's estimate of the present step.
      gae_lambda: also sum later advantages, each decayed by d_t * gae_lambda. For `horizon=1`,
        this gives GAE while the value target stays one-step.
      normalize_advantages: to mean 0 and deviation 1 over the valid steps of the batch.
      scale_rewards: divide by the running root mean square of the discounted return.
      early: evaluate b once, as experience enters the memory, instead of at each update.
      bootstrap_at_end: bootstrap at true ends too.
      trained_steps: for replay. Fixes windows at burn_in + trained_steps + horizon rows, and trains
        on only this many steps of each, all with a whole horizon. None trains on every step.
      burn_in: leading steps of each window that only warm up a recurrent state.
    """

    def __init__(
        self,
        discount: Parameter = 0.99,
        horizon: int | None = None,
        bootstrap: Bootstrap | None = None,
        lambda_: Parameter = 1.0,
        advantage: bool = False,
        gae_lambda: Parameter = 0.0,
        normalize_advantages: bool = False,
        scale_rewards: bool = False,
        early: bool = False,
        bootstrap_at_end: bool = False,
        trained_steps: int | None = None,
        burn_in: int = 0,
    ) -> None:
        super().__init__()
        for name, rate in (
            ("discount", discount),
            ("lambda_", lambda_),
            ("gae_lambda", gae_lambda),
        ):
            schedules.require_fraction(rate, name)
        require(horizon is None or horizon >= 1, "horizon counts rewards, so it is at least 1.")
        options = {"advantage": advantage, "early": early, "bootstrap_at_end": bootstrap_at_end}
        for name, is_set in {**options, "lambda_": lambda_ != 1}.items():
            require(bootstrap or not is_set, f"{name} needs a bootstrap, such as ValueBootstrap().")
        require(advantage or gae_lambda == 0, "gae_lambda needs advantage=True.")
        require(trained_steps is None or horizon, "trained_steps needs a horizon.")
        require(trained_steps is None or trained_steps >= 1, "trained_steps must be at least 1.")
        require(burn_in >= 0, f"burn_in cannot be {burn_in}.")
        self._discount, self._lambda, self._gae_lambda = discount, lambda_, gae_lambda
        self._normalize, self._bootstrap_at_end = normalize_advantages, bootstrap_at_end
        self.horizon, self.bootstrap, self.advantage = horizon, bootstrap, advantage
        self.early, self.burn_in = early, burn_in
        self.window = burn_in + trained_steps + horizon if trained_steps and horizon else None
        self._return_moments = RunningMoments([]) if scale_rewards else None

    def weights(self, transitions: Transitions) -> tf.Tensor:
        """[B, L]: 1 on the steps to train on, among the L leading ones that get estimates."""
        is_valid = transitions.is_valid
        is_valid = is_valid[:, : self.window - self.horizon] if self.window else is_valid
        if self.burn_in:
            is_valid &= tf.range(is_valid.shape[1]) >= self.burn_in
        return tf.cast(is_valid, tf.float32)

    def observe(self, transitions: Transitions) -> None:
        """Adds a batch to the statistics that scale rewards."""
        if self._return_moments is None:
            return
        valid = tf.cast(transitions.is_valid, tf.float32)
        reward = tf.reduce_mean(transitions.reward, -1) * valid
        discount = schedules.value(self._discount) * transitions.discount * valid
        # Beyond the window, an average step stands in, so the scale does not depend on its length.
        tail = weighted_mean(reward, valid) / tf.maximum(1 - weighted_mean(discount, valid), 1e-3)
        rough = returns.discounted_return(reward, discount, tail, axis=1)
        self._return_moments.update(tf.reshape(rough, [-1]), tf.reshape(valid, [-1]))

    def __call__(
        self, transitions: Transitions, rows: Callable[[int, int | None], Outputs]
    ) -> Estimates:
        """Estimates the steps that `weights` covers.

        Args:
          transitions: those of a window.
          rows: gives the networks' outputs on rows [start, stop) of that window.
        """
        next_value, baseline = self._values(transitions, rows)
        valid = tf.cast(transitions.is_valid, tf.float32)
        own = transitions.discount
        own = tf.where(transitions.is_end & (own == 0), 1.0, own) if self._bootstrap_at_end else own
        discount = (schedules.value(self._discount) * own * valid)[..., tf.newaxis]
        onward = tf.where(transitions.is_end[..., tf.newaxis], 0.0, discount)
        # An episode's last reward takes the bootstrap into itself, and nothing follows it.
        reward = self._scaled(transitions.reward) * valid[..., tf.newaxis]
        reward += tf.math.multiply_no_nan(next_value, discount - onward)
        targets = self._returns(reward, onward, next_value)
        advantages = targets - baseline
        if self._gae_lambda != 0:
            decay = onward * schedules.value(self._gae_lambda)
            advantages = returns.discounted_return(advantages, decay, None, axis=1)
        weights = self.weights(transitions)
        length = weights.shape[1]
        targets, advantages = targets[:, :length], tf.reduce_mean(advantages[:, :length], -1)
        advantages = _standardized(advantages, weights) if self._normalize else advantages
        return Estimates(tf.stop_gradient(targets), tf.stop_gradient(advantages), weights)

    def _values(self, transitions: Transitions, rows: Callable[..., Outputs]) -> tuple[Any, Any]:
        """b(s_{t+1}), and what the advantage subtracts at t."""
        if self.bootstrap is None:
            return tf.zeros_like(transitions.reward), 0.0
        if not (self.advantage or self.early):
            return self.bootstrap(rows(1, None)), 0.0
        outputs = rows(0, None)
        values = transitions.stored_values if self.early else self.bootstrap(outputs)
        return values[:, 1:], self.bootstrap.baseline(outputs)[:, :-1] if self.advantage else 0.0

    def _returns(self, reward: tf.Tensor, discount: tf.Tensor, next_value: tf.Tensor) -> tf.Tensor:
        if self.horizon == 1:
            return reward + discount * next_value
        # A lambda return is a plain one that cashes in 1 - lambda of the bootstrap at each step.
        if self._lambda != 1:
            trace = schedules.value(self._lambda)
            reward, discount = reward + discount * (1 - trace) * next_value, discount * trace
        last = next_value[:, -1]
        if self.horizon is None:
            return returns.discounted_return(reward, discount, last, axis=1)
        value = tf.roll(next_value, 1, axis=1)
        return returns.n_step_return(reward, value, last, discount, self.horizon, axis=1)

    def _scaled(self, reward: tf.Tensor) -> tf.Tensor:
        if self._return_moments is None:
            return reward
        square = self._return_moments.variance + tf.square(self._return_moments.mean)
        return reward * tf.math.rsqrt(square + 1e-8)


def _standardized(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    centered = values - weighted_mean(values, weights)
    return centered / (tf.sqrt(weighted_mean(tf.square(centered), weights)) + 1e-8)
