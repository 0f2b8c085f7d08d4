"""Reward parts: what an agent adds to the environment's reward while it learns."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfa_ext import schedules
from tfa_ext._core import seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.tensors import Nest, weighted_mean
from tfa_ext.agents.stage import Stage
from tfa_ext.estimators import Estimates
from tfa_ext.networks import Network, Trunk
from tfa_ext.networks.base import Prediction
from tfa_ext.networks.outputs import Outputs
from tfa_ext.networks.steps import Mode, Steps
from tfa_ext.objectives import Objective
from tfa_ext.optimizers import Gradient, MultiStep
from tfa_ext.scalarizers import TradeOff
from tfa_ext.schedules import Count, Parameter

_FEATURES, _FORGETTING = 32, 0.02


class RewardPart(tf.Module):
    """A subclass implements `bonus`. Memories, logged returns and evaluation never see it.

    Attributes:
      networks, stages: its own, which join the agent's. Its stages run last.
    """

    networks: Mapping[str, Any] = {}
    stages: tuple[Stage, ...] = ()

    def bonus(self, outputs: Outputs, weights: tf.Tensor, learn: bool) -> tf.Tensor:
        """For reaching each row of the windows, [B, T + 1]. No gradient passes through it.

        A bonus of 1 at every step is worth about as much as the run's usual return. `weights` is 1
        on the rows that a transition leads to. Without `learn`, no variable may change.
        """
        raise NotImplementedError


@configurable
class Curiosity(RewardPart):
    """`weight` times a state's novelty, over the running mean of that.

    Novelty is the error of a network that learns to predict a fixed random one. See Burda et al.
    (2019), Exploration by Random Network Distillation. It is worked out when a step is trained on,
    so a replayed step has today's bonus. It stops at an episode's true end, as rewards do.

    Args:
      weight: let it fall to 0, so that the final policy is for the environment's reward alone.
      steps: the predictor's gradient steps in each update.
    """

    def __init__(
        self, weight: Parameter = 1.0, learning_rate: Parameter = 1e-3, steps: Count = 4
    ) -> None:
        super().__init__()
        self._weight, self.networks = weight, {"curiosity": _Novelty()}
        step = MultiStep(Gradient(None, learning_rate, None), steps)
        self.stages = (Stage(step, NoveltyError(), None, ["curiosity"], (), 1, None, None),)
        self._mean = tf.Variable(0.0, trainable=False, name="mean")

    def named_parts(self) -> dict[str, Any]:
        return {"mean": self._mean}

    def bonus(self, outputs: Outputs, weights: tf.Tensor, learn: bool) -> tf.Tensor:
        novelty = outputs.extra("novelty", "curiosity")
        now = weighted_mean(novelty, weights)
        mean = tf.where(self._mean > 0, self._mean + _FORGETTING * (now - self._mean), now)
        if learn:
            self._mean.assign(mean)
        return schedules.value(self._weight) * tf.math.divide_no_nan(novelty, mean)


class NoveltyError(Objective):
    needs, needs_returns = "novelty", False

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        return outputs.extra("novelty")


class _Novelty(Network):
    gives = frozenset({"novelty"})

    def __init__(self) -> None:
        # Whatever gin says of trunks is meant for the policy's.
        plain: dict[str, Any] = {"cell": None, "previous_action": False, "layer_norm": False}
        plain |= {"input_dropout": 0.0, "hidden_dropout": 0.0, "orthogonal": True}
        super().__init__(Trunk((64, 64), "relu", **plain))
        self._fixed = Trunk((64, _FEATURES), "tanh", **plain)

    @property
    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        fixed = set(map(id, self._fixed.variables))
        return tuple(x for x in super().trainable_variables if id(x) not in fixed)

    def named_parts(self) -> dict[str, Any]:
        return self._layers_named(guess="_guess", fixed="_fixed")

    def _build_trunk(self, observation_spec: Nest) -> None:
        super()._build_trunk(observation_spec)
        self._fixed.build(observation_spec, self.layout, seeding.derive(self._seed, "fixed"))

    def _build_head(self) -> None:
        self._guess = self._linear(_FEATURES, "guess")

    def _features(self, steps: Steps, state: Nest, mode: Mode, action: Any) -> tuple[Any, Nest]:
        return [trunk(steps, (), mode)[0] for trunk in (self.trunk, self._fixed)], ()

    def _head(self, features: Any, mask: Any, trade_off: TradeOff) -> Prediction:
        error = self._guess(features[0]) - tf.stop_gradient(features[1])
        return Prediction(extras={"novelty": tf.reduce_mean(tf.square(error), -1)})
