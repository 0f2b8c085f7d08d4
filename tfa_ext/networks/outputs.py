"""An agent's named networks, evaluated on one batch, each at most once."""

import copy
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfa_ext import _seeds
from tfa_ext._errors import require, suggestion
from tfa_ext._names import UNRECORDED
from tfa_ext._tensors import Nest, dimensions
from tfa_ext.distributions import ActionDistribution, Packed
from tfa_ext.distributions.families import pick
from tfa_ext.networks import dropout
from tfa_ext.networks.base import Prediction
from tfa_ext.networks.steps import Mode, Steps
from tfa_ext.networks.values import per_head

_PROVIDERS = {
    "distribution": "a PolicyNetwork or QTableNetwork",
    "value": "a StateValueNetwork or QTableNetwork",
    "action_value": "an ActionValueNetwork or QTableNetwork",
    "temperature": "a Temperature",
    "multipliers": "a ConstrainedUtility",
}


class Batch(NamedTuple):
    """What networks read of some experience. Every tensor is [B, T, ...]."""

    steps: Steps
    state: Mapping[str, Nest]  # By network name, before each step.
    sample: Any = ()  # The real action before squashing or clipping, if it was recorded.
    log_probability: Any = ()  # Under the policy that acted, if it was recorded.
    ratio_anchor: Any = ()  # The same, unless the estimator has corrected for it already.

    def during(self, start: int | None, stop: int | None) -> "Batch":
        return tf.nest.map_structure(lambda x: x[:, start:stop], self)


