"""Estimates of what a state is worth, for the rewards beyond an estimator's horizon."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext import schedules
from tfa_ext._core import seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.tensors import dimensions
from tfa_ext.estimators.critics import (
    Reduction,
    expected_q,
    reduced_q,
    require_critics,
    require_one_kind,
)
from tfa_ext.networks.outputs import Outputs, require_network
from tfa_ext.schedules import Parameter


class Bootstrap(tf.Module):
    """A subclass implements `__call__`. No gradient passes.

    Attributes:
      reads: the kind of output that it needs of each network, by name.
      dropout: whether networks are read under dropout. By default it is off.
    """

    reads: Mapping[str, str] = {}
    dropout = False

    def evaluate(self, outputs: Outputs) -> tf.Tensor:
        return self(outputs.with_dropout() if self.dropout else outputs)

    def __call__(self, outputs: Outputs) -> tf.Tensor:
        """The worth of each step's state, [B, T, H]."""
        raise NotImplementedError

    def baseline(self, outputs: Outputs) -> tf.Tensor:
        """What an advantage subtracts from the return."""
        return self(outputs)

    def check(self, networks: Mapping[str, Any]) -> None:
        for name, kind in self.reads.items():
            require_network(networks, name, kind, self)


@configurable
class ValueBootstrap(Bootstrap):
    """V(s) of `network`. For a Q table that is max Q, which makes the plain DQN target."""

    def __init__(self, network: str = "baseline", dropout: bool = False) -> None:
        super().__init__()
        self.dropout = dropout
        self._network, self.reads = network, {network: "value"}

    def __call__(self, outputs: Outputs) -> tf.Tensor:
        return outputs.value(self._network)


@configurable
class RecordedBootstrap(Bootstrap):
    """The critics' Q(s, a), for the action that was taken, as in SARSA.

    An episode's final observation has no executed action; the policy's unused one stands in.

    Args:
      critics: the names of networks that give Q.
      reduction: makes one value of theirs: "min", "mean", "max", or a number k for the lowest of k
        that are drawn afresh in each update, as in REDQ (Chen et al., 2021).
      dropout: whether they are read under dropout, as in DroQ (Hiraoka et al., 2022).
    """

    def __init__(
        self,
        critics: Sequence[str] = ("baseline",),
        reduction: Reduction = "min",
        dropout: bool = False,
    ) -> None:
        super().__init__()
        require_critics(critics, reduction)
        self._reduction, self.dropout = reduction, dropout
        self._critics, self.reads = critics, dict.fromkeys(critics, "action_value")

    def __call__(self, outputs: Outputs) -> tf.Tensor:
        return self.baseline(outputs)

    def baseline(self, outputs: Outputs) -> tf.Tensor:
        return reduced_q(outputs, self._critics, None, self._reduction)


@configurable
class GreedyBootstrap(RecordedBootstrap):
    """The critics' Q(s, a), where `chooser` picks a among the allowed actions.

    It is the target of Double DQN (van Hasselt et al., 2016), and with float actions that of DDPG.
    TD3 (Fujimoto et al., 2018) adds normal `noise` to the action, clipped to `noise_clip`, both in
    units of half the action's range. `reduction` and `dropout` are as in `RecordedBootstrap`.
    """

    def __init__(
        self,
        critics: Sequence[str] = ("baseline",),
        chooser: str = "policy",
        noise: Parameter = 0.0,
        noise_clip: float = 0.5,
        reduction: Reduction = "min",
        dropout: bool = False,
    ) -> None:
        super().__init__(critics, reduction, dropout)
        schedules.require_not_negative(noise_clip, "GreedyBootstrap.noise_clip")
        self._chooser, self._noise, self._noise_clip = chooser, noise, noise_clip
        self.reads = {chooser: "distribution", **self.reads}

    def check(self, networks: Mapping[str, Any]) -> None:
        super().check(networks)
        if self._noise != 0:
            networks[self._chooser].layout.require_real("Target noise", "set noise to 0")

    def __call__(self, outputs: Outputs) -> tf.Tensor:
        action, layout = outputs.greedy_action(self._chooser), outputs.network(self._chooser).layout
        if layout.has_reals:
            reals = action.reals
            if self._noise != 0:
                noise = schedules.value(self._noise) * seeding.normal(
                    dimensions(reals), outputs.seed
                )
                noise = tf.clip_by_value(noise, -self._noise_clip, self._noise_clip)
                reals += noise * layout.center_and_radius()[1]
            action = action._replace(reals=tf.clip_by_value(reals, layout.low, layout.high))
        return reduced_q(outputs, self._critics, action, self._reduction)


@configurable
class SoftBootstrap(RecordedBootstrap):
    """SAC's Q(s, a) - temperature * log pi(a|s), for an action drawn from the policy.

    For discrete actions it is the exact mean over the allowed ones (Christodoulou, 2019). See
    Haarnoja et al. (2018). `reduction` and `dropout` are as in `RecordedBootstrap`.
    """

    def __init__(
        self,
        critics: Sequence[str] = ("baseline",),
        temperature: str = "temperature",
        reduction: Reduction = "min",
        dropout: bool = False,
    ) -> None:
        super().__init__(critics, reduction, dropout)
        self._temperature = temperature
        self.reads = {"policy": "distribution", temperature: "temperature", **self.reads}

    def check(self, networks: Mapping[str, Any]) -> None:
        super().check(networks)
        require_one_kind(networks, self._critics, self)

    def __call__(self, outputs: Outputs) -> tf.Tensor:
        distribution = outputs.distribution("policy")
        if distribution.choices:
            q = expected_q(outputs, self._critics, distribution.choices, self._reduction)
            bonus = outputs.temperature(self._temperature) * distribution.entropy()
            return q + outputs.as_values(bonus)
        sample = distribution.sample(outputs.seed)
        cost = outputs.temperature(self._temperature) * distribution.log_prob(sample)
        q = reduced_q(outputs, self._critics, distribution.to_action(sample), self._reduction)
        return q - outputs.as_values(cost)
