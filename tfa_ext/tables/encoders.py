"""A column's encoder: from its cells to what a network sees, in TensorFlow ops, as exports need."""

import dataclasses
import datetime
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfa_ext._core.numbers import shown
from tfa_ext.data.cells import MISSING
from tfa_ext.data.columns import folded
from tfa_ext.tables.cells import CATEGORY, DATE, NUMBER
from tfa_ext.tables.words import Words

OTHER = 0  # The code of a rare or unseen word.
MOST_WORDS, _FEWEST_ROWS, _QUANTILES, _LEEWAY, _YEAR = 200, 5, 9, 0.05, 365.2425
_LAST_MINUTES = 0.996  # Later in a day, float32 would round to the next.


class Parts(NamedTuple):
    """`ranks` and `signals` are each float32 [B] within -1 and 1, and `codes` int32 [B]."""

    ranks: list[Any]
    signals: list[Any]
    codes: list[Any]


@dataclasses.dataclass
class NumberEncoder:
    """A piecewise linear map from the quantiles `knots` to even steps, which undoes any skew.

    An empty cell has a signal of its own, and otherwise stands at the median.
    """

    knots: list[float]
    median: float
    empty: float  # The share of cells that were.
    kind: str = NUMBER
    counts = ()

    @classmethod
    def fit(cls, column: np.ndarray) -> "NumberEncoder":
        values = np.sort(column[np.isfinite(column)].astype(np.float32))
        values, shares = values if values.size else np.zeros(1), np.linspace(0, 1, _QUANTILES)
        distinct = values[np.append(True, np.diff(values) != 0)]
        both = [x[np.rint(shares * (len(x) - 1)).astype(int)] for x in (values, distinct)]
        knots = np.unique(both[0] if len(set(both[0])) == _QUANTILES else both)  # Ties need more.
        return cls(knots.tolist(), float(np.median(values)), float(np.isnan(column).mean()))

    def prepared(self, column: np.ndarray) -> np.ndarray:
        return column.astype(np.float32)

    def __call__(self, values: tf.Tensor) -> Parts:
        is_empty, knots = tf.not_equal(values, values), np.array(self.knots, np.float32)
        filled = tf.where(is_empty, np.float32(self.median), values)[:, tf.newaxis]
        rank = tf.zeros_like(values)
        if self.knots[1:]:
            passed = tf.clip_by_value((filled - knots[:-1]) / np.diff(knots), 0.0, 1.0)
            rank = 2 * tf.reduce_mean(passed, 1) - 1
        return Parts([rank], [tf.cast(is_empty, tf.float32)] * bool(self.empty), [])

    def is_unseen(self, column: np.ndarray) -> np.ndarray:
        low, high = self.knots[0], self.knots[-1]
        leeway = _LEEWAY * (high - low) + 1e-6 * max(abs(low), abs(high))
        return (
            (column < low - leeway) | (column > high + leeway) | np.isnan(column) & (not self.empty)
        )

    def examples(self) -> np.ndarray:
        return np.array([*self.knots, np.nan], np.float32)

    def about(self) -> dict[str, Any]:
        return {"kind": self.kind, "lowest_seen": self.knots[0], "highest_seen": self.knots[-1]}

    def describe(self) -> str:
        return (
            f"a number from {shown(self.knots[0])} to {shown(self.knots[-1])}{_empty(self.empty)}"
        )


