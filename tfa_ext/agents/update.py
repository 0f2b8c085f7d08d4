"""One update: read and check the data, run the stages in order, and count it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.trajectories.trajectory import Trajectory

from tfa_ext._core import seeding
from tfa_ext._core.tensors import dimensions, reshape_outer, run_if
from tfa_ext.agents import faults, trade_offs
from tfa_ext.agents.batches import BatchReader
from tfa_ext.agents.counters import Counters
from tfa_ext.agents.needs import Needs, distinct_estimators
from tfa_ext.agents.reward_parts import RewardPart
from tfa_ext.agents.stage import Stage
from tfa_ext.agents.stage_pass import StagePass
from tfa_ext.agents.summaries import Summaries
from tfa_ext.estimators.estimator import Transitions
from tfa_ext.networks import Network, Preprocessing
from tfa_ext.networks.outputs import Batch, Outputs
from tfa_ext.networks.steps import Mode

Transform = Callable[[Trajectory, tf.Tensor], Trajectory]  # Of windows and a seed.


class Request(NamedTuple):
    """What is wanted of an update."""

    learn: bool = True  # Without it, nothing changes.
    measure: bool = True  # Whether to work out `loss` and `errors`.
    summarize: Any = True  # Whether to work out the metrics. It may be a tensor.


class Report(NamedTuple):
    """What came of an update."""

    fault: Any  # See `faults`. If it is not 0, nothing changed and the rest is zeros.
    skipped: Any  # How many optimizer steps were dropped or undone.
    metrics: dict[str, tf.Tensor]
    loss: Any = ()  # The sum of the stages' losses, each before its step.
    errors: Any = ()  # [B]: the mean absolute error of the first stage that has one.


class Update(tf.Module):
    """The learning half of a `ModularAgent`. It must be called inside a graph.

    Attributes:
      updates_statistics: whether it adds its data to the statistics of observations and rewards.
    """

    updates_statistics = True

    def __init__(
        self,
        networks: Mapping[str, Any],
        stages: Sequence[Stage],
        preprocessing: Preprocessing,
        needs: Needs,
        counters: Counters,
        transforms: Sequence[Transform],
        summaries: Summaries,
        seed: int,
        reward_parts: Sequence[RewardPart],
    ) -> None:
        super().__init__()
        self._reward_parts = list(reward_parts)
        self.networks, self.stages = dict(networks), list(stages)
        self._preprocessing, self._counters = preprocessing, counters
        self._needs, self._summaries = self._no_dependency(needs), summaries
        self._reader = BatchReader(networks, preprocessing, needs)
        self._transforms = list(transforms)
        self.seed = tf.Variable(seeding.as_pair(seed), trainable=False, name="seed")

    def __call__(self, experience: Trajectory, weights: Any, request: Request) -> Report:
        """Learns from `experience`, [B, T + 1, ...], with a weight of shape [B, T] or None."""
        seed = self._seed_now()
        experience = self._reader.completed(experience, seed)
        for i, transform in enumerate(self._transforms):
            experience = transform(experience, seeding.fold(seed, -99 - i))
        whole, given, history = experience, self._reader.read(experience), self._needs.history
        if history:
            trimmed = experience, given, () if weights is None else weights
            experience, given, rest = tf.nest.map_structure(lambda x: x[:, history:], trimmed)
            weights = None if weights is None else rest
        is_uncounted = self._counters.lacks_counts()
        fault = faults.find(experience, given, is_uncounted, self._preprocessing, self._needs)
        batch = self._reader.with_final_masks(given)

        def run() -> Report:
            if not request.learn:
                return self._run_stages(batch, weights, seed, request)
            if not self.updates_statistics:
                report = self._run_stages(batch, weights, seed, request)
                self._counters.updates.assign_add(1)
                return report
            transitions = Transitions.of(batch)
            self._observe_rewards(batch, transitions)
            report = self._run_stages(batch, weights, seed, request)
            # Last, so that the update saw its observations as the collecting policy did.
            seen = tf.nest.map_structure(lambda x: x[:, :-1], (whole.observation, whole.step_type))
            valid = tf.cast(transitions.is_valid, tf.float32)
            valid = tf.pad(valid, [[0, 0], [history, 0]]) if history else valid
            self._preprocessing.update(seen[0], valid, seen[1])
            self._counters.updates.assign_add(1)
            return report

        return run_if(tf.equal(fault, 0), run, dimensions(batch.reward)[0])._replace(fault=fault)

    def annotated(self, experience: Trajectory) -> Trajectory:
        """With all the `policy_info` that is stored, [B, T, ...]."""
        seed = self._seed_now()
        experience = self._reader.with_samples(self._reader.completed(experience, seed), seed)
        is_stored = self._needs.lead.stored
        return self._reader.with_estimates(experience, seed) if is_stored else experience

    def _seed_now(self) -> tf.Tensor:
        return seeding.fold(self.seed.read_value(), self._counters.updates.read_value())

    def _observe_rewards(self, batch: Batch, transitions: Transitions) -> None:
        for estimator in distinct_estimators(self.stages):
            estimator.observe(transitions)
        valid = tf.cast(transitions.is_valid, tf.float32)
        flat = reshape_outer((transitions.reward, valid), 2, [-1])
        networks = {id(x): x for x in self.networks.values() if isinstance(x, Network)}
        for network in networks.values():
            network.observe_rewards(*flat)
        if scalarizer := self._preprocessing.scalarizer:
            scalarizer.observe_rewards(*flat)
            trade_offs.observe_returns(scalarizer, batch.steps.trade_off, transitions)

    def _run_stages(self, batch: Batch, weights: Any, seed: tf.Tensor, request: Request) -> Report:
        if self._reward_parts:
            outputs = Outputs(self.networks, batch, seed, Mode())
            reached = tf.pad(tf.cast(Transitions.of(batch).is_valid, tf.float32), [[0, 0], [1, 0]])
            bonus = tf.add_n([x.bonus(outputs, reached, request.learn) for x in self._reward_parts])
            batch = batch._replace(bonus=tf.stop_gradient(bonus))
        this = StagePass(self.networks, self.stages, batch, weights, self._needs.lead, seed)
        before = self._summaries.before(this, request.summarize)
        skipped, losses, errors = tf.constant(0.0), [], []
        for stage in self.stages:
            arguments = this.arguments_of(stage)
            if request.measure and stage.terms:
                loss, stage_errors = this.measure(stage, arguments)
                losses.append(loss)
                errors.extend(stage_errors)
            if request.learn:
                skipped += this.move(stage, arguments, self._counters.updates).skipped
        metrics = {}
        if request.learn and self._summaries.groups:
            metrics = run_if(request.summarize, lambda: self._summaries.after(this, before))
        report = Report(tf.constant(0), skipped, metrics)
        if not request.measure:
            return report
        return report._replace(loss=tf.add_n(losses), errors=errors[0] if errors else ())
