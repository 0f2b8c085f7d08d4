"""What the last axis of a value stands for. Values are [..., H], with an entry for each *head*."""

from typing import Any

import tensorflow as tf

from tfa_ext._core.tensors import dimensions
from tfa_ext.scalarizers import Scalarizer, TradeOff


class Heads:
    """`count` estimates of one scalar return, whose mean is what an action is worth.

    Attributes:
      act_apart: whether each head bootstraps from its own best action, as an ensemble's members
        do. Otherwise all follow the action that is best for their utility.
      scalarizer: for vector rewards.
    """

    scalarizer: Scalarizer | None = None

    def __init__(self, count: int = 1, act_apart: bool = True) -> None:
        self.count, self.act_apart = count, act_apart

    def utility(self, values: tf.Tensor, trade_off: TradeOff) -> tf.Tensor:
        """The one number by which actions are ranked, [..., H] -> [...]."""
        return tf.reduce_mean(values, -1)

    def average(self, errors: tf.Tensor) -> tf.Tensor:
        """The mean of the heads' losses, [..., H] -> [...]."""
        return tf.reduce_mean(errors, -1)

    def as_values(self, bonus: tf.Tensor, trade_off: TradeOff) -> tf.Tensor:
        """What to add to every head so that the utility rises by `bonus`, [...] -> [..., 1]."""
        return bonus[..., tf.newaxis]

    def lower(self, a: tf.Tensor, b: tf.Tensor, trade_off: TradeOff) -> tf.Tensor:
        """The more pessimistic of two critics' values."""
        if self.act_apart:
            return tf.minimum(a, b)
        is_lower = self.utility(a, trade_off) <= self.utility(b, trade_off)
        return tf.where(is_lower[..., tf.newaxis], a, b)


class RewardHeads(Heads):
    """A head for each objective of a vector reward.

    Where the scalarizer has `units`, values come in those, and a utility is in one of like size.
    """

    scalarizer: Any

    def __init__(self, scalarizer: Scalarizer) -> None:
        super().__init__(len(scalarizer.names), act_apart=False)
        self.scalarizer = scalarizer

    def utility(self, values: tf.Tensor, trade_off: TradeOff) -> tf.Tensor:
        scalarizer = self.scalarizer
        if scalarizer.units is None:
            return scalarizer(scalarizer.from_heads(values), trade_off)
        units = scalarizer.units()
        return scalarizer(scalarizer.from_heads(values * units), trade_off) / scalarizer.size(units)

    def average(self, errors: tf.Tensor) -> tf.Tensor:
        """Objectives count by their fixed weights, if they have any."""
        return tf.reduce_sum(errors * self.scalarizer.shares(), -1)

    def as_values(self, bonus: tf.Tensor, trade_off: TradeOff) -> tf.Tensor:
        """It is exact for a linear utility alone."""
        shares = self.scalarizer.bonus_shares()
        if self.scalarizer.is_linear:
            unit = self.utility(tf.ones([*dimensions(bonus), 1]) * shares, trade_off)
            bonus = tf.where(tf.abs(unit) > 1e-3, bonus / unit, 0.0)
        return bonus[..., tf.newaxis] * shares
