"""The two ways to alternate collection and learning: step by step, or in one XLA program."""

import logging
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import trajectory

from tfa_ext import _seeds
from tfa_ext._calls import DirectCall
from tfa_ext._errors import require
from tfa_ext._names import UNRECORDED
from tfa_ext._tensors import unwrapped
from tfa_ext.acting import Actor, make_actor
from tfa_ext.agents.update import Request
from tfa_ext.environments import CompiledEnvironment
from tfa_ext.policies.base import NOT_FINITE
from tfa_ext.policies.warmup import WarmupPolicy
from tfa_ext.replay import RecentMemory
from tfa_ext.replay.rows import LOG_PROBABILITY
from tfa_ext.train.collection import Collector
from tfa_ext.train.schedule import UpdateSchedule
from tfa_ext.train.updates import Outcome, ReportFormat

_log = logging.getLogger("tfa_ext")


class Loop:
    """Alternates collection and learning. Its state can be saved between any two iterations.

    A subclass implements `iterate`, `most_steps`, `get_state` and `set_state`.

    Attributes:
      follows_schedule: whether the schedule's `start` and `frequency` say when updates come.
    """

    follows_schedule = True

    def __init__(self, schedule: UpdateSchedule) -> None:
        self.schedule = schedule

    @property
    def steps(self) -> int:
        """What `Trainer.steps` and the intervals count: by default, environment steps."""
        return self.schedule.clock.counts["timesteps"]

    def iterate(self, summarize: bool) -> tuple[np.ndarray | None, Outcome | None]:
        """Returns any records that it collected, [T, B], and what came of any update."""
        raise NotImplementedError

    def most_steps(self) -> int:
        """At least as many steps as will pass before the next update."""
        raise NotImplementedError

    def metrics(self) -> dict[str, float]:
        """Scalars to log, about the time since the last call."""
        return {}

    def settle(self) -> None:
        """Waits for any update that is still running. Called before the agent is looked at."""

    def restart_episodes(self) -> None:
        """Called after evaluation has played in the loop's own environment."""

    def get_state(self) -> dict[str, Any]:
        raise NotImplementedError

    def set_state(self, state: dict[str, Any]) -> bool:
        """Call it after the agent's variables are restored. Returns whether episodes go on."""
        raise NotImplementedError


