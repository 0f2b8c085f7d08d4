"""The actor: a distribution over any nest of actions."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.evidence import Evidence
from tfa_ext._core.tensors import dimensions
from tfa_ext.distributions import ActionDistribution, Beta, Categorical, Gaussian, SquashedGaussian
from tfa_ext.networks import encoding, stock_actors
from tfa_ext.networks.base import Network, Prediction
from tfa_ext.networks.ordered import SmoothTerm, smooth_basis
from tfa_ext.scalarizers import TradeOff

_LOG_STD_RANGE = (-20.0, 2.0)


@configurable
class PolicyNetwork(Network):
    """Integers get a categorical head, bools and bits a Bernoulli one, and floats `real_head`.

    Args:
      trunk: a `Trunk`, or a TF-Agents network or Keras model that gives features. A stock actor
        network, which gives distributions, is used as it is.
      real_head: "gaussian" (clipped to any bounds), "squashed" (through tanh) or "beta".
      log_std: where the log deviation starts, in units of half the action's range.
      state_dependent_std: whether the deviation is an output rather than one learned vector.
      ordered: an integer action of 16 values or more gets a smooth curve on top of its logits, so
        that neighbouring quantities share what they learn.
    """

    gives, can_point = frozenset({"distribution"}), True

    def __init__(
        self,
        trunk: Any = None,
        real_head: Literal["gaussian", "squashed", "beta"] = "gaussian",
        log_std: float = 0.0,
        state_dependent_std: bool = False,
        ordered: bool = True,
    ) -> None:
        super().__init__(trunk)
        self._is_ordered = ordered
        self._real_head, self._initial_log_std = real_head, log_std
        self._state_dependent_std = state_dependent_std

    def add_value_head(self) -> None:
        """Makes the network its own baseline."""
        self.gives = self.gives | {"value"}

    def named_parts(self) -> dict[str, Any]:
        return self._layers_named(
            log_std="_log_std",
            location="_location",
            logits="_logits",
            spread="_spread",
            value="_value",
            smooth="_smooth",
        )

    def causes(self, evidence: Evidence) -> Iterable[str]:
        layout = self.layout
        if layout.has_reals:
            center, radius = layout.center_and_radius()
            actions = tf.nest.map_structure(tf.constant, evidence.played.action)
            distances = np.abs(np.asarray(layout.pack(actions).reals) - center)
            if (share := np.mean((distances > 0.99 * radius) & layout.is_bounded)) > 0.9:
                yield (
                    f"The actions are saturated: {share:.0%} are at a bound. Widen the action "
                    f"space if better ones lie beyond it, and else try {evidence.lower_rate}."
                )

    def _build_head(self) -> None:
        layout, reals = self.layout, len(self.layout.low)
        require(
            self._real_head == "gaussian" or layout.is_bounded.all(),
            f"The {self._real_head} head needs finite bounds on every float action: "
            "bound the action space, or use real_head='gaussian'.",
        )
        if self.trunk.gives_entities:
            self._logits = self._pointer(1, "logits", 0.01)
        elif layout.has_choices:
            # A binary component has one free logit, beside a fixed zero.
            self._is_free = layout.in_range.copy()
            self._is_free[layout.is_binary, 0] = False
            self._logits = self._linear(int(self._is_free.sum()), "logits", 0.01)
            if self._is_ordered and (basis := smooth_basis(layout)) is not None:
                self._smooth = SmoothTerm(basis[:, self._is_free.ravel()], 1)
        if layout.has_reals:
            self._location = self._linear(reals, "location", 0.01)
            if self._state_dependent_std or self._real_head == "beta":
                self._spread = self._linear(reals, "spread", 0.01)
            else:
                self._log_std = tf.Variable(tf.zeros([reals]), name="log_std")
        if "value" in self.gives:
            self._value = self._value_heads(1, "value")

    def _finish(self) -> None:
        super()._finish()
        self._drop_unused("_logits", "_smooth", "_location", "_spread")

    def _head(self, features: Any, mask: Any, trade_off: TradeOff) -> Prediction:
        if not (tf.is_tensor(features) or self.trunk.gives_entities):
            return Prediction(self._from_stock_actor(features, mask))
        choices = self._choices(features, mask) if self.layout.has_choices else ()
        reals = self._reals(features) if self.layout.has_reals else ()
        value = self._value(features) if "value" in self.gives else ()
        return Prediction(ActionDistribution(choices, reals), value)

    def _choices(self, features: tf.Tensor, mask: Any) -> Categorical:
        if self.trunk.gives_entities:
            return Categorical.masked(self._logits(features)[:, 0], mask)
        free, is_free = self._logits(features), self._is_free
        if hasattr(self, "_smooth"):
            free = self._smooth(encoding.flatten(features), free)
        if is_free.all():
            return Categorical.masked(tf.reshape(free, [-1, *is_free.shape]), mask)
        columns = np.maximum(np.cumsum(is_free) - 1, 0).reshape(is_free.shape)
        return Categorical.masked(tf.where(is_free, tf.gather(free, columns, axis=1), 0.0), mask)

    def _reals(self, features: tf.Tensor) -> Any:
        location = self._location(features)

        def per_step(values: Any) -> tf.Tensor:
            return tf.broadcast_to(values, dimensions(location))

        center, radius = self.layout.center_and_radius()
        if self._real_head == "beta":
            shapes = 1 + tf.nn.softplus(location), 1 + tf.nn.softplus(self._spread(features))
            return Beta(*shapes, per_step(center), per_step(radius))
        learned = self._spread(features) if self._state_dependent_std else self._log_std
        log_std = tf.clip_by_value(learned + self._initial_log_std, *_LOG_STD_RANGE)
        if self._real_head == "squashed":
            base = Gaussian(location, per_step(log_std))
            return SquashedGaussian(base, per_step(center), per_step(radius))
        return Gaussian(center + radius * location, per_step(log_std + np.log(radius)))

    def _from_stock_actor(self, leaves: list[dict[str, tf.Tensor]], mask: Any) -> Any:
        require(
            "value" not in self.gives,
            "A stock actor network has no features for a value head: give a separate `baseline`.",
        )
        if hasattr(self, "_log_std"):
            del self._log_std  # The actor has its own.
        return stock_actors.distribution_of(leaves, self.layout, mask)


class DeterministicActor(PolicyNetwork):
    """For a TF-Agents network whose output, if it has the size of the action, is the action.

    That is what DDPG's and TD3's stock actors give. Any other output is taken for features.
    """

    def __init__(self, trunk: Any) -> None:
        super().__init__(trunk, "squashed", 0.0, False)

    def _head(self, features: Any, mask: Any, trade_off: TradeOff) -> Prediction:
        if not tf.is_tensor(features) or features.shape[1:].num_elements() != len(self.layout.low):
            return super()._head(features, mask, trade_off)
        if hasattr(self, "_log_std"):
            del self._log_std
        action = encoding.flatten(features)
        narrow = tf.fill(dimensions(action), _LOG_STD_RANGE[0])
        return Prediction(ActionDistribution((), Gaussian(action, narrow)))
