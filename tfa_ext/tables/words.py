"""A column of words."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfa_ext.data.columns import folded

_GUARDED = re.compile(r"^'(?=[-=+@])")  # As a CSV file keeps a formula from running.


class Words(NamedTuple):
    """`codes`, [N], point into `spellings`."""

    codes: np.ndarray
    spellings: list[str]

    @classmethod
    def of(cls, text: pa.ChunkedArray) -> "Words":
        coded = text.fill_null("").combine_chunks().dictionary_encode()
        spellings = [_GUARDED.sub("", x).strip() for x in coded.dictionary.to_pylist()]
        return cls(coded.indices.to_numpy(), spellings)

    def folded(self) -> np.ndarray:
        """For each spelling, what is left of it without letter case and spacing."""
        return np.array(list(map(folded, self.spellings)), object)

    def is_empty(self) -> np.ndarray:
        return (self.folded() == "")[self.codes]

    def groups(self) -> np.ndarray:
        """[N]: equal for the spellings of one word, and in the words' sorted order."""
        return np.unique(self.folded(), return_inverse=True)[1][self.codes]


def taken(column: Any, rows: Any) -> Any:
    """Of `Words` or an array."""
    return column._replace(codes=column.codes[rows]) if isinstance(column, Words) else column[rows]


def joined(columns: list[Any]) -> Any:
    if not isinstance(columns[0], Words):
        return np.concatenate(columns)
    starts = np.cumsum([0, *(len(x.spellings) for x in columns)])
    codes = np.concatenate([x.codes + start for x, start in zip(columns, starts)])
    return Words(codes.astype(np.int32), [each for x in columns for each in x.spellings])
