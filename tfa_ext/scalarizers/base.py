"""What every utility has."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfa_ext import schedules
from tfa_ext._core import seeding
from tfa_ext._core.constraints import Limit
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import dimensions, signed_log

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
    limits: Sequence[Limit] = ()
    units: Any = None  # Gives what Q's heads are in, [K], where an estimator scales them.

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
        return float(self.of_episodes(returns).mean())

    def of_episodes(self, returns: np.ndarray) -> np.ndarray:
        """What each episode is worth, [episodes, K] -> [episodes]."""
        return np.asarray(self.utility(tf.constant(returns, tf.float32), self.shares()), float)

    def observe_rewards(self, reward: tf.Tensor, weights: tf.Tensor) -> None:
        """Sees the rewards of each update, [N, K], with a weight of 1 on the valid ones, [N]."""

    def observe(self, returns: tf.Tensor, has_ended: tf.Tensor) -> None:
        """Sees the whole returns, [N, K], of the episodes where `has_ended`, [N]."""

    def shares(self) -> np.ndarray:
        """[K], summing to 1: how much each objective's error counts in a critic's loss."""
        return np.full(len(self.names), 1 / len(self.names), np.float32)

    def size(self, units: tf.Tensor) -> tf.Tensor:
        """The usual size of the utility, where the critics' heads have those `units`, [K]."""
        return tf.reduce_sum(units * self.shares(), -1)

    def bonus_shares(self) -> np.ndarray:
        """[K]: in which proportion the heads take a bonus, such as that for entropy."""
        return np.ones(len(self.names), np.float32)

    def to_heads(self, rewards: tf.Tensor) -> tf.Tensor:
        """What the critics' heads sum, given the rewards. Both are [..., K]."""
        return rewards

    def from_heads(self, values: tf.Tensor) -> tf.Tensor:
        """The objectives' values, given the heads'. Both are [..., K]."""
        return values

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


def in_order(given: Any, names: Sequence[str], what: str) -> list[Any]:
    """One entry for each objective, from a list or from a dict by name."""
    is_mapping = isinstance(given, Mapping)
    require(
        set(given) == set(names) if is_mapping else len(given) == len(names),
        f"{what} needs one entry for each of the objectives {list(names)}, as in "
        f"{what} = {[1.0] * len(names)}, but has {list(given)}.",
    )
    return [given[name] for name in names] if is_mapping else list(given)
