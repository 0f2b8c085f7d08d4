"""`metrics.csv`, and TensorBoard events beside it."""

import codecs
import contextlib
import csv
import io
import logging
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.plugins.histogram.summary_v2 import histogram_pb

from tfa_ext._files.filesystem import literal, write_atomically, writing
from tfa_ext.runs.results import steps_of

_log = logging.getLogger("tfa_ext")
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


class MetricsFile:
    """Appends rows. A metric that has no value in a row leaves its cell empty.

    The rows travel in checkpoints, so a resumed run rewrites the file as it was at that moment.
    """

    def __init__(self, folder: Path, rows: Iterable[dict[str, Any]] = ()) -> None:
        self._folder, self._path = folder, folder / "metrics.csv"
        self.rows = list(rows)
        self._columns = dict.fromkeys([*COLUMNS, *(name for row in self.rows for name in row)])
        self._events: Any = None
        self._events_path = folder / f"events.out.tfevents.{time.time():.6f}"
        self._unwritten: list[Any] = []

    def rewind(self) -> None:
        """For a run that resumes: drops from the file what came after the rows."""
        if self.rows or self._path.exists():
            self._rewrite()

    def repair(self) -> None:
        """For a finished run: writes again what is lost, and leaves alone what may be an edit."""
        found = self._path.read_bytes() if self._path.exists() else b""
        whole = self._whole()
        if found != whole and (whole.startswith(found) or b"\0" in found):
            self._rewrite()
        elif found.removeprefix(codecs.BOM_UTF8).split() != whole.split():
            _log.warning(
                "'%s' is damaged or edited: delete it to have it written again.", self._path
            )
        if not any(path.stat().st_size for path in self._folder.glob("events.out.tfevents.*")):
            for row in self.rows:
                self._write_event(_event(row))

    def add(self, metrics: Mapping[str, Any]) -> None:
        """Metrics that are not scalars go to TensorBoard alone, as histograms."""
        row = {name: _plain(x) for name, x in metrics.items() if np.ndim(x) == 0}
        self.rows.append(row)
        self._unwritten.append(_event({**metrics, **row}))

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
            with writing(self._path), self._path.open("ab") as file:
                file.write(self._encoded(rows))
        for event in events:
            self._write_event(event)

    def close(self) -> None:
        if self._events:
            with contextlib.suppress(tf.errors.OpError):  # Each event was flushed, or has failed.
                self._events.close()

    def _write_event(self, event: Any) -> None:
        """`tf.summary` would take as long for a row as several small updates do."""
        with writing(self._events_path, tf.errors.OpError):
            if self._events is None:
                with literal(self._folder) as folder:
                    path = folder.absolute() / self._events_path.name
                    self._events = tf.io.TFRecordWriter(str(path))
                first = tf.compat.v1.Event(wall_time=event.wall_time, file_version="brain.Event:2")
                self._events.write(first.SerializeToString())
            self._events.write(event.SerializeToString())
            self._events.flush()

    def _rewrite(self) -> None:
        write_atomically(self._path, lambda file: file.write(self._whole()))

    def _whole(self) -> bytes:
        # A name that a user chose always comes after a prefix, so none can pass for a formula.
        header = io.StringIO()
        csv.writer(header).writerow(self._columns)  # Only this line end has both CR and LF quoted.
        return f"{header.getvalue()[:-2]}\n".encode() + self._encoded(self.rows)

    def _encoded(self, rows: list[dict[str, Any]]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()


def _event(metrics: Mapping[str, Any]) -> Any:
    event = tf.compat.v1.Event(wall_time=time.time(), step=steps_of(metrics))
    for name, metric in metrics.items():
        if np.ndim(metric):
            event.summary.MergeFromString(histogram_pb(name, metric).SerializeToString())
        else:
            event.summary.value.add(tag=name, simple_value=metric)
    return event


def _plain(metric: Any) -> int | float:
    return int(metric) if isinstance(metric, int | np.integer) else float(f"{float(metric):.7g}")
