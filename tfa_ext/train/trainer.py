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
from tfa_ext.config import bindings, results
from tfa_ext.data import ReturnEstimates
from tfa_ext.environments.adapters import action_repeat_of
from tfa_ext.train import export_folder, feeds, forecast, migrations, signals, stopping, transfer
from tfa_ext.train.best import KeepBest
from tfa_ext.train.callbacks import Callback, Callbacks
from tfa_ext.train.evaluation import Evaluator
from tfa_ext.train.folder import RunFolder, Which
from tfa_ext.train.front import Front
from tfa_ext.train.logs import Logs
from tfa_ext.train.loops import Loop
from tfa_ext.train.progress import Progress
from tfa_ext.train.schedule import UpdateSchedule
from tfa_ext.train.scoring import Scoring
from tfa_ext.train.sources import EnvironmentSource, SharedSource, make_part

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
      eval_environment: like `environment`, and by default made afresh from it. "same" plays in
        the training environment, whose running episodes then end as if at a time limit. That is the
        default for an instance, which is evaluated only at the end unless `eval_interval` is given.
      eval_interval, log_interval: in steps; by default a fifth and a hundredth of the run.
        A run that may stop by its evaluations has twenty by default.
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
      target_return, patience, max_seconds: stop once an evaluation scores this much, once this many
        in a row have not beaten the best, or after this long over all of the run's starts.
      init_from, init_checkpoint: a run whose weights and normalisation a new run starts from.
      init_what_fits: take the layers of that run which fit, instead of refusing it if any does not.
      info_keys: log the mean of these entries of `info` at episodes' ends. `is_success` and
        `regret` always are.
      data: logs to learn from alone: a `data.Dataset`, or what `data.load` takes. `steps` are then
        updates. An environment is optional: it gives the specs and the evaluations.
      held_out: the share of their episodes that is kept from training, for `estimate`.
      replay_from: logs that a new run in an environment puts into its replay first.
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
        target_return: float | None = None,
        patience: int | None = None,
        max_seconds: float | None = None,
        init_from: str | os.PathLike | None = None,
        init_checkpoint: Which = "last",
        init_what_fits: bool = False,
        info_keys: Sequence[str] = (),
        data: Any = None,
        held_out: float = 0.1,
        replay_from: Any = None,
    ) -> None:
        positive = {"steps": steps, "eval_episodes": eval_episodes, "eval_step_cap": eval_step_cap}
        for name, count in {**positive, "log_interval": log_interval}.items():
            require(count is None or count >= 1, f"Trainer.{name} must be at least 1, not {count}.")
        require((eval_interval or 0) >= 0, f"Trainer.eval_interval cannot be {eval_interval}.")
        require(agent is not None, "Trainer needs an agent: include a preset's file, like ppo.gin.")
        tf.keras.utils.set_random_seed(_seeds.derive(seed, "globals"))
        self._steps, self._seed, self._given_loop = steps, seed, loop
        self._checkpoint_seconds, self._shows_progress = checkpoint_seconds, progress
        self._folder, self._stopping = (
            RunFolder(root_dir),
            stopping.Stopping(target_return, patience, max_seconds),
        )
        self.edition = self._folder.edition
        self.root_dir, self.is_pretrained = self._folder.path, init_from is not None
        require(
            self.is_pretrained or (init_checkpoint == "last" and not init_what_fits),
            "init_checkpoint and init_what_fits need init_from.",
        )
        self._origin = None if init_from is None else (init_from, init_checkpoint, init_what_fits)
        tasks = environment, eval_environment
        self._feed = feeds.feed_of(tasks, data, held_out, replay_from, self._folder)
        require(data is None or loop is None, "A run from logs has its own loop: drop this one.")
        environment, eval_environment = self._feed.environments
        self._source = EnvironmentSource(environment, self._folder.edition)
        is_own = eval_environment is None or eval_environment is environment
        self._is_shared = eval_environment == "same" or (is_own and not self._source.is_factory)
        self._log_interval = log_interval or max(steps // 100, 1)
        self._eval_interval = self._interval(eval_interval, is_own and self._is_shared)
        self._build(agent, schedule)
        self._eval_source = self._evaluation_source(None if is_own else eval_environment)
        arguments = self.agent.policy, eval_step_cap
        factory = evaluator or self._feed.evaluator()
        self.evaluator = make_part(factory, Evaluator, "evaluator", *arguments, info_keys=info_keys)
        self._scoring = Scoring(self.agent, self._eval_source, self.evaluator, front, seed)
        if not (is_own or self._is_shared):
            self._scoring.try_out()
        self._best = KeepBest(self._folder, self._scoring, eval_episodes)
        self._callbacks = Callbacks([self._best, self._stopping, *callbacks])
        self._is_watched = bool(callbacks or metrics)
        width, self._eval_episodes = self.environment.batch_size, eval_episodes
        self._progress = Progress(
            self.environment, self.schedule.collected, observers, metrics, info_keys
        )
        self._stop_reason: str | None = None
        self._own_score: float | None = None
        self._logged, self._scores = 0, dict[str, Any]()
        batched = ["load_environment.batch_size"] * self._source.is_batched_here
        bindings.warn_of_unused([*batched, *self._feed.late_bindings])
        settings = {**bindings.settings(), "seed": str(seed), "environments": str(width)}
        settings |= {"--actors": "given"} if self.has_actors else {}
        self._folder.describe(bindings.text(), settings | self._feed.settings)

    def run(self) -> dict[str, Any]:
        """Returns what `result.json` holds. Of a finished run, only what is lost is written again.

        On Ctrl-C or SIGTERM it saves, and then lets the signal take its usual course.
        """
        if self._origin and not self._folder.checkpoints.paths():
            transfer.initialize(self.agent, *self._origin)
        with self._folder.locked(), contextlib.ExitStack() as stack:
            stack.callback(self._close_environment)
            state, result = self._folder.load(), results.read_result(self.root_dir)
            inputs = self._feed.fingerprints(state)
            inputs |= getattr(self._given_loop, "fingerprints", lambda _: {})(self.environment)
            self._folder.require_inputs(inputs, state)
            state = state and migrations.upgraded(state, self.agent)
            self._logs = Logs(self.root_dir, state["rows"] if state else ())
            stack.callback(self._logs.close)
            if state:
                self._folder.assign(self.agent, state["variables"], state.get("about"))
                self._callbacks.set_state(state["callbacks"])
                self._stop_reason = self._reason_that_stands(state)
            self._best.open(state is None, self._stopping.best)
            if self._stop_reason and result:
                self._repair()
                return result
            export_folder.require_replaceable(self._folder.policy, is_a_runs=True)
            self.evaluator.try_out(self.environment)
            self.schedule.memory.open(self.root_dir)
            if not self.has_actors:
                stack.callback(self.schedule.memory.close)
            self._feed.open(self.schedule, is_new_run=state is None)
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

    def restore(self, checkpoint: Which = "last") -> None:
        """Gives the agent the newest weights, or the "best" ones, and changes no file."""
        self._folder.restore(self.agent, checkpoint)

    def restore_better(self) -> str:
        """Restores the last or the best weights, by their scores on fresh episodes. Says which."""
        self.restore()
        return self._best.choose(self.agent)

    def evaluate(self, episodes: int, seed: int = 0) -> np.ndarray:
        """The policy's return in each of at least `episodes` episodes."""
        return self._scoring.play(f"evaluation {seed}", episodes).returns

    def estimate(self, data: Any = None, **options: Any) -> ReturnEstimates:
        """What `data.estimate_return`, with those options, says of the policy.

        `data` is by default the run's own. Where it is, estimates use what was held out.
        """
        return self._feed.estimate(self.agent, data, **options)

    def score(self, returns: np.ndarray) -> float:
        """The mean of an evaluation's returns, or for vector rewards their scalarizer's score.

        Where the evaluator has a score of its own, it is that of the run's last evaluation.
        """
        return self._scoring.score(returns) if self._own_score is None else self._own_score

    def _interval(self, given: int | None, is_only_instance: bool) -> int:
        if self._stopping.needs_evaluations:
            require(given != 0, "target_return and patience need an eval_interval above 0.")
            return given or -(-self._steps // 20)
        return (0 if is_only_instance else -(-self._steps // 5)) if given is None else given

    def _evaluation_source(self, given: Any) -> EnvironmentSource | SharedSource:
        if self._is_shared:
            return SharedSource(self.environment, self._source)
        return self._source if given is None else EnvironmentSource(given, self._folder.edition)

    def _close_environment(self) -> None:
        """Unless it is the user's own instance."""
        if self._source.is_factory:
            self.environment.close()
            if isinstance(self._eval_source, SharedSource):
                self._eval_source.environment = None

    def _reason_that_stands(self, state: dict[str, Any]) -> str | None:
        """Why a stored run had ended, unless more steps or a looser limit let it go on."""
        reason, is_extended = state["stop_reason"], self._steps > state["steps"]
        has_steps_left = self._steps > state["logged"]
        if reason in stopping.REASONS:
            return self._stopping.reason() or (None if has_steps_left else "steps")
        return None if is_extended and has_steps_left else reason

    def _build(self, agent: Any, schedule: Any) -> None:
        self.environment = self._source.make(self._seed_for("training"))
        specs = self.environment.time_step_spec(), self.environment.action_spec()
        with _editions.building(self._folder.edition):
            self.agent = make_part(
                agent, ModularAgent, "agent", *specs, seed=self._seed_for("agent")
            )
        self.agent.action_repeat = action_repeat_of(self.environment)
        offered = {"seed": self._seed_for("schedule"), "environment": self.environment}
        self.schedule = make_part(
            schedule or UpdateSchedule, UpdateSchedule, "schedule", self.agent, **offered
        )
        require(self.schedule.agent is self.agent, "The schedule was made for another agent.")
        self._feed.check(self.schedule, has_own_loop=self._given_loop is not None)
        self.schedule.require_room(self.environment.batch_size)

    def _make_loop(self) -> Loop:
        offered = {"seed": self._seed_for("acting"), "is_observed": bool(self._progress.observers)}
        offered["is_pretrained"] = self.is_pretrained
        factory = self._given_loop or self._feed.loop(self._steps)
        return make_part(factory, Loop, "loop", self.environment, self.schedule, **offered)

    def _repair(self) -> None:
        self._folder.repair_config()
        self._logs.repair()
        if export_folder.clear_if_damaged(self._folder.policy):
            self._folder.export(self.agent)
        self._best.repair(self.agent)
        self._scoring.repair(self.root_dir)

    def _train(self, caught: list[int]) -> None:
        loop, schedule, progress = self._loop, self.schedule, self._progress
        save_at, width = 0.0, self.environment.batch_size
        if loop.follows_schedule:
            plan = forecast.updates_and_rows(schedule, self._steps, width)
            schedule.compiled.expect(*plan, self._folder.exporter_of(self.agent).trace)
        has_warned = self._stop_reason or not loop.follows_schedule
        has_warned = has_warned or forecast.warn_if_no_update(schedule, self._steps, width)
        if not self._stop_reason:
            forecast.warn_of_spent_rates(self.agent, self._steps - loop.steps)
        progress.start(loop.steps, self._steps, self._shows_progress)
        try:
            log_at = self._next_row_at()
            while not (self._stop_reason or caught):
                rows, outcome = loop.iterate(loop.steps + loop.most_steps() >= log_at)
                progress.add(rows, outcome)
                steps, is_complete = loop.steps, outcome or not schedule.is_updating
                now = time.perf_counter()
                is_late = progress.seconds_at(now) >= self._stopping.max_seconds
                if is_late or steps >= (log_at if is_complete else self._steps):
                    self._log()
                    log_at = self._next_row_at()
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
        if self._is_watched:
            self._settle()
        if is_last or (interval and steps // interval > self._logged // interval):
            row |= self._evaluate(row)
        reason = self._callbacks.on_row(self, self._by_objective(row))
        self._stop_reason = "steps" if is_last else reason
        if self._stop_reason and "eval_return_mean" not in row:
            row |= self._evaluate(row)
        self._logs.add(self._by_objective(row))
        self._logged = steps

    def _by_objective(self, row: dict[str, Any]) -> dict[str, Any]:
        row, names = dict(row), self.agent.reward_names
        for key in ("episode_return", "eval_return_mean", "eval_return_std") if names[1:] else ():
            row |= {f"{key}/{name}": figure for name, figure in zip(names, row.pop(key, ()))}
        return row

    def _evaluate(self, row: dict[str, Any]) -> dict[str, Any]:
        self._settle()
        returns, capped = self._scoring.play(
            f"evaluation at {self._loop.steps}", self._eval_episodes
        )
        metrics = {"eval_return_mean": returns.mean(0), "eval_return_std": returns.std(0)}
        metrics |= self.evaluator.metrics
        self._scores = {name: np.asarray(figure).tolist() for name, figure in metrics.items()}
        self._scores |= {"eval_episodes": len(returns), "eval_episodes_capped": capped}
        self._own_score = self.evaluator.score_of(row | metrics)
        self._callbacks.on_evaluation(self, returns)
        if self._is_shared:
            self._loop.restart_episodes()
            self._progress.drop_running_episodes()
        return metrics

    def _result(self) -> dict[str, Any]:
        counts = self.schedule.clock.counts
        return {
            "env_steps": counts["timesteps"],
            "updates": counts["updates"],
            "wall_seconds": round(self._progress.wall_seconds, 3),
            "stop_reason": self._stop_reason,
            **self._scores,
            **self._scoring.sweep(self.root_dir),
            **self._callbacks.on_end(self),
            "networks": self.agent.describe_networks(),
            "seed": self._seed,
        }

    def _save(self) -> float:
        """Returns when the next checkpoint is due."""
        self._settle()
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
            "stop_reason": self._stop_reason,
        }
        self._folder.save(self._loop.steps, state, self.agent)
        now = time.perf_counter()
        return now + max(self._checkpoint_seconds, (now - began) / _LARGEST_SAVING_SHARE)

    def _restore(self, state: dict[str, Any]) -> None:
        self.schedule.set_state(state["schedule"])
        self._progress.set_state(state["progress"], self._loop.set_state(state["loop"]))
        random.setstate(state["globals"][0])
        np.random.set_state(state["globals"][1])
        self._scores, self._logged = state["scores"], state["logged"]

    def _settle(self) -> None:
        self._loop.settle()
        self.schedule.clock.sync()

    def _seed_for(self, purpose: str) -> int:
        return _seeds.derive(self._seed, purpose)
