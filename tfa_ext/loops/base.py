"""What a run does between two checkpoints."""

from typing import Any

import numpy as np

from tfa_ext.loops.schedule import UpdateSchedule
from tfa_ext.loops.updates import Outcome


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

    def reload_policy(self) -> None:
        """Called after the agent's weights have changed outside an update."""

    def restart_episodes(self) -> None:
        """Called after evaluation has played in the loop's own environment."""

    def get_state(self) -> dict[str, Any]:
        raise NotImplementedError

    def set_state(self, state: dict[str, Any]) -> bool:
        """Call it after the agent's variables are restored. Returns whether episodes continue."""
        raise NotImplementedError
