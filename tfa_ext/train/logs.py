"""`metrics.csv`, and TensorBoard events beside it."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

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
        if self.rows or self._path.exists():
            self._rewrite()

    def write(self, figures: Mapping[str, Any]) -> None:
        """Figures that are not scalars go to TensorBoard alone, as histograms."""
        row = {name: _plain(x) for name, x in figures.items() if np.ndim(x) == 0}
        self.rows.append(row)
        if len(self.rows) == 1 or not row.keys() <= self._columns.keys():
            self._columns |= dict.fromkeys(row)
            self._rewrite()
        else:
            with self._path.open("ab") as file:
                file.write(self._encoded([row]))
        self._events = self._events or tf.summary.create_file_writer(str(self._folder))
        scalars = tf.compat.v1.Summary(
            value=[{"tag": k, "simple_value": x} for k, x in row.items()]
        )
        with self._events.as_default(step=row["env_steps"]):
            tf.summary.experimental.write_raw_pb(scalars.SerializeToString())
            for name in figures.keys() - row.keys():
                tf.summary.histogram(name, figures[name])

    def close(self) -> None:
        if self._events:
            self._events.close()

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
