"""What happened since the last logged row, and the bar that shows it."""

import collections
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tqdm
from tf_agents.metrics import py_metric

from tfa_ext.evaluation.inputs import Ranges
from tfa_ext.loops.collection import EpisodeTally
from tfa_ext.loops.infos import InfoMeans, take_endings
from tfa_ext.loops.updates import Outcome
from tfa_ext.replay.rows import RowFormat

_RECENT_EPISODES = 20
_STEPS_TALLIED_TOGETHER = 256
_SECONDS_BETWEEN_BARS = 0.2, 15.0  # On a terminal, and in a log file.


class Progress:
    """Also feeds the user's observers and metrics, one row at a time as a driver would.

    `heading` comes before the bar. If it is None, neither is shown.
    """

    def __init__(
        self,
        environment: Any,
        row_format: RowFormat,
        observers: Sequence[Callable[..., Any]],
        metrics: Sequence[Any],
        info_keys: Sequence[str],
        heading: str | None,
    ) -> None:
        self._environment, self._infos, self._heading = environment, InfoMeans(info_keys), heading
        width = environment.batch_size if environment else 1
        self._format, self._metrics = row_format, metrics
        self.observers = [
            _with_tensors(observer) if isinstance(observer, tf.Module) else observer
            for observer in (*observers, *metrics)
        ]
        self._tally, self._skipped = EpisodeTally(width, row_format), 0
        self.ranges = Ranges(row_format.spec.observation)
        self._observed = tf.nest.flatten(row_format.fields.observation)
        self._untallied: list[np.ndarray] = []
        self._of_update: dict[str, Any] = {}
        self._recent: collections.deque[Any] = collections.deque(maxlen=_RECENT_EPISODES)
        self._earlier_seconds = 0.0

    def start(self, done: int, total: int) -> None:
        if self._heading:
            print(self._heading, file=sys.stderr)
        take_endings(self._environment)
        self._began = self._logged_at = self._shown_at = time.perf_counter()
        self._logged_steps, self._pause = done, _SECONDS_BETWEEN_BARS[not sys.stderr.isatty()]
        self._bar = tqdm.tqdm(
            initial=min(done, total),
            total=total,
            unit=" steps",
            unit_scale=True,
            mininterval=0,
            miniters=1,
            disable=self._heading is None,
        )

    @property
    def wall_seconds(self) -> float:
        return self.seconds_at(time.perf_counter())

    def add(self, rows: np.ndarray | None, outcome: Outcome | None) -> None:
        if outcome:
            self._skipped += outcome.skipped
            self._of_update = outcome.metrics or self._of_update
        if rows is None:
            return
        self._untallied.append(rows)
        if len(self._untallied) * rows.size >= _STEPS_TALLIED_TOGETHER:
            self._catch_up()
        for row in rows if self.observers else rows[:0]:
            trajectory = tf.nest.map_structure(np.array, self._format.unpack(row))
            for observer in self.observers:
                observer(trajectory)

    def add_episode(self, total: Any, length: int) -> None:
        """Counts an episode that was played elsewhere."""
        self._tally.finished.append((0, total, length))

    def seconds_at(self, now: float) -> float:
        return self._earlier_seconds + now - self._began

    def show(self, steps: int, now: float, force: bool = False) -> None:
        if force or now - self._shown_at >= self._pause:
            self._shown_at = now
            recent = [*self._recent, *(total for _, total, _ in self._tally.finished)]
            if recent:
                means = np.ravel(np.mean(recent[-_RECENT_EPISODES:], 0))
                mean = " ".join(f"{x:.4g}" for x in means)
                self._bar.set_postfix_str(f"return {mean}", refresh=False)
            self._bar.update(min(steps, self._bar.total) - self._bar.n)

    def row(self, seen: Mapping[str, int], steps: int) -> dict[str, Any]:
        """The metrics since the last row, which starts a new interval. `steps` are the loop's."""
        self._catch_up()
        self._read_infos()
        now, finished = time.perf_counter(), self._tally.finished
        row = {
            "env_steps": seen["timesteps"],
            "episodes": seen["episodes"],
            "updates": seen["updates"],
            "wall_seconds": self.wall_seconds,
            "steps_per_second": (steps - self._logged_steps) / (now - self._logged_at),
            "skipped_updates": self._skipped,
            **self._of_update,
            **self._infos.take(),
            **{f"metrics/{metric.name}": _result(metric) for metric in self._metrics},
        }
        if finished:
            _, returns, lengths = zip(*finished)
            row |= {"episode_return": np.mean(returns, 0), "episode_length": np.mean(lengths)}
            self._recent.extend(returns)
        self._tally.finished, self._of_update, self._skipped = [], {}, 0
        self._logged_at, self._logged_steps = now, steps
        return row

    def close(self, steps: int) -> None:
        self.show(steps, time.perf_counter(), force=True)
        self._bar.close()
        self._infos.warn_of_missing()

    def get_state(self) -> dict[str, Any]:
        self._read_infos()
        return {
            "infos": self._infos.get_state(),
            "tally": dict(vars(self._tally)),
            "untallied": [rows.view(self._format.raw) for rows in self._untallied],
            "skipped": self._skipped,
            "ranges": self.ranges.ends,
            "figures": self._of_update,
            "wall_seconds": self.wall_seconds,
        }

    def set_state(self, state: dict[str, Any], episodes_go_on: bool) -> None:
        vars(self._tally).update(state["tally"])
        self._tally.lengths = self._tally.lengths.clip(0)  # Some runs hold -1 before a boundary.
        self._skipped, self._of_update = state["skipped"], state["figures"]
        self._earlier_seconds = state["wall_seconds"]
        self._untallied = [rows.view(self._format.dtype) for rows in state["untallied"]]
        self.ranges.ends = state.get("ranges")
        self._infos.set_state(state.get("infos", {}))
        if not episodes_go_on:
            self.drop_running_episodes()

    def drop_running_episodes(self) -> None:
        self._catch_up()
        self._tally.restart()

    def _read_infos(self) -> None:
        self._infos.add(info for _, info in take_endings(self._environment))

    def _catch_up(self) -> None:
        if self._untallied:
            parts, self._untallied = [rows.view(self._format.raw) for rows in self._untallied], []
            rows = np.concatenate(parts).view(self._format.dtype)
            self._tally.add(rows, self._format)
            self.ranges.add([rows[name] for name in self._observed])


def _with_tensors(observer: Any) -> Callable[..., Any]:
    return observer if isinstance(observer, py_metric.PyMetric) else tf.function(observer.__call__)


def _result(metric: Any) -> np.ndarray:
    return np.asarray(metric.result())
