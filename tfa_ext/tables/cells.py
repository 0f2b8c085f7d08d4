"""Decides what each column holds, and reads its cells as that."""

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfa_ext._core.errors import InputError, require, suggestion
from tfa_ext.data.cells import is_text
from tfa_ext.data.columns import folded
from tfa_ext.tables import dates, numbers
from tfa_ext.tables.sheets import Sheet
from tfa_ext.tables.words import Words

NUMBER, DATE, CATEGORY = "number", "date", "category"
MOST_CATEGORIES = 10_000
_DATE_NAME = re.compile(r"(?<![a-z])dat(e|um)(?![a-z])", re.IGNORECASE)  # Its numbers count days.
_SAMPLE, _NEARLY_ALL, _FEW = 2000, 0.8, 100


class Reading(NamedTuple):
    """`style` is a decimal mark, or an order of day and month."""

    kind: str | None = None
    style: str | None = None


_FLAGS = {
    **{kind: Reading(kind) for kind in (NUMBER, CATEGORY, DATE)},
    "decimal-point": Reading(NUMBER, numbers.POINT),
    "decimal-comma": Reading(NUMBER, numbers.COMMA),
    **{x: Reading(DATE, x) for x in (dates.DAY_FIRST, dates.MONTH_FIRST, dates.YEAR_FIRST)},
}
_FLAG_OF = {reading.style: flag for flag, reading in _FLAGS.items()}


def overruling(given: Mapping[str, str], names: list[str]) -> dict[str, Reading]:
    """What --read says, by the names of the columns that are used."""
    known, found = {folded(x): x for x in names}, {}
    for name, flag in given.items():
        require(
            folded(name) in known,
            f"--read names '{name}', which the run does not use.{suggestion(name, names)}",
        )
        flag = "-".join(flag.lower().replace("_", " ").split())
        require(flag in _FLAGS, f"--read takes {', '.join(_FLAGS)}: not '{flag}'.")
        found[known[folded(name)]] = _FLAGS[flag]
    return found


