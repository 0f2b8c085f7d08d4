"""Ends a run before its last step."""

import math
from typing import Any

import numpy as np

from tfa_ext._core.errors import require
from tfa_ext.train.callbacks import Callback

REASONS = ("target_return", "patience", "max_seconds")


class Stopping(Callback):
    """See `Trainer` for the three limits. They may change when a run resumes."""

    def __init__(
        self, target_return: float | None, patience: int | None, max_seconds: float | None
    ) -> None:
        require(patience is None or patience >= 1, f"Trainer.patience cannot be {patience}.")
        require(max_seconds is None or max_seconds > 0, "Trainer.max_seconds must be above 0.")
        self.needs_evaluations = target_return is not None or patience is not None
        self._target = math.inf if target_return is None else target_return
        self._patience, self.max_seconds = patience or math.inf, max_seconds or math.inf
        self._last = self.best = -math.inf
        self._since_best, self._seconds = 0, 0.0

    def reason(self) -> str | None:
        """The first limit that has been reached, if any has."""
        reached = (
            self._last >= self._target,
            self._since_best >= self._patience,
            self._seconds >= self.max_seconds,
        )
        return next((name for name, is_reached in zip(REASONS, reached) if is_reached), None)

    def on_evaluation(self, run: Any, returns: np.ndarray) -> None:
        self._last = run.score(returns)
        if run.schedule.clock.counts["updates"]:  # Patience starts when learning does.
            self._since_best = 0 if self._last > self.best else self._since_best + 1
            self.best = max(self.best, self._last)

    def on_row(self, run: Any, row: dict[str, Any]) -> str | None:
        self._seconds = row["wall_seconds"]
        return self.reason()

    def get_state(self) -> list[Any]:
        return [self._last, self.best, self._since_best, self._seconds]

    def set_state(self, state: list[Any]) -> None:
        self._last, self.best, self._since_best, self._seconds = state
