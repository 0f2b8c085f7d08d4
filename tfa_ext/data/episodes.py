"""What every reader gives: logged steps, grouped into episodes, and where each one came from."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.errors import InputError, require
from tfa_ext._core.tensors import Nest

_log = logging.getLogger("tfa_ext")
_ENTRIES_AT_ONCE = 2**18
STATE_ROLES = ("observation", "mask")

# Names a cell for messages, given its role, its step, and its entry in the flattened value.
Place = Callable[[str, int, int], str]


@dataclasses.dataclass
class Recording:
    """N steps in E episodes, each episode's steps together and in order.

    Attributes:
      steps: nests of arrays, [N, ...], by role: "observation", "action", "reward", and where they
        were logged "mask" and "probability".
      ends: [E], one past each episode's last step.
      terminated: [E], whether it truly ended, or else was cut off.
      finals: the "observation" and any "mask" after each episode's last step, [E, ...].
      has_final: [E], whether those are known.
      specs: by role, those that the source itself declares.
      columns: the names of a table's columns, in the order in which they were read.
    """

    steps: dict[str, Nest]
    ends: np.ndarray
    terminated: np.ndarray
    finals: dict[str, Nest]
    has_final: np.ndarray
    place: Place
    specs: dict[str, Nest] = dataclasses.field(default_factory=dict)
    columns: tuple[str, ...] = ()


def grouped(fields: dict[str, Nest], place: Place, is_last: np.ndarray | None) -> Recording:
    """Finds episodes in flat `fields`, which also hold "terminated" and perhaps "truncated".

    `is_last`, [N], marks the episodes of a table that names them, and then all else must agree
    with it. Without it, a "next_observation" that is not the following one is a cut, as where
    a time limit was not marked.
    """
    terminated = _flags(fields, "terminated", place)
    truncated = _flags(fields, "truncated", place) if "truncated" in fields else False
    is_end = terminated | truncated
    if is_last is not None and (early := np.flatnonzero(is_end & ~is_last)).size:
        role = "terminated" if terminated[early[0]] else "truncated"
        raise InputError(f"{place(role, early[0], 0)}: the episode ends here, but has more rows.")
    is_end = is_end if is_last is None else is_last
    is_end[-1] = True
    if "next_observation" in fields:
        is_end |= _breaks(fields, is_end, place, is_refused=is_last is not None)
    lasts = np.flatnonzero(is_end)
    steps = {k: x for k, x in fields.items() if not k.startswith(("next_", "termi", "trunc"))}
    needed = [role for role in STATE_ROLES if role in steps]
    if not all(f"next_{role}" in fields for role in needed):
        return Recording(steps, lasts + 1, terminated[lasts], {}, np.zeros(len(lasts), bool), place)
    finals = {role: taken(fields[f"next_{role}"], lasts) for role in needed}
    has_final = ~np.any([_is_blank(final) for final in finals.values()], 0)
    return Recording(steps, lasts + 1, terminated[lasts], finals, has_final, place)


def taken(nest: Nest, index: Any) -> Nest:
    return tf.nest.map_structure(lambda x: x[index], nest)


def flat_rows(nest: Nest) -> np.ndarray:
    """[N, entries], with the leaves side by side."""
    parts = [x.reshape(len(x), -1) for x in tf.nest.flatten(nest)]
    return np.concatenate(parts, 1) if parts[1:] else parts[0]


def blocks(nest: Nest) -> Iterator[slice]:
    """Ranges of rows so short that a check on one makes no large temporary."""
    leaves = tf.nest.flatten(nest)
    rows = max(_ENTRIES_AT_ONCE // max(sum(x[:1].size for x in leaves), 1), 1)
    return (slice(start, start + rows) for start in range(0, len(leaves[0]), rows))


def refuse_where(
    is_bad: np.ndarray, values: np.ndarray, place: Callable[[int, int], str], problem: str
) -> None:
    """Both arrays are [N, entries]. `place` takes a row and an entry."""
    if is_bad.any():
        row, entry = divmod(int(is_bad.argmax()), is_bad.shape[1])
        raise InputError(f"{place(row, entry)}: {values[row, entry]!s} {problem}.")


def warn_of_unread(source: Any, names: list[str]) -> None:
    if names:
        more = f" and {len(names) - 8} more" * (len(names) > 8)
        _log.warning("Of '%s', these are not read: %s%s.", source, ascii(names[:8])[1:-1], more)


def _flags(fields: Mapping[str, Nest], role: str, place: Place) -> np.ndarray:
    values = flat_rows(fields[role])
    if values.shape[1] != 1:  # Not `require`: finding a place reads a CSV file again.
        raise InputError(f"{place(role, 0, 1)}: a step has only one such flag.")
    is_bad = (values != 0) & (values != 1)
    refuse_where(is_bad, values, lambda row, _: place(role, row, 0), "is neither true nor false")
    return values[:, 0] != 0


def _is_blank(nest: Nest) -> np.ndarray:
    return np.all([np.isnan(flat_rows(x)).all(1) for x in tf.nest.flatten(nest)], 0)


def _breaks(fields: dict[str, Nest], is_end: np.ndarray, place: Place, is_refused: bool) -> Any:
    """[N]: where, inside an episode, the next observation is not that of the following step."""
    told, seen = taken(fields["next_observation"], np.s_[:-1]), fields["observation"]
    seen, is_break = taken(seen, np.s_[1:]), np.zeros(len(is_end), bool)
    for block in blocks(told):
        a, b = (flat_rows(taken(x, block)).astype(np.float64) for x in (told, seen))
        require(a.shape == b.shape, "Observations and next observations differ in their size.")
        is_inner = ~is_end[:-1][block, np.newaxis]

        def where(row: int, entry: int, start: int = block.start) -> str:
            return place("next_observation", start + row, entry)

        refuse_where(is_inner & ~np.isfinite(a), a, where, "is not a finite number")
        differs = is_inner & np.isfinite(b) & ~np.isclose(a, b, 1e-6, 1e-7)
        if is_refused:
            refuse_where(differs, a, where, "is not what the next row observes, so there is a gap")
        is_break[:-1][block] = differs.any(1)
    if is_break.any():
        _log.warning(
            "At %d steps, the next observation is not that of the following step, so an episode "
            "counts as cut off there. The first is at %s.",
            *(is_break.sum(), place("next_observation", int(is_break.argmax()), 0)),
        )
    return is_break