class Reader:
    """Where a column's own cells leave its style open, the sheet's other columns settle it, and
    else the style that it had before.

    Attributes:
      readings: how each column was read.
    """

    def __init__(
        self, sheet: Sheet, usual: Mapping[str, Reading], given: Mapping[str, Reading]
    ) -> None:
        self._sheet, self._usual, self._given = sheet, usual, given
        self.readings: dict[str, Reading] = {}

    def read(self, names: list[str]) -> dict[str, Any]:
        """Each is `Words`, or float64 with NaN for an empty cell."""
        found = {name: self._candidates(name) for name in names}
        shown = {
            (self.readings[name].kind, x.marks[0])
            for name, x in found.items()
            if hasattr(x, "marks") and not x.marks[1:] and self._shows_style(name)
        }
        return {
            name: self._settled(name, x, shown) if hasattr(x, "marks") else x
            for name, x in found.items()
        }

    def words(self, name: str) -> Words:
        return Words.of(_as_text(self._sheet.column(name)))

    def _shows_style(self, name: str) -> bool:
        """Only a date that begins with a day or a month tells of their order."""
        if self.readings[name].kind == NUMBER:
            return True
        some = _as_text(self._sheet.column(name))[:_SAMPLE]
        return pc.any(pc.match_substring_regex(some, r"^\s*\d\d?[-/]\d")).as_py()

    def _candidates(self, name: str) -> Any:
        cells, given = self._sheet.column(name), self._given.get(name, Reading())
        kind = self._usual.get(name, Reading()).kind
        require(
            kind is None or given.kind in (None, kind),
            f"'{name}' was read as a {kind} before, and cannot be a {given.kind} now.",
        )
        kind = kind or given.kind or _kind_of(name, cells)
        self.readings[name] = Reading(kind, self._usual.get(name, Reading()).style)
        if kind == CATEGORY:
            return self._categories(name, cells)
        if kind == DATE and _is_moment(cells):
            return dates.of_timestamps(cells)
        if kind == NUMBER and _is_number(cells):
            return self._finite(name, cells.cast(pa.float64(), safe=False).to_numpy())
        text = _as_text(cells)
        found: Any = (
            numbers.read(text, given.style)
            if kind == NUMBER
            else dates.read(text, given.style, True)
        )
        for row in found.misfits[:1]:
            raise InputError(
                f"{self._sheet.place(name, row)}: {text[row].as_py()!r:.40} is not a {kind} like "
                "the others. Mend or empty that cell"
                + f", or give --read '{name}=category'" * (name not in self._usual)
                + "."
            )
        return found

    def _categories(self, name: str, cells: pa.ChunkedArray) -> Words:
        text = _as_text(cells)
        require(
            name in self._usual or pc.count_distinct(text).as_py() <= MOST_CATEGORIES,
            f"'{name}' has over {MOST_CATEGORIES:,} different words. If it is an id, leave it out.",
        )
        return Words.of(text)

    def _settled(self, name: str, found: Any, shown: set[tuple[Any, str]]) -> np.ndarray:
        kind, before = self.readings[name]
        marks = list(found.marks)
        if found.is_ambiguous:
            marks = [x for x in marks if (kind, x) in shown] or marks
            if marks[1:] and kind == NUMBER and self._sheet.file.separator != ";":
                has_commas = pc.any(pc.match_substring(_as_text(self._sheet.column(name)), ","))
                marks = marks if has_commas.as_py() else [numbers.POINT]
            marks = [before] if marks[1:] and before in marks else marks
            if marks[1:]:
                raise InputError(self._ambiguity(name, found, marks))
        if (found.is_ambiguous or not found.marks[1:]) and self._shows_style(name):
            self.readings[name] = Reading(kind, marks[0])
        return self._finite(name, found.values[marks[0]])

    def _ambiguity(self, name: str, found: Any, marks: list[str]) -> str:
        first, last = found.values[marks[0]], found.values[marks[-1]]
        row = int(np.argmax(np.isfinite(first) & (first != last)))
        flags = " or ".join(f"--read '{name}={_FLAG_OF[x]}'" for x in marks)
        return (
            f"{self._sheet.place(name, row)}: {self._sheet.column(name)[row].as_py()!r} can be "
            f"read in two ways, and no cell shows which is right. Give {flags}."
        )

    def _finite(self, name: str, values: np.ndarray) -> np.ndarray:
        for row in np.flatnonzero(np.abs(values) > 1e30)[:1]:
            raise InputError(f"{self._sheet.place(name, row)}: {values[row]} is too large.")
        return values


def has_words(cells: pa.ChunkedArray) -> bool:
    """Whether there are a few different cells, of which one is no number, like 5%, 10% and None."""
    kinds = pc.utf8_trim_whitespace(pc.unique(_as_text(cells)).drop_null())
    found = numbers.read(pa.chunked_array([kinds.filter(pc.not_equal(kinds, ""))]))
    return len(kinds) <= _FEW and bool(np.isnan(found.values[found.marks[0]]).any())


def _kind_of(name: str, cells: pa.ChunkedArray) -> str:
    """By a sample. A few words among numbers or dates are mistakes, which reading then names."""
    if _is_moment(cells):
        return DATE
    some = _as_text(cells.take(np.arange(0, len(cells), -(-len(cells) // _SAMPLE))))
    if pc.any(pc.match_substring_regex(some, r"^\s*0\d+\s*$")).as_py():
        return CATEGORY  # A code, such as 00017.
    as_dates = functools.partial(dates.read, takes_serials=bool(_DATE_NAME.search(name)))
    readers: dict[str, Any] = {DATE: as_dates, NUMBER: numbers.read}
    for kind, read in readers.items():
        found = read(some)
        fitting = np.isfinite(found.values[found.marks[0]]).sum()
        if fitting > _NEARLY_ALL * (fitting + len(found.misfits)):
            return kind
    return CATEGORY if len(found.misfits) else NUMBER


def _is_moment(cells: pa.ChunkedArray) -> bool:
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)


def _is_number(cells: pa.ChunkedArray) -> bool:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(is_kind(cells.type) for is_kind in kinds)


def _as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    return cells if is_text(cells) else cells.cast(pa.string())
