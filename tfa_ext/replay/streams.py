"""Marks where streams of records, [T, B], break off, so that nothing runs on into other data."""

import numpy as np

from tfa_ext._core import transitions
from tfa_ext._core.constants import FIRST, LAST
from tfa_ext._core.errors import require
from tfa_ext._core.transitions import Bootstrapping

_USUAL = Bootstrapping()


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """`np.concatenate` would drop the padding between a record's fields."""
    raw = np.dtype((np.void, parts[0].dtype.itemsize))
    return np.concatenate([part.view(raw) for part in parts]).view(parts[0].dtype)


def close_abandoned(rows: np.ndarray) -> None:
    """Turns each abandoned row into a boundary row, in place. The newest row is not judged."""
    types, next_types = rows["step_type"], rows["next_step_type"]
    is_step = transitions.is_transition(types[:-1], next_types[:-1], types[1:])
    _make_boundaries(rows[:-1], ~is_step & (types[:-1] != LAST))


def count_unmarked_ends(rows: np.ndarray, bootstrapping: Bootstrapping) -> int:
    """How many episodes end without a boundary row. Refuses any whose return needs one."""
    types = rows["step_type"]
    lacks = transitions.lacks_final_observation(types[:-1], rows["next_step_type"][:-1], types[1:])
    is_needed = lacks & bootstrapping.applies(rows["discount"][:-1])
    require(not is_needed.any(), transitions.NO_FINAL_OBSERVATION)
    return int(np.count_nonzero(lacks))


def is_last_step(rows: np.ndarray) -> np.ndarray:
    return (rows["step_type"] != LAST) & (rows["next_step_type"] == LAST)


def closed(rows: np.ndarray, bootstrapping: Bootstrapping = _USUAL) -> np.ndarray:
    """A copy in which every stream ends with a boundary row.

    A newest row that ends its episode and needs no final observation is kept, and a row of
    boundaries is added for it. Any other newest row becomes the final observation.
    """
    is_kept = is_last_step(rows[-1]) & ~bootstrapping.applies(rows["discount"][-1])
    result = joined([rows, rows[-1:]] if is_kept.any() else [rows])
    chosen = np.zeros(result.shape, bool)
    chosen[len(rows) - 1], chosen[len(rows) :] = ~is_kept, True
    _make_boundaries(result, chosen)
    return result


def padded(rows: np.ndarray, count: int) -> np.ndarray:
    """With `count` boundary rows in front, so that a window can begin before the first step."""
    front = joined([rows[:1]] * max(count, 1))[:count]
    _make_boundaries(front, np.ones(front.shape, bool))
    return joined([front, rows]) if count else rows


def end_at(rows: np.ndarray, index: int) -> None:
    """Makes boundary rows of those from `index` on, in place, as if at a time limit there."""
    chosen = np.zeros(rows.shape, bool)
    chosen[index:] = True
    _make_boundaries(rows, chosen)


def _make_boundaries(rows: np.ndarray, chosen: np.ndarray) -> None:
    types, next_types = rows["step_type"], rows["next_step_type"]
    types[chosen], next_types[chosen] = LAST, FIRST
    next_types[:-1][chosen[1:] & (types[:-1] != LAST)] = LAST
