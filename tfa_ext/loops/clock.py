"""How far a run has come."""

import types
from collections.abc import Mapping

import numpy as np

from tfa_ext._core import transitions
from tfa_ext.agents.counters import Counters


class Clock:
    """The one owner of a run's progress: loops report here, and only it tells the agent.

    The agent's counters are variables, which are slow to change. So they lag, and catch up inside
    the next compiled update, or at `sync`. They also hold what the agent had seen before this run.

    Attributes:
      counts: "timesteps", "episodes", "rows" and "updates" so far, read-only.
    """

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._counts = dict.fromkeys(("timesteps", "episodes", "rows", "updates"), 0)
        self.counts: Mapping[str, int] = types.MappingProxyType(self._counts)
        self._told = 0, 0
        counters.expect_a_clock()

    def count(self, rows: np.ndarray) -> None:
        """Takes records, [T, B]."""
        timesteps, episodes = transitions.steps_and_episodes(rows["step_type"])
        counts = self._counts
        counts["timesteps"] += timesteps
        counts["episodes"] += episodes
        counts["rows"] += len(rows)

    def add(self, timesteps: int = 0, episodes: int = 0, updates: int = 0) -> None:
        counts = self._counts
        counts["timesteps"] += timesteps
        counts["episodes"] += episodes
        counts["updates"] += updates

    def take_untold(self) -> tuple[int, int]:
        """The timesteps and episodes that the agent's counters lack, for the caller to add."""
        (timesteps, episodes), counts = self._told, self._counts
        self._told = counts["timesteps"], counts["episodes"]
        return counts["timesteps"] - timesteps, counts["episodes"] - episodes

    def sync(self) -> None:
        counters = self._counters.timesteps, self._counters.episodes
        for counter, added in zip(counters, self.take_untold()):
            if added:
                counter.assign_add(added)

    def get_state(self) -> dict[str, int]:
        self.sync()
        return dict(self._counts)

    def set_state(self, counts: Mapping[str, int]) -> None:
        """The agent's counters are restored with its other variables."""
        self._counts.update({name: int(count) for name, count in counts.items()})
        self.take_untold()
