"""Cuts streams of rows into overlapping windows, for memories that store whole items."""

import numpy as np

from tfa_ext._names import FIRST, LAST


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
        tail = self._tail
        if len(tail) and not is_new_source:
            is_new_source = not np.array_equal(tail["next_step_type"][-1], rows["step_type"][0])
        if is_new_source or not len(tail):
            return self._joined([self.finish(), self._cut(rows)])
        return self._cut(self._joined([tail, rows]))

    def finish(self) -> np.ndarray:
        """Ends the streams as if at a time limit, with the newest row as the final observation.

        Returns the windows that hold their remaining steps, padded with boundary rows.
        """
        tail, windows = self._tail.copy(), np.zeros((0, self._length), self._dtype)
        if len(tail) > 1:
            tail["next_step_type"][-2][tail["step_type"][-2] != LAST] = LAST
            tail["step_type"][-1], tail["next_step_type"][-1] = LAST, FIRST
            windows = self._cut(self._joined([tail, *[tail[-1:]] * (self._length - 2)]))
        self._tail = tail[:0]
        return windows

    def _cut(self, rows: np.ndarray) -> np.ndarray:
        starts = np.arange(0, len(rows) - self._length + 1, self._stride)
        self._tail = rows[len(starts) * self._stride :]
        windows = rows.view(self._raw)[starts[:, np.newaxis] + np.arange(self._length)]
        return windows.transpose(0, 2, 1).reshape(-1, self._length).copy().view(self._dtype)

    def _joined(self, parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([part.view(self._raw) for part in parts]).view(self._dtype)
