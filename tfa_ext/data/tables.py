"""A table with a row for each step."""

import collections
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import tensorflow as tf

from tfa_ext._core.errors import InputError, require
from tfa_ext._core.tensors import Nest
from tfa_ext.data import cells, columns, episodes, sources
from tfa_ext.data.episodes import Recording
from tfa_ext.data.piles import Pile

_log = logging.getLogger("tfa_ext")


def read(
    source: Any, names: columns.Names, specs: Mapping[str, Any], known: Sequence[str]
) -> Recording:
    """See `columns.choose` for the last three."""
    given = [x for x in names.values() if isinstance(x, str)]
    with sources.opened(source, [*given, "action", "reward"]) as file:
        return _Table(sources.name_of(source), file).read(names, specs, known)


def write(fields: Mapping[str, Nest], file: IO[bytes], suffix: str) -> None:
    table: dict[str, np.ndarray] = {}
    for role, nest in fields.items():
        flat = [c for x in tf.nest.flatten(nest) for c in x.reshape(len(x), -1).T]
        is_named = role == "reward" and isinstance(nest, Mapping)
        is_lone = len(flat) == 1 and not is_named and "observation" not in role
        keys = sorted(nest) if is_named else range(len(flat))
        table |= {role if is_lone else f"{role}_{key}": x for key, x in zip(keys, flat)}
    if suffix == ".parquet":
        pyarrow.parquet.write_table(pa.table(table), file)
    else:
        options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
        pyarrow.csv.write_csv(pa.table(table), file, options)


class _Table:
    def __init__(self, path: str, file: Any) -> None:
        self._path, self._file = path, file
        self._order: np.ndarray | None = None  # The table's row of each step, if they differ.
        self._owners: dict[str, list[int]] = {}  # The column of each entry of each role.

    def read(
        self, names: columns.Names, specs: Mapping[str, Any], known: Sequence[str]
    ) -> Recording:
        header = self._file.header
        try:
            chosen = columns.choose(header, names, specs, known)
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from None
        used = [i for each in chosen.values() for i in each]
        fields = self._fields(chosen, used, specs)
        episodes.warn_of_unread(
            self._path, [x for i, x in enumerate(header) if x and i not in used]
        )
        count = len(fields["reward"])
        fields.setdefault("observation", np.zeros((count, 1), np.float32))
        is_last = self._sort(fields) if "episode" in fields else self._as_bandit(fields)
        recording = episodes.grouped(fields, self._place, is_last)
        recording.columns = tuple(columns.folded(header[i]) for i in used)
        keys = columns.suffixes([columns.folded(header[i]) for i in chosen["reward"]])
        if keys[1:] and not all(map(str.isdecimal, keys)) and "reward" not in specs:
            recording.steps["reward"] = dict(zip(keys, recording.steps["reward"].T, strict=True))
            self._owners["reward"] = [i for _, i in sorted(zip(keys, chosen["reward"]))]
        if "mask" in chosen and "action" not in specs and header[chosen["mask"][0]].endswith("_1"):
            recording.specs["lowest_action"] = 1
        return recording

    def _fields(
        self, chosen: Mapping[str, list[int]], used: list[int], specs: Mapping[str, Any]
    ) -> dict[str, Any]:
        self._rounded: set[int] = set()
        numbers, start = cells.Numbers(self._file.separator == ";"), 0
        piles, ids = {role: Pile() for role in chosen if role != "episode"}, []
        in_order = sorted(chosen.items(), key=lambda pair: pair[0].startswith("next_"))
        for batch in self._file.batches(sorted(set(used))):
            rows = len(batch[used[0]])
            for role, indices in in_order if rows else ():
                wheres = [functools.partial(self._cell, i, start) for i in indices]
                if role == "episode":
                    ids.append(pc.run_end_encode(_ids(batch[indices[0]], wheres[0])))
                    continue
                may_be_empty = role.startswith("next_")
                read = [numbers.read(batch[i], x, may_be_empty) for i, x in zip(indices, wheres)]
                if may_be_empty:
                    read = self._widened(read, self._owners.get(role.removeprefix("next_"), []))
                owners = [i for i, x in zip(indices, read) for _ in range(x.shape[1])]
                if self._owners.setdefault(role, owners) != owners:
                    raise InputError(f"{wheres[0](0)} has another size than the rows before it.")
                if role == "observation" and role not in specs:
                    self._warn_of_rounding(dict(zip(indices, read)))
                piles[role].add(_narrowed(np.concatenate(read, 1), role, specs))
            start += rows
        require(start, f"'{self._path}' has no rows.")
        numbers.finish()
        fields = {role: pile.take() for role, pile in piles.items()}
        return fields | ({"episode": _codes(ids)} if ids else {})

    def _warn_of_rounding(self, read: Mapping[int, np.ndarray]) -> None:
        for index, values in read.items():
            large = values[np.abs(values) > 2**24]
            if index not in self._rounded and len(set(large.astype(np.float32))) < len(set(large)):
                self._rounded.add(index)
                _log.warning(
                    "The column '%s' has numbers that float32 cannot tell apart. If they are ids, "
                    "number them from 0.",
                    self._file.header[index],
                )

    @staticmethod
    def _widened(read: list[np.ndarray], present: list[int]) -> list[np.ndarray]:
        """A batch of missing lists has as many empty entries as the present step's column has."""
        widths = dict(enumerate(collections.Counter(present).values()))
        return [
            x if x.shape[1] else np.full((len(x), widths.get(i, 1)), np.nan)
            for i, x in enumerate(read)
        ]

    def _sort(self, fields: dict[str, Any]) -> np.ndarray:
        """Puts each episode's rows together, in the order of `step` or else the table's."""
        codes, steps = fields.pop("episode"), fields.pop("step", None)
        pa.default_memory_pool().release_unused()
        if steps is not None:  # Signed, and wide enough for exact differences.
            steps = steps.astype(np.float32 if np.abs(steps).max() < 2**23 else float, copy=False)
        is_next = True if steps is None else np.diff(steps[:, 0]) == 1
        if not ((codes[1:] > codes[:-1]) | ((codes[1:] == codes[:-1]) & is_next)).all():
            self._order = np.lexsort([codes] if steps is None else [steps[:, 0], codes])
            for values in (codes[:, np.newaxis], *[steps] * (steps is not None), *fields.values()):
                for column in values.T:
                    column[:] = column[self._order]
        is_last = np.append(codes[1:] != codes[:-1], True)
        jumps: Any = (
            [] if steps is None else np.flatnonzero(~is_last[:-1] & (np.diff(steps[:, 0]) != 1))
        )
        for row in jumps[:1]:
            raise InputError(
                f"{self._place('step', row + 1, 0)}: step {steps[row + 1, 0]:g} follows step "
                f"{steps[row, 0]:g} of its episode, so a row is missing or there twice."
            )
        return is_last

    def _as_bandit(self, fields: dict[str, Any]) -> np.ndarray:
        is_last = np.ones(len(fields["reward"]), bool)
        fields.pop("step", None)
        for row in np.flatnonzero(fields.setdefault("terminated", is_last[:, None]) == 0)[:1]:
            raise InputError(
                f"{self._place('terminated', row, 0)} is false, but without an 'episode' column "
                "each row is a whole episode: add that column, or name it in load_data.columns."
            )
        return is_last

    def _place(self, role: str, step: int, entry: int) -> str:
        owners = self._owners.get(role) or self._owners["reward"]
        row = step if self._order is None else int(self._order[step])
        return self._cell(owners[min(entry, len(owners) - 1)], 0, row)

    def _cell(self, column: int, start: int, row: int) -> str:
        number = self._file.row_number(int(start + row))
        return f"{self._path}, row {number}, column {self._file.header[column]!r}"


