"""The rows that a run learns from, read but not yet encoded."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfa_ext._core.errors import InputError, require
from tfa_ext.tables import cells, words
from tfa_ext.tables.cells import DATE, NUMBER, Reading
from tfa_ext.tables.roles import Roles
from tfa_ext.tables.sheets import Sheet
from tfa_ext.tables.words import Words

_NEARLY_ALL = 0.95


class Rows:
    """Each column is `Words`, or float64 with NaN for an empty cell.

    Attributes:
      columns: "observation/NAME"; "action" as it was written, and its "quantity" if it is one;
        "reward", which is NaN in a row that waits; "probability"; "table", which numbers the
        tables that a run has taken in; and for episodes "episode", "time" and "terminated".
    """

    def __init__(self, columns: dict[str, Any]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns["reward"])

    def __getitem__(self, rows: Any) -> "Rows":
        return Rows({key: words.taken(x, rows) for key, x in self.columns.items()})

    @property
    def observations(self) -> dict[str, Any]:
        pairs = ((key.partition("/")[2], x) for key, x in self.columns.items())
        return {name: x for name, x in pairs if name}

    @property
    def is_finished(self) -> np.ndarray:
        return np.isfinite(self.columns["reward"])

    def digests(self) -> np.ndarray:
        """A uint64 for each row, of its observation, action and reward."""
        total = np.zeros(len(self), np.uint64)
        action = "quantity" if "quantity" in self.columns else "action"
        for key in (*sorted(x for x in self.columns if "/" in x), action, "reward"):
            if isinstance(column := self.columns[key], Words):
                bits = np.array([zlib.crc32(x.encode()) for x in column.folded()], np.uint64)
                bits = bits[column.codes]
            else:
                bits = (np.nan_to_num(column, nan=-7e30) + 0.0).astype(np.float32).view(np.uint32)
            total = (total ^ (total >> np.uint64(29)) ^ bits) * np.uint64(0x9E3779B97F4A7C15)
        return total

    def fingerprint(self) -> str:
        """Equal for equal rows, in any order and any kind of file."""
        return hashlib.sha1(np.sort(self.digests()).data, usedforsecurity=False).hexdigest()

    def after(self, earlier: "Rows") -> "Rows":
        """Both, without each earlier table that this one repeats, or each step that it does."""
        require(
            self.columns.keys() <= earlier.columns.keys()
            and ("episode" in self.columns) == ("episode" in earlier.columns),
            "The earlier run had other columns: put all rows into one table, and drop --init_from.",
        )
        earlier = Rows({key: earlier.columns[key] for key in self.columns})
        tables = earlier.columns["table"]
        earlier = earlier[~np.isin(tables, self.repeats(earlier)[0])]
        later = self.columns | {"table": self.columns["table"] + tables.max() + 1}
        both = Rows({key: words.joined([earlier.columns[key], x]) for key, x in later.items()})
        if "episode" not in later:
            return both
        both = both[both.in_order()]
        return both[~np.append(both.is_doubled(), False)]

    def repeats(self, earlier: "Rows") -> tuple[list[float], np.ndarray]:
        """The earlier tables that this one holds nearly all of, and those rows, [N].

        Single rows are not compared, since equal ones also occur by chance.
        """
        mine, tables, is_repeated = self.digests(), [], np.zeros(len(self), bool)
        earlier = earlier[earlier.is_finished]
        digests = earlier.digests()
        for table in np.unique(earlier.columns["table"]):
            theirs = np.sort(digests[earlier.columns["table"] == table])
            order = np.flatnonzero(~is_repeated)
            order = order[np.argsort(mine[order], kind="stable")]
            ordered = mine[order]
            copies = np.searchsorted(theirs, ordered, "right") - np.searchsorted(theirs, ordered)
            found = order[np.arange(len(order)) - np.searchsorted(ordered, ordered) < copies]
            if len(found) >= _NEARLY_ALL * len(theirs):
                tables.append(table)
                is_repeated[found] = True
        return tables, is_repeated

    def is_part_of(self, whole: "Rows") -> bool:
        """False where rows are so alike that it cannot be told."""
        known = np.unique(whole.digests())
        are_rare = len(known) >= _NEARLY_ALL * len(whole)
        return bool(are_rare and np.isin(self.digests(), known).mean() >= _NEARLY_ALL)

    def in_order(self) -> np.ndarray:
        """Episode after episode, each by its time."""
        keys = self.columns["table"], self.columns["time"], self.columns["episode"].groups()
        return np.lexsort(keys if np.isfinite(keys[1]).all() else keys[::2])

    def is_doubled(self) -> np.ndarray:
        """[N - 1], for rows in order: whether the next has the same episode and time."""
        return (np.diff(self.columns["episode"].groups()) == 0) & (
            np.diff(self.columns["time"]) == 0
        )

    def as_arrays(self) -> dict[str, np.ndarray]:
        about = {k: x.spellings if isinstance(x, Words) else None for k, x in self.columns.items()}
        values = (getattr(x, "codes", x) for x in self.columns.values())
        arrays = {f"rows/{i}": x for i, x in enumerate(values)}
        return arrays | {"rows/about": np.array(json.dumps(about).encode())}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Rows":
        about, columns = json.loads(arrays["rows/about"].item()), {}
        for i, (key, spellings) in enumerate(about.items()):
            values = arrays[f"rows/{i}"]
            columns[key] = values if spellings is None else Words(values, spellings)
        return cls(columns)


def read(
    source: Any, roles: Roles, usual: Mapping[str, Reading]
) -> tuple[Rows, dict[str, Reading]]:
    """The rows, and how each column was read. `usual` is how they were before, if ever."""
    probability = roles.probability_name
    names = [*roles.observation, roles.action, roles.reward]
    names += filter(None, (roles.time, roles.terminated))
    required = [*roles.names, *[probability] * bool(roles.probability and not usual)]
    sheet = Sheet(source, required, [probability], roles.sheet)
    names += [probability] * (sheet.index_of(probability) is not None)
    numeric = dict.fromkeys(
        filter(None, (roles.reward, probability, roles.terminated)), Reading(NUMBER)
    )
    given = cells.overruling(roles.read, [*roles.names, probability])
    if roles.action not in {**usual, **given} and cells.has_words(sheet.column(roles.action)):
        given[roles.action] = Reading(cells.CATEGORY)
    reader = cells.Reader(sheet, {**numeric, **usual}, given)
    found, nothing = reader.read(names), np.full(sheet.count, np.nan)
    columns = {f"observation/{name}": found[name] for name in roles.observation}
    columns |= {"action": reader.words(roles.action), "reward": found[roles.reward]}
    columns |= {"probability": found.get(probability, nothing), "table": np.zeros(sheet.count)}
    if reader.readings[roles.action].kind == NUMBER:
        columns["quantity"] = found[roles.action]
    if roles.episode:
        require(
            not roles.time or reader.readings[roles.time].kind in (NUMBER, DATE),
            f"'{roles.time}' holds words, but a time is a date or a number.",
        )
        columns |= {
            "episode": reader.words(roles.episode),
            "time": found.get(roles.time or "", nothing),
        }
        columns["terminated"] = found.get(roles.terminated or "", nothing)
    return _checked(Rows(columns), roles, sheet), reader.readings


def _checked(rows: Rows, roles: Roles, sheet: Sheet) -> Rows:
    def refuse(is_bad: np.ndarray, name: Any, problem: str) -> None:
        for row in np.flatnonzero(is_bad)[:1]:
            raise InputError(f"{sheet.place(name, row)} {problem}.")

    columns, is_finished = rows.columns, rows.is_finished
    require(is_finished.any(), f"{sheet.name} has no row in which '{roles.reward}' is filled in.")
    require(
        np.any(columns["reward"][is_finished]),
        f"In {sheet.name}, '{roles.reward}' is 0 throughout. Leave an outcome empty until it "
        "is known.",
    )
    is_blank = (
        np.isnan(columns["quantity"]) if "quantity" in columns else columns["action"].is_empty()
    )
    refuse(
        is_finished & is_blank,
        roles.action,
        "is empty, but the row has an outcome. If it is a total, delete it. If doing nothing is an "
        "action, give that a name",
    )
    refuse(
        is_finished & ((columns["probability"] <= 0) | (columns["probability"] > 1)),
        roles.probability_name,
        "cannot be the probability of an action that was taken",
    )
    if not roles.episode:
        return rows
    refuse(columns["episode"].is_empty(), roles.episode, "is empty")
    refuse(np.isnan(columns["time"]) & bool(roles.time), roles.time, "is empty")
    order = rows.in_order()
    is_second = np.isin(np.arange(len(rows)), order[1:][rows[order].is_doubled()])
    refuse(is_second, roles.time, f"is the time of another row of that '{roles.episode}' too")
    is_inner = np.append(np.diff(columns["episode"].groups()[order]) == 0, False)
    ends_early = np.isin(np.arange(len(rows)), order[is_inner]) & (columns["terminated"] > 0)
    refuse(ends_early, roles.terminated, "ends an episode that has later rows")
    return rows[order]
