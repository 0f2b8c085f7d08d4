"""`metrics.csv`, and TensorBoard events beside it."""

import csv
import io
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.plugins.histogram.summary_v2 import histogram_pb

from tfa_ext.train.checkpoints import write_atomically

COLUMNS = (
    "env_steps",
    "episodes",
    "updates",
    "wall_seconds",
    "steps_per_second",
    "episode_return",
    "episode_length",
    "eval_return_mean",
    "eval_return_std",
    "skipped_updates",
)


class Logs:
    """Appends rows. A figure that has no value in a row leaves its cell empty.

    The rows travel in checkpoints, so a resumed run rewrites the file as it was at that moment.
    """

    def __init__(self, folder: Path, rows: Iterable[dict[str, Any]] = ()) -> None:
        self._folder, self._path = folder, folder / "metrics.csv"
        self.rows = list(rows)
        self._columns = dict.fromkeys([*COLUMNS, *(name for row in self.rows for name in row)])
        self._events: Any = None
        self._unwritten: list[Any] = []
        if self.rows or self._path.exists():
            self._rewrite()

    def add(self, figures: Mapping[str, Any]) -> None:
        """Figures that are not scalars go to TensorBoard alone, as histograms."""
        row = {name: _plain(x) for name, x in figures.items() if np.ndim(x) == 0}
        event = tf.compat.v1.Event(wall_time=time.time(), step=row["env_steps"])
        for name, figure in figures.items():
            if name in row:
                event.summary.value.add(tag=name, simple_value=row[name])
            else:
                event.summary.MergeFromString(histogram_pb(name, figure).SerializeToString())
        self.rows.append(row)
        self._unwritten.append(event)

    def flush(self) -> None:
        """Writes what was added to both files."""
        if not self._unwritten:
            return
        events, self._unwritten = self._unwritten, []
        rows = self.rows[-len(events) :]
        columns = self._columns | {name: None for row in rows for name in row}
        if len(rows) == len(self.rows) or len(columns) > len(self._columns):
            self._columns = columns
            self._rewrite()
        else:
            with self._path.open("ab") as file:
                file.write(self._encoded(rows))
        for event in events:
            self._write_event(event)

    def close(self) -> None:
        if self._events:
            self._events.close()

    def _write_event(self, event: Any) -> None:
        """`tf.summary` would take as long for a row as several small updates do."""
        if self._events is None:
            name = f"events.out.tfevents.{time.time():.6f}"
            self._events = tf.io.TFRecordWriter(str(self._folder / name))
            first = tf.compat.v1.Event(wall_time=event.wall_time, file_version="brain.Event:2")
            self._events.write(first.SerializeToString())
        self._events.write(event.SerializeToString())
        self._events.flush()

    def _rewrite(self) -> None:
        # A name that a user chose always comes after a prefix, so none can pass for a formula.
        header = {name: name for name in self._columns}
        write_atomically(self._path, lambda file: file.write(self._encoded([header, *self.rows])))

    def _encoded(self, rows: list[dict[str, Any]]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()


def _plain(figure: Any) -> int | float:
    return int(figure) if isinstance(figure, int | np.integer) else float(f"{float(figure):.7g}")
