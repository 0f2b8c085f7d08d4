"""A whole run: collect, learn, log, evaluate, checkpoint and export."""

import contextlib
import os
import random
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext import _editions, _seeds
from tfa_ext._configurable import configurable
from tfa_ext._errors import require
from tfa_ext.agents import ModularAgent
from tfa_ext.config import bindings
from tfa_ext.train import export_folder, forecast, migrations, signals
from tfa_ext.train.callbacks import Callback, Callbacks
from tfa_ext.train.evaluation import Evaluator
from tfa_ext.train.folder import RunFolder
from tfa_ext.train.front import Front
from tfa_ext.train.logs import Logs
from tfa_ext.train.loops import Loop, make_loop
from tfa_ext.train.progress import Progress
from tfa_ext.train.schedule import UpdateSchedule
from tfa_ext.train.scoring import Scoring
from tfa_ext.train.sources import EnvironmentSource, make_part

_LARGEST_SAVING_SHARE = 0.05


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
      callbacks: each is a `Callback`, or a function that gets each logged row as a dict, and
        finishes the run early by returning True.
      front: the sweep that ends a run in which preferences are drawn.
      loop: a function of (environment, schedule) that gives a `Loop`. By default the environment
        is stepped with the agent's collect policy.
      evaluator: a function of (policy, step_cap) that gives an `Evaluator`.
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
        callbacks: Sequence[Callback | Callable[[dict], Any]] = (),
        front: Front | None = None,
        progress: bool = True,
        loop: Callable[..., Loop] | None = None,
        evaluator: Callable[..., Evaluator] | None = None,
    ) -> None:
        positive = {"steps": steps, "eval_episodes": eval_episodes, "eval_step_cap": eval_step_cap}
        for name, count in {**positive, "log_interval": log_interval}.items():
            require(count is None or count >= 1, f"Trainer.{name} must be at least 1, not {count}.")
        require((eval_interval or 0) >= 0, f"Trainer.eval_interval cannot be {eval_interval}.")
        require(agent is not None, "Trainer needs an agent: include a preset's file, like ppo.gin.")
        tf.keras.utils.set_random_seed(_seeds.derive(seed, "globals"))
        self._steps, self._seed, self._given_loop = steps, seed, loop
        self._checkpoint_seconds, self._shows_progress = checkpoint_seconds, progress
        self._folder, self._callbacks = RunFolder(root_dir), Callbacks(callbacks)
        self.root_dir = self._folder.path
        self._source = eval_source = EnvironmentSource(environment, self._folder.edition)
        self._log_interval = log_interval or max(steps // 100, 1)
        self._eval_interval = -(-steps // 5) if eval_interval is None else eval_interval
        if eval_environment is not None and eval_environment is not environment:
            eval_source = EnvironmentSource(eval_environment, self._folder.edition)
        elif not self._source.is_factory:
            require(not eval_interval, "eval_interval needs an eval_environment, or a factory.")
            self._eval_interval = 0
        self._build(agent, schedule)
        self._evaluator = make_part(
            evaluator or Evaluator, Evaluator, "evaluator", self.agent.policy, eval_step_cap
        )
        self._scoring = Scoring(self.agent, eval_source, self._evaluator, front, seed)
        if eval_source is not self._source:
            self._scoring.try_out()
        width, self._eval_episodes = self.environment.batch_size, eval_episodes
        self._progress = Progress(width, self.schedule.collected, observers, metrics)
        self._has_ended, self._logged, self._scores = False, 0, dict[str, Any]()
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
            self._logs = Logs(self.root_dir, state["rows"] if state else ())
            stack.callback(self._logs.close)
            if state:
                self._folder.assign(self.agent, state["variables"])
                if state["has_ended"] and state["steps"] >= self._steps and result:
                    self._repair()
                    return result
            export_folder.require_replaceable(self._folder.policy, is_a_runs=True)
            self.schedule.memory.open(self.root_dir)
            if not self.has_actors:
                stack.callback(self.schedule.memory.close)
            self._loop = self._make_loop()
            self._logs.rewind()
            if state:
                self._restore(state)
            del state  # It may hold a second copy of the replay.
            self._callbacks.on_start(self)
            with signals.deferred() as caught:
                self._train(caught)
            self._folder.export(self.agent)
            written = self._folder.write_result(self._result())
        return written

    def restore(self) -> None:
        """Gives the agent the weights of the newest checkpoint, and changes no file."""
        self._folder.restore(self.agent)

    def evaluate(self, episodes: int, seed: int = 0) -> np.ndarray:
        """The greedy policy's return in each of at least `episodes` episodes."""
        return self._scoring.play(f"evaluation {seed}", episodes).returns

    def _build(self, agent: Any, schedule: Any) -> None:
        self.environment = self._source.make(self._seed_for("training"))
        specs = self.environment.time_step_spec(), self.environment.action_spec()
        with _editions.building(self._folder.edition):
            self.agent = make_part(
                agent, ModularAgent, "agent", *specs, seed=self._seed_for("agent")
            )
        offered = {"seed": self._seed_for("schedule"), "environment": self.environment}
        self.schedule = make_part(
            schedule or UpdateSchedule, UpdateSchedule, "schedule", self.agent, **offered
        )
        require(self.schedule.agent is self.agent, "The schedule was made for another agent.")
        self.schedule.require_room(self.environment.batch_size)

    def _make_loop(self) -> Loop:
        offered = {"seed": self._seed_for("acting"), "is_observed": bool(self._progress.observers)}
        factory = self._given_loop or make_loop
        return make_part(factory, Loop, "loop", self.environment, self.schedule, **offered)

    def _repair(self) -> None:
        self._folder.repair_config()
        self._logs.repair()
        if export_folder.clear_if_damaged(self._folder.policy):
            self._folder.export(self.agent)
        self._scoring.repair(self.root_dir)

    def _train(self, caught: list[int]) -> None:
        loop, schedule, progress = self._loop, self.schedule, self._progress
        save_at, width = 0.0, self.environment.batch_size
        has_warned = self._has_ended or forecast.warn_if_no_update(schedule, self._steps, width)
        if not self._has_ended:
            forecast.warn_of_spent_rates(self.agent, self._steps - loop.steps)
        progress.start(loop.steps, self._steps, self._shows_progress)
        try:
            log_at = self._next_row_at()
            while not (self._has_ended or caught):
                rows, outcome = loop.iterate(loop.steps + loop.most_steps() >= log_at)
                progress.add(rows, outcome)
                steps, is_complete = loop.steps, outcome or not schedule.is_updating
                if steps >= (log_at if is_complete else self._steps):
                    self._log()
                    log_at = self._next_row_at()
                now = time.perf_counter()
                progress.show(steps, now)
                if now >= save_at:
                    save_at = self._save()
                self._logs.flush()  # After the first save, so that no log is without a checkpoint.
            self._save()
        finally:
            progress.close(loop.steps)
        if not (has_warned or caught):
            forecast.warn_if_none_was_made(schedule)

    def _next_row_at(self) -> int:
        intervals = filter(None, (self._log_interval, self._eval_interval))
        return min(self._steps, *((self._logged // n + 1) * n for n in intervals))

    def _log(self) -> None:
        steps, interval = self._loop.steps, self._eval_interval
        row = self._progress.row(self.schedule.clock.counts, steps)
        row |= self.schedule.memory.metrics() | self._loop.metrics()
        is_last = steps >= self._steps
        self.schedule.clock.sync()
        if is_last or (interval and steps // interval > self._logged // interval):
            row |= self._evaluate()
        reason = self._callbacks.on_row(self, self._by_objective(row))
        self._has_ended = is_last or reason is not None
        if self._has_ended and "eval_return_mean" not in row:
            row |= self._evaluate()
        self._logs.add(self._by_objective(row))
        self._logged = steps

    def _by_objective(self, row: dict[str, Any]) -> dict[str, Any]:
        row, names = dict(row), self.agent.reward_names
        for key in ("episode_return", "eval_return_mean", "eval_return_std") if names[1:] else ():
            row |= {f"{key}/{name}": figure for name, figure in zip(names, row.pop(key, ()))}
        return row

    def _evaluate(self) -> dict[str, Any]:
        returns, capped = self._scoring.play(
            f"evaluation at {self._loop.steps}", self._eval_episodes
        )
        metrics = {"eval_return_mean": returns.mean(0), "eval_return_std": returns.std(0)}
        metrics |= self._evaluator.metrics
        self._scores = {name: np.asarray(figure).tolist() for name, figure in metrics.items()}
        self._scores |= {"eval_episodes": len(returns), "eval_episodes_capped": capped}
        self._callbacks.on_evaluation(self, returns)
        return metrics

    def _result(self) -> dict[str, Any]:
        counts = self.schedule.clock.counts
        return {
            "env_steps": counts["timesteps"],
            "updates": counts["updates"],
            "wall_seconds": round(self._progress.wall_seconds, 3),
            **self._scores,
            **self._scoring.sweep(self.root_dir),
            **self._callbacks.on_end(self),
            "networks": self.agent.describe_networks(),
            "seed": self._seed,
        }

    def _save(self) -> float:
        """Returns when the next checkpoint is due."""
        began = time.perf_counter()
        state = {
            "schedule": self.schedule.get_state(),
            "loop": self._loop.get_state(),
            "progress": self._progress.get_state(),
            "callbacks": self._callbacks.get_state(),
            "globals": (random.getstate(), np.random.get_state()),
            "rows": self._logs.rows,
            "logged": self._logged,
            "scores": self._scores,
            "steps": self._steps,
            "has_ended": self._has_ended,
        }
        self._folder.save(self._loop.steps, state, self.agent)
        now = time.perf_counter()
        return now + max(self._checkpoint_seconds, (now - began) / _LARGEST_SAVING_SHARE)

    def _restore(self, state: dict[str, Any]) -> None:
        self.schedule.set_state(state["schedule"])
        self._progress.set_state(state["progress"], self._loop.set_state(state["loop"]))
        self._callbacks.set_state(state["callbacks"])
        random.setstate(state["globals"][0])
        np.random.set_state(state["globals"][1])
        self._scores, self._logged = state["scores"], state["logged"]
        is_reached = self._steps <= max(state["steps"], self._loop.steps)
        self._has_ended = state["has_ended"] and is_reached

    def _seed_for(self, purpose: str) -> int:
        return _seeds.derive(self._seed, purpose)