@dataclasses.dataclass
class DateEncoder:
    """The weekday as a category, and the season and any time of day as waves. The year is unused.

    It takes days since 1970. An empty cell is an eighth weekday.
    """

    first: float
    last: float
    weekdays: list[int]
    months: list[int]
    has_time: bool
    empty: float
    kind: str = DATE
    counts = (8,)

    @classmethod
    def fit(cls, column: np.ndarray) -> "DateEncoder":
        days = column[np.isfinite(column)]
        seen = (np.unique(x).tolist() for x in (weekdays(column), _months(days)))
        ends = (float(days.min()), float(days.max())) if days.size else (0.0, 0.0)
        return cls(*ends, *seen, bool((days % 1).any()), float(np.isnan(column).mean()))  # type: ignore

    def prepared(self, column: np.ndarray) -> np.ndarray:
        return np.minimum(column, np.floor(column) + _LAST_MINUTES).astype(np.float32)

    def __call__(self, values: tf.Tensor) -> Parts:
        is_empty = tf.not_equal(values, values)
        filled = tf.where(is_empty, 0.0, values)
        days = tf.floor(filled)
        turns = [days / _YEAR - tf.floor(days / _YEAR), *[filled - days] * self.has_time]
        waves = [wave(2 * np.pi * x) for x in turns for wave in (tf.sin, tf.cos)]
        weekday = tf.where(is_empty, 7, (tf.cast(days, tf.int32) + 3) % 7)
        return Parts([], [tf.where(is_empty, 0.0, x) for x in waves], [weekday])

    def is_unseen(self, column: np.ndarray) -> np.ndarray:
        near = np.add.outer(self.months, [-1, 0, 1]) % 12
        is_off_season = np.isfinite(column) & ~np.isin(_months(np.nan_to_num(column)), near)
        return is_off_season | ~np.isin(weekdays(column), self.weekdays)

    def examples(self) -> np.ndarray:
        return np.array([*np.linspace(self.first, self.last, 20).round(), np.nan], np.float32)

    def about(self) -> dict[str, Any]:
        return {"kind": self.kind, "unit": "days since 1970-01-01"}

    def describe(self) -> str:
        first, last = (
            datetime.date.fromordinal(719163 + int(x // 1)) for x in (self.first, self.last)
        )
        parts = "weekday, season and time of day" if self.has_time else "weekday and season"
        return f"a date from {first} to {last}, for its {parts}{_empty(self.empty)}"


@dataclasses.dataclass
class CategoryEncoder:
    """`words` has the spellings of each common word, whose code is its place counted from 1."""

    words: list[list[str]]
    rare: int  # How many different words share `OTHER`.
    empty: float
    kind: str = CATEGORY

    @classmethod
    def fit(cls, column: Words) -> "CategoryEncoder":
        sizes, groups = np.bincount(column.codes, minlength=len(column.spellings)), {}  # type: ignore
        for i in sorted(np.flatnonzero(sizes), key=lambda i: (-sizes[i], column.spellings[i])):
            groups.setdefault(folded(column.spellings[i]), []).append(i)
        totals = {key: sizes[each].sum() for key, each in groups.items()}
        common = sorted(groups, key=lambda key: (-totals[key], key))[:MOST_WORDS]
        common = sorted(key for key in common if totals[key] >= _FEWEST_ROWS)
        words = [list(dict.fromkeys(column.spellings[i] for i in groups[key])) for key in common]
        return cls(words, len(groups) - len(common), float(column.is_empty().mean()))

    @property
    def counts(self) -> tuple[int]:
        return (len(self.words) + 1,)

    def prepared(self, column: Words) -> np.ndarray:
        codes = {folded(spellings[0]): i for i, spellings in enumerate(self.words, 1)}
        unpadded = {key.lstrip("0"): x for key, x in codes.items() if key.strip("0").isdigit()}
        codes = dict.fromkeys(MISSING, codes.get("", OTHER)) | unpadded | codes
        return np.array([codes.get(key, OTHER) for key in column.folded()], np.int32)[column.codes]

    def __call__(self, values: tf.Tensor) -> Parts:
        """Takes codes, or strings as the table spelled them."""
        if values.dtype == tf.string:
            known = [(x, i) for i, spellings in enumerate(self.words, 1) for x in spellings]
            spellings, codes = zip(*(known or [("", OTHER)]))
            is_it = tf.equal(values[:, tf.newaxis], tf.constant(spellings))
            values = tf.reduce_sum(tf.cast(is_it, tf.int32) * np.array(codes, np.int32), 1)
        return Parts([], [], [values])

    def is_unseen(self, column: Words) -> np.ndarray:
        return self.prepared(column) == OTHER

    def examples(self) -> np.ndarray:
        return np.array([*(spellings[0] for spellings in self.words), "any other"], object)

    def about(self) -> dict[str, Any]:
        return {"kind": self.kind, "labels": [x for spellings in self.words for x in spellings]}

    def describe(self) -> str:
        names = [spellings[0] for spellings in self.words if spellings[0]]
        listed = ", ".join(f"{x:.30}" for x in names[:6]) + ", ..." * (len(names) > 6)
        rare = f", and one for rare words ({self.rare:,})" * bool(self.rare)
        return f"{len(names)} categories ({listed}){rare}{_empty(self.empty)}"


Encoder = NumberEncoder | DateEncoder | CategoryEncoder
KINDS: dict[Any, Any] = {NUMBER: NumberEncoder, DATE: DateEncoder, CATEGORY: CategoryEncoder}


def restored(about: Mapping[str, Any]) -> Encoder:
    return KINDS[about["kind"]](**about)


def weekdays(days: np.ndarray) -> np.ndarray:
    """Monday is 0, and an empty cell 7."""
    return np.where(np.isnan(days), 7, (np.floor(days) + 3) % 7).astype(int)


def _months(days: np.ndarray) -> np.ndarray:
    return np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(int) % 12


def _empty(share: float) -> str:
    return f"; {share:.{1 if share >= 0.001 else 4}%} empty" * bool(share)
