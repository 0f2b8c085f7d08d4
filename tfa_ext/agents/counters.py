"""How far training has come: the clock that schedules read."""

from typing import Any

import tensorflow as tf

from tfa_ext._core import transitions
from tfa_ext._core.errors import require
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
        self._is_followed = self._has_clock = False

    def __call__(self, trajectory: Any) -> None:
        step_type = tf.convert_to_tensor(trajectory.step_type)
        timesteps, episodes = transitions.steps_and_episodes(step_type, tf.math.count_nonzero)
        self.timesteps.assign_add(timesteps)
        self.episodes.assign_add(episodes)

    def named_parts(self) -> dict[str, Any]:
        return {"timesteps": self.timesteps, "episodes": self.episodes, "updates": self.updates}

    def drive(self, parts: Any) -> None:
        """Makes every schedule in `parts` follow these counters, unless it has its own."""
        for schedule in find_schedules(parts):
            mine = getattr(self, schedule.unit)
            if schedule.counter is None:
                schedule.counter, schedule.is_attached = mine, True
            require(
                schedule.counter is mine or not schedule.is_attached,
                "This schedule already follows another agent: make a new one.",
            )
            self._is_followed |= schedule.counter is mine and schedule.unit != "updates"

    def expect_a_clock(self) -> None:
        """Says that experience is sure to be counted, so that a count of 0 is no oversight."""
        self._has_clock = True

    def lacks_counts(self) -> Any:
        """Whether a schedule follows experience that nothing counts: False, or a tensor."""
        return self._is_followed and not self._has_clock and tf.equal(self.timesteps, 0)


def find_schedules(parts: Any) -> list[Schedule]:
    holder = tf.Module()
    holder.parts = parts
    return [part for part in holder.submodules if isinstance(part, Schedule)]


def _counter(name: str) -> tf.Variable:
    return tf.Variable(0, trainable=False, dtype=tf.int64, name=name)
