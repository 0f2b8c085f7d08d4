"""What can say where an action leads: the base of learned models, and a user's own function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest, dimensions
from tfa_ext.distributions import ActionDistribution, Categorical, Gaussian, Packed
from tfa_ext.networks.base import Network, Prediction
from tfa_ext.networks.steps import Mode, Steps
from tfa_ext.networks.trunks import Trunk
from tfa_ext.scalarizers import TradeOff

LATENT = "latent"


class Imagined(NamedTuple):
    """Where an action leads, for N rows."""

    latent: Nest
    reward: tf.Tensor  # [N, K]
    discount: tf.Tensor  # [N], the environment's own: the probability that the episode continues.
    mask: Any = ()  # Bool [N, C, n]: what is allowed next. It allows at least one action.


class Dynamics(Network):
    """Its predictions have the extra "latent", from which `imagine` goes on."""

    gives = frozenset({"distribution", LATENT})

    def imagine(self, latent: Nest, action: Packed, seed: Any = None) -> Imagined:
        """One step. With a `seed` the next latent is a draw, and without one the mean."""
        raise NotImplementedError

    def _indifferent(self, rows: Any, mask: Any) -> ActionDistribution:
        """What stands for a policy where a planner acts: any allowed action is as good."""
        layout, (center, _) = self.layout, self.layout.center_and_radius()
        choices = Categorical.masked(tf.zeros([rows, *layout.in_range.shape]), mask)
        zeros = tf.zeros([rows, len(center)])
        return ActionDistribution(
            choices if layout.has_choices else (),
            Gaussian(center + zeros, zeros) if layout.has_reals else (),
        )


class KnownDynamics(Dynamics):
    """The latent is the observation, and `function` is as `PlanningPolicy` describes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(Trunk((), convolutions=(), cell=None, previous_action=False))
        self._function = function

    def imagine(self, latent: Nest, action: Packed, seed: Any = None) -> Imagined:
        result = self._function(latent, self.layout.unpack(action))
        require(
            isinstance(result, tuple | list) and len(result) in (2, 3),
            "A dynamics function returns (next observation, reward), and may add a discount.",
        )
        following, reward, discount = [*result, 1.0][:3]
        before, after = (tf.nest.flatten(each) for each in (latent, following))
        shapes = [[x.shape[1:] for x in side] for side in (before, after)]
        require(
            shapes[0] == shapes[1],
            f"The dynamics function turns observations of {shapes[0]} into ones of {shapes[1]}.",
        )
        reward, discount = tf.cast(reward, tf.float32), tf.cast(discount, tf.float32)
        require(
            reward.shape.rank == 1 and discount.shape.rank <= 1,
            f"A dynamics function gives one reward and discount for each row, not {reward.shape} "
            f"and {discount.shape}.",
        )
        leaves = [tf.cast(new, old.dtype) for old, new in zip(before, after)]
        following = tf.nest.pack_sequence_as(latent, leaves)
        return Imagined(following, reward[:, tf.newaxis], discount * tf.ones_like(reward))

    def _features(self, steps: Steps, state: Nest, mode: Mode, action: Any) -> tuple[Any, Nest]:
        return steps.observation, ()

    def _build_head(self) -> None:
        """It has no weights."""

    def _head(self, features: Any, mask: Any, trade_off: TradeOff) -> Prediction:
        rows = dimensions(tf.nest.flatten(features)[0])[0]
        return Prediction(self._indifferent(rows, mask), extras={LATENT: features})
