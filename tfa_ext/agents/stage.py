"""One step of an update: some networks, an objective, an estimator and an optimizer."""

import collections
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfa_ext import schedules
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require, suggestion
from tfa_ext._core.tensors import Nest, run_if, unique, weighted_mean
from tfa_ext.estimators import Estimates, Estimator
from tfa_ext.networks.outputs import Batch, Outputs
from tfa_ext.networks.steps import Mode
from tfa_ext.objectives.base import Objective, Term
from tfa_ext.objectives.value import ModelLosses
from tfa_ext.optimizers import Metrics, Problem
from tfa_ext.optimizers.direct import as_optimizer, require_matching
from tfa_ext.schedules import Count

_log = logging.getLogger("tfa_ext")


class Arguments(NamedTuple):
    """Everything that a stage's loss reads besides the weights. Every tensor is [B, T, ...]."""

    batch: Batch
    estimates: Estimates
    importance: Any  # The caller's weight for each step, or ().
    references: list[Nest]  # One for each term.
    anchors: Any = ()  # The distributions from which the KL is measured.


@configurable
class Stage(tf.Module):
    """Moves `networks` to lower `objective`, or towards `sources`.

    Args:
      optimizer: one of `tfa_ext.optimizers`, or a Keras optimizer.
      objective: about the first of `networks`, unless a term names another with `.on(name)`.
      estimator: gives returns and advantages, afresh when the stage begins.
      networks: the names of the networks that move.
      sources: for `Synchronization`, a network to copy for each of those. They start as copies.
      period: the stage runs in the first update, and then in every `period`-th.
      name: what its metrics are logged under; the first network's name by default.
      data: gives the stage windows of its own, such as imagined ones. It maps the networks'
        `Outputs` on the update's windows, [B, T + 1], to a `Batch` of any outer shape, through
        which no gradient passes. It is called when the stage begins.
    """

    def __init__(
        self,
        optimizer: Any,
        objective: Objective | None = None,
        estimator: Estimator | None = None,
        networks: Sequence[str] = ("policy",),
        sources: Sequence[str] = (),
        period: Count = 1,
        name: str | None = None,
        data: Callable[[Outputs], Batch] | None = None,
    ) -> None:
        super().__init__()
        require(networks, "A stage needs at least one network to move.")
        require(callable(period) or period >= 1, f"Stage.period must be positive, not {period}.")
        self.label = name or networks[0]
        require(self.label.isidentifier(), f"Use letters, digits and _ in the name {self.label!r}.")
        self.optimizer, self.objective = as_optimizer(optimizer), objective
        self.estimator, self.moved, self.sources = estimator, networks, sources
        self.data = data
        self._period, self._has_model_losses = period, False

    @property
    def terms(self) -> list[Term]:
        terms = self.objective.terms() if self.objective else []
        terms = [*terms, Term(ModelLosses())] if self._has_model_losses else terms
        return [term._replace(subject=term.subject or self.moved[0]) for term in terms]

    def build(self, networks: Mapping[str, Any]) -> None:
        """Checks that the parts fit each other, and creates the optimizer's state."""
        self._check(networks)
        moved, variables = [networks[name] for name in self.moved], self.variables_of(networks)
        require(variables, f"The stage '{self.label}' has no weight to move: unfreeze a layer.")
        self._moved_ids = tuple(map(id, variables))
        self._has_model_losses = bool(self.terms) and any(
            getattr(network, "has_losses", False) for network in moved
        )
        is_recurrent = any(getattr(network, "state_spec", ()) for network in networks.values())
        self._keeps_windows = is_recurrent or self._needs_sequences()
        self.optimizer.build(variables)
        self.copy_sources(networks)

    def copy_sources(self, networks: Mapping[str, Any]) -> None:
        for target, source in zip(self.moved, self.sources):
            targets, sources = (networks[name].weights for name in (target, source))
            require_matching(targets, sources)
            for mine, theirs in zip(targets, sources):
                mine.assign(theirs)

    def named_parts(self) -> dict[str, Any]:
        objectives = [term.objective for term in self.terms]
        return {"objectives": objectives, "optimizer": self.optimizer, "data": self.data}

    def variables_of(
        self, networks: Mapping[str, Any], names: Sequence[str] | None = None
    ) -> list[tf.Variable]:
        """Of `names`, or the moved networks. A stage that only copies takes frozen weights too."""
        chosen = [networks[name] for name in (self.moved if names is None else names)]
        if "loss" not in self.optimizer.needs:
            return unique([weight for network in chosen for weight in network.weights])
        trainable = {id(weight) for network in chosen for weight in network.trainable_variables}
        return unique([w for network in chosen for w in network.weights if id(w) in trainable])

    def arranged(self, data: Nest) -> Nest:
        """Tensors, [B, T, ...], with the outer shape that its objectives get for a gradient."""
        return tf.nest.map_structure(_steps_as_rows, data) if self._rearranges() else data

    def view(self, outputs: Outputs) -> Outputs:
        """`outputs`, arranged likewise."""
        batch = self.arranged(outputs.batch) if self._rearranges() else None
        return outputs.for_stage(self.moved, batch)

    def references(self, outputs: Outputs) -> list[Nest]:
        return [term.objective.reference(outputs.about(term.subject)) for term in self.terms]

    def losses(self, outputs: Outputs, arguments: Arguments) -> list[tf.Tensor]:
        """The mean of each term over the valid steps, before its weight."""
        means = []
        for term, reference in zip(self.terms, arguments.references):
            loss = term.objective.loss(outputs.about(term.subject), arguments.estimates, reference)
            require(
                loss.shape.is_compatible_with(arguments.estimates.weights.shape),
                f"{term.objective.label} must give one loss per step, [B, T], not {loss.shape}.",
            )
            if tf.is_tensor(arguments.importance) and not isinstance(term.objective, ModelLosses):
                loss *= arguments.importance
            means.append(weighted_mean(loss, arguments.estimates.weights))
        return means

    def total(self, losses: list[tf.Tensor]) -> tf.Tensor:
        return sum(term.weight * loss for term, loss in zip(self.terms, losses))

    def term_names(self) -> list[str]:
        names, seen = [], collections.Counter[str]()
        for term in self.terms:
            prefix = "" if term.subject == self.moved[0] else f"{term.subject}_"
            seen[name := prefix + term.objective.label] += 1
            names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
        return names

    def move(
        self, networks: Mapping[str, Any], arguments: Arguments, seed: Any, updates: Any, mode: Mode
    ) -> Metrics:
        """Runs the optimizer, if the stage is due in update number `updates`."""

        def outputs(arguments: Arguments, seed: Any, training: bool = False) -> Outputs:
            how = mode._replace(training=training, dropout=training)
            return Outputs(networks, arguments.batch, seed, how, self.moved)

        def distributions(arguments: Arguments) -> list[Any]:
            now = outputs(arguments, seed)
            return [now.distribution(name) for name in self._policies(networks)]

        def divergence(arguments: Arguments, is_local: bool = False) -> tf.Tensor:
            now = distributions(arguments)
            anchors = (
                tf.nest.map_structure(tf.stop_gradient, now) if is_local else arguments.anchors
            )
            kl = sum(anchor.kl(present) for anchor, present in zip(anchors, now))
            return weighted_mean(kl, arguments.estimates.weights)

        if "kl" in self.optimizer.needs:
            arguments = arguments._replace(anchors=distributions(arguments))
        if not self._keeps_windows:
            arguments = tf.nest.map_structure(_steps_as_rows, arguments)
        variables = self.variables_of(networks)
        require(
            tuple(map(id, variables)) == self._moved_ids,
            "A layer's `trainable` has changed since the agent was built: build a new agent.",
        )
        problem = Problem(
            variables,
            lambda given, seed: self.total(self.losses(outputs(given, seed, True), given)),
            arguments,
            seed,
            divergence,
            lambda given: divergence(given, is_local=True),
            self.variables_of(networks, self.sources),
            lambda given: tf.reduce_sum(given.estimates.weights),
        )
        period = tf.cast(schedules.count(self._period), updates.dtype)
        is_due = self._period == 1 or tf.equal(updates % period, 0)
        return run_if(is_due, lambda: self.optimizer.move(problem).as_tensors())

    def _needs_sequences(self) -> bool:
        objectives = [term.objective for term in self.terms]
        silent = [o.label for o in objectives if o.needs_sequences is None and not o.is_shipped]
        if any(objective.needs_sequences for objective in objectives):
            return True
        if silent and self.optimizer.draws_rows:
            _log.warning(
                "The objective %s gets single steps, [B * T, 1], for its minibatches. Set its "
                "needs_sequences to True if it reads along time, and else to False.",
                silent[0],
            )
        return bool(silent) and not self.optimizer.draws_rows

    def _rearranges(self) -> bool:
        """Shipped objectives cannot tell, so for them the stages share one evaluation."""
        return not (self._keeps_windows or all(term.objective.is_shipped for term in self.terms))

    def _policies(self, networks: Mapping[str, Any]) -> list[str]:
        """The names of the distinct moved networks that have a distribution, and so a KL."""
        named = {id(networks[name]): name for name in reversed(self.moved)}
        return [name for name in named.values() if "distribution" in networks[name].gives]

    def _check(self, networks: Mapping[str, Any]) -> None:
        who, needs = f"The stage '{self.label}'", self.optimizer.needs
        for name in (*self.moved, *self.sources):
            require(
                name in networks, f"{who} names no network '{name}'.{suggestion(name, networks)}"
            )
        require(
            ("loss" in needs) == bool(self.terms),
            f"{who} needs an objective to minimise, or else Synchronization and no objective.",
        )
        require(
            len(self.sources) == (len(self.moved) if "sources" in needs else 0),
            f"{who} needs Synchronization and a source for each network together, or neither.",
        )
        require(
            "kl" not in needs or self._policies(networks),
            f"{who} has an optimizer that needs a KL divergence, but a value network has none: "
            "train it with Gradient.",
        )
        for term in self.terms:
            term.objective.check(networks, term.subject)
            require(
                self.estimator or not term.objective.needs_returns,
                f"{who} needs an estimator, because {term.objective.label} reads returns.",
            )
            require(
                any(networks.get(term.subject) is networks[name] for name in self.moved),
                f"{who} has an objective on '{term.subject}' but omits it from networks.",
            )
        if self.estimator and self.estimator.bootstrap:
            self.estimator.bootstrap.check(networks)


def _steps_as_rows(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, [-1, 1, *tensor.shape[2:]])
