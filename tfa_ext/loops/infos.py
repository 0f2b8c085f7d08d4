"""Means of what environments report in `info` at the ends of their episodes."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

_log = logging.getLogger("tfa_ext")


def take_endings(environment: Any) -> list[tuple[int, dict[str, float]]]:
    """Those since the last call. The first call starts the recording."""
    return environment.take_endings() if hasattr(environment, "take_endings") else []


class InfoMeans:
    """The columns are `success_rate` for `is_success`, `regret`, and `info/KEY` for `keys`."""

    def __init__(self, keys: Sequence[str]) -> None:
        own = {key: f"info/{key}" for key in keys}
        self._columns = {"regret": "regret", **own, "is_success": "success_rate"}
        self._keys, self._sums = keys, dict[str, list[float]]()
        self._seen: set[str] = set()
        self._has_ended = False

    def add(self, infos: Iterable[dict[str, float]]) -> None:
        for info in infos:
            self._has_ended = True
            for key in self._columns.keys() & info.keys():
                total, count = self._sums.get(key, (0.0, 0))
                self._sums[key] = [total + info[key], count + 1]
                self._seen.add(key)

    def take(self, prefix: str = "") -> dict[str, float]:
        """The means over the episodes that gave each key, since the last call."""
        sums, self._sums = self._sums, {}
        return {
            prefix + x: sums[key][0] / sums[key][1]
            for key, x in self._columns.items()
            if key in sums
        }

    def warn_of_missing(self) -> None:
        for key in self._keys if self._has_ended else ():
            if key not in self._seen:
                _log.warning(
                    "No episode ended with a number as info[%r], so it is not logged.", key
                )

    def get_state(self) -> dict[str, list[float]]:
        return dict(self._sums)

    def set_state(self, state: dict[str, list[float]]) -> None:
        self._sums = dict(state)
