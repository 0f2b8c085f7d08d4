"""Objectives that improve float actions by following a critic's slope."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext._configurable import configurable
from tfa_ext._tensors import Nest
from tfa_ext.distributions import Packed
from tfa_ext.estimators import Estimates
from tfa_ext.estimators.critics import Reduction, reduced_q, require_critics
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
    """SAC's temperature * log pi(a|s) - Q(s, a), through a reparameterised draw of a."""

    def __init__(
        self,
        critics: Sequence[str] = ("baseline",),
        temperature: str = "temperature",
        reduction: Reduction = "min",
    ) -> None:
        super().__init__(critics, reduction)
        self._temperature = temperature

    def check(self, networks: Mapping[str, Any], subject: str) -> None:
        super().check(networks, subject)
        require_network(networks, self._temperature, "temperature", self)

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        distribution = outputs.distribution()
        sample = distribution.sample(outputs.seed)
        temperature = tf.stop_gradient(outputs.temperature(self._temperature))
        q = self._q(outputs, distribution.to_action(sample).reals)
        return temperature * distribution.log_prob(sample) - q


@configurable
class TargetEntropy(Objective):
    """log(temperature) * (H - entropy), which raises a `Temperature` while H is too low.

    H is the policy's entropy at the start of the update. `entropy` defaults to minus the number
    of float components.
    """

    needs = "temperature"
    needs_returns = False

    def __init__(self, entropy: float | None = None) -> None:
        super().__init__()
        self._entropy = entropy

    def reference(self, outputs: Outputs) -> Nest:
        return outputs.distribution("policy").entropy()

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        default = -len(outputs.network("policy").layout.low)
        target = default if self._entropy is None else self._entropy
        return outputs.network().log_value * (reference - target)
