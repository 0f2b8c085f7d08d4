"""Utilities that are a fixed function of the return and the preference."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import dimensions
from tfa_ext.scalarizers.base import PerObjective, Scalarizer


@configurable
class LinearUtility(Scalarizer):
    """sum_k w_k G_k. Without `weights`, w is the preference. It reaches a front's convex parts."""

    is_linear = True

    def __init__(self, weights: PerObjective | None = None, relabel: float = 1.0) -> None:
        super().__init__(weights is None, relabel)
        self._given = weights

    def build(self, names: Sequence[str]) -> None:
        super().build(names)
        self._weights = None if self._given is None else self._ordered(self._given, "weights")
        require(
            self._weights is None or self._weights.any(), "LinearUtility.weights cannot all be 0."
        )

    def shares(self) -> np.ndarray:
        sizes = super().shares() if self._weights is None else np.abs(self._weights)
        return sizes / sizes.sum()

    def utility(self, returns: tf.Tensor, preference: Any) -> tf.Tensor:
        return tf.reduce_sum(returns * (preference if self.draws else self._weights), -1)


@configurable
class ChebyshevUtility(Scalarizer):
    """min_k w_k (G_k - reference_k), plus 0.01 times their sum to break ties.

    Without `weights`, w is the preference. With a `reference` above every return, this reaches the
    concave parts of a front too.
    """

    def __init__(
        self,
        reference: PerObjective,
        weights: PerObjective | None = None,
        relabel: float = 1.0,
        sees_accrued: bool = True,
    ) -> None:
        super().__init__(weights is None, relabel, sees_accrued)
        self._given = reference, weights

    def build(self, names: Sequence[str]) -> None:
        super().build(names)
        reference, weights = self._given
        self._reference = self._ordered(reference, "reference")
        self._weights = None if weights is None else self._ordered(weights, "weights")

    def utility(self, returns: tf.Tensor, preference: Any) -> tf.Tensor:
        gains = (returns - self._reference) * (preference if self.draws else self._weights)
        return tf.reduce_min(gains, -1) + 0.01 * tf.reduce_sum(gains, -1)


@configurable
class ThresholdUtility(Scalarizer):
    """Lexicographic: reach the first threshold, then the next, then maximise the last objective.

    u = G_K + sum_{k<K} priority^(K-k) min(G_k - threshold_k, 0). Without `thresholds`, entry k of
    the preference places threshold k between the lowest and the highest return seen so far.
    """

    def __init__(
        self,
        thresholds: PerObjective | None = None,
        priority: float = 1000.0,
        relabel: float = 1.0,
        sees_accrued: bool = True,
    ) -> None:
        super().__init__(thresholds is None, relabel, sees_accrued)
        self._given, self._priority = thresholds, priority

    def build(self, names: Sequence[str]) -> None:
        super().build(names)
        self._scales = np.float32(self._priority ** np.arange(len(names) - 1, 0, -1))
        if self._given is not None:
            self._thresholds = self._ordered(self._given, "thresholds", names[:-1])
        self._lowest = tf.Variable(tf.fill([len(names)], 1e30), trainable=False)
        self._highest = tf.Variable(tf.fill([len(names)], -1e30), trainable=False)

    def named_parts(self) -> dict[str, Any]:
        return {"highest": self._highest, "lowest": self._lowest}

    def observe(self, returns: tf.Tensor, has_ended: tf.Tensor) -> None:
        for end, pick in ((self._lowest, tf.reduce_min), (self._highest, tf.reduce_max)):
            candidates = tf.where(has_ended[:, tf.newaxis], returns, end)
            end.assign(pick(tf.concat([candidates, end[tf.newaxis]], 0), 0))

    def utility(self, returns: tf.Tensor, preference: Any) -> tf.Tensor:
        if self.draws:
            span = self._highest - self._lowest
            lowest = tf.where(span >= 0, self._lowest, 0.0)
            thresholds = (lowest + tf.maximum(span, 0.0) * preference)[..., :-1]
        else:
            thresholds = self._thresholds
        shortfall = tf.minimum(returns[..., :-1] - thresholds, 0.0)
        return returns[..., -1] + tf.reduce_sum(shortfall * self._scales, -1)


@configurable
class CustomUtility(Scalarizer):
    """`function(returns)`, or with `draws`, `function(returns, preference)`: [N, K] each to [N].

    A bare function, or a scalarizer of TF-Agents' bandits, is wrapped in this.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        draws: bool = False,
        relabel: float = 1.0,
        sees_accrued: bool = True,
    ) -> None:
        super().__init__(draws, relabel, sees_accrued)
        self._function = function

    def named_parts(self) -> dict[str, Any]:
        return {"function": self._function}

    def utility(self, returns: tf.Tensor, preference: Any) -> tf.Tensor:
        parts = [returns, *[tf.broadcast_to(preference, dimensions(returns))] * self.draws]
        result = self._function(*(tf.reshape(part, [-1, len(self.names)]) for part in parts))
        require(result.shape.rank == 1, f"A utility must map [N, K] to [N], not to {result.shape}.")
        return tf.reshape(result, dimensions(returns)[:-1])
