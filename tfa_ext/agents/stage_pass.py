"""One pass of an agent's stages over a batch of windows: what each gets, and what each did."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext._core import seeding
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import dimensions
from tfa_ext.agents.stage import Arguments, Stage
from tfa_ext.estimators import Estimates, Estimator
from tfa_ext.estimators.estimator import Transitions
from tfa_ext.networks.outputs import Batch, Outputs
from tfa_ext.networks.steps import Mode
from tfa_ext.optimizers import Metrics


class StagePass:
    """The references of all stages that share the batch are frozen when this is made.

    Args:
      windows: [B, T + 1].
      importance: the caller's weight for each step, [B, T], or None.
      lead: the estimator that says which steps are trained on.

    Attributes:
      weights: [B, L], 1 on the steps to train on, among the L leading ones that get estimates.
      start: the networks' outputs on those steps, before any stage has moved.
      moved: each stage that has moved, with what it was given and what its optimizer did.
    """

    def __init__(
        self,
        networks: Mapping[str, Any],
        stages: Sequence[Stage],
        windows: Batch,
        importance: Any,
        lead: Estimator,
        seed: tf.Tensor,
    ) -> None:
        self._networks, self._windows, self._seed = networks, windows, seed
        self._seeds = (seeding.fold(seed, i) for i in itertools.count())
        self.weights = lead.weights(Transitions.of(windows))
        length, self._burn_in = dimensions(self.weights)[1], lead.burn_in
        self._trained = windows.leading(length)
        self._importance = () if importance is None else importance[:, :length]
        self.start = self.outputs()
        sharing = [stage for stage in stages if stage.data is None]
        self._references = {id(x): x.references(x.view(self.start)) for x in sharing}
        self.moved: list[tuple[Stage, Arguments, Metrics]] = []

    def outputs(self) -> Outputs:
        """Of the networks as they are now, on the trained steps."""
        return self._outputs(self._trained, self._burn_in)

    def outputs_for(self, stage: Stage, arguments: Arguments, shared: Outputs) -> Outputs:
        """What the stage's objectives read: `shared`, unless it has data of its own."""
        if stage.data is None:
            return stage.view(shared)
        return self._outputs(arguments.batch, self._burn_in_of(stage)).for_stage(stage.moved)

    def arguments_of(self, stage: Stage) -> Arguments:
        """Estimates returns afresh, with the weights that the stages before have left."""
        if stage.data is None:
            estimates = self._estimates(stage, self._windows, self.weights)
            arguments = stage.arranged(Arguments(self._trained, estimates, self._importance, []))
            return arguments._replace(references=self._references[id(stage)])
        windows = stage.data(self._outputs(self._windows).for_stage(stage.moved))
        require(isinstance(windows, Batch), f"The data of '{stage.label}' must give a Batch.")
        windows = tf.nest.map_structure(tf.stop_gradient, windows)
        weights = (stage.estimator or Estimator(0.0)).weights(Transitions.of(windows))
        estimates = self._estimates(stage, windows, weights)
        trained = windows.leading(dimensions(weights)[1])
        arguments = stage.arranged(Arguments(trained, estimates, (), []))
        outputs = self.outputs_for(stage, arguments, self.start)
        return arguments._replace(references=stage.references(outputs))

    def measure(self, stage: Stage, arguments: Arguments) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The stage's loss, and if it has any, each window's mean absolute error, [B]."""
        outputs = self.outputs_for(stage, arguments, self.outputs() if self.moved else self.start)
        loss = stage.total(stage.losses(outputs, arguments))
        each = (
            t.objective.errors(outputs.about(t.subject), arguments.estimates) for t in stage.terms
        )
        found = [errors for errors in each if errors is not None and stage.data is None]
        if not found:
            return loss, []
        errors = tf.reshape(tf.add_n(found) / len(found), dimensions(self.weights))
        total, count = (tf.reduce_sum(x, 1) for x in (errors * self.weights, self.weights))
        return loss, [tf.math.divide_no_nan(total, count)]

    def move(self, stage: Stage, arguments: Arguments, updates: tf.Variable) -> Metrics:
        seed = seeding.fold(self._seed, -2 - len(self.moved))
        mode = Mode(burn_in=self._burn_in_of(stage), update_seed=self._seed)
        steps = stage.move(self._networks, arguments, seed, updates, mode)
        self.moved.append((stage, arguments, steps))
        return steps

    def _burn_in_of(self, stage: Stage) -> int:
        if stage.data is None:
            return self._burn_in
        return stage.estimator.burn_in if stage.estimator else 0

    def _outputs(self, batch: Batch, burn_in: int = 0) -> Outputs:
        mode = Mode(burn_in=burn_in, update_seed=self._seed)
        return Outputs(self._networks, batch, next(self._seeds), mode)

    def _estimates(self, stage: Stage, windows: Batch, weights: tf.Tensor) -> Estimates:
        if stage.estimator is None:
            return Estimates((), (), weights)
        return stage.estimator(
            Transitions.of(windows), lambda start, stop: self._outputs(windows.during(start, stop))
        )