def _ids(column: pa.Array, where: cells.Where) -> pa.Array:
    column = cells.plain(column)
    if pa.types.is_nested(column.type):
        raise InputError(f"{where(0)} holds {column.type}, and not an episode's name.")
    is_missing = column.is_null(nan_is_null=True)
    if cells.is_text(column):
        column = pc.ascii_trim_whitespace(column)
        is_missing = pc.is_in(pc.ascii_lower(column.fill_null("")), pa.array(cells.MISSING))
    if pc.any(is_missing).as_py():
        raise InputError(f"{where(pc.index(is_missing, True).as_py())} is empty.")
    return column


def _narrowed(values: np.ndarray, role: str, specs: Mapping[str, Any]) -> np.ndarray:
    """The smallest type that loses nothing which the dataset would keep."""
    with np.errstate(invalid="ignore", over="ignore"):
        for kind in (np.uint8, np.float32):
            if ((narrow := values.astype(kind)) == values).all():
                return narrow
    is_counted = role == "step" or (role == "action" and (values == values.round()).all())
    default = tf.TensorSpec([], tf.float64 if is_counted else tf.float32)
    leaves = tf.nest.flatten(specs.get(role.removeprefix("next_"), default))
    is_single = all(spec.dtype == tf.float32 for spec in leaves) and not np.isinf(narrow).any()
    return narrow if is_single else values


def _codes(ids: list[pa.RunEndEncodedArray]) -> np.ndarray:
    """Numbers the episodes by their first appearance, and empties `ids`."""
    encoded, pile = pa.chunked_array([x.values for x in ids]).dictionary_encode(), Pile()
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])
    while ids:
        lengths = np.diff(ids.pop(0).run_ends.to_numpy(), prepend=0)
        pile.add(np.repeat(codes[: len(lengths)], lengths))
        codes = codes[len(lengths) :]
    return pile.take()
