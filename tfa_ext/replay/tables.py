"""The memories again, in Reverb tables. An item is one array of encoded rows."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfa_ext._core.constants import LAST
from tfa_ext._core.errors import InputError, require
from tfa_ext.replay.base import Memory, Sample, Unit, Window
from tfa_ext.replay.connection import Connection, ItemWriter, StreamWriter, import_reverb
from tfa_ext.replay.prioritized import PrioritizedMemory
from tfa_ext.replay.recent import RecentMemory
from tfa_ext.replay.rows import RowFormat
from tfa_ext.replay.store import ReverbStore
from tfa_ext.replay.uniform import UniformMemory
from tfa_ext.replay.windows import WindowCutter, WindowMarker

_log = logging.getLogger("tfa_ext")
_QUEUE_SIZE = 4  # Small, because whatever waits in it grows stale.


class Delivery(NamedTuple):
    """An item of the queue."""

    version: int  # How many updates the acting weights had had.
    rows: np.ndarray  # An on-policy batch, [B, T + 1]; one unused row otherwise.
    news: np.ndarray  # What an actor has to report, float64 [n].


class TableMemory(Memory):
    """Holds the connection and the queue. It connects at `open`, or else at its first use."""

    def __init__(self, store: ReverbStore, local: Any) -> None:
        self.store, self.local, self.queue_name = store, local, store.table_name("queue")
        self.wants_errors, self.is_on_policy = local.wants_errors, local.is_on_policy
        self.capacity = local.capacity
        self._connection: Connection | None = None

    def build(self, row_format: RowFormat, window: Window, unit: Unit, seed: int) -> None:
        self.format = row_format

    def tables(self) -> list[Any]:
        rows = tf.TensorSpec([None, None, self.format.words], tf.int32)
        signature = [tf.TensorSpec([], tf.int64), rows, tf.TensorSpec([None], tf.float64)]
        return [import_reverb().Table.queue(self.queue_name, _QUEUE_SIZE, signature=signature)]

    def open(self, folder: Path | None = None, more_tables: Sequence[Any] = ()) -> None:
        if self._connection is None:
            self._connection = self.store.connect([*self.tables(), *more_tables], folder)
            self._writers: dict[Any, Any] = {}

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection, self._writers = None, {}
        self.store.close()

    @property
    def connection(self) -> Connection:
        self.open()
        assert self._connection
        return self._connection

    def send(self, delivery: Delivery) -> None:
        """Blocks while the queue is full."""
        item: list[Any] = [np.int64(delivery.version), self._words(delivery.rows), delivery.news]
        # A writer takes one shape only, and batches of episodes come in several.
        self._writer(self.queue_name, tuple(np.shape(part) for part in item)).write([item])

    def receive(self) -> Delivery:
        """Takes exactly one item. An iterator would read ahead, and lose what it had read."""
        client, name = self.connection.client, self.queue_name
        (item,) = self.connection.call(lambda: list(client.sample(name, 1, emit_timesteps=False)))
        version, words, news = item.data
        return Delivery(int(version), self._records(words), news)

    def schedules(self) -> list[Any]:
        return self.local.schedules()

    def _writer(self, table: str, shapes: Any = None) -> ItemWriter:
        connection = self.connection
        if (table, shapes) not in self._writers:
            self._writers[table, shapes] = ItemWriter(connection, table)
        return self._writers[table, shapes]

    def _words(self, rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(rows.view(self.format.raw))[..., np.newaxis].view(np.int32)

    def _records(self, words: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(words).view(self.format.dtype)[..., 0]


class QueueMemory(TableMemory):
    """A batch is formed where it is collected, and then passes through the queue whole."""

    def build(self, row_format: RowFormat, window: Window, unit: Unit, seed: int) -> None:
        super().build(row_format, window, unit, seed)
        self.local.build(row_format, window, unit, seed)

    def add(self, rows: np.ndarray, is_new_source: bool = False) -> None:
        self.local.add(rows, is_new_source)

    def sample(self, size: int, batches: int, upcoming: np.ndarray | None) -> Sample | None:
        sample = self.local.sample(size, batches, upcoming)
        if sample is None:
            return None
        self.send(Delivery(0, sample.rows.reshape(-1, sample.rows.shape[-1]), np.zeros(1)))
        return Sample(self.receive().rows.reshape(sample.rows.shape))

    def get_state(self) -> dict[str, Any]:
        return self.local.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.local.set_state(state)


class ReplayTable(TableMemory):
    """An item for each window, drawn uniformly or by priority. The capacity counts windows.

    With stacked frames, items share their rows. Otherwise each holds a whole window.
    """

    def build(self, row_format: RowFormat, window: Window, unit: Unit, seed: int) -> None:
        require(
            window.length and unit == "timesteps",
            "A Reverb replay holds windows of one size: use unit='timesteps' and trained_steps.",
        )
        super().build(row_format, window, unit, seed)
        self._window, self.name = window, self.store.table_name("replay")
        self._cutter = WindowCutter(window.length or 0, 1, row_format.dtype)
        self._marker = self._new_marker()
        self._batches: dict[int, Any] = {}
        self._sampled, self._saved_size, self.highest_priority = 0, 0, 1.0

    def tables(self) -> list[Any]:
        reverb, local = import_reverb(), self.local
        selectors = reverb.selectors
        sampler = selectors.Prioritized(local.alpha) if self.wants_errors else selectors.Uniform()
        signature = [tf.TensorSpec([self._window.length, self.format.words], tf.int32)]
        limiter = reverb.rate_limiters.MinSize(1)  # Any other could deadlock a single process.
        table = reverb.Table(
            self.name, sampler, selectors.Fifo(), local.capacity, limiter, signature=signature
        )
        return [*super().tables(), table]

    def close(self) -> None:
        self._batches, self._marker = {}, self._new_marker()  # A new writer has no earlier rows.
        super().close()

    def _new_marker(self) -> WindowMarker:
        return WindowMarker(self._window.length or 0, self._window.burn_in, self.format.dtype)

    def add(self, rows: np.ndarray, is_new_source: bool = False) -> None:
        if self._window.history:
            return self._add_shared(rows, is_new_source)
        windows = self._cutter.add(rows, is_new_source)
        windows = windows[windows["step_type"][:, self._window.burn_in] != LAST]
        self._writer(self.name).write([[w] for w in self._words(windows)], self.highest_priority)

    def sample(self, size: int, batches: int, upcoming: np.ndarray | None) -> Sample | None:
        count = size * batches
        if count not in self._batches:
            if not self._info().current_size:
                return None
            self._batches = {count: self._iterator(count)}
        iterator = self._batches[count]
        info, (words,) = self.connection.call(lambda: next(iterator))
        rows = self._records(words.numpy()).reshape(batches, size, -1)
        self._sampled += count
        if not self.wants_errors:
            return Sample(rows)
        keys, probabilities = (
            x.numpy().reshape(batches, size) for x in (info.key, info.probability)
        )
        return Sample(rows, self.local.importance(probabilities), keys)

    def update_priorities(self, keys: np.ndarray, errors: np.ndarray) -> None:
        priorities = self.local.bounded(errors)  # One infinity would break the table for good.
        self.highest_priority = float(priorities.max(initial=self.highest_priority))
        updates, client = dict(zip(keys.tolist(), priorities.tolist())), self.connection.client
        self.connection.call(lambda: client.mutate_priorities(self.name, updates))

    def shortage(self) -> str:
        return f" The table '{self.name}' holds {self._info().current_size} items, and needs 1."

    def metrics(self) -> dict[str, float]:
        info = self._info()
        inserted = max(info.rate_limiter_info.insert_stats.completed, info.current_size, 1)
        return {"table_size": info.current_size, "samples_per_insert": self._sampled / inserted}

    def get_state(self) -> dict[str, Any]:
        try:
            size = self._info().current_size
            self.connection.call(self.connection.client.checkpoint)
            self._saved_size = size
        except InputError as error:  # The weights are still worth saving.
            _log.warning("%s Its replay stays as it was last saved.", error)
        return {
            "size": self._saved_size,
            "sampled": self._sampled,
            "highest": self.highest_priority,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._sampled, self.highest_priority = state["sampled"], state["highest"]
        size = self._saved_size = self._info().current_size
        if size < state["size"]:
            _log.warning("The replay's checkpoint is damaged: %d of %d items.", size, state["size"])

    def _add_shared(self, rows: np.ndarray, is_new_source: bool) -> None:
        connection = self.connection
        for stretch, marks in self._marker.add(rows, is_new_source):
            if (key := (self.name, stretch.shape[1])) not in self._writers:
                self._writers[key] = StreamWriter(connection, self.name, self._window.length or 0)
            self._writers[key].write(self._words(stretch), marks, self.highest_priority)

    def _info(self) -> Any:
        return self.connection.info()[self.name]

    def _iterator(self, count: int) -> Any:
        shape = tf.TensorShape([self._window.length, self.format.words])
        dataset = import_reverb().TrajectoryDataset(
            self.connection.address, self.name, (tf.int32,), (shape,), count, 1
        )
        return self.connection.call(lambda: iter(dataset.batch(count, drop_remainder=True)))


def moved_to(store: ReverbStore, memory: Memory) -> TableMemory:
    require(
        type(memory) in (RecentMemory, UniformMemory, PrioritizedMemory),
        f"Reverb has no table for a {type(memory).__name__}.",
    )
    return (QueueMemory if memory.is_on_policy else ReplayTable)(store, memory)
