"""Utilities, which turn a return with K entries into the one number to maximise.

A utility applies to a whole return, never to single rewards: to what the episode has paid so far
plus what a critic expects from here on. One that has no fixed weights gets a *preference*: K
numbers that sum to 1, drawn per episode and fed to the networks, so one agent learns all of them.

Wherever one number for each objective is asked for, give a list, or a dict by name.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tfa_ext._libraries  # noqa: F401

import numpy as np
import tensorflow as tf

from tfa_ext import schedules
from tfa_ext._core import seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import dimensions, signed_log
from tfa_ext.schedules import Parameter

__all__ = [
    "ChebyshevUtility",
    "ConstrainedUtility",
    "CustomUtility",
    "LinearUtility",
    "ThresholdUtility",
]

_OUT_OF_LIMITS = 1e9
PerObjective = Sequence[float] | dict


class TradeOff(NamedTuple):
    """What a step's utility depends on besides the future. Each is [..., K], or () if unused."""

    preference: Any = ()
    accrued: Any = ()  # The undiscounted sum of the episode's rewards so far.


class Scalarizer(tf.Module):
    """A subclass implements `utility`.

    Args:
      draws: whether each episode has its own preference.
      relabel: the share of replayed windows whose preference is replaced by a fresh one.
      sees_accrued: whether networks read the rewards so far. The best action for a non-linear
        utility depends on them, unless only the last step pays the objectives that bend it.
    """

    is_linear = False

    def __init__(self, draws: bool, relabel: float = 1.0, sees_accrued: bool = True) -> None:
        super().__init__()
        schedules.require_fraction(relabel, "relabel")
        self.draws, self.relabel = draws, relabel
        self.sees_accrued = sees_accrued and not self.is_linear

    def utility(self, returns: tf.Tensor, preference: Any) -> tf.Tensor:
        """Maps [..., K] to [...]. `preference` broadcasts against `returns` if one is drawn."""
        raise NotImplementedError

    def build(self, names: Sequence[str]) -> None:
        require(not hasattr(self, "names"), "This scalarizer is in use: give each agent its own.")
        self.names = tuple(names)

    def score(self, returns: np.ndarray) -> float:
        """One number for an evaluation's returns, [episodes, K]: their mean utility.

        A preference that is drawn counts as equal shares.
        """
        return float(tf.reduce_mean(self.utility(tf.constant(returns, tf.float32), self.shares())))

    def observe(self, returns: tf.Tensor, has_ended: tf.Tensor) -> None:
        """Sees the whole returns, [N, K], of the episodes where `has_ended`, [N]."""

    def shares(self) -> np.ndarray:
        """[K], summing to 1: how much each objective's error counts in a critic's loss."""
        return np.full(len(self.names), 1 / len(self.names), np.float32)

    def __call__(self, values: tf.Tensor, trade_off: TradeOff) -> tf.Tensor:
        """Scalarizes expected returns: u(accrued + values), [..., K] -> [...].

        `values` may have more inner axes than `trade_off`.
        """

        def spread(part: tf.Tensor) -> tf.Tensor:
            extra = [1] * (values.shape.rank - part.shape.rank)
            return tf.reshape(part, [*dimensions(part)[:-1], *extra, len(self.names)])

        preference, accrued = tf.nest.map_structure(spread, trade_off)
        whole = values + accrued if tf.is_tensor(accrued) else values
        return self.utility(whole, preference if tf.is_tensor(preference) else self.shares())

    def trade_off_spec(self) -> TradeOff:
        spec = tf.TensorSpec([len(self.names)])
        return TradeOff(spec if self.draws else (), () if self.is_linear else spec)

    def features(self, trade_off: TradeOff) -> list[tf.Tensor]:
        """The inputs that networks get beside the observation."""
        parts = [2 * trade_off.preference - 1] if self.draws else []
        if self.sees_accrued:
            parts.append(signed_log(trade_off.accrued))
        return parts

    def feature_specs(self) -> list[tf.TensorSpec]:
        return list(map(tf.TensorSpec.from_tensor, self.features(blank_trade_off(self, []))))

    def draw(self, outer: Sequence[Any], seed: tf.Tensor) -> tf.Tensor:
        """Preferences, [*outer, K], uniform on the simplex."""
        logs = tf.math.log(tf.maximum(seeding.uniform([*outer, len(self.names)], seed), 1e-20))
        return logs / tf.reduce_sum(logs, -1, keepdims=True)

    def _ordered(self, given: PerObjective, what: str, names: Any = None) -> np.ndarray:
        return np.array(
            in_order(given, names or self.names, f"{type(self).__name__}.{what}"), np.float32
        )


