"""Cuts streams of rows into overlapping windows, for memories that store whole items."""

import numpy as np

from tfa_ext._core.constants import LAST
from tfa_ext.replay import streams


class WindowCutter:
    """Windows of `length` rows start every `stride` rows, and run on across episode ends."""

    def __init__(self, length: int, stride: int, dtype: np.dtype) -> None:
        self._length, self._stride, self._dtype = length, stride, dtype
        self._raw = np.dtype((np.void, dtype.itemsize))
        self._tail = np.zeros((0, 0), dtype)

    @property
    def rows_needed(self) -> int:
        """How many more rows complete the next window."""
        return self._length - len(self._tail)

    def add(self, rows: np.ndarray, is_new_source: bool = False) -> np.ndarray:
        """Takes records, [T, B], and returns the windows that they complete, [N, length]."""
        if len(self._tail) and not is_new_source and self._tail.shape[1] == rows.shape[1]:
            return self._cut(streams.joined([self._tail, rows]))
        return streams.joined([self.finish(), self._cut(streams.joined([rows]))])

    def finish(self) -> np.ndarray:
        """Ends the streams, as `streams.closed` does.

        Returns the windows that hold their remaining steps, padded with boundary rows.
        """
        windows = np.zeros((0, self._length), self._dtype)
        if len(self._tail):
            rows = streams.closed(self._tail)
            windows = self._cut(streams.joined([rows, *[rows[-1:]] * (self._length - 2)]))
        self._tail = self._tail[:0]
        return windows

    def _cut(self, rows: np.ndarray) -> np.ndarray:
        streams.close_abandoned(rows)
        starts = np.arange(0, len(rows) - self._length + 1, self._stride)
        self._tail = rows[len(starts) * self._stride :]
        windows = rows.view(self._raw)[starts[:, np.newaxis] + np.arange(self._length)]
        return windows.transpose(0, 2, 1).reshape(-1, self._length).copy().view(self._dtype)


class WindowMarker:
    """Passes streams on a row late, and marks where a window of `length` rows ends.

    A window is left out if its row `burn_in` is a boundary.
    """

    def __init__(self, length: int, burn_in: int, dtype: np.dtype) -> None:
        self._length, self._burn_in = length, burn_in
        self._held = np.zeros((0, 0), dtype)  # The next row may yet turn it into a boundary.
        self._types = np.zeros((0, 0), np.int32)

    def add(self, rows: np.ndarray, is_new_source: bool) -> list[tuple[np.ndarray, np.ndarray]]:
        """Takes records, [T, B]. Returns stretches of (records, marks), each [T', B']."""
        stretches = []
        if len(self._held) and (is_new_source or self._held.shape[1] != rows.shape[1]):
            ending = streams.closed(self._held)
            stretches.append(self._marked(streams.joined([ending, *[ending[-1:]] * self._length])))
            self._held = self._held[:0]
        if not len(self._held):
            self._held, self._types = rows[:0], rows["step_type"][:0]
        rows = streams.joined([self._held, rows])
        streams.close_abandoned(rows)
        self._held = rows[-1:]
        return [*stretches, self._marked(rows[:-1])]

    def _marked(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        types = np.concatenate([self._types, rows["step_type"]])
        self._types, marks = types[1 - self._length :], np.zeros(rows.shape, bool)
        if (count := len(types) - self._length + 1) > 0:
            marks[len(rows) - count :] = types[self._burn_in : self._burn_in + count] != LAST
        return rows, marks