class SteppedLoop(Loop):
    """Serves any environment and schedule.

    `is_observed` says that a user's code sees the rows, and `is_pretrained` that the agent has
    started from another run.
    """

    def __init__(
        self,
        environment: Any,
        schedule: UpdateSchedule,
        seed: int,
        is_observed: bool,
        is_pretrained: bool,
    ) -> None:
        super().__init__(schedule)
        self._policy = schedule.agent.collect_policy
        self._collector = Collector(environment, self._policy)
        self._random = np.random.default_rng(seed)
        is_spared = _updates_know_the_chances(schedule) and not is_observed
        self._actor = make_actor(
            self._policy,
            environment.batch_size,
            self._random,
            constants={LOG_PROBABILITY: UNRECORDED} if is_spared else None,
        )
        self._warmup: Actor | None = None
        self._is_pretrained = is_pretrained

    def iterate(self, summarize: bool) -> tuple[np.ndarray, Outcome | None]:
        rows, upcoming = self._collect()
        self.schedule.add(rows, upcoming)
        return rows, self.schedule.train_if_due(summarize, self._actor)

    def most_steps(self) -> int:
        return self.schedule.rows_until_due(self._collector.width) * self._collector.width

    def restart_episodes(self) -> None:
        self._collector.reset()
        self.schedule.break_off()

    def get_state(self) -> dict[str, Any]:
        return {
            "random": self._random.bit_generator.state,
            "collector": self._collector.get_state(),
            "actor": self._actor.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> bool:
        self._random.bit_generator.state = state["random"]
        self._actor.set_state(state["actor"])
        episodes_go_on = self._collector.set_state(state["collector"])
        if not episodes_go_on:
            self.schedule.break_off()
        return episodes_go_on

    def _collect(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows up to the next update, and for an on-policy batch the one that will follow."""
        schedule, collector, actor = self.schedule, self._collector, self._actor
        if not (schedule.has_started or schedule.memory.is_on_policy):
            if self._warmup is None:
                self._warmup = warmup_actor(
                    schedule, actor, collector.width, self._random, self._is_pretrained
                )
            actor = self._warmup
        count = schedule.rows_until_due(collector.width)
        rows = collector.collect(actor, count, schedule.unit == "episodes")
        return rows, collector.upcoming(actor) if schedule.memory.is_on_policy else None


class FusedLoop(Loop):
    """A rollout of a `CompiledEnvironment` and the update on it, as one XLA program."""

    def __init__(self, environment: CompiledEnvironment, schedule: UpdateSchedule, seed: int):
        super().__init__(schedule)
        self._environment, self._agent = environment, schedule.agent
        self._seed, self._reports = seed, ReportFormat()
        state = unwrapped(self._agent.collect_policy.get_initial_state(environment.batch_size))
        self._state = tf.nest.map_structure(lambda x: tf.Variable(x, trainable=False), state)
        self._variables = tf.nest.flatten((environment.situation, self._state))
        self._call: Any = None

    def iterate(self, summarize: bool) -> tuple[np.ndarray, Outcome | None]:
        schedule = self.schedule

        def first_call() -> list[np.ndarray]:
            specs = [tf.TensorSpec([], tf.bool)]
            self._call = DirectCall(self._iterate, specs, self._agent.jit_compile)
            return self._call(summarize)

        attempt = self._agent.compilation.attempt
        words, report, is_finite = self._call(summarize) if self._call else attempt(first_call)
        outcome = self._reports.unpack(report[np.newaxis], summarize)
        require(is_finite, NOT_FINITE)
        rows = words.view(schedule.collected.dtype)[..., 0]
        schedule.clock.count(rows)
        schedule.clock.take_untold()  # The program has told the agent itself.
        schedule.clock.add(updates=1)
        schedule.mark_updated()
        return rows, outcome

    def most_steps(self) -> int:
        return self.schedule.batch_size * self._environment.batch_size

    def restart_episodes(self) -> None:
        self._environment.reset()

    def get_state(self) -> dict[str, Any]:
        return {"variables": [variable.numpy() for variable in self._variables]}

    def set_state(self, state: dict[str, Any]) -> bool:
        for variable, value in zip(self._variables, state["variables"], strict=True):
            variable.assign(value)
        return True

    def _iterate(self, summarize: tf.Tensor) -> tuple[tf.Tensor, ...]:
        agent, row_format = self._agent, self.schedule.collected
        words = self._roll_out(self.schedule.batch_size)
        agent.counters(row_format.decode(words[:-1]))
        windows = row_format.decode(tf.transpose(words, [1, 0, 2]))
        report = agent.update(windows, None, Request(measure=False, summarize=summarize))
        # XLA drops the policy's own check. Its inputs were checked by the update.
        total = tf.add_n([tf.reduce_sum(w) for w in agent.networks["policy"].trainable_variables])
        return words[:-1], self._reports.pack(report), tf.math.is_finite(total)

    def _roll_out(self, length: int) -> tf.Tensor:
        """Returns encoded rows, [length + 1, B, words]. The last is drawn but not played."""
        environment, agent = self._environment, self._agent
        seed = _seeds.fold(_seeds.as_pair(self._seed), agent.counters.updates.read_value())

        def step(t: tf.Tensor, carried: Any, rows: tf.TensorArray) -> tuple[Any, ...]:
            now, state = carried
            time_step = environment.time_step_of(now)
            choice = agent.collect_policy.action(time_step, state, _seeds.fold(seed, t))
            after = environment.transition(now, choice.action)
            row = trajectory.from_transition(time_step, choice, environment.time_step_of(after))
            kept = tf.nest.map_structure(
                lambda new, old: tf.where(t < length, new, old), (after, choice.state), carried
            )
            return t + 1, kept, rows.write(t, self.schedule.collected.encode(row))

        first = environment.read(), tf.nest.map_structure(tf.identity, self._state)
        start = tf.constant(0), first, tf.TensorArray(tf.int32, length + 1)
        _, last, rows = tf.while_loop(lambda t, *_: t <= length, step, start)
        for variable, value in zip(self._variables, tf.nest.flatten(last)):
            variable.assign(value)
        shape = [length + 1, environment.batch_size, self.schedule.collected.words]
        return tf.ensure_shape(rows.stack(), shape)


def warmup_actor(
    schedule: UpdateSchedule, usual: Actor, width: int, random: Any, is_pretrained: bool
) -> Actor:
    """What acts until the schedule's start. `usual` is the collect policy's."""
    choice = schedule.warmup or ("collect" if is_pretrained else "random")
    if choice == "collect":
        return usual
    policy = WarmupPolicy(schedule.agent.collect_policy, 0, None if choice == "random" else choice)
    return make_actor(policy, width, random, quiet=True)


def _updates_know_the_chances(schedule: UpdateSchedule) -> bool:
    """Whether each update begins with the very policy that drew its whole batch."""
    agent = schedule.agent
    return (
        agent.needs.reads_log_probability
        and not agent.needs.accepts_stale_data
        and getattr(agent.collect_policy, "samples_plainly", False)
        and schedule.memory.is_on_policy
        and schedule.is_one_update_per_rollout
    )


def make_loop(
    environment: Any, schedule: UpdateSchedule, seed: int, is_observed: bool, is_pretrained: bool
) -> Loop:
    inner = getattr(environment, "inner", None)
    if isinstance(inner, CompiledEnvironment):
        is_plain = type(schedule.memory) is RecentMemory and schedule.is_one_update_per_rollout
        if is_plain and schedule.agent.jit_compile and not schedule.agent.needs.history:
            return FusedLoop(inner, schedule, seed)
        _log.warning(
            "The environment is stepped from Python: one XLA program needs jit_compile, a "
            "RecentMemory, one update for each batch of rows, and no stacked frames."
        )
    return SteppedLoop(environment, schedule, seed, is_observed, is_pretrained)
