"""Objectives that improve a policy by what its critics say of the actions that it would take."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest
from tfa_ext.distributions import Packed
from tfa_ext.estimators import Estimates
from tfa_ext.estimators.critics import (
    Reduction,
    expected_q,
    reduced_q,
    require_critics,
    require_one_kind,
)
from tfa_ext.networks.outputs import Outputs, require_network
from tfa_ext.objectives.base import Objective


@configurable
class DeterministicPolicyGradient(Objective):
    """-Q(s, mu(s)) (Silver et al., 2014). No gradient reaches the critics' weights.

    `reduction` makes one Q of those of `critics`, as in `RecordedBootstrap`.
    """

    needs = "distribution"
    needs_returns = False

    def __init__(
        self, critics: Sequence[str] = ("baseline",), reduction: Reduction = "min"
    ) -> None:
        super().__init__()
        require_critics(critics, reduction)
        self.critics, self._reduction = critics, reduction

    def check(self, networks: Mapping[str, Any], subject: str) -> None:
        super().check(networks, subject)
        instead = "use PolicyGradient or ActionValue, as the ppo and dqn presets do"
        networks[subject].layout.require_real(type(self).__name__, instead)
        for name in self.critics:
            require_network(networks, name, "action_value", self)

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        return -self._q(outputs, outputs.greedy_action().reals)

    def _q(self, outputs: Outputs, action: tf.Tensor) -> tf.Tensor:
        def q(reals: tf.Tensor) -> tf.Tensor:
            return outputs.utility(
                reduced_q(outputs, self.critics, Packed(reals=reals), self._reduction)
            )

        if not set(self.critics) & set(outputs.trained):
            return q(action)
        # The critic shares this stage, so only its value and its slope in the action are used.
        fixed = tf.stop_gradient(action)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(fixed)
            value = q(fixed)
        slope = tf.stop_gradient(tape.gradient(value, fixed))
        return tf.stop_gradient(value) + tf.reduce_sum(slope * (action - fixed), -1)


@configurable
class SoftPolicyGradient(DeterministicPolicyGradient):
    """SAC's temperature * log pi(a|s) - Q(s, a), through a reparameterised draw of a.

    For discrete actions it is the exact mean over the allowed ones, and the critics are Q tables.
    See Haarnoja et al. (2018). No gradient reaches the critics or the temperature.
    """

    def __init__(
        self,
        critics: Sequence[str] = ("baseline",),
        temperature: str = "temperature",
        reduction: Reduction = "min",
    ) -> None:
        super().__init__(critics, reduction)
        self._temperature = temperature

    def check(self, networks: Mapping[str, Any], subject: str) -> None:
        if networks["policy"].layout.has_choices:
            require_network(networks, subject, "distribution", self)
            require_one_kind(networks, self.critics, self)
        else:
            super().check(networks, subject)
        require_network(networks, self._temperature, "temperature", self)

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        distribution = outputs.distribution()
        temperature = tf.stop_gradient(outputs.temperature(self._temperature))
        if distribution.choices:
            q = expected_q(outputs, self.critics, distribution.choices, self._reduction)
            return -temperature * distribution.entropy() - outputs.utility(q)
        sample = distribution.sample(outputs.seed)
        q = self._q(outputs, distribution.to_action(sample).reals)
        return temperature * distribution.log_prob(sample) - q


@configurable
class TargetEntropy(Objective):
    """log(temperature) * (H - target), which raises a `Temperature` while H is too low.

    H is the policy's entropy at the start of the update.

    Args:
      entropy: the target. By default it is -1 for each float component, and for each discrete one
        `share` * log(the number of values that the step's mask allows).
      share: of the most entropy that discrete actions can have. A given `entropy` is held a little
        below that most, since a target that cannot be met would raise the temperature for ever.
    """

    needs = "temperature"
    needs_returns = False

    def __init__(self, entropy: float | None = None, share: float = 0.3) -> None:
        super().__init__()
        require(0 <= share < 1, f"TargetEntropy.share must be in [0, 1), not {share}.")
        self._entropy, self._share = entropy, share

    def reference(self, outputs: Outputs) -> Nest:
        """H - target."""
        distribution, floats = outputs.distribution("policy"), outputs.network("policy").layout.low
        choices = distribution.choices
        most = tf.reduce_sum(choices.uniform().entropy(), -1) if choices else 0.0
        if self._entropy is None:
            return distribution.entropy() - (self._share * most - len(floats))
        target = self._entropy if len(floats) else tf.minimum(self._entropy, 0.98 * most)
        return distribution.entropy() - target

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        return outputs.network().log_value * reference
