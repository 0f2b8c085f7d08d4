"""Returns, advantages and validity weights for windows of experience."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfa_ext import returns, schedules
from tfa_ext._core.configurable import configurable
from tfa_ext._core.constants import LAST
from tfa_ext._core.errors import require
from tfa_ext._core.evidence import Evidence
from tfa_ext._core.tensors import dimensions, weighted_mean
from tfa_ext._core.transitions import is_transition
from tfa_ext.estimators import causes
from tfa_ext.estimators.bootstraps import Bootstrap, ValueBootstrap
from tfa_ext.estimators.scales import ReturnScale
from tfa_ext.networks.outputs import Batch, Outputs
from tfa_ext.scalarizers.base import in_order
from tfa_ext.schedules import Parameter

PerReward = Parameter | Sequence[Parameter] | dict

STORED = "estimates"  # The entry of `policy_info` that holds returns, advantages and weights.


class Transitions(NamedTuple):
    """The T transitions of a window of T + 1 rows."""

    reward: tf.Tensor  # [B, T, K]
    discount: tf.Tensor  # [B, T], the environment's own: 0 at a true end
    is_valid: tf.Tensor  # [B, T]: false on a boundary row, and on an abandoned one
    is_end: tf.Tensor  # [B, T]: the episode's last step
    stored_values: Any = ()  # [B, T + 1, H], for an early bootstrap
    stored_estimates: Any = ()  # Of `Estimates`' first three fields, each [B, T + 1, ...]
    bonus: Any = ()  # [B, T + 1], as in `Batch`

    @classmethod
    def of(cls, batch: Batch) -> "Transitions":
        types, next_types = batch.step_type, batch.next_step_type[:, :-1]
        is_valid = is_transition(types[:, :-1], next_types, types[:, 1:])
        goes_on = tf.concat([is_valid[:, 1:], types[:, -1:] != LAST], 1)
        is_end = (next_types == LAST) | (is_valid & ~goes_on)
        stored = batch.early_values, batch.stored_estimates, batch.bonus
        return cls(batch.reward[:, :-1], batch.discount[:, :-1], is_valid, is_end, *stored)


class Estimates(NamedTuple):
    """Constants for the objectives: no gradient passes through them."""

    returns: tf.Tensor  # [B, T, H]
    advantages: tf.Tensor  # [B, T]; the returns themselves unless advantages were asked for
    weights: tf.Tensor  # [B, T]: 1 on valid steps, and 0 on rows that must not be trained on
    unscaled: Any = ()  # [B, T, K]: vector returns, in the rewards' own units
    extras: Any = ()  # A dict of any other tensors, [B, T, ...], for objectives of one's own.


@configurable
class Estimator(tf.Module):
    """G_t = r_t + d_t ((1 - lambda) b(s_{t+1}) + lambda G_{t+1}), over at most `horizon` rewards.

    d_t is `discount` times the environment's own. No return crosses into the next episode: a time
    limit bootstraps from the final observation, and a true end does not bootstrap. A final
    observation whose mask allows nothing is valued as if it allowed every action.

    No gradient passes through the estimates. For GAE, see Schulman et al. (2016).

    Args:
      discount: gamma; for vector rewards, one for all objectives or one for each.
      horizon: how many rewards to sum; 1 is one-step TD. None sums all that the window has.
      bootstrap: b. With None it is zero.
      lambda_: 1 gives n-step or Monte Carlo returns. With `advantage`, lower values give GAE.
      advantage: subtract the bootstrap's estimate of the present step.
      gae_lambda: also sum later advantages, each decayed by d_t * gae_lambda. For `horizon=1`,
        this gives GAE while the value target stays one-step.
      normalize_advantages: to mean 0 and deviation 1 over the valid steps of the batch.
      scale_rewards: scale them so that the discounted return has a running root mean square of
        `return_size`. At 1, a critic's step noise drowns small advantages.
        Each objective of a vector reward has its own scale, and utilities see the original units.
      early: evaluate b once, as experience enters the memory, instead of at each update.
      bootstrap_at_end: bootstrap at true ends too.
      trained_steps: for replay. Fixes windows at burn_in + trained_steps + horizon rows, and trains
        on only this many steps of each, all with a whole horizon. None trains on every step.
      burn_in: leading steps of each window that only warm up a recurrent state.
      stored: the agent's `preprocess_sequence` puts the estimates into `policy_info`, and `train`
        reads them there, so that steps may be shuffled in between, as `PPOLearner` does.
      scale_tolerance: the rewards' scale holds still while it is within this factor of the running
        one. With a target network it must, or the values come out wrong.
    """

    accepts_stale_data = False
    stored = False

    def __init__(
        self,
        discount: PerReward = 0.99,
        horizon: int | None = None,
        bootstrap: Bootstrap | None = None,
        lambda_: Parameter = 1.0,
        advantage: bool = False,
        gae_lambda: Parameter = 0.0,
        normalize_advantages: bool = False,
        scale_rewards: bool | Sequence[bool] = False,
        early: bool = False,
        bootstrap_at_end: bool = False,
        trained_steps: int | None = None,
        burn_in: int = 0,
        stored: bool = False,
        return_size: float = 3.0,
        scale_tolerance: float = 1.0,
    ) -> None:
        super().__init__()
        for name, rates in {
            "discount": discount,
            "lambda_": lambda_,
            "gae_lambda": gae_lambda,
        }.items():
            for rate in tf.nest.flatten(rates):
                schedules.require_fraction(rate, name)
        require(horizon is None or horizon >= 1, "horizon counts rewards, so it is at least 1.")
        options = {"advantage": advantage, "early": early, "bootstrap_at_end": bootstrap_at_end}
        for name, is_set in {**options, "lambda_": lambda_ != 1}.items():
            require(bootstrap or not is_set, f"{name} needs a bootstrap, such as ValueBootstrap().")
        require(advantage or gae_lambda == 0, "gae_lambda needs advantage=True.")
        require(trained_steps is None or horizon, "trained_steps needs a horizon.")
        require(trained_steps is None or trained_steps >= 1, "trained_steps must be at least 1.")
        require(burn_in >= 0, f"burn_in cannot be {burn_in}.")
        require(not (stored and trained_steps), "stored is for rollouts: drop trained_steps.")
        require(return_size > 0, f"return_size must be positive, not {return_size}.")
        require(scale_tolerance >= 1, f"scale_tolerance is at least 1, not {scale_tolerance}.")
        self.stored, self._return_size, self._tolerance = stored, return_size, scale_tolerance
        self._discount: Any = discount
        self._lambda, self._gae_lambda = lambda_, gae_lambda
        self._normalize, self.bootstrap_at_end = normalize_advantages, bootstrap_at_end
        self.horizon, self.bootstrap, self.advantage = horizon, bootstrap, advantage
        self.early, self.burn_in = early, burn_in
        self.window = burn_in + trained_steps + horizon if trained_steps and horizon else None
        self._is_scaled: Any = scale_rewards
        self._return_moments: ReturnScale | None = None
        self._is_vector = False
        self._heads: Any = None

    def build(self, networks: Mapping[str, Any], names: Sequence[str]) -> None:
        """Fits it to an agent's networks, and to the names of its rewards."""
        self._is_vector = len(names) > 1
        require(not (self.stored and self._is_vector), "Stored estimates need a scalar reward.")
        if tf.nest.is_nested(self._discount):
            self._discount = tuple(in_order(self._discount, names, "discount"))
        if tf.nest.is_nested(self._is_scaled):
            self._is_scaled = np.array(in_order(self._is_scaled, names, "scale_rewards"))
        self._heads = networks["policy"].heads
        if np.any(self._is_scaled):
            is_scaled = np.broadcast_to(self._is_scaled, len(names))
            self._return_moments = ReturnScale(is_scaled, self._return_size, self._tolerance)
            if self._is_vector and any("action_value" in x.gives for x in networks.values()):
                require(
                    self._heads.scalarizer.units is None,
                    "A vector Q has one unit, so only one estimator can scale rewards: share it.",
                )
                self._heads.scalarizer.units = self._return_moments

    def named_parts(self) -> dict[str, Any]:
        return {"return_moments": self._return_moments, "bootstrap": self.bootstrap}

    def weights(self, transitions: Transitions) -> tf.Tensor:
        """[B, L]: 1 on the steps to train on, among the L leading ones that get estimates."""
        if transitions.stored_estimates:
            return transitions.stored_estimates["weights"][:, :-1]
        is_valid = transitions.is_valid
        is_valid = (
            is_valid[:, : self.window - self.horizon] if self.window and self.horizon else is_valid
        )
        if self.burn_in:
            is_valid &= tf.range(dimensions(is_valid)[1]) >= self.burn_in
        return tf.cast(is_valid, tf.float32)

    def observe(self, transitions: Transitions) -> None:
        """Adds a batch to the statistics that scale rewards."""
        if self._return_moments is None:
            return
        valid = tf.cast(transitions.is_valid, tf.float32)
        reward = self._for_heads(transitions.reward) * valid[..., tf.newaxis]
        discount = self.gamma() * (transitions.discount * valid)[..., tf.newaxis]
        mean_reward, mean_discount = (
            tf.reduce_sum(x, [0, 1]) / tf.maximum(tf.reduce_sum(valid), 1.0)
            for x in (reward, discount)
        )
        # Beyond the window, an average step stands in, so the scale does not depend on its length.
        tail = mean_reward / tf.maximum(1 - mean_discount, 1e-3) * tf.ones_like(reward[:, 0])
        rough = returns.discounted_return(reward, discount, tail, axis=1)
        self._return_moments.update(
            tf.reshape(rough, [-1, rough.shape[-1]]), tf.reshape(valid, [-1])
        )

    def __call__(
        self, transitions: Transitions, rows: Callable[[int, int | None], Outputs]
    ) -> Estimates:
        """Estimates the steps that `weights` covers.

        Args:
          transitions: those of a window.
          rows: gives the networks' outputs on rows [start, stop) of that window.
        """
        if transitions.stored_estimates:
            return Estimates(**{k: x[:, :-1] for k, x in transitions.stored_estimates.items()})
        next_value, baseline = self._values(transitions, rows)
        valid = tf.cast(transitions.is_valid, tf.float32)
        own = transitions.discount
        own = tf.where(transitions.is_end & (own == 0), 1.0, own) if self.bootstrap_at_end else own
        discount = self.gamma() * (own * valid)[..., tf.newaxis]
        onward = tf.where(transitions.is_end[..., tf.newaxis], 0.0, discount)
        # At a time limit, add discount * V(s') to the reward and set the discount to 0, so that the
        # recursion stops but still bootstraps.
        reward = self._for_heads(transitions.reward) / self.reward_scale() * valid[..., tf.newaxis]
        if tf.is_tensor(transitions.bonus):
            unit = self._return_size * tf.maximum(1 - self.gamma(), 1e-3)
            reward += (transitions.bonus[:, 1:] * valid)[..., tf.newaxis] * unit
        reward += tf.math.multiply_no_nan(next_value, discount - onward)
        targets, advantages = self._targets(reward, onward, next_value, baseline, rows)
        if self._is_vector:
            advantages = self._gain(rows(0, -1), baseline + tf.zeros_like(advantages), advantages)
        else:
            advantages = tf.reduce_mean(advantages, -1)
        weights = self.weights(transitions)
        if self.window:
            targets, advantages = targets[:, : weights.shape[1]], advantages[:, : weights.shape[1]]
        advantages = _standardized(advantages, weights) if self._normalize else advantages
        unscaled = self.in_reward_units(targets) if self._is_vector else ()
        return tf.nest.map_structure(
            tf.stop_gradient, Estimates(targets, advantages, weights, unscaled)
        )

    def _gain(self, outputs: Outputs, start: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        """In the utility, [B, T], from vector advantages."""
        if outputs.scalarizer.units is not None:
            return outputs.utility(start + advantages) - outputs.utility(start)
        scale = self.reward_scale() * tf.ones(advantages.shape[-1:])
        gain = outputs.utility(start * scale + advantages * scale) - outputs.utility(start * scale)
        return gain / outputs.scalarizer.size(scale)

    def _for_heads(self, reward: tf.Tensor) -> tf.Tensor:
        return self._heads.scalarizer.to_heads(reward) if self._is_vector else reward

    def _targets(
        self,
        reward: Any,
        discount: Any,
        next_value: Any,
        baseline: Any,
        rows: Callable[..., Outputs],
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns and advantages, [B, T, H]. `discount` is 0 wherever a return must stop."""
        targets = self._returns(reward, discount, next_value)
        if self._gae_lambda == 0:
            return targets, targets - baseline
        trace = schedules.value(self._gae_lambda)
        if self.horizon == 1 and type(self.bootstrap) is ValueBootstrap and not self.early:
            last = next_value[:, -1]
            return targets, returns.gae(reward, baseline, last, discount, trace, axis=1)
        # Here the errors are not those of one value function over one step, but they sum alike.
        return targets, returns.discounted_return(
            targets - baseline, discount * trace, None, axis=1
        )

    def _values(self, transitions: Transitions, rows: Callable[..., Outputs]) -> tuple[Any, Any]:
        """b(s_{t+1}), and what the advantage subtracts at t."""
        if self.bootstrap is None:
            return tf.zeros_like(transitions.reward), 0.0
        if not (self.advantage or self.early):
            later = rows(1, None)
            if not self._reads_one_row(later):
                return self.bootstrap.evaluate(later), 0.0
            stops = tf.concat(
                [transitions.is_end[:, :-1], tf.ones_like(transitions.is_end[:, :1])], 1
            )
            row = tf.argmax(tf.cast(stops, tf.int32), 1, tf.int32)[:, tf.newaxis]
            batch = tf.nest.map_structure(lambda x: tf.gather(x, row, batch_dims=1), later.batch)
            value = self.bootstrap.evaluate(later.for_stage(later.trained, batch))
            return tf.repeat(value, self.horizon, 1), 0.0
        outputs = rows(0, None)
        values = transitions.stored_values if self.early else self.bootstrap.evaluate(outputs)
        return values[:, 1:], self.bootstrap.baseline(outputs)[:, :-1] if self.advantage else 0.0

    def _reads_one_row(self, later: Outputs) -> bool:
        """A plain n-step return bootstraps once: after its horizon, or at its episode's end."""
        is_plain = type(self) is Estimator and type(self.bootstrap).__module__.startswith(
            "tfa_ext."
        )
        is_one_return = self.horizon != 1 and self.window == 1 + (self.horizon or 0)
        return is_plain and is_one_return and self._lambda == 1 and not later.batch.state

    def _returns(self, reward: tf.Tensor, discount: tf.Tensor, next_value: tf.Tensor) -> tf.Tensor:
        # The return functions never read the first step's value, so a roll puts V(s_t) at t.
        value, last = tf.roll(next_value, 1, axis=1), next_value[:, -1]
        trace = schedules.value(self._lambda)
        if self.horizon is None:
            return returns.lambda_return(reward, value, last, discount, trace, axis=1)
        if self._lambda != 1:  # Cash in 1 - lambda of the bootstrap at each step.
            reward += tf.math.multiply_no_nan(next_value, discount * (1 - trace))
            discount *= trace
        return returns.n_step_return(reward, value, last, discount, self.horizon, axis=1)

    def gamma(self) -> Any:
        if tf.nest.is_nested(self._discount):
            return tf.stack([schedules.value(each) for each in self._discount])
        return schedules.value(self._discount)

    def reward_scale(self) -> Any:
        """What rewards are divided by, and so the unit of the values that are fitted to them."""
        return 1.0 if self._return_moments is None else self._return_moments()

    def in_reward_units(self, values: tf.Tensor) -> tf.Tensor:
        """Values that were fitted to its returns, [..., H]."""
        values *= self.reward_scale()
        return self._heads.scalarizer.from_heads(values) if self._is_vector else values

    def causes(self, evidence: Evidence) -> Iterable[str]:
        """Why a run may have gone badly."""
        return () if self._is_vector else causes.of_returns(evidence, float(self.gamma()))


def _standardized(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    centered = values - weighted_mean(values, weights)
    return centered / (tf.sqrt(weighted_mean(tf.square(centered), weights)) + 1e-8)
