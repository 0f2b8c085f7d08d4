"""Lines up the turns of many seats, which come at their own pace, as rows [T, B]."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.constants import FIRST, LAST
from tfa_ext.replay.rows import RowFormat

_SLACK = 32


class Streams:
    """Each column is a queue of rows, and holds one seat's episode after another.

    A column's newest row lacks its reward, which comes with the next turn.

    Attributes:
      lengths: of each queue.
    """

    def __init__(self, row_format: RowFormat, width: int) -> None:
        fields, flatten = row_format.fields, tf.nest.flatten
        self._format, self.lengths = row_format, np.zeros(width, np.int64)
        self._seen = ["step_type", *flatten(fields.observation)]
        self._chosen = flatten((fields.action, fields.policy_info))
        self._earned = ["next_step_type", "reward", "discount"]
        self._hold(np.zeros((1, width), row_format.dtype), np.zeros((1, width), bool), 1)

    def add(self, picks: Any, columns: Any, now: Sequence[Any], chosen: Sequence[Any]) -> None:
        """Appends rows `picks` of a flat time step, and of its actions and info, to `columns`."""
        at, rows = self.lengths[columns], self._rows
        for name, leaf in zip(self._earned, now):
            rows[name][at - 1, columns] = leaf[picks]  # The very first goes to a spare row.
        for name, leaf in zip(self._seen + self._chosen, [now[0], *now[3:], *chosen]):
            rows[name][at, columns] = leaf[picks]
        self._is_filler[at, columns] = False
        self.lengths[columns] = at + 1
        if at.max() + 3 > len(rows):
            self._hold(rows, self._is_filler, 2 * len(rows))

    def fill_gaps(self, groups: Sequence[slice], length: int) -> None:
        """Pads columns up to `length` with boundary rows, which nothing trains on.

        That is for a column without a running episode, such as that of a player who has left, while
        another of its group is far ahead. That one's rows would else grow old as they wait.
        """
        lengths = self.lengths
        if lengths.max() < length + _SLACK:
            return
        for group in (x for x in groups if lengths[x].max() >= length + _SLACK):
            for column in range(group.start, group.stop):
                start = lengths[column]
                if start < length and (
                    not start or self._rows["step_type"][start - 1, column] == LAST
                ):
                    self._raw[start:length, column] = self._raw[0, lengths.argmax()]
                    padded = self._rows[max(start - 1, 0) : length, column]
                    padded["step_type"], padded["next_step_type"] = LAST, FIRST
                    padded["reward"], padded["discount"] = 0, 1
                    self._is_filler[start:length, column], lengths[column] = True, length

    def take(self, count: int) -> tuple[np.ndarray, np.ndarray, int]:
        """The oldest rows, [count, B]; the row after them; and how many of them are padding."""
        taken, end = self._raw[: count + 1].copy().view(self._format.dtype), self.lengths.max()
        fillers = int(np.count_nonzero(self._is_filler[:count]))
        for queue in (self._raw, self._is_filler):
            queue[: end - count] = queue[count:end]
        self.lengths -= count
        return taken[:count], taken[count], fillers

    def clear(self) -> None:
        self.lengths[:] = 0

    def get_state(self) -> dict[str, Any]:
        end = self.lengths.max()
        queues = {"rows": self._raw[:end].copy(), "is_filler": self._is_filler[:end].copy()}
        return {**queues, "lengths": self.lengths.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.lengths[:] = state["lengths"]
        self._hold(state["rows"].view(self._format.dtype), state["is_filler"], len(state["rows"]))

    def _hold(self, rows: np.ndarray, is_filler: np.ndarray, capacity: int) -> None:
        shape = capacity + 3, len(self.lengths)
        self._rows, self._is_filler = np.zeros(shape, self._format.dtype), np.zeros(shape, bool)
        self._raw = self._rows.view(self._format.raw)
        self._raw[: len(rows)], self._is_filler[: len(rows)] = (
            rows.view(self._format.raw),
            is_filler,
        )