class Outputs:
    """What an objective or a bootstrap may ask of the networks.

    Each method takes a network's name; None means `subject`, the network that the objective is
    about. Values are [B, T, H], where H is 1 unless there are several rewards or ensemble members.

    Attributes:
      batch: the data.
      seed: for any draws that the caller makes.
      trained: the names of the networks that the present stage moves.
    """

    def __init__(
        self,
        networks: Mapping[str, Any],
        batch: Batch,
        seed: tf.Tensor,
        mode: Mode,
        trained: Sequence[str] = (),
    ) -> None:
        self._networks, self.batch, self.seed, self._mode = networks, batch, seed, mode
        self.subject, self.trained = "policy", trained
        self._predictions: dict[int, Prediction] = {}
        self._model_losses: dict[int, dict[int, tf.Tensor]] = {}

    def about(self, subject: str) -> "Outputs":
        other = copy.copy(self)
        other.subject = subject
        return other

    def for_stage(self, trained: Sequence[str], batch: Batch | None = None) -> "Outputs":
        """The same, as a stage that moves `trained` sees it, on `batch` if one is given."""
        if batch is not None:
            return Outputs(self._networks, batch, self.seed, self._mode, trained)
        other = copy.copy(self)
        other.trained = trained
        return other

    def network(self, name: str | None = None) -> Any:
        return self._networks[name or self.subject]

    def distribution(self, name: str | None = None) -> ActionDistribution:
        return self._predict(name).distribution

    def log_prob(self, name: str | None = None) -> tf.Tensor:
        """[B, T]: the log-probability of the recorded action, summed over its components."""
        distribution, action = self.distribution(name), self.batch.steps.action
        if tf.is_tensor(self.batch.sample):
            return distribution.log_prob(action._replace(reals=self.batch.sample))
        return distribution.log_prob(distribution.to_sample(action))

    def log_prob_when_collected(self) -> tf.Tensor:
        """[B, T]: `log_prob` as the collect policy recorded it; the present one if it did not."""
        recorded = self.batch.ratio_anchor
        if not tf.is_tensor(recorded) or self.network() is not self.network("policy"):
            return self.log_prob()
        return tf.where(recorded < UNRECORDED / 2, recorded, self.log_prob())

    def value(self, name: str | None = None) -> tf.Tensor:
        """V(s); for a Q table, the largest allowed Q."""
        return self._predict(name).value

    def action_value(self, name: str | None = None, action: Packed | None = None) -> tf.Tensor:
        """Q(s, a) for the recorded action, or for `action`, which may have a choice per head."""
        if self.network(name).takes_action:
            return self._predict(name, action).value
        table, choices = self._predict(name).table, (action or self.batch.steps.action).choices
        choices = choices if choices.shape.rank == 4 else choices[:, :, tf.newaxis]
        return tf.reduce_mean(pick(table, choices), -1)

    def greedy_action(self, name: str | None = None) -> Packed:
        """The network's deterministic action. An ensemble gives each member's, [B, T, H, C]."""
        prediction = self._predict(name)
        if hasattr(self.network(name), "members"):
            return Packed(per_head(prediction.table, self.batch.steps.mask).mode())
        return prediction.distribution.to_action(prediction.distribution.mode())

    @property
    def scalarizer(self) -> Any:
        return self._networks["policy"].scalarizer()

    def utility(self, values: tf.Tensor) -> tf.Tensor:
        """[B, T]: what `values`, still to come at each step, are worth."""
        return self._networks["policy"].utility(values, self.batch.steps.goal)

    def average(self, errors: tf.Tensor) -> tf.Tensor:
        """[B, T]: the mean over value heads, in which objectives count by their fixed weights."""
        if self.scalarizer is None:
            return tf.reduce_mean(errors, -1)
        return tf.reduce_sum(errors * self.scalarizer.shares(), -1)

    def as_values(self, bonus: tf.Tensor) -> tf.Tensor:
        """[B, T, 1]: what to add to every head so that a linear utility rises by `bonus`."""
        if self.scalarizer is not None and self.scalarizer.is_linear:
            unit = self.utility(tf.ones([*dimensions(bonus), len(self.scalarizer.names)]))
            bonus = tf.where(tf.abs(unit) > 1e-3, bonus / unit, 0.0)
        return bonus[..., tf.newaxis]

    def temperature(self, name: str) -> tf.Tensor:
        return tf.exp(self.network(name).log_value)

    def model_losses(self) -> Any:
        """The sum of the losses that the trained networks' Keras layers add, each layer's once."""
        by_layer: dict[int, tf.Tensor] = {}
        for name in self.trained:
            if getattr(self.network(name), "has_losses", False):
                self._predict(name)
                by_layer |= self._model_losses[id(self.network(name))]
        return sum(by_layer.values())

    def _predict(self, name: str | None, action: Packed | None = None) -> Prediction:
        name, network = name or self.subject, self.network(name)
        if action is None and id(network) in self._predictions:
            return self._predictions[id(network)]
        noise = None
        if self._mode.training and network.dropout_layers:
            noise = dropout.fresh_noise(_seeds.fold(self.seed, zlib.crc32(name.encode()) >> 2))
        state = tf.nest.map_structure(lambda x: x[:, 0], self.batch.state.get(name, ()))
        # Batch normalisation learns only in its own network's stage.
        is_trained = any(network is self._networks[other] for other in self.trained)
        mode = self._mode._replace(training=self._mode.training and is_trained, losses={})
        prediction, _ = network(self.batch.steps, state, mode, action, noise)
        if action is None:
            self._predictions[id(network)], self._model_losses[id(network)] = (
                prediction,
                mode.losses,
            )
        return prediction


def require_network(networks: Mapping[str, Any], name: str, kind: str, user: object) -> None:
    """Refuses unless the network `name` exists and gives `kind`."""
    who = type(user).__name__
    require(
        name in networks,
        f"{who} reads a network called '{name}', but the agent has only {sorted(networks)}: "
        f"give it as `baseline` or in `networks`.{suggestion(name, networks)}",
    )
    require(
        kind in networks[name].gives,
        f"{who} needs {_PROVIDERS[kind]} as '{name}', not a {type(networks[name]).__name__}: "
        "name another network, or use an objective that suits this one.",
    )
