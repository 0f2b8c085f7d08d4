"""Whole columns of a table, by the user's names, without the totals and notes beneath them."""

import contextlib
import itertools
import logging
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tfa_ext._core.errors import InputError, require, suggestion
from tfa_ext.data import cells, sources
from tfa_ext.data.columns import folded

_log = logging.getLogger("tfa_ext")
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|totaal|totale|sum|summe|somme|gesamt\w*|average|mean|count)[\d\s:]*",
    re.IGNORECASE,
)
_MOST_FOOTERS = 8


class Sheet:
    """It must have the columns `names`, and may have the `optional` ones.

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
        last = range(self.count - 1, max(self.count - 1 - _MOST_FOOTERS, 0), -1)
        for label in itertools.takewhile(bool, map(self._footer, last)):
            _log.warning("%s: the row %.40r is taken for a total or a note.", self.name, label)
            self.count -= 1
        self.columns = {i: x[: self.count] for i, x in self.columns.items()}

    def _footer(self, row: int) -> str | None:
        """The label of a total, which leaves cells empty, or the sentence that is a row's all."""
        texts = []
        with contextlib.suppress(UnicodeError):
            values = (x[row].as_py() for x in self.columns.values())
            texts = [text for x in values if x is not None and (text := str(x).strip())]
        if not texts or len(texts) == len(self.columns):
            return None
        is_note = len(texts) == 1 and len(self.columns) > 2 and len(texts[0].split()) > 2
        return texts[0] if is_note or _TOTAL.fullmatch(texts[0]) else None
