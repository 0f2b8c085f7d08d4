"""A user's code that watches a run, and may end it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


class Callback:
    """A subclass overrides what it needs. `run` is the `Trainer`.

    What `get_state` returns goes into every checkpoint, so a callback resumes as the run does.
    """

    def on_start(self, run: Any) -> None:
        """Called before the first step, and after `set_state` if the run resumes."""

    def on_evaluation(self, run: Any, returns: np.ndarray) -> None:
        """Gets the greedy policy's return in each episode."""

    def on_row(self, run: Any, row: dict[str, Any]) -> str | None:
        """Gets each logged row. A reason, if it returns one, finishes the run."""
        return None

    def on_end(self, run: Any) -> dict[str, Any]:
        """Called once the policy is exported. Returns entries for `result.json`."""
        return {}

    def get_state(self) -> Any:
        return None

    def set_state(self, state: Any) -> None:
        """Takes what `get_state` gave."""


class Intervention(Callback):
    """Changes the agent between iterations of the loop, at steps that logging has no say in."""

    @property
    def due_at(self) -> float:
        raise NotImplementedError

    def intervene(self, run: Any, steps: int) -> bool:
        """Returns whether it has played in the training environment."""
        raise NotImplementedError

    def take_metrics(self) -> dict[str, float]:
        """Scalars to log, about the time since the last call."""
        return {}


class Callbacks(Callback):
    """Several as one. A plain function gets the rows, and finishes the run by returning True."""

    def __init__(self, given: Sequence[Callback | Callable[[dict], Any]]) -> None:
        self._all = [x if isinstance(x, Callback) else _Function(x) for x in given]

    def on_start(self, run: Any) -> None:
        for callback in self._all:
            callback.on_start(run)

    def on_evaluation(self, run: Any, returns: np.ndarray) -> None:
        for callback in self._all:
            callback.on_evaluation(run, returns)

    def on_row(self, run: Any, row: dict[str, Any]) -> str | None:
        reasons = [callback.on_row(run, dict(row)) for callback in self._all]
        return next(filter(None, reasons), None)

    def on_end(self, run: Any) -> dict[str, Any]:
        return {key: x for each in self._all for key, x in (each.on_end(run) or {}).items()}

    def get_state(self) -> dict[str, Any]:
        return {key: callback.get_state() for key, callback in self._by_key().items()}

    def set_state(self, state: dict[str, Any]) -> None:
        """A callback that the stored run did not have starts afresh."""
        for key, callback in self._by_key().items():
            if key in state:
                callback.set_state(state[key])

    def _by_key(self) -> dict[str, Callback]:
        names = [type(callback).__name__ for callback in self._all]
        return {f"{name} {names[:i].count(name)}": self._all[i] for i, name in enumerate(names)}


class _Function(Callback):
    def __init__(self, function: Callable[[dict], Any]) -> None:
        self._function = function

    def on_row(self, run: Any, row: dict[str, Any]) -> str | None:
        stop = self._function(row)
        return "callback" if stop is True or stop is np.True_ else None
