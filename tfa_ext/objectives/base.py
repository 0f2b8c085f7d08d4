"""What an objective is, and how objectives combine."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfa_ext import schedules
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.evidence import Evidence
from tfa_ext._core.tensors import Nest
from tfa_ext.estimators import Estimates
from tfa_ext.networks.outputs import Outputs, require_network
from tfa_ext.schedules import Parameter


class Term(NamedTuple):
    """One summand: its weight is the product of `factors`, and `subject` names its network."""

    objective: "Objective"
    factors: tuple[Parameter, ...] = ()
    subject: str = ""  # Empty for the stage's first network.

    @property
    def weight(self) -> Any:
        return math.prod(map(schedules.value, self.factors))


class Objective(tf.Module):
    """A subclass implements `loss`. It is logged under its class name, in snake case.

    Attributes:
      needs: what its subject must give: "distribution", "value", "action_value" or None.
      needs_returns: whether it reads returns or advantages, so that its stage needs an estimator.
      needs_sequences: True if it reads along the time axis, so that minibatches must be made of
        whole windows. With False, each step may come as a window of its own, [B * T, 1]. The
        default, None, is True unless the stage's optimizer draws minibatches.
      needs_final_observations: whether it reads the row after an episode's last step.
      is_regularizer: a term that cannot teach a network anything by itself.
      is_relative_to_collector: whether it reads the log-probability that the collect policy gave.
      keeps_to_logs: whether it holds the agent near the logged actions. A run from logs needs one.
      only_imitates: whether it ignores rewards, so that the agent's own play teaches it nothing.
    """

    needs: str | None = None
    needs_returns = True
    needs_sequences: bool | None = None
    needs_final_observations = False
    is_regularizer = False
    is_relative_to_collector = False
    keeps_to_logs = False
    only_imitates = False

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        """The loss of each step, [B, T]. The agent weights and averages it."""
        raise NotImplementedError

    def reference(self, outputs: Outputs) -> Nest:
        """Tensors, [B, T, ...], to freeze before any weight moves in an update."""
        return ()

    def errors(self, outputs: Outputs, estimates: Estimates) -> tf.Tensor | None:
        """How wrong the network is at each step, [B, T], if that can serve as a priority."""
        return None

    def metrics(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> dict[str, Any]:
        """Scalars to log after the step."""
        return {}

    def causes(self, evidence: Evidence) -> Iterable[str]:
        """Why a run may have gone badly, judged by its own `metrics`."""
        return ()

    def check(self, networks: Mapping[str, Any], subject: str) -> None:
        """Refuses networks that it cannot work with."""
        if self.needs:
            require_network(networks, subject, self.needs, self)

    @property
    def label(self) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def is_shipped(self) -> bool:
        """Those of this package treat every step alone, however the steps are arranged."""
        return type(self).__module__.startswith("tfa_ext.")

    def terms(self) -> list[Term]:
        return [Term(self)]

    def on(self, network: str) -> "Objective":
        """The same objective about the network of that name, rather than the stage's first."""
        return WeightedSum([self], [1.0], network)

    def __add__(self, other: "Objective") -> "Objective":
        return WeightedSum([self, other], [1.0, 1.0], None)

    def __mul__(self, weight: Parameter) -> "Objective":
        return WeightedSum([self], [weight], None)

    __rmul__ = __mul__


@configurable
class WeightedSum(Objective):
    """The sum of `objectives` times `weights`, which may be schedules. `network` is as in `on`.

    Each term keeps its own reference and is logged by name. A term with weight 0 is left out.
    """

    def __init__(
        self,
        objectives: Sequence[Objective],
        weights: Sequence[Parameter] | None = None,
        network: str | None = None,
    ) -> None:
        super().__init__()
        weights = (1.0,) * len(objectives) if weights is None else weights
        require(
            len(weights) == len(objectives),
            f"WeightedSum has {len(objectives)} objectives but {len(weights)} weights.",
        )
        self._objectives, self._weights, self._network = objectives, weights, network

    def terms(self) -> list[Term]:
        return [
            Term(term.objective, (weight, *term.factors), term.subject or self._network or "")
            for objective, weight in zip(self._objectives, self._weights)
            for term in objective.terms()
            if weight != 0
        ]
