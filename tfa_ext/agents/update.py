"""One update: check the data, freeze the references, run the stages in order, report."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfa_ext import _seeds
from tfa_ext._errors import require
from tfa_ext._tensors import Nest, dimensions, run_if
from tfa_ext._transitions import Bootstrapping
from tfa_ext.agents import faults, goals, summaries
from tfa_ext.agents.counters import Counters
from tfa_ext.agents.stage import Arguments, Stage
from tfa_ext.estimators import Estimates, Estimator
from tfa_ext.estimators.estimator import Transitions
from tfa_ext.networks import Preprocessing
from tfa_ext.networks.outputs import Batch, Outputs
from tfa_ext.networks.steps import Mode
from tfa_ext.scalarizers import Goal


class Report(NamedTuple):
    """What came of an update."""

    fault: Any  # See `faults`. If it is not 0, nothing changed and the rest is zeros.
    skipped: Any  # How many optimizer steps were dropped or undone.
    figures: dict[str, tf.Tensor]
    loss: Any = ()  # The sum of the stages' losses, each before its step.
    errors: Any = ()  # [B]: the mean absolute error of the first stage that has one.


class Update(tf.Module):
    """The learning half of a `ModularAgent`. It must be called inside a graph.

    Attributes:
      owners: for each network with state, the name under which that state is recorded.
      needs_counting: whether to refuse an update while no timestep has been counted.
      reads_log_probability: whether the collect policy must record the chance of each action.
      bootstrapping: where some estimator reads an episode's final observation.
      window: the number of rows that every window must have, or None.
    """

    def __init__(
        self,
        networks: Mapping[str, Any],
        stages: Sequence[Stage],
        preprocessing: Preprocessing,
        counters: Counters,
        groups: Sequence[str],
        seed: int,
    ) -> None:
        super().__init__()
        self.networks, self.stages = dict(networks), list(stages)
        self._preprocessing, self._counters, self._groups = preprocessing, counters, groups
        self.seed = tf.Variable(_seeds.as_pair(seed), trainable=False, name="seed")
        self._estimators = distinct_estimators(stages)
        self.accepts_stale_data = any(each.accepts_stale_data for each in self._estimators)
        self.reads_log_probability = self.accepts_stale_data or any(
            term.objective.is_relative_to_collector for stage in stages for term in stage.terms
        )
        self.bootstrapping = Bootstrapping(
            any(each.bootstrap for each in self._estimators),
            any(each.bootstrap_at_end for each in self._estimators),
        )
        self._lead = self._estimators[0] if self._estimators else Estimator(0.0)
        require(
            len({(e.window, e.burn_in, e.window and e.horizon) for e in self._estimators}) <= 1,
            "Stages share one batch, so their estimators need the same window and burn_in.",
        )
        early = [estimator for estimator in self._estimators if estimator.early]
        require(len(early) <= 1, "Only one estimator can be early: let the stages share it.")
        self.early = early[0] if early else None
        self.window, self.burn_in = self._lead.window, self._lead.burn_in
        self.owners = _state_owners(networks, stages)

    def attach_schedules(self, policy: tf.Module) -> None:
        """Lets the counters drive every schedule here and in `policy`."""
        self._scheduled = [self.stages, self.networks, policy]
        self.needs_counting = self._counters.drive(self._scheduled)

    def __call__(
        self, experience: Any, weights: Any, summarize: Any, measure: bool, learn: bool = True
    ) -> Report:
        """Learns from `experience`, [B, T + 1, ...], with a weight of shape [B, T] or None.

        Figures are zeros unless `summarize`, which may be a tensor. `loss` and `errors` are worked
        out only with `measure`. Without `learn`, nothing changes.
        """
        experience = self.annotate(experience)
        scalarizer = self._preprocessing.scalarizer
        if scalarizer and scalarizer.draws and self.window:
            experience = goals.relabelled(
                experience, scalarizer, _seeds.fold(self._seed_now(), -99)
            )
        given, reward = self._as_given(experience), self._preprocessing.rewards(experience.reward)
        is_uncounted = self.needs_counting and tf.equal(self._counters.timesteps, 0)
        fault = faults.find(
            experience, reward, given.steps, is_uncounted, self._preprocessing, self.bootstrapping
        )
        batch = self._with_final_masks(given)
        transitions = Transitions.of(experience, reward, _info(experience).get("bootstrap", ()))

        def run() -> Report:
            for estimator in self._estimators if learn else ():
                estimator.observe(transitions)
            if scalarizer and learn:
                goals.observe_returns(scalarizer, batch.steps.goal, transitions)
            report = self._run_stages(batch, transitions, weights, summarize, measure, learn)
            if learn:
                seen = tf.nest.map_structure(lambda x: x[:, :-1], experience.observation)
                self._preprocessing.update(seen, tf.cast(transitions.is_valid, tf.float32))
                self._counters.updates.assign_add(1)
            return report

        return run_if(tf.equal(fault, 0), run, dimensions(reward)[0])._replace(fault=fault)

    def annotate(self, experience: Any) -> Any:
        """Fills in what `policy_info` lacks: goals and states, from row 0, and early bootstraps."""
        info, scalarizer = _info(experience), self._preprocessing.scalarizer
        if scalarizer:
            reward = self._preprocessing.rewards(experience.reward)
            info = goals.completed(info, scalarizer, experience.step_type, reward, self._seed_now())
            experience = experience._replace(policy_info=info)
        if self.owners and "state" not in info:
            steps, info["state"] = self._batch(experience, states=False).steps, {}
            for name in dict.fromkeys(self.owners.values()):
                network, size = self.networks[name], dimensions(steps.is_first)[0]
                zero = tf.nest.map_structure(
                    lambda spec, size=size: tf.zeros([size, *spec.shape]), network.state_spec
                )
                info["state"][name] = tf.nest.map_structure(
                    lambda first, later: tf.concat([first[:, tf.newaxis], later[:, :-1]], 1),
                    zero,
                    network(steps, zero)[1],
                )
        experience = experience._replace(policy_info=info or ())
        if self.early and self.early.bootstrap and "bootstrap" not in info:
            outputs = Outputs(self.networks, self._batch(experience), self._seed_now(), Mode())
            return experience._replace(
                policy_info={**info, "bootstrap": self.early.bootstrap(outputs)}
            )
        return experience

    def with_samples(self, experience: Any) -> Any:
        """Records what is still missing as if the present policy had drawn the actions."""
        info, batch = _info(experience), self._batch(experience)
        outputs = Outputs(self.networks, batch, self.seed, Mode())
        if self.networks["policy"].layout.has_reals and "sample" not in info:
            info["sample"] = outputs.distribution().to_sample(batch.steps.action).reals
        if self.reads_log_probability and "log_probability" not in info:
            info["log_probability"] = outputs.log_prob()
        return experience._replace(policy_info=info or ())

    def _batch(self, experience: Any, states: bool = True) -> Batch:
        return self._with_final_masks(self._as_given(experience, states))

    def _with_final_masks(self, batch: Batch) -> Batch:
        mask = self.networks["policy"].layout.never_empty(batch.steps.mask)
        return batch._replace(steps=batch.steps._replace(mask=mask))

    def _as_given(self, experience: Any, states: bool = True) -> Batch:
        info, layout = _info(experience), self.networks["policy"].layout
        goal = Goal(*(info.get(name, ()) for name in Goal._fields))
        steps = self._preprocessing.steps(experience.observation, experience.step_type, goal)
        state = {name: info["state"][owner] for name, owner in self.owners.items() if states}
        steps = steps._replace(action=layout.pack(experience.action))
        chance = info.get("log_probability", ())
        anchor = () if self.accepts_stale_data else chance  # V-trace's advantages have the ratio.
        return Batch(steps, state, info.get("sample", ()), chance, anchor)

    def _seed_now(self) -> tf.Tensor:
        return _seeds.fold(self.seed.read_value(), self._counters.updates.read_value())

    def _run_stages(
        self, batch: Batch, transitions: Transitions, importance: Any, *flags: Any
    ) -> Report:
        summarize, measure, learn = flags
        base, mode = self._seed_now(), Mode(burn_in=self.burn_in)
        seeds = (_seeds.fold(base, i) for i in itertools.count())
        weights = self._lead.weights(transitions)
        trained = batch.during(0, weights.shape[1])
        importance = () if importance is None else importance[:, : weights.shape[1]]

        def outputs(stage: Stage) -> Outputs:
            return Outputs(self.networks, trained, next(seeds), mode, stage.moved)

        def rows(start: int, stop: int | None) -> Outputs:
            return Outputs(self.networks, batch.during(start, stop), next(seeds), Mode())

        start = outputs(self.stages[0])
        references = [stage.references(stage.view(start)) for stage in self.stages]
        previous: Any = start.distribution() if "kl" in self._groups else ()
        old_weights = summaries.flat_weights(self._groups, self.networks)
        skipped, losses, errors = tf.constant(0.0), [], []
        done: list[tuple[Stage, Arguments, Any]] = []
        for stage, frozen in zip(self.stages, references):
            blank = Estimates((), (), weights)
            estimates = stage.estimator(transitions, rows) if stage.estimator else blank
            arguments = stage.arranged(Arguments(trained, estimates, importance, []))
            arguments = arguments._replace(references=frozen)
            if measure and stage.terms:
                before = stage.view(outputs(stage) if done else start)
                losses.append(stage.total(stage.losses(before, arguments)))
                errors.extend(_errors(stage, before, arguments.estimates, weights))
            seed = _seeds.fold(base, -2 - len(done))
            if learn:
                steps = stage.move(self.networks, arguments, seed, self._counters.updates, mode)
                skipped += steps.skipped
                done.append((stage, arguments, steps))

        def describe() -> dict[str, tf.Tensor]:
            groups, after = self._groups, outputs(self.stages[0])
            figures = summaries.of_schedules(groups, self._scheduled)
            new_weights = summaries.flat_weights(groups, self.networks)
            figures |= summaries.of_weights(groups, old_weights, new_weights)
            if {"entropies", "kl", "distributions"} & set(groups):
                layout = self.networks["policy"].layout
                figures |= summaries.of_policy(
                    groups, previous, after.distribution(), weights, layout
                )
            if "rewards" in groups:
                reward = transitions.reward[:, : weights.shape[1]]
                figures |= summaries.by_objective("reward", reward, weights, after)
            for stage, arguments, steps in done:
                figures |= summaries.of_stage(groups, stage, stage.view(after), arguments, steps)
            return figures

        figures = run_if(summarize, describe) if self._groups and learn else {}
        report = Report(tf.constant(0), skipped, figures)
        if not measure:
            return report
        return report._replace(loss=tf.add_n(losses), errors=errors[0] if errors else ())


def distinct_estimators(stages: Sequence[Stage]) -> list[Estimator]:
    return list(
        {id(stage.estimator): stage.estimator for stage in stages if stage.estimator}.values()
    )


def _info(experience: Any) -> dict[str, Nest]:
    """Another policy's info, which is no dict of ours, says nothing that training can use."""
    return dict(experience.policy_info) if isinstance(experience.policy_info, Mapping) else {}


def _errors(
    stage: Stage, outputs: Outputs, estimates: Estimates, weights: tf.Tensor
) -> list[tf.Tensor]:
    each = (term.objective.errors(outputs.about(term.subject), estimates) for term in stage.terms)
    found = [errors for errors in each if errors is not None]
    if not found:
        return []
    mean = tf.reshape(tf.add_n(found) / len(found), dimensions(weights))
    return [tf.math.divide_no_nan(tf.reduce_sum(mean * weights, 1), tf.reduce_sum(weights, 1))]


def _state_owners(networks: Mapping[str, Any], stages: Sequence[Stage]) -> dict[str, str]:
    """A second name for a network, and a target copy of one, read that network's state."""
    first_names = {id(network): name for name, network in reversed(list(networks.items()))}
    sources = {a: b for stage in stages for a, b in zip(stage.moved, stage.sources)}
    return {
        name: first_names[id(networks[sources.get(name, name)])]
        for name, network in networks.items()
        if getattr(network, "state_spec", ())
    }
