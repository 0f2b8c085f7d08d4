"""The action column's encoder: a short list of actions, each as the user wrote it."""

import dataclasses
import re
from typing import Any

import numpy as np

from tfa_ext._core.errors import require
from tfa_ext.data.columns import folded
from tfa_ext.tables.rows import Rows
from tfa_ext.tables.words import Words

MOST_ACTIONS, _MOST_QUANTITIES, _LEVELS = 100, 32, 16
UNKNOWN = -1
PLAIN_NUMBER = r"-?(0|[1-9]\d{0,14})(\.\d+)?"


@dataclasses.dataclass
class Actions:
    """A quantity with over 32 values is rounded to at most 16 that were logged, its `levels`."""

    labels: list[str]
    levels: list[float] | None = None
    is_rounded: bool = False

    @classmethod
    def fit(cls, rows: Rows, name: str) -> "Actions":
        written, quantity = rows.columns["action"], rows.columns.get("quantity")
        keys = written.groups() if quantity is None else quantity
        chosen = np.unique(keys)
        if is_rounded := quantity is not None and len(chosen) > _MOST_QUANTITIES:
            shares = (np.arange(_LEVELS) + 0.5) / _LEVELS
            chosen = np.unique(np.quantile(quantity, shares, method="nearest"))
        require(len(chosen) > 1, f"'{name}' is the same in nearly every row, so nothing compares.")
        require(
            len(chosen) <= MOST_ACTIONS,
            f"'{name}' has {len(chosen):,} different words, and at most {MOST_ACTIONS} can be "
            "actions.",
        )
        labels = [_commonest(written, keys == x) for x in chosen]
        return cls(labels, None if quantity is None else chosen.tolist(), is_rounded)

    def of(self, rows: Rows) -> np.ndarray:
        """[N], with `UNKNOWN` for an action that is not in the list."""
        if self.levels is None:
            places, written = (
                {folded(x): i for i, x in enumerate(self.labels)},
                rows.columns["action"],
            )
            return np.array([places.get(x, UNKNOWN) for x in written.folded()])[written.codes]
        levels, quantity = np.array(self.levels), rows.columns["quantity"]
        nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, quantity)
        return np.where(
            self.is_rounded | np.isclose(levels[nearest], quantity, 1e-9, 0), nearest, UNKNOWN
        )

    def probabilities(self, rows: Rows) -> np.ndarray:
        """The logged ones. That of a quantity is not that of the level which it is rounded to."""
        is_own = not self.is_rounded or np.isin(rows.columns["quantity"], self.levels or ())
        return np.where(is_own, rows.columns["probability"], np.nan)

    @property
    def typed(self) -> list[Any]:
        """The labels, as numbers if they are all plain ones."""
        if not (self.levels and all(re.fullmatch(PLAIN_NUMBER, x) for x in self.labels)):
            return self.labels
        return [int(x) for x in self.levels] if not np.mod(self.levels, 1).any() else self.levels

    def describe(self) -> str:
        listed = "; ".join(f"{x:.30}" for x in self.labels[:16]) + "; ..." * (len(self.labels) > 16)
        kind = (
            f"a quantity, rounded to {len(self.labels)} levels"
            if self.is_rounded
            else f"{len(self.labels)} actions"
        )
        return f"{kind} ({listed})"


def _commonest(written: Words, rows: np.ndarray) -> str:
    sizes = np.bincount(written.codes[rows])
    return min(written.spellings[i] for i in np.flatnonzero(sizes == sizes.max()))
