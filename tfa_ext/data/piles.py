"""Collects blocks of rows without ever holding them twice, as joining a list of them would."""

import numpy as np

_GROWTH = 1.125


class Pile:
    """The array grows where it is, and takes a wider dtype if a block needs one."""

    def __init__(self) -> None:
        self._array: np.ndarray | None = None
        self._count = 0

    def add(self, rows: np.ndarray) -> None:
        if self._array is None:
            self._array = np.empty((0, *rows.shape[1:]), rows.dtype)
        if rows.shape[1:] != self._array.shape[1:]:
            raise ValueError(f"rows of shape {rows.shape[1:]} follow {self._array.shape[1:]}")
        self._array = self._array.astype(
            np.promote_types(self._array.dtype, rows.dtype), copy=False
        )
        start, self._count = self._count, self._count + len(rows)
        if self._count > len(self._array):
            self._array.resize((int(self._count * _GROWTH), *rows.shape[1:]), refcheck=False)
        self._array[start : self._count] = rows

    def take(self) -> np.ndarray:
        """All the rows. The pile is empty afterwards."""
        array, self._array = self._array, None
        assert array is not None
        array.resize((self._count, *array.shape[1:]), refcheck=False)
        self._count = 0
        return array
