"""What a run learns from: its environment, or logs. A feed gives the `Trainer` its usual parts."""

import contextlib
import functools
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import struct_pb2
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step

from tfa_ext import _paths, data, environments
from tfa_ext._errors import require
from tfa_ext._outputs import Kind, is_run, require_replaceable
from tfa_ext._tensors import shapes_and_types, unwrapped
from tfa_ext.agents import ModularAgent
from tfa_ext.data.dataset import Spans
from tfa_ext.train import offline
from tfa_ext.train.evaluation import Evaluator
from tfa_ext.train.folder import RunFolder
from tfa_ext.train.loops import Loop, make_loop
from tfa_ext.train.schedule import UpdateSchedule
from tfa_ext.train.sources import EnvironmentSource

_log = logging.getLogger("tfa_ext")
ABOUT_DATA = "data.json"


class Feed:
    """The environment, after the logs of any `replay_from`.

    Attributes:
      environments: what to train in and what to evaluate in, as `Trainer` takes them.
      settings: that must stay the same when the run goes on.
      late_bindings: those that a run which is only opened does not use.
    """

    late_bindings = ("load_data.columns", "load_data.action_spec", "estimate_return.discount")

    def __init__(
        self, environment: Any, eval_environment: Any, replay_from: Any, folder: RunFolder
    ) -> None:
        self._is_new_run = not is_run(folder.path)
        self.environments, self._replay_from = (environment, eval_environment), replay_from
        self.settings: dict[str, str] = {}

    def evaluator(self) -> Any:
        return Evaluator

    def loop(self, steps: int) -> Any:
        return make_loop

    def fingerprints(self, state: Any) -> dict[str, str]:
        """Of the files that it learns from, given the checkpoint's state if there is one."""
        return {}

    def check(self, schedule: UpdateSchedule, has_own_loop: bool) -> None:
        """Refuses an agent or a schedule that it cannot serve."""
        has_teacher = has_own_loop or schedule.has_recordings or self._replay_from is not None
        has_teacher |= not isinstance(schedule.warmup or "", str)
        require(
            has_teacher or not (self._is_new_run and offline.only_imitates(schedule.agent)),
            "This agent only imitates, so it would clone its own play: give it logs, by --data.",
        )
        require(
            self._replay_from is None or not schedule.memory.is_on_policy,
            "replay_from needs an agent with a replay, such as iql, cql, dqn or sac.",
        )

    def open(self, schedule: UpdateSchedule, is_new_run: bool) -> None:
        """Called in the locked folder, before the first step."""
        if is_new_run and self._replay_from is not None:
            agent = schedule.agent
            dataset = _loaded(self._replay_from, agent.time_step_spec, agent.action_spec)
            spans = Spans(dataset, agent.needs.bootstrapping)
            for episode, time in spans.streams():
                schedule.experience(spans.rows(episode, time))

    def estimate(self, agent: ModularAgent, source: Any, **options: Any) -> data.ReturnEstimates:
        """Of the agent's policy, from those logs."""
        dataset = _loaded(source, agent.time_step_spec, agent.action_spec)
        return data.estimate_return(agent.policy, dataset, **options)


