"""Objectives for logged data, where no one can try an action to correct its value."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext import schedules
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest
from tfa_ext.distributions import Categorical
from tfa_ext.estimators import Estimates
from tfa_ext.estimators.critics import reduced_q, require_critics
from tfa_ext.networks.outputs import Outputs, require_network
from tfa_ext.objectives.base import Objective
from tfa_ext.schedules import Parameter


class _OnLoggedQ(Objective):
    """Reads the lowest Q(s, a) of `critics` for the recorded action, as the update began."""

    needs_returns = False
    keeps_to_logs = True

    def __init__(self, critics: Sequence[str]) -> None:
        super().__init__()
        require_critics(critics, "min")
        self.critics = critics

    def check(self, networks: Mapping[str, Any], subject: str) -> None:
        super().check(networks, subject)
        for name in self.critics:
            require_network(networks, name, "action_value", self)

    def reference(self, outputs: Outputs) -> Nest:
        return reduced_q(outputs, self.critics, None, "min")


@configurable
class ExpectileValue(_OnLoggedQ):
    """Fits V(s) to an upper expectile of Q(s, a) over the recorded actions.

    The loss is |expectile - [Q < V]| (Q - V)^2, with the lowest Q of `critics`, which get no
    gradient. At 0.5, V is the value of the policy that acted. Towards 1 it is that of the best
    action which that policy ever takes (Kostrikov et al., 2022, Implicit Q-Learning).
    With vector rewards, Q and V are compared by their utilities.
    """

    needs = "value"

    def __init__(self, critics: Sequence[str], expectile: Parameter = 0.7) -> None:
        super().__init__(critics)
        schedules.require_fraction(expectile, "expectile")
        self._expectile = expectile

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        value, expectile = outputs.value(), schedules.value(self._expectile)
        is_above = outputs.utility(reference) > outputs.utility(value)
        weight = tf.where(is_above, expectile, 1 - expectile)
        return weight * outputs.average(tf.square(reference - value))


@configurable
class WeightedImitation(_OnLoggedQ):
    """-min(exp(A / temperature), largest_weight) log pi(a|s) for the recorded actions.

    A is the lowest Q(s, a) of `critics` less V(s) of `baseline`, which get no gradient. It is
    divided by its root mean square in the batch, so the unit of the rewards does not matter.
    See Peng et al. (2019), Advantage-Weighted Regression.
    """

    needs = "distribution"

    def __init__(
        self,
        critics: Sequence[str],
        baseline: str = "baseline",
        temperature: Parameter = 1.0,
        largest_weight: float = 100.0,
    ) -> None:
        super().__init__(critics)
        for name, given in (("temperature", temperature), ("largest_weight", largest_weight)):
            known = schedules.known_values(given)
            require(all(x > 0 for x in known), f"WeightedImitation.{name} must be above 0.")
        self._baseline, self._temperature, self._largest = baseline, temperature, largest_weight

    def check(self, networks: Mapping[str, Any], subject: str) -> None:
        super().check(networks, subject)
        require_network(networks, self._baseline, "value", self)

    def reference(self, outputs: Outputs) -> Nest:
        """The weights."""
        q, value = super().reference(outputs), outputs.value(self._baseline)
        advantage = outputs.utility(q) - outputs.utility(value)
        unit = tf.sqrt(tf.reduce_mean(tf.square(advantage))) * schedules.value(self._temperature)
        return tf.minimum(tf.exp(tf.math.divide_no_nan(advantage, unit)), self._largest)

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        return -reference * outputs.log_prob()


@configurable
class ConservativePenalty(Objective):
    """t log sum_b exp(Q(s, b) / t) - Q(s, a), for a Q table, over the allowed actions b.

    It lowers the Q of actions that were not recorded (Kumar et al., 2020, Conservative Q-Learning).
    The `temperature` t is in the unit of Q. The components of a vector action are averaged, and
    several heads count by their utility.
    """

    needs = "table"
    needs_returns = False
    keeps_to_logs = True
    is_regularizer = True

    def __init__(self, temperature: float = 1.0) -> None:
        super().__init__()
        require(temperature > 0, "ConservativePenalty.temperature must be above 0.")
        self._temperature = temperature

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        table = outputs.utility(tf.transpose(outputs.table(), [0, 1, 3, 4, 2]))
        soft = Categorical.masked(table / self._temperature, outputs.batch.steps.mask)
        log_prob = soft.log_prob(outputs.batch.steps.action.choices)
        return -self._temperature * tf.reduce_mean(log_prob, -1)