def blank_trade_off(scalarizer: Scalarizer | None, outer: Sequence[int]) -> TradeOff:
    specs = scalarizer.trade_off_spec() if scalarizer else TradeOff()
    return tf.nest.map_structure(lambda spec: tf.zeros([*outer, *spec.shape]), specs)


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


@configurable
class ConstrainedUtility(Scalarizer):
    """Maximises one expected return while others keep within limits, by Lagrange multipliers.

    The agent gains a stage that raises a multiplier while its limit is broken and lowers it
    otherwise. Limits bound the return from an episode's start, under that objective's discount.

    Args:
      maximize: an objective's name or number.
      at_most, at_least: limits, by the objectives' names or numbers.
      learning_rate: Adam's, for the multipliers.
    """

    is_linear = True
    gives = frozenset({"multipliers"})

    def __init__(
        self,
        maximize: str | int = 0,
        at_most: dict | None = None,
        at_least: dict | None = None,
        learning_rate: Parameter = 0.02,
    ) -> None:
        super().__init__(draws=False)
        self._maximize, self.learning_rate = maximize, learning_rate
        sides = (-1, at_most or {}), (1, at_least or {})
        self._given = [(key, sign, limit) for sign, side in sides for key, limit in side.items()]
        require(self._given, "ConstrainedUtility needs a limit in at_most or at_least.")

    def build(self, names: Sequence[str]) -> None:
        super().build(names)

        def row(key: str | int) -> np.ndarray:
            key = names[key] if isinstance(key, int) and 0 <= key < len(names) else key
            require(key in names, f"ConstrainedUtility names {key!r}; the objectives are {names}.")
            return np.array([name == key for name in names], np.float32)

        self._main = row(self._maximize)
        self._signs = np.stack([sign * row(key) for key, sign, _ in self._given])
        self._limits = np.array([sign * limit for _, sign, limit in self._given], np.float32)
        self.raw = tf.Variable(tf.fill([len(self._given)], -1.0), name="multipliers")
        self.weights = [self.raw]

    def named_parts(self) -> dict[str, Any]:
        return {"multipliers": self.raw}

    def multipliers(self) -> tf.Tensor:
        return tf.nn.softplus(self.raw)

    def score(self, returns: np.ndarray) -> float:
        """Any policy within the limits beats any beyond them. The multipliers play no part."""
        mean = returns.mean(0).astype(np.float32)
        excess = float(-np.minimum(self.slack(mean), 0).sum())
        return -_OUT_OF_LIMITS - excess if excess else float(mean @ self._main)

    def slack(self, returns: tf.Tensor) -> tf.Tensor:
        """[..., limits]: how far within each limit `returns` are; negative where one is broken."""
        return tf.linalg.matvec(self._signs, returns) - self._limits

    def utility(self, returns: tf.Tensor, preference: Any) -> tf.Tensor:
        multipliers = tf.stop_gradient(self.multipliers())
        weights = self._main + tf.linalg.matvec(self._signs.T, multipliers)
        return tf.reduce_sum(returns * (weights / (1 + tf.reduce_sum(multipliers))), -1)


def in_order(given: Any, names: Sequence[str], what: str) -> list[Any]:
    """One entry for each objective, from a list or from a dict by name."""
    is_mapping = isinstance(given, Mapping)
    require(
        set(given) == set(names) if is_mapping else len(given) == len(names),
        f"{what} needs one entry for each of the objectives {list(names)}, as in "
        f"{what} = {[1.0] * len(names)}, but has {list(given)}.",
    )
    return [given[name] for name in names] if is_mapping else list(given)
