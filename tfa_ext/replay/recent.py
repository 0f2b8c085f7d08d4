"""The newest experience, in order, for on-policy learning."""

import numpy as np

from tfa_ext._core.configurable import configurable
from tfa_ext._core.constants import LAST
from tfa_ext._core.errors import require
from tfa_ext.replay import streams
from tfa_ext.replay.base import Ring, Sample, Unit, Window, padded_length
from tfa_ext.replay.rows import RowFormat

_FIRST_CAPACITY = 1024


@configurable
class RecentMemory(Ring):
    """A batch is the newest rows, timesteps or episodes. It grows to hold a batch and no more.

    Batches of timesteps and episodes vary in length, and are padded with rows of weight zero.
    """

    is_on_policy = True

    def __init__(self) -> None:
        super().__init__(_FIRST_CAPACITY)
        self._needed_from = 0  # The oldest row that a later batch could still contain.

    def build(self, row_format: RowFormat, window: Window, unit: Unit, seed: int) -> None:
        require(
            window.length is None,
            f"This agent trains on windows of {window.length} rows: give it a UniformMemory.",
        )
        super().build(row_format, window, unit, seed)

    def add(self, rows: np.ndarray, is_new_source: bool = False) -> None:
        wanted = self._count + rows.size + rows.shape[1] + self._width - self._needed_from
        if wanted > self.capacity:
            numbers = np.arange(self._oldest, self._count)
            kept = self._raw[numbers % self.capacity], self._strides[numbers % self.capacity]
            self._forgotten = self._oldest
            self._allocate(2 * wanted)
            self._raw[numbers % self.capacity], self._strides[numbers % self.capacity] = kept
        super().add(rows, is_new_source)

    def sample(self, size: int, batches: int, upcoming: np.ndarray | None) -> Sample | None:
        rows = (
            self._newest_episodes(size)
            if self._unit == "episodes"
            else self._newest(size, upcoming)
        )
        if rows is None:
            return None
        return Sample(
            np.repeat(rows.view(self._format.raw)[np.newaxis], batches, 0).view(rows.dtype)
        )

    def get_state(self) -> dict:
        return {**super().get_state(), "needed_from": self._needed_from}

    def set_state(self, state: dict) -> None:
        super().set_state(state)
        self._needed_from = state["needed_from"]

    def _newest_episodes(self, size: int) -> np.ndarray | None:
        finals = self._final_steps()[-size:]
        if len(finals) < size:
            return None
        running = np.arange(self._count - self._width, self._count)
        self._needed_from = int(min(self._episode(last)[0] for last in (*finals, *running)))
        return self._episodes(finals)

    def _newest(self, size: int, upcoming: np.ndarray | None) -> np.ndarray | None:
        if not self._count:
            return None
        width, stop = self._width, self._count - (self._width if upcoming is None else 0)
        length, most = size, (stop - max(self._oldest, self._width_since)) // width
        if self._unit == "timesteps":
            types = self._types[self._places(stop - most * width, most * width)].reshape(
                most, width
            )
            length = 1 + int(np.searchsorted(np.cumsum((types != LAST).sum(1)[::-1]), size))
        if length > most:
            return None
        history, total = (
            self._window.history,
            length if self._unit == "rows" else padded_length(length),
        )
        times = np.clip(np.arange(-history, total + 1), length - most, length)
        numbers = stop - length * width + np.arange(width)[:, np.newaxis] + width * times
        rows, self._needed_from, end = self._take(numbers), int(numbers[0, 0]), history + length
        if upcoming is not None:
            rows.view(self._format.raw)[:, end:] = upcoming.view(self._format.raw)[:, np.newaxis]
        if total > length:
            streams.end_at(rows.T, end)
        return rows
