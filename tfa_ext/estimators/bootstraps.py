"""Estimates of what a state is worth, for the rewards beyond an estimator's horizon."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext import _seeds, schedules
from tfa_ext._configurable import configurable
from tfa_ext._errors import require
from tfa_ext._tensors import dimensions
from tfa_ext.distributions import Packed
from tfa_ext.networks.outputs import Outputs, require_network
from tfa_ext.schedules import Parameter


class Bootstrap(tf.Module):
    """A subclass implements `__call__`. Dropout is off, and no gradient passes.

    Attributes:
      reads: the kind of output that it needs of each network, by name.
    """

    reads: Mapping[str, str] = {}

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

    def __init__(self, network: str = "baseline") -> None:
        super().__init__()
        self._network, self.reads = network, {network: "value"}

    def __call__(self, outputs: Outputs) -> tf.Tensor:
        return outputs.value(self._network)


@configurable
class RecordedBootstrap(Bootstrap):
    """The smallest Q(s, a) among `critics`, for the action that was taken, as in SARSA.

    An episode's final observation has no executed action; the policy's unused one stands in.
    """

    def __init__(self, critics: Sequence[str] = ("baseline",)) -> None:
        super().__init__()
        require(critics, "A bootstrap needs at least one critic.")
        self._critics, self.reads = critics, dict.fromkeys(critics, "action_value")

    def __call__(self, outputs: Outputs) -> tf.Tensor:
        return self.baseline(outputs)

    def baseline(self, outputs: Outputs) -> tf.Tensor:
        return lowest_q(outputs, self._critics, None)


@configurable
class GreedyBootstrap(RecordedBootstrap):
    """The smallest Q(s, a) among `critics`, where `chooser` picks a among the allowed actions.

    This is the Double DQN target, and with float actions that of DDPG. TD3 adds normal `noise` to
    the action, clipped to `noise_clip`, both in units of half the action's range.
    """

    def __init__(
        self,
        critics: Sequence[str] = ("baseline",),
        chooser: str = "policy",
        noise: Parameter = 0.0,
        noise_clip: float = 0.5,
    ) -> None:
        super().__init__(critics)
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
                noise = schedules.value(self._noise) * _seeds.normal(
                    dimensions(reals), outputs.seed
                )
                noise = tf.clip_by_value(noise, -self._noise_clip, self._noise_clip)
                reals += noise * layout.center_and_radius()[1]
            action = action._replace(reals=tf.clip_by_value(reals, layout.low, layout.high))
        return lowest_q(outputs, self._critics, action)


@configurable
class SoftBootstrap(RecordedBootstrap):
    """SAC's min Q(s, a) - temperature * log pi(a|s), for an action drawn from the policy."""

    def __init__(
        self, critics: Sequence[str] = ("baseline",), temperature: str = "temperature"
    ) -> None:
        super().__init__(critics)
        self._temperature = temperature
        self.reads = {"policy": "distribution", temperature: "temperature", **self.reads}

    def __call__(self, outputs: Outputs) -> tf.Tensor:
        distribution = outputs.distribution("policy")
        sample = distribution.sample(outputs.seed)
        cost = outputs.temperature(self._temperature) * distribution.log_prob(sample)
        q = lowest_q(outputs, self._critics, distribution.to_action(sample))
        return q - outputs.as_values(cost)


def lowest_q(outputs: Outputs, critics: Sequence[str], action: Packed | None) -> tf.Tensor:
    """With vector rewards, the whole Q of the critic whose utility is the lowest."""

    def lower(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        if outputs.scalarizer is None:
            return tf.minimum(a, b)
        return tf.where((outputs.utility(a) <= outputs.utility(b))[..., tf.newaxis], a, b)

    return functools.reduce(lower, [outputs.action_value(name, action) for name in critics])