class LogFeed(Feed):
    """Logs alone. An environment gives only its specs and the evaluations.

    The run's `data.json` has the specs, so the folder opens when the logs are gone.
    """

    def __init__(
        self,
        environment: Any,
        eval_environment: Any,
        source: Any,
        held_out: float,
        folder: RunFolder,
    ) -> None:
        require(0 <= held_out < 1, f"Trainer.held_out must be in [0, 1), not {held_out}.")
        self._source, self._share, self._path = source, held_out, folder.path / ABOUT_DATA
        self._about = (read_about(folder.path) if is_run(folder.path) else None) or {}
        self._edition = folder.edition
        self._dataset: data.Dataset | None = None
        is_named = "name" in gin.get_bindings(environments.load, resolve_references=False)
        task = environments.load if environment is None and is_named else environment
        self._specs = specs_in(self._about) if self._about else ()
        if task is not None and not self._specs:
            with EnvironmentSource(task, folder.edition).opened(0) as made:
                self._specs = tensor_spec.from_spec((made.time_step_spec(), made.action_spec()))
        if not self._specs:
            self._specs = self.dataset().time_step_spec, self.dataset().action_spec
        played = task if eval_environment in (None, "same") else eval_environment
        super().__init__(functools.partial(offline.StandIn, *self._specs), played, None, folder)
        self._is_estimated, self.settings = played is None, {"--data": "given"}

    def dataset(self) -> data.Dataset:
        """All the logs, read when they are first needed."""
        self._dataset = self._dataset or self._load(self._source)
        return self._dataset

    def evaluator(self) -> Any:
        if not self._is_estimated:
            return Evaluator
        usual = 1.0 if self._edition > 2 else 0.99  # A stored run's scores must stay comparable.
        discount = gin.get_bindings(data.estimate_return).get("discount", usual)
        return functools.partial(
            offline.FittedQEvaluator, load=self.dataset, discount=discount, held_out=self._share
        )

    def fingerprints(self, state: Any) -> dict[str, str]:
        if state and "inputs" not in state:  # Such a run has it only in `data.json`.
            require(self._about, f"'{self._path}' is missing or damaged, so its logs are unknown.")
            state["inputs"] = {"logs": self._about["fingerprint"]}
        return {"logs": Spans(self.dataset()).fingerprint}

    def loop(self, steps: int) -> Any:
        def make(environment: Any, schedule: UpdateSchedule, seed: int) -> Loop:
            return offline.OfflineLoop(schedule, self.dataset().split(self._share)[0], steps, seed)

        return make

    def check(self, schedule: UpdateSchedule, has_own_loop: bool) -> None:
        offline.require_offline(schedule)
        if self._is_new_run:
            offline.require_conservative(schedule.agent)
            kind = Kind("description of logs", lambda _: read_about(self._path.parent))
            require_replaceable(self._path, kind, "use a new root_dir")
        if not self._about:  # A new run's mistakes need not wait.
            self.dataset()
        scalarizer = schedule.agent.scalarizer
        require(
            not (self._is_estimated and scalarizer and scalarizer.draws),
            "A front is measured in a task: give --env, or give the scalarizer fixed weights.",
        )
        require(
            not (self._is_estimated and schedule.agent.needs.history),
            "A policy that stacks frames cannot be judged from logs: give --env.",
        )

    def open(self, schedule: UpdateSchedule, is_new_run: bool) -> None:
        spans = Spans(self.dataset(), schedule.agent.needs.bootstrapping)
        steps, action = unwrapped(self._specs[0]), unwrapped(self._specs[1])
        specs = {"observation": steps.observation, "reward": steps.reward, "action": action}
        self._about = {
            "fingerprint": spans.fingerprint,
            "columns": spans.recording.columns or self._about.get("columns", ()),
            "specs": text_format.MessageToString(
                tensor_spec.to_proto(unwrapped(specs)), as_one_line=True
            ),
        }
        text = json.dumps(self._about, indent=2)
        _paths.write_atomically(self._path, lambda file: file.write(f"{text}\n".encode()))

    def estimate(self, agent: ModularAgent, source: Any, **options: Any) -> data.ReturnEstimates:
        """Without a `source`, from the run's own logs."""
        dataset = self.dataset() if source is None else self._load(source)
        if Spans(dataset).fingerprint == self._about.get("fingerprint"):
            options["held_out"] = offline.held_out_of(dataset, self._share)
        return data.estimate_return(agent.policy, dataset, **options)

    def _load(self, source: Any) -> data.Dataset:
        return _loaded(source, *self._specs, known_columns=self._about.get("columns", ()))


def feed_of(
    environments: tuple[Any, Any], logs: Any, held_out: float, replay_from: Any, folder: RunFolder
) -> Feed:
    if logs is None:
        return Feed(*environments, replay_from, folder)
    require(
        replay_from is None, "Give --data to learn from logs alone, or --replay_from: not both."
    )
    return LogFeed(*environments, logs, held_out, folder)


def read_about(folder: Path) -> dict[str, Any] | None:
    """None if the run has no such file, or it is damaged."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, text_format.ParseError):
        about = json.loads((folder / ABOUT_DATA).read_bytes())
        specs_in(about)
        return about
    return None


def specs_in(about: Mapping[str, Any]) -> tuple[Any, Any]:
    specs = tensor_spec.from_proto(text_format.Parse(about["specs"], struct_pb2.StructuredValue()))
    return time_step.time_step_spec(specs["observation"], specs["reward"]), specs["action"]


def warn_of_other_bounds(agent: ModularAgent, source: Any) -> None:
    """A network's float actions are in units of the bounds, which logs alone can only guess."""
    if about := read_about(Path(source)):
        pairs = zip(*map(tf.nest.flatten, (specs_in(about)[1], agent.action_spec)))
        for theirs, mine in (x for x in pairs if all(hasattr(y, "maximum") for y in x)):
            if theirs.shape == mine.shape and not all(
                np.allclose(getattr(theirs, x), getattr(mine, x), 0.02)
                for x in ("minimum", "maximum")
            ):
                _log.warning(
                    "'%s' had actions from %s to %s, and they are stretched to this run's bounds. "
                    "To keep them, train it with --env.",
                    *(source, theirs.minimum, theirs.maximum),
                )


def _loaded(source: Any, *specs: Any, **options: Any) -> data.Dataset:
    """From a `Dataset`, a function of the specs that gives one, or anything that `load` takes."""
    if not isinstance(source, data.Dataset):
        named = dict(zip(("time_step_spec", "action_spec"), specs))
        source = source(**named) if callable(source) else data.load(source, **named, **options)
    require(isinstance(source, data.Dataset), f"Logs must be a Dataset, not {source!r:.60}.")
    given = shapes_and_types((source.time_step_spec, source.action_spec))
    require(
        not specs or given == shapes_and_types(specs),
        "The dataset has other specs than the task: give the task's when you load it.",
    )
    return source
