"""Turns a table's cells into numbers, and refuses any that could mean two things."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfa_ext._core.errors import InputError

_THOUSANDS = r"^\s*[+-]?[1-9]\d{0,2}[.,]\d{3}\s*$"
# How R, SQL, pandas and spreadsheets write an empty cell.
MISSING = ["", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "\\n"]
_WORDS = {".": "point", ",": "comma"}
Where = Callable[[int], str]  # Names the cell of a row in the present batch.


class Numbers:
    """Reads columns batch by batch. A table has one decimal mark, which `finish` checks.

    A mark before three digits may separate thousands. It is decimal if another cell shows that,
    or if it is a point and the table is not one with semicolons.
    """

    def __init__(self, has_semicolons: bool) -> None:
        self._has_semicolons = has_semicolons
        self._first: dict[str, tuple[Where, int, str]] = {}
        self._decimal: set[str] = set()

    def read(self, column: pa.Array, where: Where, may_be_empty: bool) -> np.ndarray:
        """[rows, entries] of finite float64, or with `may_be_empty`, NaN for an empty cell.

        Lists that are all missing have no entries.
        """
        column = plain(column)
        rows, kind = len(column), column.type
        if not may_be_empty and column.null_count:
            raise InputError(f"{where(_first(column.is_null()))} is empty.")
        if pa.types.is_null(kind):
            return np.zeros((rows, 0))
        if pa.types.is_nested(kind) and hasattr(kind, "value_type") and not pa.types.is_map(kind):
            return self._lists(column, where, may_be_empty)
        if is_text(column):
            numbers = self._parsed(column, where)
        elif pa.types.is_temporal(kind) or not _can_cast(column):
            raise InputError(f"{where(0)} holds {kind}, and not numbers.")
        else:
            numbers = column.cast(pa.float64(), safe=False)
        values = numbers.to_numpy(zero_copy_only=False)
        is_bad = ~np.isfinite(values)
        if is_bad.any():
            is_empty = numbers.is_null().to_numpy(zero_copy_only=False)
            for row in np.flatnonzero(is_bad & ~(is_empty & may_be_empty))[:1]:
                what = "empty" if is_empty[row] else f"{column[row].as_py()}, not a finite number"
                raise InputError(f"{where(row)} is {what}.")
        return values.reshape(rows, 1)

    def finish(self) -> None:
        doubtful = [mark for mark in self._first if mark not in self._decimal]
        if len(self._first) > 1:
            mark = doubtful[0] if doubtful else ","
            other = _WORDS["." if mark == "," else ","]
            problem = f"has a {_WORDS[mark]}, but other numbers have a {other}"
        elif doubtful == [","] or (doubtful and self._has_semicolons):
            mark = doubtful[0]
            problem = f"has a {_WORDS[mark]} that may be a decimal one, or separate thousands"
        else:
            return
        where, row, text = self._first[mark]
        raise InputError(
            f"{where(row)}: {text!r} {problem}. Save the table with decimal points, commas between "
            "its cells, and no separator of thousands."
        )

    def _lists(self, column: pa.Array, where: Where, may_be_empty: bool) -> np.ndarray:
        lengths = pc.list_value_length(column).fill_null(-1).to_numpy()
        rows, width = np.flatnonzero(lengths >= 0), max(lengths.max(), 1)
        if not rows.size:
            return np.zeros((len(column), 0))
        usual = lengths[rows[0]]
        for row in rows[(lengths[rows] != usual) | (lengths[rows] == 0)][:1]:
            raise InputError(f"{where(row)} has {lengths[row]} entries, unlike the other rows.")
        inner = self.read(column.flatten(), lambda i: where(rows[i // width]), may_be_empty)
        values = np.full((len(column), width * inner.shape[1]), np.nan)
        values[rows] = inner.reshape(len(rows), values.shape[1])
        return values

    def _parsed(self, cells: pa.Array, where: Where) -> pa.Array:
        self._note(".", cells, where)
        if _can_cast(cells[:1]):
            try:
                return cells.cast(pa.float64())
            except pa.ArrowInvalid:
                pass
        self._note(",", cells, where)
        text = pc.ascii_lower(pc.ascii_trim_whitespace(cells))
        text = pc.replace_substring(text, ",", ".") if "," in self._first else text
        for word, meaning in (("true", "1"), ("false", "0"), ("", None)):
            text = pc.if_else(pc.equal(text, word), pa.scalar(meaning, text.type), text)
        try:
            return text.cast(pa.float64())
        except pa.ArrowInvalid:
            row = next(i for i in range(len(text)) if not _can_cast(text[i : i + 1]))
            shown = cells.cast(pa.binary())[row].as_py().decode(errors="replace")
            raise InputError(f"{where(row)}: {shown!r:.40} is not a number.") from None

    def _note(self, mark: str, cells: pa.Array, where: Where) -> None:
        if mark in self._decimal:
            return
        has_mark = pc.match_substring(cells, mark)
        if pc.any(has_mark).as_py():
            row = _first(has_mark)
            shown = cells.cast(pa.binary())[row].as_py().decode(errors="replace")
            self._first.setdefault(mark, (where, row, shown))
            if not pc.all(pc.match_substring_regex(cells.filter(has_mark), _THOUSANDS)).as_py():
                self._decimal.add(mark)


def plain(column: pa.Array) -> pa.Array:
    """The values themselves, however Arrow has encoded them."""
    if isinstance(column, pa.ExtensionArray):
        return plain(column.storage)
    if pa.types.is_dictionary(column.type):
        return plain(column.dictionary_decode())
    return column.cast(pa.string()) if pa.types.is_string_view(column.type) else column


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _first(flags: Any) -> int:
    return pc.index(flags, True).as_py()


def _can_cast(cells: pa.Array) -> bool:
    try:
        cells.cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return False
    return True
