"""CSV and Parquet files as batches of cells."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from tfa_ext._errors import InputError, require

_SEPARATORS = ",;\t|"
_BLOCK_BYTES = 2**17  # Arrow reads some dozens of blocks ahead.
_ROWS_AT_ONCE = 2**14


class ParquetFile:
    """`header` has the columns' names."""

    separator = None

    def __init__(self, path: Path) -> None:
        self._file = pyarrow.parquet.ParquetFile(path, buffer_size=_BLOCK_BYTES, pre_buffer=False)
        self.header = self._file.schema_arrow.names

    def batches(self, wanted: Sequence[int]) -> Iterator[dict[int, pa.Array]]:
        names = {i: self.header[i] for i in wanted}
        for batch in self._file.iter_batches(_ROWS_AT_ONCE, None, list(names.values()), False):
            yield {i: batch.column(name) for i, name in names.items()}

    def row_number(self, index: int) -> int:
        return index + 1


class TextFile:
    """Every cell is text. Rows with no cell filled in are passed over."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._text() as text:
            lines = (x for x in iter(lambda: text.readline(2**24), "") if not _is_blank(x))
            first = next(lines, "")
        require(first, f"'{path}' is empty.")
        require("\0" not in first, f"'{path}' is not UTF-8 text: save it with that encoding.")
        self.separator = max(_SEPARATORS, key=re.sub('"[^"]*"', "", first).count)
        self._block = max(_BLOCK_BYTES, 32 * len(first))
        _, self._skipped, self.header = next(self._rows())

    def batches(self, wanted: Sequence[int]) -> Iterator[dict[int, pa.Array]]:
        names = list(map(str, range(len(self.header))))

        def on_misfit(row: Any) -> str:
            return "skip" if _is_blank(row.text) else "error"

        options = (
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=self._block,
                skip_rows=self._skipped,
                column_names=names,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_misfit
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )
        try:
            with pyarrow.csv.open_csv(self._path, *options) as reader:
                for batch in map(_without_blank_rows, reader):
                    yield {i: batch.column(i) for i in wanted}
        except pa.ArrowInvalid as error:
            self._explain_misfit()
            require("Empty CSV" not in str(error), f"'{self._path}' has no rows.")
            raise

    def row_number(self, index: int) -> int:
        """As a spreadsheet counts. It reads the file again, so it is for messages alone."""
        return next(itertools.islice(self._rows(), index + 1, None))[0]

    def _explain_misfit(self) -> None:
        for number, _, cells in self._rows():
            where, count = f"{self._path}, row {number}", len(self.header)
            if len(cells) < count:
                raise InputError(f"{where}, column '{self.header[len(cells)]}' is missing.")
            require(
                len(cells) == count,
                f"{where} goes on past the last column, '{self.header[-1]}'."
                + " A decimal comma splits a cell in two." * (self.separator == ","),
            )

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(pa.input_stream(self._path), "utf-8-sig", "replace", newline="")

    def _rows(self) -> Iterator[tuple[int, int, list[str]]]:
        """The number, last line and cells of each row that is not blank."""
        with self._text() as text:
            reader = csv.reader(text, delimiter=self.separator)
            for number, cells in enumerate(reader, 1):
                if any(cell.strip() for cell in cells):
                    yield number, reader.line_num, cells


def _is_blank(line: str) -> bool:
    return not line.strip(f'{_SEPARATORS}" \r\n')


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_blank = True
    for column in batch.columns:
        is_blank = pc.and_(is_blank, pc.equal(pc.ascii_trim_whitespace(column), ""))
        if not pc.any(is_blank).as_py():
            return batch
    return batch.filter(pc.invert(is_blank))
