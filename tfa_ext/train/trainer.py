"""A whole run: collect, learn, log, evaluate, checkpoint and export."""

import contextlib
import logging
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext import _editions, _paths, _seeds
from tfa_ext._configurable import configurable
from tfa_ext._errors import InputError, require
from tfa_ext.agents import ModularAgent
from tfa_ext.config import bindings
from tfa_ext.train import export_folder, forecast, migrations, signals
from tfa_ext.train.evaluation import Evaluator
from tfa_ext.train.export import export_policy
from tfa_ext.train.folder import RunFolder
from tfa_ext.train.front import Front
from tfa_ext.train.logs import Logs
from tfa_ext.train.loops import Loop, make_loop
from tfa_ext.train.progress import Progress
from tfa_ext.train.schedule import UpdateSchedule
from tfa_ext.train.sources import EnvironmentSource, make_part

_log = logging.getLogger("tfa_ext")
_LARGEST_SAVING_SHARE = 0.05
_EARLIER_DEFAULTS = (
    " If the program is unchanged, give Trainer functions that make the environment and the agent,"
    " so that it builds them with the defaults that the run began with."
)


@configurable
class Trainer:
    """Trains into `root_dir`. A folder that already holds this run is continued.

    It seeds Python, NumPy and TensorFlow, and gives each factory a seed of its own if the factory
    has a `seed` argument.

    Args:
      environment: an id for `environments.load`; a function that makes an environment; or a
        `PyEnvironment`, `TFEnvironment` or Gymnasium environment. By default, `load` as gin has it.
      agent: a preset or other function of (time_step_spec, action_spec), or a `ModularAgent`.
      schedule: a function of the agent, or an `UpdateSchedule`.
      steps: transitions over all environments. The last rollout is played to its end.
      eval_environment: like `environment`, and by default made afresh from it. If that is an
        instance, evaluation happens only at the end.
      eval_interval, log_interval: in steps; by default a fifth and a hundredth of the run.
        With an `eval_interval` of 0, evaluation happens only at the end.
      eval_episodes: rounded up so that every environment of a batch plays equally many.
      eval_step_cap: the most steps that an evaluation episode may take.
      checkpoint_seconds: stretched where saving would take over 5% of the time.
      observers, metrics: get each row as a `Trajectory`. A metric's result is logged.
      callbacks: get each logged row as a dict. One that returns True finishes the run early.
      front: the sweep that ends a run in which preferences are drawn.
    """

    has_actors = False

    def __init__(
        self,
        root_dir: str | os.PathLike,
        environment: Any = None,
        agent: Any = None,
        schedule: Any = None,
        *,
        steps: int = 100_000,
        seed: int = 0,
        eval_environment: Any = None,
        eval_interval: int | None = None,
        eval_episodes: int = 10,
        eval_step_cap: int = 10_000,
        log_interval: int | None = None,
        checkpoint_seconds: float = 10.0,
        observers: Sequence[Callable[[Any], Any]] = (),
        metrics: Sequence[Any] = (),
        callbacks: Sequence[Callable[[dict], Any]] = (),
        front: Front | None = None,
        progress: bool = True,
    ) -> None:
        positive = {"steps": steps, "eval_episodes": eval_episodes, "eval_step_cap": eval_step_cap}
        for name, count in {**positive, "log_interval": log_interval}.items():
            require(count is None or count >= 1, f"Trainer.{name} must be at least 1, not {count}.")
        require((eval_interval or 0) >= 0, f"Trainer.eval_interval cannot be {eval_interval}.")
        require(agent is not None, "Trainer needs an agent: include a preset's file, like ppo.gin.")
        tf.keras.utils.set_random_seed(_seeds.derive(seed, "globals"))
        self._steps, self._seed, self._callbacks = steps, seed, callbacks
        self._checkpoint_seconds, self._shows_progress = checkpoint_seconds, progress
        self._folder = RunFolder(root_dir)
        edition = self._folder.edition
        self._source = self._eval_source = EnvironmentSource(environment, edition)
        self._log_interval = log_interval or max(steps // 100, 1)
        self._eval_interval = -(-steps // 5) if eval_interval is None else eval_interval
        if eval_environment is not None and eval_environment is not environment:
            self._eval_source = EnvironmentSource(eval_environment, edition)
        elif not self._source.is_factory:
            require(not eval_interval, "eval_interval needs an eval_environment, or a factory.")
            self._eval_interval = 0
        self.environment = self._source.make(self._seed_for("training"))
        specs = self.environment.time_step_spec(), self.environment.action_spec()
        with _editions.building(edition):
            self.agent = make_part(agent, ModularAgent, "agent", self._seed_for("agent"), *specs)
        self.schedule = make_part(
            schedule or UpdateSchedule,
            UpdateSchedule,
            "schedule",
            self._seed_for("schedule"),
            self.agent,
        )
        require(self.schedule.agent is self.agent, "The schedule was made for another agent.")
        self._evaluator = Evaluator(self.agent.policy, eval_step_cap)
        self._eval_episodes = eval_episodes
        width, row_format = self.environment.batch_size, self.schedule.collected
        self.schedule.require_room(width)
        self._progress = Progress(width, row_format, observers, metrics)
        if self._eval_source is not self._source:
            with self._eval_environment("trial"):  # A mistake should not wait for the first use.
                pass
        self._has_ended, self._logged, self._front = False, 0, None
        self._scores: dict[str, Any] = {}
        if self.agent.scalarizer and self.agent.scalarizer.draws:
            self._front = front or Front()
            self._front.build(self.agent.reward_names)
        require(self._front or not front, "A front needs a scalarizer that draws preferences.")
        bindings.warn_of_unused()
        settings = {**bindings.settings(), "seed": str(seed), "environments": str(width)}
        settings |= {"--actors": "given"} if self.has_actors else {}
        self._folder.describe(bindings.text(), settings)

    def run(self) -> dict[str, Any]:
        """Returns what `result.json` holds. Of a finished run, only what is lost is written again.

        On Ctrl-C or SIGTERM it saves, and then lets the signal take its usual course.
        """
        with self._folder.locked(), contextlib.ExitStack() as stack:
            if self._source.is_factory:
                stack.callback(self.environment.close)
            state, result = self._folder.load(), self._folder.read_result()
            state = state and migrations.upgraded(state, self.agent)
            self._logs = Logs(self._folder.path, state["rows"] if state else ())
            stack.callback(self._logs.close)
            if state:
                self._restore_variables(state)
                if state["has_ended"] and state["steps"] >= self._steps and result:
                    self._repair()
                    return result
            export_folder.require_replaceable(self._folder.policy, is_a_runs=True)
            self.schedule.memory.open(self._folder.path)
            if not self.has_actors:
                stack.callback(self.schedule.memory.close)
            self._loop = self._make_loop()
            self._logs.rewind()
            if state:
                self._restore(state)
            del state  # It may hold a second copy of the replay.
            with signals.deferred() as caught:
                self._train(caught)
            self._export()
            written = self._folder.write_result(self._result())
        return written

    def restore(self) -> None:
        """Gives the agent the weights of the newest checkpoint, and changes no file."""
        state = self._folder.checkpoints.load()
        if state is None:
            raise InputError(f"'{self._folder.path}' holds no checkpoint.")
        self._restore_variables(migrations.upgraded(state, self.agent))

    def evaluate(self, episodes: int, seed: int = 0) -> np.ndarray:
        """The greedy policy's return in each of at least `episodes` episodes."""
        with self._eval_environment(f"evaluation {seed}") as environment:
            return self._evaluator(environment, episodes).returns

    def _make_loop(self) -> Loop:
        seed, is_observed = self._seed_for("acting"), bool(self._progress.observers)
        return make_loop(self.environment, self.schedule, seed, is_observed)

    def _repair(self) -> None:
        self._folder.repair_config()
        self._logs.repair()
        if export_folder.clear_if_damaged(self._folder.policy):
            self._export()
        if self._front and not self._front.is_whole(self._folder.path):
            self._sweep()

    def _export(self) -> None:
        policy = self._folder.policy
        export_folder.clear_if_damaged(policy)
        with _paths.literal(self._folder.path) as folder:
            export_policy(self.agent, folder / policy.name)
        if not _paths.matches_itself(policy):
            _log.warning(
                "TensorFlow takes '%s' for a pattern: copy it elsewhere to load it.", policy
            )

    def _train(self, caught: list[int]) -> None:
        seen, schedule, progress = self.schedule.seen, self.schedule, self._progress
        save_at, width = 0.0, self.environment.batch_size
        has_warned = self._has_ended or forecast.warn_if_no_update(schedule, self._steps, width)
        if not self._has_ended:
            forecast.warn_of_spent_rates(self.agent, self._steps - seen["timesteps"])
        progress.start(seen["timesteps"], self._steps, self._shows_progress)
        try:
            while not (self._has_ended or caught):
                intervals = filter(None, (self._log_interval, self._eval_interval))
                log_at = min(self._steps, *((self._logged // n + 1) * n for n in intervals))
                most = seen["timesteps"] + self._loop.most_steps()
                rows, outcome = self._loop.iterate(summarize=most >= log_at)
                progress.add(rows, outcome)
                is_complete = outcome or not schedule.is_updating
                if seen["timesteps"] >= (log_at if is_complete else self._steps):
                    self._log()
                now = time.perf_counter()
                progress.show(seen["timesteps"], now)
                if now >= save_at:
                    save_at = self._save()
                self._logs.flush()  # After the first save, so that no log is without a checkpoint.
            self._save()
        finally:
            progress.close(seen["timesteps"])
        if not (has_warned or caught or seen["updates"] or schedule.frequency == np.inf):
            _log.warning(
                "The run ended at %d steps, before a batch of %d %s was ready to learn from.",
                *(seen["timesteps"], schedule.batch_size, schedule.unit),
            )

    def _log(self) -> None:
        steps, interval = self.schedule.seen["timesteps"], self._eval_interval
        row = self._progress.row(self.schedule.seen)
        row |= self.schedule.memory.figures() | self._loop.figures()
        is_last = steps >= self._steps
        if is_last or (interval and steps // interval > self._logged // interval):
            row |= self._evaluate()
        self.schedule.sync()
        stops = [callback(self._by_objective(row)) for callback in self._callbacks]
        self._has_ended = is_last or any(stop is True or stop is np.True_ for stop in stops)
        if self._has_ended and "eval_return_mean" not in row:
            row |= self._evaluate()
        self._logs.add(self._by_objective(row))
        self._logged = steps

    def _by_objective(self, row: dict[str, Any]) -> dict[str, Any]:
        row, names = dict(row), self.agent.reward_names
        for key in ("episode_return", "eval_return_mean", "eval_return_std") if names[1:] else ():
            row |= {f"{key}/{name}": figure for name, figure in zip(names, row.pop(key, ()))}
        return row

    def _sweep(self) -> dict[str, Any]:
        front, figures = self._front, {"objectives": self.agent.reward_names}
        if front is None:
            return figures if self.agent.scalarizer else {}
        with self._eval_environment("front") as environment:
            return figures | front.write(
                self._folder.path,
                lambda each: self._evaluator(environment, front.episodes, each).returns.mean(0),
            )

    def _evaluate(self) -> dict[str, Any]:
        purpose = f"evaluation at {self.schedule.seen['timesteps']}"
        with _own_global_randomness(), self._eval_environment(purpose) as environment:
            returns, capped = self._evaluator(environment, self._eval_episodes)
        figures = {"eval_return_mean": returns.mean(0), "eval_return_std": returns.std(0)}
        self._scores = {name: figure.tolist() for name, figure in figures.items()}
        self._scores |= {"eval_episodes": len(returns), "eval_episodes_capped": capped}
        return figures

    def _result(self) -> dict[str, Any]:
        seen = self.schedule.seen
        return {
            "env_steps": seen["timesteps"],
            "updates": seen["updates"],
            "wall_seconds": round(self._progress.wall_seconds, 3),
            **self._scores,
            **self._sweep(),
            "networks": self.agent.describe_networks(),
            "seed": self._seed,
        }

    def _save(self) -> float:
        """Returns when the next checkpoint is due."""
        began = time.perf_counter()
        state = {
            "schedule": self.schedule.get_state(),
            "variables": {name: v.numpy() for name, v in self.agent.named_variables().items()},
            "loop": self._loop.get_state(),
            "progress": self._progress.get_state(),
            "globals": (random.getstate(), np.random.get_state()),
            "rows": self._logs.rows,
            "scores": self._scores,
            "steps": self._steps,
            "has_ended": self._has_ended,
        }
        self._folder.save(self.schedule.seen["timesteps"], state)
        now = time.perf_counter()
        return now + max(self._checkpoint_seconds, (now - began) / _LARGEST_SAVING_SHARE)

    def _restore(self, state: dict[str, Any]) -> None:
        self.schedule.set_state(state["schedule"])
        self._progress.set_state(state["progress"], self._loop.set_state(state["loop"]))
        random.setstate(state["globals"][0])
        np.random.set_state(state["globals"][1])
        self._scores = state["scores"]
        self._logged = state["rows"][-1]["env_steps"] if state["rows"] else 0
        is_reached = self._steps <= max(state["steps"], self.schedule.seen["timesteps"])
        self._has_ended = state["has_ended"] and is_reached

    def _restore_variables(self, state: dict[str, Any]) -> None:
        values, variables = state["variables"], self.agent.named_variables()
        shapes = [{(k, tuple(x.shape)) for k, x in side.items()} for side in (values, variables)]
        require(
            shapes[0] == shapes[1],
            f"'{self._folder.path}' holds another agent, which differs in "
            f"{sorted(shapes[0] ^ shapes[1])[:3]}: use a new root_dir."
            + _EARLIER_DEFAULTS
            * (self._folder.edition < _editions.NEWEST),
        )
        for name, variable in variables.items():
            variable.assign(values[name])

    def _seed_for(self, purpose: str) -> int:
        return _seeds.derive(self._seed, purpose)

    def _eval_environment(self, purpose: str) -> contextlib.AbstractContextManager[Any]:
        return self._eval_source.opened(self._seed_for(purpose))


@contextlib.contextmanager
def _own_global_randomness() -> Iterator[None]:
    """Evaluation must not change training, even if a task draws from the global generators."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
