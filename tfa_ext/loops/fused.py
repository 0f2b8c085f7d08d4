"""Collection and learning in one XLA program, for an environment that allows it."""

import logging
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import trajectory

from tfa_ext._core import seeding
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import unwrapped
from tfa_ext._runtime.calls import DirectCall
from tfa_ext.agents.update import Request
from tfa_ext.environments import CompiledEnvironment
from tfa_ext.loops.base import Loop
from tfa_ext.loops.schedule import UpdateSchedule
from tfa_ext.loops.stepped import SteppedLoop
from tfa_ext.loops.updates import Outcome, ReportFormat
from tfa_ext.policies.base import NOT_FINITE
from tfa_ext.replay import RecentMemory

_log = logging.getLogger("tfa_ext")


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
        seed = seeding.fold(seeding.as_pair(self._seed), agent.counters.updates.read_value())

        def step(t: tf.Tensor, carried: Any, rows: tf.TensorArray) -> tuple[Any, ...]:
            now, state = carried
            time_step = environment.time_step_of(now)
            choice = agent.collect_policy.action(time_step, state, seeding.fold(seed, t))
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
