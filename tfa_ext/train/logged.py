"""Logs as a run's experience."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from tf_agents.specs import tensor_spec

from tfa_ext import data, environments
from tfa_ext._core import run_settings
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest
from tfa_ext._files.output_files import Kind, is_run, require_replaceable
from tfa_ext.agents import ModularAgent
from tfa_ext.config import bindings
from tfa_ext.data import overlap
from tfa_ext.data.dataset import Spans
from tfa_ext.environments.sources import EnvironmentSource
from tfa_ext.evaluation.fitted import FittedQEvaluator, held_out_of
from tfa_ext.loops import offline
from tfa_ext.loops.base import Loop
from tfa_ext.loops.schedule import UpdateSchedule
from tfa_ext.networks.sets import Sets
from tfa_ext.runs import about_logs
from tfa_ext.runs.folder import RunFolder
from tfa_ext.train.experience import Experience, loaded

_STEPS_AT_ONCE = 2**15


def from_logs(
    source: Any,
    columns: Any,
    held_out: float,
    given: tuple[Any, Any],
    earlier: Any,
    folder: RunFolder,
) -> Experience:
    """With `columns`, the logs are a business's own table."""
    if columns is None:
        return Logged(source, held_out, given, folder)
    require(
        given == (None, None) and not bindings.is_bound("load_environment.name"),
        "A run from a table has no environment: drop --env.",
    )
    from tfa_ext.train.tabulated import Tabulated

    return Tabulated(source, columns, held_out, earlier, folder)


class Logged(Experience):
    """Logs alone. An environment gives only its specs and the evaluations."""

    schedule_file = "iql.gin"

    def __init__(
        self, source: Any, held_out: float, given: tuple[Any, Any], folder: RunFolder
    ) -> None:
        require(0 <= held_out < 1, f"Trainer.held_out must be in [0, 1), not {held_out}.")
        self._source, self._share, self._folder = source, held_out, folder
        self._is_new_run, self.settings = not is_run(folder.path), {"--data": "given"}
        self._about = {} if self._is_new_run else about_logs.read(folder.path) or {}
        self.parts = {"held_out": held_out}
        self._dataset: data.Dataset | None = None
        environment, eval_environment = given
        if environment is None and bindings.is_bound("load_environment.name"):
            environment = environments.load
            self.used_bindings += ("load_environment.name",)
        self.specs: Any = about_logs.specs_in(self._about) if self._about else ()
        # A set may have another size now.
        if environment is not None and (not self.specs or Sets(self.specs[0].observation)):
            with EnvironmentSource(environment, folder.settings).opened(0) as made:
                self.specs = tensor_spec.from_spec((made.time_step_spec(), made.action_spec()))
        self.specs = self.specs or (self.dataset().time_step_spec, self.dataset().action_spec)
        played = environment if eval_environment in (None, "same") else eval_environment
        if played is not None:
            self.eval_source = EnvironmentSource(played, folder.settings)
            if played is not environment:
                self.eval_source.try_out(0)
        else:
            discount = run_settings.bound_or_default("estimate_return.discount", 1.0)
            options = {"load": self.dataset, "discount": discount, "held_out": held_out}
            self.evaluator = functools.partial(FittedQEvaluator, **options)

    def dataset(self) -> data.Dataset:
        """All the logs, read when they are first needed."""
        self._dataset = self._dataset or self._load(self._source)
        return self._dataset

    def check(self, schedule: UpdateSchedule) -> None:
        agent = schedule.agent
        offline.require_offline(schedule)
        if self._is_new_run:
            offline.require_conservative(agent)
            kind = Kind("description of logs", lambda _: about_logs.read(self._folder.path))
            require_replaceable(self._folder.path / about_logs.NAME, kind, "use a new root_dir")
        if not self._about:  # A new run's mistakes need not wait.
            self.dataset()
        require(
            self.eval_source or not (agent.scalarizer and agent.scalarizer.draws),
            "A front is measured in an environment: give --env, or give the scalarizer fixed "
            "weights.",
        )
        require(
            self.eval_source
            or not any(x.is_probability for x in getattr(agent.scalarizer, "limits", ())),
            "Logs alone give means, not probabilities: give --env, or log an objective that pays 1 "
            "once in an episode that goes wrong, and limit that.",
        )
        require(
            self.eval_source or not agent.needs.history,
            "A policy that stacks frames cannot be judged from logs: give --env.",
        )

    def fingerprints(self, state: Any) -> dict[str, str]:
        if state and "inputs" not in state:  # Such a run has it only in `data.json`.
            path = self._folder.path / about_logs.NAME
            require(self._about, f"'{path}' is missing or damaged, so its logs are unknown.")
            state["inputs"] = {"logs": self._about["fingerprint"]}
        return {"logs": Spans(self.dataset()).fingerprint}

    def open(self, schedule: UpdateSchedule, is_new_run: bool, steps: int, **offered: Any) -> Loop:
        spans = Spans(self.dataset(), schedule.agent.needs.bootstrapping)
        columns = spans.recording.columns or self._about.get("columns", ())
        self._about = about_logs.write(self._folder.path, self.specs, spans.fingerprint, columns)
        training = self.dataset().split(self._share)[0]
        about_logs.write_trained_episodes(self._folder.path, overlap.digests_of(training))
        ranges = offered["progress"].ranges
        for observations in _observations_of(training) if ranges.ends is not None else ():
            ranges.add(observations)
        memory = offline.LogMemory(training, schedule.agent, offered["seed"])
        return offline.OfflineLoop(schedule, memory, steps)

    def estimate(self, agent: ModularAgent, source: Any, **options: Any) -> data.ReturnEstimates:
        """Without a `source`, from the run's own logs."""
        dataset = self.dataset() if source is None else self._load(source)
        if Spans(dataset).fingerprint == self._about.get("fingerprint"):
            options["held_out"] = held_out_of(dataset, self._share)
        elif (known := about_logs.trained_episodes(self._folder.path)) is not None:
            unseen = overlap.without(dataset, known)
            require(
                unseen is None or unseen.episodes,
                "The policy was trained on all of these episodes, which would flatter it.",
            )
            options["held_out"] = unseen
        return data.estimate_return(agent.policy, dataset, **options)

    def some_observations(self, count: int) -> Nest:
        spans = Spans(self.dataset())
        return spans.observations(*spans.draw(np.random.default_rng(0), count))

    def _load(self, source: Any) -> data.Dataset:
        return loaded(source, *self.specs, known_columns=self._about.get("columns", ()))


def _observations_of(dataset: data.Dataset) -> Iterator[Nest]:
    spans = Spans(dataset)
    for start in range(0, dataset.steps, _STEPS_AT_ONCE):
        yield spans.observations(
            *spans.locate(np.arange(start, min(start + _STEPS_AT_ONCE, dataset.steps)))
        )
