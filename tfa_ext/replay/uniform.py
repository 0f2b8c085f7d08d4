"""Replay: windows, or whole episodes, drawn uniformly with replacement."""

import numpy as np

from tfa_ext._core.configurable import configurable
from tfa_ext._core.constants import LAST
from tfa_ext._core.errors import require
from tfa_ext.replay.base import Ring, Sample, Unit, Window
from tfa_ext.replay.rows import RowFormat
from tfa_ext.replay.transforms import Episodes

_MOST_ATTEMPTS = 64


@configurable
class UniformMemory(Ring):
    """Holds the last `capacity` rows, over all environments, in their own dtypes.

    A window's first trained row is never a boundary. It may run on into the next episode, which
    the estimator keeps out of the return. Steps too new to have a whole window are left out.
    """

    def __init__(self, capacity: int = 100_000) -> None:
        super().__init__(capacity)

    def build(self, row_format: RowFormat, window: Window, unit: Unit, seed: int) -> None:
        require(unit != "rows", "Replay is drawn by timesteps or episodes: set one as the unit.")
        require(
            window.length or unit == "episodes",
            "Replaying timesteps needs windows of one size: give the estimator a horizon and "
            "trained_steps=1, or use a RecentMemory.",
        )
        require(
            self.capacity > (window.length or 0),
            f"A capacity of {self.capacity} cannot hold a window of {window.length} rows.",
        )
        super().build(row_format, window, unit, seed)
        self.looks_up_episodes = unit == "timesteps"

    def add(self, rows: np.ndarray, is_new_source: bool = False) -> None:
        if rows.shape[1] != self._width:
            require(
                rows.shape[1] * (self._window.length or 1) <= self.capacity,
                f"A capacity of {self.capacity} is too small for {rows.shape[1]} environments.",
            )
        super().add(rows, is_new_source)

    def sample(self, size: int, batches: int, upcoming: np.ndarray | None) -> Sample | None:
        if self._unit == "episodes":
            finals = self._final_steps()
            if len(finals) < size:
                return None
            rows = self._episodes(self._random.choice(finals, batches * size))
            return Sample(rows.reshape(batches, size, -1))
        numbers = self._draw_windows(batches * size) if self._count else None
        if numbers is None:
            return None
        numbers = numbers.reshape(batches, size, -1)
        return Sample(self._take(numbers), None, None, numbers)

    def episodes_of(self, sample: Sample) -> Episodes:
        starts = sample.places[..., self._window.burn_in].ravel()
        strides = self._strides[starts % self.capacity]
        return Episodes(starts, strides, self._count, self._take, self._random)

    def _draw_starts(self, count: int) -> np.ndarray:
        return self._random.integers(self._oldest, self._count, count)

    def _reject(self, starts: np.ndarray, is_useless: np.ndarray) -> None:
        """Learns which of these windows will never be worth drawing."""

    def _draw_windows(self, count: int) -> np.ndarray | None:
        """Row numbers, [count, length], by rejection."""
        found, missing = [], count
        for _ in range(_MOST_ATTEMPTS):
            numbers = np.empty((self._window.length or 0, missing + missing // 4 + 8), np.int64)
            numbers[0] = self._draw_starts(numbers.shape[1])
            for now, following in zip(numbers, numbers[1:]):
                np.add(now, self._strides.take(now % self.capacity), out=following)
            is_whole = numbers[-1] < self._count
            is_useless = self._types[numbers[self._window.burn_in] % self.capacity] == LAST
            self._reject(numbers[0], is_whole & is_useless)
            found.append(numbers.T[is_whole & ~is_useless][:missing])
            missing -= len(found[-1])
            if not missing:
                return np.concatenate(found) if found[1:] else found[0]
        # Valid windows are rare only while the memory is nearly empty: repeat the ones found.
        some = np.concatenate(found)
        return some[np.arange(count) % len(some)] if len(some) else None
