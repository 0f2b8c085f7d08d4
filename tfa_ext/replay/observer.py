"""Writes a stock driver's rows to a Reverb table, as whole windows."""

import time
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.trajectory import Trajectory

from tfa_ext._core.configurable import configurable
from tfa_ext._core.constants import LAST
from tfa_ext._core.errors import InputError, require
from tfa_ext.replay.connection import Connection, ItemWriter
from tfa_ext.replay.rows import RowFormat
from tfa_ext.replay.windows import WindowCutter


@configurable
class ReverbObserver:
    """An observer for any stock driver and any number of environments, eagerly or in a graph.

    Each item is a `Trajectory` of `length` rows from one environment, as the stock
    `ReverbReplayBuffer` samples them. Windows run on across episode ends, boundary rows included.
    Where a driver resets in mid-episode, the row before the reset becomes a boundary row.

    Args:
      address, table: where to write. The table needs a signature: the spec with `length` in front.
      spec: of one row, such as `agent.collect_data_spec`.
      stride: rows between two windows' starts. By default windows share one row, so that every
        transition is in exactly one. Use 1 for n-step replay.
      timeout_seconds: how long a full table may hold a write up before that is an error.
    """

    def __init__(
        self,
        address: str,
        table: str,
        spec: Trajectory,
        length: int,
        stride: int | None = None,
        priority: float = 1.0,
        timeout_seconds: float = 60.0,
    ) -> None:
        stride = length - 1 if stride is None else stride
        require(1 <= stride < length, f"A stride of {stride} at length {length} loses transitions.")
        self._format, self._priority = RowFormat(tensor_spec.from_spec(spec)), priority
        self._connection, self._table, self._timeout = Connection(address), table, timeout_seconds
        tables = self._connection.info()
        require(table in tables, f"The server has the tables {sorted(tables)}, and no '{table}'.")
        wanted = tf.nest.flatten(tensor_spec.add_outer_dim(self._format.spec, length))
        given = tf.nest.flatten(tables[table].signature or ())
        require(
            len(given) == len(wanted)
            and all(a.is_compatible_with(b) for a, b in zip(given, wanted)),
            f"The table '{table}' needs the signature tensor_spec.add_outer_dim(spec, {length}).",
        )
        self._connection.on_wait = self._give_up_if_late
        self._writer = ItemWriter(self._connection, table)
        self._cutter = WindowCutter(length, stride, self._format.dtype)
        self._held: list[list[np.ndarray]] = []

    def __call__(self, trajectory: Trajectory) -> Any:
        leaves = tf.nest.flatten(trajectory)
        if tf.executing_eagerly():
            return self._hold(*leaves)
        return tf.numpy_function(self._hold, leaves, [])

    def flush(self) -> None:
        """Returns once every complete window is in the table."""
        self._write(np.zeros((0, 1), self._format.dtype), 0)

    def close(self) -> None:
        """Also writes the unfinished windows, which end as if at a time limit, padded.

        Unless the newest row is a true end, it serves only as the final observation.
        """
        self._write(self._cut(), 0)
        self._write(self._cutter.finish(), 0)
        self._connection.close()

    def _hold(self, *leaves: Any) -> None:
        self._held.append(list(map(np.array, leaves)))
        if len(self._held) >= self._cutter.rows_needed:
            windows = self._cut()
            self._write(windows, len(windows))

    def _cut(self) -> np.ndarray:
        held, self._held = self._held, []
        if not held:
            return np.zeros((0, 1), self._format.dtype)
        try:
            columns = list(map(np.array, zip(*held, strict=True)))
            stacked = tf.nest.pack_sequence_as(self._format.spec, columns)
        except ValueError:
            raise InputError(
                f"Every row must have the same batch size, and the fields {self._format.fields}."
            ) from None
        return self._cutter.add(self._format.pack(stacked).reshape(len(held), -1))

    def _write(self, windows: np.ndarray, may_wait: int) -> None:
        windows = windows[(windows["step_type"][:, :-1] != LAST).any(1)]
        columns = [np.ascontiguousarray(windows[name]) for name in self._format.dtype.names or ()]
        self._deadline = time.monotonic() + self._timeout
        self._writer.write(list(map(list, zip(*columns))), self._priority, may_wait)

    def _give_up_if_late(self, tables: dict[str, Any]) -> None:
        require(
            time.monotonic() < self._deadline,
            f"The table '{self._table}' holds {tables[self._table].current_size} items, and has "
            f"taken no more for {self._timeout:g} s: sample from it, or loosen its rate limiter.",
        )
