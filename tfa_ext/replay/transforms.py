"""Changes to the windows drawn from a replay, which may look up the rest of their episodes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfa_ext._core.constants import LAST
from tfa_ext.replay.base import Window
from tfa_ext.replay.rows import RowFormat

_FIRST_SPAN = 16


class Episodes:
    """The stored episodes of N windows, each from the window's first trained row on.

    Attributes:
      random: the memory's generator, which is checkpointed with it.
    """

    def __init__(
        self,
        starts: np.ndarray,
        strides: np.ndarray,
        count: int,
        take: Callable[..., np.ndarray],
        random: np.random.Generator,
    ) -> None:
        self._starts, self._strides, self._count = starts, strides, count
        self._take, self.random = take, random

    def later(self, steps: np.ndarray) -> np.ndarray:
        """The records, [N], that come `steps`, [N], later. Keep within `remaining`."""
        return self._take(self._starts + steps * self._strides)

    def remaining(self) -> np.ndarray:
        """[N]: how many later rows of each episode are stored, its boundary row included."""
        stored = (self._count - 1 - self._starts) // self._strides
        result, open_, first, span = stored.copy(), np.arange(len(stored)), 0, _FIRST_SPAN
        while len(open_):
            steps = np.minimum(np.arange(first, first + span), stored[open_, np.newaxis])
            numbers = self._starts[open_, np.newaxis] + steps * self._strides[open_, np.newaxis]
            is_end = self._take(numbers, "next_step_type") == LAST
            has_end = is_end.any(1)
            ended = open_[has_end]
            result[ended] = np.minimum(first + is_end.argmax(1)[has_end] + 1, stored[ended])
            first, span = first + span, 2 * span
            open_ = open_[~has_end & (stored[open_] > first)]
        # Without a boundary row, the row after the last step is another episode's.
        last, before = (self._starts + n * self._strides for n in (result, result - 1))
        is_foreign = self._take(before, "next_step_type") != self._take(last, "step_type")
        return result - (is_foreign & (result > 0))


class Transform:
    """A subclass implements `__call__`. What is stored never changes."""

    def build(self, row_format: RowFormat, window: Window, environment: Any) -> None:
        """Prepares for an agent's windows, or refuses them. `environment` may be None."""

    def __call__(self, windows: np.ndarray, episodes: Episodes) -> None:
        """Changes the records, [N, length], in place. `row_format.fields` names their fields."""
        raise NotImplementedError
