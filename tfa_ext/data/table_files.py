"""CSV files, Parquet files and data frames as batches of cells."""

import codecs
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

from tfa_ext._core.errors import InputError, require
from tfa_ext.data.columns import folded

_SEPARATORS = ",;\t|"
_BLOCK_BYTES = 2**17  # Arrow reads some dozens of blocks ahead.
_ROWS_AT_ONCE, _LONGEST_ROW = 2**14, 2**28
ROWS_TO_HEADER = 50


def fit_as_header(cells: Sequence[str], names: Sequence[str]) -> int:
    """How many of the names a row has."""
    return len(set(map(folded, names)) & set(map(folded, cells)))


class Frame:
    """A pandas or Polars data frame, or an Arrow table. A pandas index is no column."""

    separator = None

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._keys = list(getattr(frame, "column_names", None) or frame.columns)
        self.header = list(map(str, self._keys))

    def batches(self, wanted: Sequence[int]) -> Iterator[dict[int, pa.Array]]:
        yield {i: self._column(self._frame[self._keys[i]]) for i in wanted}

    def row_number(self, index: int) -> int:
        return index + 1

    @staticmethod
    def _column(values: Any) -> pa.Array:
        try:
            column = pa.chunked_array(values) if hasattr(values, "chunks") else pa.array(values)
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # Numbers among words.
            column = pa.array([None if x is None or str(x) == "nan" else str(x) for x in values])
        return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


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
    """Every cell is text. Rows with no cell filled in are passed over.

    The header is the first row that has as many of `names` as any near the top. A last line that
    is a single cell is a note.
    """

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self._path, self._are_quotes_closed = path, False
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_ROW))
        with self._text() as text:
            lines = list(itertools.islice(iter(lambda: text.readline(2**24), ""), ROWS_TO_HEADER))
        self.has_bom = pa.input_stream(path).read(3) == codecs.BOM_UTF8
        require(not all(map(_is_blank, lines)), f"'{path}' is empty.")
        require("\0" not in lines[0], f"'{path}' is not UTF-8 text: save it with that encoding.")
        rows = [
            (fit_as_header(cells, names), len(cells), -number, separator)
            for separator in _SEPARATORS
            for number, cells in enumerate(csv.reader(lines, delimiter=separator))
            if any(cell.strip() for cell in cells)
        ]
        _, _, above, self.separator = max(rows, key=lambda x: (x[0], x[1] > 1, x[2], x[1]))
        self._block, self._above = max(_BLOCK_BYTES, 32 * max(map(len, lines))), -above
        _, self._skipped, self.header = next(self._rows())

    def batches(self, wanted: Sequence[int]) -> Iterator[dict[int, pa.Array]]:
        given = 0
        while True:
            try:
                start = 0
                for batch in self._read():
                    fresh, start = batch.slice(max(given - start, 0)), start + len(batch)
                    given = max(given, start)
                    yield {i: fresh.column(i) for i in wanted}
                return
            except pa.ArrowInvalid as error:
                self._require_closed_quotes()
                if "straddl" not in str(error) or self._block >= _LONGEST_ROW:
                    self._explain_misfit()
                    require("Empty CSV" not in str(error), f"'{self._path}' has no rows.")
                    raise
                self._block *= 8  # A row must fit into a block.

    def row_number(self, index: int) -> int:
        """As a spreadsheet counts. It reads the file again, so it is for messages alone."""
        return next(itertools.islice(self._rows(), index + 1, None))[0]

    def _read(self) -> Iterator[pa.RecordBatch]:
        names = list(map(str, range(len(self.header))))

        def on_misfit(row: Any) -> str:
            return "skip" if _is_blank(row.text) or self._is_note(row) else "error"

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
        with pyarrow.csv.open_csv(self._path, *options) as reader:
            for batch in reader:
                if any(map(_has_line_break, batch.columns)):
                    self._require_closed_quotes()
                yield _without_blank_rows(batch)

    def _is_note(self, row: Any) -> bool:
        if row.actual_columns > 1 or re.fullmatch(r"\S*\w\S*", row.text) or "\n" in row.text:
            return False
        with self._text() as text:
            rest = itertools.dropwhile(lambda line: line.strip() != row.text.strip(), text)
            return all(len(cells) < 2 for cells in csv.reader(rest, delimiter=self.separator))

    def _require_closed_quotes(self) -> None:
        """Arrow lets a stray quote take the rows after it into its cell."""
        if self._are_quotes_closed:
            return
        with self._text() as text:
            reader = csv.reader(text, delimiter=self.separator, strict=True)
            for number in itertools.count(1):
                first_line = reader.line_num + 1
                try:
                    is_stray = any(map(self._holds_rows, next(reader)))
                except StopIteration:
                    break
                except csv.Error:  # Within one line, that takes no other row with it.
                    is_stray = reader.line_num > first_line
                if is_stray:
                    raise InputError(
                        f"{self._path}, row {number} has a quote that takes the rows after it into "
                        "its cell: close it, or remove it."
                    )
        self._are_quotes_closed = True

    def _holds_rows(self, cell: str) -> bool:
        """As it does between two stray quotes of one column."""
        lines, gaps = cell.splitlines(), len(self.header) - 1
        number = re.compile(rf"(^|[{self.separator}\n])-?[\d.]+[{self.separator}]")
        if any(line.count(self.separator) == gaps and number.search(line) for line in lines[1:-1]):
            return True
        is_as_wide = lines[1:] and cell.count(self.separator) == (len(lines) - 1) * gaps
        return bool(is_as_wide and number.search(cell))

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
        """The number, last line and cells of each row that is not blank, from the header on."""
        with self._text() as text:
            reader = csv.reader(text, delimiter=self.separator)
            for number, cells in enumerate(reader, 1):
                if number > self._above and any(cell.strip() for cell in cells):
                    yield number, reader.line_num, cells


def _has_line_break(cells: pa.Array) -> bool:
    text = bytes(cells.buffers()[2] or b"")
    return b"\n" in text or b"\r" in text


def _is_blank(line: str) -> bool:
    return not line.strip(f'{_SEPARATORS}" \r\n')


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_blank = True
    for column in batch.columns:
        is_blank = pc.and_(is_blank, pc.equal(pc.ascii_trim_whitespace(column), ""))
        if not pc.any(is_blank).as_py():
            return batch
    return batch.filter(pc.invert(is_blank))
