"""How far training has come: the clock that schedules read."""

from typing import Any

import tensorflow as tf
from tf_agents.trajectories.time_step import StepType

from tfa_ext._errors import require
from tfa_ext.schedules import Schedule


class Counters(tf.Module):
    """Int64 variables. Called with a trajectory, as a driver's observer, it counts what it holds.

    An `UpdateSchedule` or a `Trainer` does that counting itself.

    Attributes:
      timesteps: transitions, boundary rows left out.
      episodes: those whose boundary row has been seen.
      updates: calls of `train`, however many inner steps each took.
    """

    def __init__(self, updates: tf.Variable | None = None) -> None:
        super().__init__()
        self.timesteps, self.episodes = _counter("timesteps"), _counter("episodes")
        self.updates = _counter("updates") if updates is None else updates

    def __call__(self, trajectory: Any) -> None:
        is_boundary = tf.cast(tf.equal(trajectory.step_type, StepType.LAST), tf.int64)
        self.timesteps.assign_add(tf.reduce_sum(1 - is_boundary))
        self.episodes.assign_add(tf.reduce_sum(is_boundary))

    def drive(self, parts: Any) -> bool:
        """Attaches every schedule in `parts`. Returns whether any needs experience counted."""
        needs_counting = False
        for schedule in find_schedules(parts):
            mine = getattr(self, schedule.unit)
            if schedule.counter is None:
                schedule.counter, schedule.is_attached = mine, True
            require(
                schedule.counter is mine or not schedule.is_attached,
                "This schedule already follows another agent: make a new one.",
            )
            needs_counting |= schedule.counter is mine and schedule.unit != "updates"
        return needs_counting


def find_schedules(parts: Any) -> list[Schedule]:
    holder = tf.Module()
    holder.parts = parts
    return [part for part in holder.submodules if isinstance(part, Schedule)]


def _counter(name: str) -> tf.Variable:
    return tf.Variable(0, trainable=False, dtype=tf.int64, name=name)
