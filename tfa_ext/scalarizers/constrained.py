"""One objective, with limits on others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.configurable import configurable
from tfa_ext._core.constraints import Limit, place_of
from tfa_ext._core.errors import require
from tfa_ext._core.numbers import BEYOND_LIMITS
from tfa_ext._core.tensors import dimensions
from tfa_ext.scalarizers.base import Scalarizer
from tfa_ext.schedules import Parameter

LOWEST, HIGHEST = -7.0, 7.0  # Of a multiplier's logarithm. At the lowest, the multiplier is 0.
USUAL_RATE = 0.02


class _Sizes(tf.Module):
    """The root mean square of each signal, in the first batch that has any of it; 0 until then."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.first = tf.Variable(tf.zeros([count]), trainable=False, name="first")

    def observe(self, signals: tf.Tensor, weights: tf.Tensor) -> None:
        shares = weights / tf.maximum(tf.reduce_sum(weights), 1.0)
        now = tf.sqrt(tf.linalg.matvec(tf.square(signals), shares, transpose_a=True))
        self.first.assign(tf.where(self.first > 0, self.first, now))

    def __call__(self) -> tf.Tensor:
        return tf.where(self.first > 0, self.first, 1.0)


@configurable
class ConstrainedUtility(Scalarizer):
    """Optimises one objective's mean return within limits on others, by Lagrange multipliers.

    A limit is on undiscounted returns. Its key is "a" for the mean return of that objective,
    "a / b" for the ratio of two means, or "P(a)" for the share of episodes in which a's is above 0.
    The utility is G_main + sum_i price_i * slack_i, over a positive constant. A price is a
    multiplier times the ratio of the two signals' sizes, so that units do not matter. No gradient
    reaches it from the policy's loss.

    A `Trainer` sets the multipliers by playing the greedy policy. Elsewhere, the agent has a stage
    that moves them by `objectives.constraints.Slack`.

    Args:
      maximize, minimize: an objective's name or number; by default, maximise "reward" or the first.
      at_most, at_least: the limits, by their keys.
      learning_rate: how fast the multipliers move.

    Attributes:
      is_calibrated: whether a `Trainer` has taken over the multipliers.
    """

    is_linear = True
    gives = frozenset({"multipliers"})
    is_calibrated = False

    def __init__(
        self,
        maximize: str | int | None = None,
        at_most: dict | None = None,
        at_least: dict | None = None,
        learning_rate: Parameter = USUAL_RATE,
        minimize: str | int | None = None,
    ) -> None:
        super().__init__(draws=False)
        require(None in (maximize, minimize), "Give maximize or minimize: not both.")
        self._key, self.sign = (maximize, 1) if minimize is None else (minimize, -1)
        self.learning_rate = learning_rate
        sides = (-1, at_most or {}), (1, at_least or {})
        self._given = [(key, sign, limit) for sign, side in sides for key, limit in side.items()]
        require(self._given, "ConstrainedUtility needs a limit in at_most or at_least.")

    def build(self, names: Sequence[str]) -> None:
        super().build(names)
        usual: str | int = "reward" if "reward" in names else 0
        self.main = place_of(usual if self._key is None else self._key, names)
        given = [Limit.of(*each, names) for each in self._given]
        # A run's config.gin has its dicts sorted, so the order that was typed must not matter.
        self.order = np.array(
            sorted(range(len(given)), key=lambda i: (given[i].sign, given[i].name))
        )
        self.limits = self._no_dependency([given[i] for i in self.order])
        eye = np.eye(len(names), dtype=np.float32)
        rows = np.stack([self.sign * eye[self.main], *(_row(x, eye) for x in self.limits)])
        # An objective that only one limit reads gets that limit's signal as its head. For a ratio,
        # that is a - bound * b, which is far smaller than the error of a critic of either.
        is_own = np.count_nonzero(rows, 0) == 1
        self._basis, self._is_event = eye.copy(), np.zeros(len(names), bool)
        for limit, row in zip(self.limits, rows[1:]):
            if is_own[limit.objective]:
                self._basis[:, limit.objective] = limit.sign * row
                self._is_event[limit.objective] = limit.is_probability
        self._rows, self._inverse = rows, np.linalg.inv(self._basis)
        self._head_rows = rows @ self._inverse.T
        self.offsets = np.array(
            [x.sign * x.bound * (x.denominator is None) for x in self.limits], "f"
        )
        self.raw = tf.Variable(tf.zeros([len(self.limits)]), name="multipliers")
        self.weights, self.sizes = [self.raw], _Sizes(len(rows))

    def named_parts(self) -> dict[str, Any]:
        """The sizes are named after their signals, so that no other goal takes them over."""
        signals = [self.names[self.main], *(limit.name for limit in self.limits)]
        return {
            "multipliers": self.raw,
            f"sizes of {', '.join(signals).replace('/', 'per')}": self.sizes,
        }

    def prices(self) -> tf.Tensor:
        """[limits]: how much of the main objective the agent gives for a unit of each one's."""
        sizes = self.sizes()
        return self._multipliers() * sizes[0] / sizes[1:]

    def report(self, returns: np.ndarray, errors: Any = None) -> list[dict[str, Any]]:
        """`Limit.measure` of each limit, with its price."""
        return [
            limit.measure(returns, errors)
            | {"price": float(price), "price_of": self.names[limit.objective]}
            | {"price_in": self.names[self.main]}
            | {"is_at_highest_price": bool(raw > HIGHEST - 1)}
            for limit, price, raw in zip(self.limits, self.prices(), self.raw.numpy())
        ]

    def score(self, returns: np.ndarray) -> float:
        """Any policy within the limits beats any beyond them. The multipliers play no part."""
        excess = sum(limit.excess(returns) for limit in self.limits)
        return BEYOND_LIMITS * (1 + excess) if excess else super().score(returns)

    def of_episodes(self, returns: np.ndarray) -> np.ndarray:
        return self.sign * np.asarray(returns[:, self.main], float)

    def signals(self, heads: tf.Tensor) -> tf.Tensor:
        """[..., K] -> [..., 1 + limits]: the main objective, and each slack before its offset."""
        return tf.linalg.matvec(self._head_rows, heads)

    def observe_rewards(self, reward: tf.Tensor, weights: tf.Tensor) -> None:
        self.sizes.observe(self.signals(self.to_heads(reward)), weights)

    def utility(self, returns: tf.Tensor, preference: Any) -> tf.Tensor:
        return tf.reduce_sum(returns * self._weights_by(self._rows), -1)

    def shares(self) -> np.ndarray:
        shares = np.where(np.abs(self._head_rows).max(0) > 1e-6, 1.0, 0.1)
        return np.asarray(shares / shares.sum(), np.float32)

    def size(self, units: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(units * tf.abs(self._weights_by(self._head_rows)), -1)

    def bonus_shares(self) -> np.ndarray:
        """The main objective's head takes it all, so that the others still tell of the limits."""
        return self._head_rows[0]

    def to_heads(self, rewards: tf.Tensor) -> tf.Tensor:
        if self._is_event.any():
            rewards = tf.where(self._is_event, tf.cast(rewards > 0, tf.float32), rewards)
        return _times(rewards, self._basis)

    def from_heads(self, values: tf.Tensor) -> tf.Tensor:
        return _times(values, self._inverse)

    def _multipliers(self) -> tf.Tensor:
        return tf.stop_gradient(tf.where(self.raw > LOWEST, tf.exp(self.raw), 0.0))

    def _weights_by(self, rows: np.ndarray) -> tf.Tensor:
        priced = tf.reduce_sum(self.prices()[:, tf.newaxis] * rows[1:], 0)
        return (rows[0] + priced) / (1 + tf.reduce_sum(self._multipliers()))


def _row(limit: Limit, eye: np.ndarray) -> np.ndarray:
    per = 0 if limit.denominator is None else limit.bound * eye[limit.denominator]
    return limit.sign * (eye[limit.objective] - per)


def _times(values: tf.Tensor, matrix: np.ndarray) -> tf.Tensor:
    if np.array_equal(matrix, np.eye(len(matrix))):
        return values
    product = tf.reshape(values, [-1, len(matrix)]) @ matrix
    return tf.reshape(product, dimensions(values))
