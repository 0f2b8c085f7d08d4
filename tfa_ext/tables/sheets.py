"""Whole columns of a table, by the user's names, without the totals and notes beneath them."""

import contextlib
import itertools
import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfa_ext._core.errors import InputError, require, suggestion
from tfa_ext.data import cells, sources
from tfa_ext.data.columns import folded
from tfa_ext.tables import numbers

_log = logging.getLogger("tfa_ext")
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|totaal|totale|sum|summe|somme|gesamt\w*|average|mean|count)[\d\s:]*",
    re.IGNORECASE,
)
_MOST_FOOTERS = 8


class Sheet:
    """It must have the columns `names`, and may have the `optional` ones.

    Only in the column `unsaved` may a formula lack its value.

    Attributes:
      file: what `data.sources.opened` gave.
      columns: by their places in `file.header`. With `is_whole`, all of them.
    """

    def __init__(
        self,
        source: Any,
        names: Sequence[str],
        optional: Sequence[str] = (),
        sheet: str | None = None,
        is_whole: bool = False,
        unsaved: str = "",
    ) -> None:
        self.name = sources.name_of(source)
        with sources.opened(source, names, sheet) as self.file:
            header = self.file.header
            for name in (x for x in names if self.index_of(x) is None):
                hint = suggestion(name, header) or f" It has {[x for x in header if x][:12]}."
                if any("\ufffd" in x for x in header):
                    hint = " It is not UTF-8 text: save it with that encoding."
                raise InputError(f"{self.name} has no column '{name}'.{hint}")
            wanted = {i for x in (*names, *optional) if (i := self.index_of(x)) is not None}
            first = next((i for i, name in enumerate(header) if name), 0)  # It labels any totals.
            wanted = set(range(len(header))) if is_whole else wanted | {first}
            self.file.may_be_unsaved = self.index_of(unsaved) if unsaved else None
            batches = list(self.file.batches(sorted(wanted)))
        self.columns = {
            i: pa.chunked_array([cells.plain(batch[i]) for batch in batches])
            for i in (sorted(wanted) if batches else ())
        }
        self.count = len(self.columns[first]) if batches else 0
        self._drop_footers()
        require(self.count, f"{self.name} has no rows.")

    def index_of(self, name: str) -> int | None:
        found = [i for i, x in enumerate(self.file.header) if folded(x) == folded(name)]
        require(len(found) < 2, f"{self.name} has two columns called '{name}'.")
        return found[0] if found else None

    def column(self, name: str) -> pa.ChunkedArray:
        column = self.columns[self.index_of(name) or 0]
        require(not pa.types.is_nested(column.type), f"'{name}' holds {column.type}, not cells.")
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            raise InputError(f"{self.name} is not UTF-8 text: save it as that.") from None
        return column

    def place(self, name: str, row: int) -> str:
        return f"{self.name}, row {self.file.row_number(int(row))}, column '{name}'"

    def _drop_footers(self) -> None:
        """From the first total on, and else any notes at the end. Neither fills all its cells."""
        rows = range(self.count - 1, max(self.count - 1 - _MOST_FOOTERS, 0), -1)
        last = list(itertools.takewhile(bool, map(self._partial_row, rows)))
        notes = len(list(itertools.takewhile(self._is_note, last)))
        totals = [i + 1 for i, texts in enumerate(last) if self._is_total(texts, rows[i])]
        for texts in last[: max([notes, *totals])]:
            label = next(iter(texts.values()))
            _log.warning("%s: the row %.40r is taken for a total or a note.", self.name, label)
            self.count -= 1
        self.columns = {i: x[: self.count] for i, x in self.columns.items()}

    def _partial_row(self, row: int) -> dict[int, str]:
        """The cells that are filled in, unless all are."""
        texts = {}
        with contextlib.suppress(UnicodeError):
            values = ((i, x[row].as_py()) for i, x in self.columns.items())
            texts = {i: text for i, x in values if x is not None and (text := str(x).strip())}
        return texts if len(texts) < len(self.columns) else {}

    def _is_note(self, texts: dict[int, str]) -> bool:
        first, *others = texts.values()
        return not others and len(self.columns) > 2 and (": " in first or len(first.split()) > 2)

    def _is_total(self, texts: dict[int, str], row: int) -> bool:
        """By its label, or as each of its cells is the sum of those above."""

        def is_sum(i: int) -> bool:
            if not numbers.read(pa.chunked_array([[texts[i]]])).misfits.size:
                found = numbers.read(self.columns[i][: row + 1].cast(pa.string()))
                *above, total = found.values[found.marks[0]]
                return row > 2 and total != 0 and bool(np.isclose(np.nansum(above), total, 1e-4))
            return False

        return bool(_TOTAL.fullmatch(next(iter(texts.values())))) or all(map(is_sum, texts))
