"""The interface of a memory, and the ring buffer behind those that live in this process."""

import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from tfa_ext._core.constants import LAST
from tfa_ext._core.errors import require
from tfa_ext._core.limits import require_room
from tfa_ext._core.transitions import is_transition
from tfa_ext._files import replay_pieces
from tfa_ext._files.archives import Bulk, copy_into
from tfa_ext.replay import streams
from tfa_ext.replay.rows import RowFormat

Unit = Literal["timesteps", "episodes", "rows"]
_SHORTEST_PADDED = 16


class Window(NamedTuple):
    """The rows that an agent wants in each sample: `length`, or any number if that is None.

    The first `burn_in` are not trained on. Of those, the first `history` only supply frames.
    """

    length: int | None
    burn_in: int = 0
    history: int = 0


class Sample(NamedTuple):
    """The batches for one compiled call."""

    rows: np.ndarray  # Records, [batches, B, T + 1].
    weights: np.ndarray | None = None  # Importance weights, float32 [batches, B].
    keys: np.ndarray | None = None  # For `update_priorities`, [batches, B].
    places: Any = None  # For `episodes_of`.


class Memory:
    """Stores rows as drivers produce them, boundary rows included, and samples windows of them.

    A subclass implements `build`, `add`, `sample`, `get_state` and `set_state`. Rows are NumPy
    records, with fields such as `step_type`, `reward` and `discount`.

    Attributes:
      looks_up_episodes: whether it has `episodes_of`, as transforms need.
      wants_errors: whether `update_priorities` should be called after each update.
      capacity: how many rows it keeps, unless it is on-policy.
      is_on_policy: whether batches end at the newest row, so that `sample` reads `upcoming`.
    """

    looks_up_episodes = False
    wants_errors = False
    is_on_policy = False
    capacity = sys.maxsize

    def build(self, row_format: RowFormat, window: Window, unit: Unit, seed: int) -> None:
        """Prepares for batches whose size is counted in `unit`, or refuses to."""
        raise NotImplementedError

    def add(self, rows: np.ndarray, is_new_source: bool = False) -> None:
        """Takes records, [T, B]: T more rows from each of B environments."""
        raise NotImplementedError

    def sample(self, size: int, batches: int, upcoming: np.ndarray | None) -> Sample | None:
        """Returns None while too little is stored.

        `upcoming`, [B], is the row after the newest. Its observation and state are known, and its
        action has been drawn, but it has not been played.
        """
        raise NotImplementedError

    def update_priorities(self, keys: np.ndarray, errors: np.ndarray) -> None:
        raise NotImplementedError

    def episodes_of(self, sample: Sample) -> Any:
        """The `Episodes` of the windows in the sample that was just drawn."""
        raise NotImplementedError

    def open(self, folder: Path | None = None) -> None:
        """Called before a run in `folder` begins or resumes."""

    def close(self) -> None:
        """Called when it ends."""

    def shortage(self) -> str:
        """What to add to the message that too little is stored."""
        return ""

    def metrics(self) -> dict[str, float]:
        """Scalars to log."""
        return {}

    def schedules(self) -> list[Any]:
        """Its options that may be schedules."""
        return []

    def get_state(self) -> dict[str, Any]:
        raise NotImplementedError

    def set_state(self, state: dict[str, Any]) -> None:
        raise NotImplementedError


class Ring(Memory):
    """Row number n is kept at n % capacity, and its environment's next row is `stride` further.

    Where a stream breaks off, it is closed with a boundary row whose stride is 0, so that no window
    runs on into unrelated data.
    """

    _bytes_beside_a_row = 4

    def __init__(self, capacity: int) -> None:
        require(capacity >= 2, f"A memory's capacity must be at least 2 rows, not {capacity}.")
        self.capacity = capacity

    def build(self, row_format: RowFormat, window: Window, unit: Unit, seed: int) -> None:
        require(not hasattr(self, "_rows"), "This memory is in use: make a new one.")
        require(
            window.length is None or unit == "timesteps",
            f"This agent trains on windows of {window.length} rows: use unit='timesteps'.",
        )
        self._format, self._window, self._unit = row_format, window, unit
        self._random = np.random.default_rng(seed)
        self._count = 0  # Rows ever added.
        self._forgotten = 0  # Rows that were already overwritten when the ring last grew.
        self._width, self._width_since = 0, 0  # The present B, and the first row that had it.
        self._piece_names, self._settled = replay_pieces.PieceNames(), 0  # Rows saved for good.
        self._allocate(self.capacity)

    def add(self, rows: np.ndarray, is_new_source: bool = False) -> None:
        if self._count and (is_new_source or rows.shape[1] != self._width):
            self._close()
        elif self._count:
            newest = self._places(self._count - self._width, self._width)
            if self._next_types[newest].tobytes() != rows["step_type"][0].tobytes():
                tails = np.arange(self._count - self._width, self._count)
                types = self._types[newest], self._next_types[newest], rows["step_type"][0]
                self._cut(tails[~is_transition(*types)])
        self._append(rows)

    def get_state(self) -> dict[str, Any]:
        used = min(self._count, self.capacity)
        rows: Any = self._raw[:used].view(np.uint8)
        if self.is_on_policy or len(rows) < replay_pieces.FEWEST_PIECES * replay_pieces.PIECE_BYTES:
            rows = rows.view(Bulk)
        else:
            changed = np.array([self._settled, self._count, self.capacity]) * self._raw.itemsize
            self._piece_names.forget(*changed.tolist())
            rows = self._piece_names.pieces_of(rows)
            self._settled = max(self._count - 2 * self._width, 0)  # `_cut` reaches no further back.
        return {
            "rows": rows,
            "strides": self._strides[:used].view(Bulk),
            "sizes": [self.capacity, self._count, self._width, self._width_since, self._forgotten],
            "random": self._random.bit_generator.state,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        capacity, self._count, self._width, self._width_since, self._forgotten = state["sizes"]
        if capacity != self.capacity:
            self._allocate(capacity)
        used, self._piece_names, self._settled = (
            len(state["strides"]),
            replay_pieces.PieceNames(),
            0,
        )
        copy_into(self._raw[:used].view(np.uint8), state["rows"])
        copy_into(self._strides[:used], state["strides"])
        self._random.bit_generator.state = state["random"]

    @property
    def _oldest(self) -> int:
        return max(self._count - self.capacity, self._forgotten)

    def _allocate(self, capacity: int) -> None:
        size = capacity * (self._format.dtype.itemsize + self._bytes_beside_a_row)
        fix = "lower the batch size" if self.is_on_policy else "lower its capacity"
        require_room(size, f"A memory of {capacity:,} rows", fix)
        self.capacity, self._rows = capacity, np.zeros(capacity, self._format.dtype)
        self._raw, self._strides = self._rows.view(self._format.raw), np.zeros(capacity, np.int32)
        self._types, self._next_types = self._rows["step_type"], self._rows["next_step_type"]

    def _places(self, first: int, size: int) -> Any:
        start = first % self.capacity
        if start + size <= self.capacity:
            return slice(start, start + size)
        return np.arange(start, start + size) % self.capacity

    def _take(self, numbers: np.ndarray, field: str | None = None) -> np.ndarray:
        if field:
            return self._rows[field][numbers % self.capacity]
        return self._raw.take(numbers % self.capacity).view(self._format.dtype)

    def _append(self, rows: np.ndarray) -> None:
        width, size = rows.shape[1], rows.size
        if width != self._width:
            require(2 * width <= self.capacity, f"capacity is too small for {width} environments.")
            self._width, self._width_since = width, self._count
        kept = min(size, self.capacity)
        places = self._places(self._count + size - kept, kept)
        self._raw[places] = rows.view(self._format.raw).reshape(-1)[size - kept :]
        self._strides[places] = width
        self._count += size

    def _close(self) -> None:
        tails = np.arange(self._count - self._width, self._count)
        ending = streams.closed(self._take(tails)[np.newaxis])
        self._cut(tails[ending[0]["step_type"] == LAST])
        if len(ending) > 1:
            self._append(ending[1:])
            self._cut(tails + self._width)

    def _cut(self, tails: np.ndarray) -> None:
        """Makes boundary rows of these, which are among the newest of each stream."""
        for tail in tails.tolist():
            has_earlier = tail - self._width >= max(self._oldest, self._width_since)
            places = np.array([tail - self._width, tail][not has_earlier :]) % self.capacity
            rows = self._raw[places].view(self._format.dtype)
            streams.end_at(rows, len(rows) - 1)
            self._raw[places], self._strides[places[-1]] = rows.view(self._format.raw), 0

    def _final_steps(self) -> np.ndarray:
        """The row of the last step of each episode whose following row is in, oldest first."""
        numbers = np.arange(self._oldest, self._count)
        places = numbers % self.capacity
        is_final = (self._next_types[places] == LAST) & (self._types[places] != LAST)
        return numbers[is_final & (numbers + self._strides[places] < self._count)]

    def _episodes(self, final_steps: np.ndarray) -> np.ndarray:
        """Those episodes, a row each, padded to one size by repeating their boundary rows."""
        episodes = [self._episode(final) for final in final_steps]
        length, history = padded_length(max(map(len, episodes)) - 1) + 1, self._window.history
        rows = self._take(
            np.stack([np.pad(x, (history, length - len(x)), "edge") for x in episodes])
        )
        for padded, episode in zip(rows, episodes):
            # It may have been the next episode's first.
            streams.end_at(padded, history + len(episode) - 1)
        return rows

    def _episode(self, final: int) -> np.ndarray:
        stride = self._strides[final % self.capacity]
        numbers = np.arange(final, self._oldest - 1, -stride)
        places = numbers % self.capacity
        is_foreign = (self._types[places] == LAST) | (self._strides[places] != stride)
        is_foreign[1:] |= self._next_types[places[1:]] == LAST
        length = int(np.argmax(is_foreign)) if is_foreign.any() else len(numbers)
        return np.append(numbers[:length][::-1], final + stride)


def padded_length(steps: int) -> int:
    """Each new shape costs a compilation, so lengths are rounded up to a power of two."""
    return max(_SHORTEST_PADDED, 1 << (steps - 1).bit_length())
