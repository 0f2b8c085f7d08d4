"""A large vector of bytes as files that checkpoints share, so that only what changed is written."""

import functools
import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfa_ext._files.filesystem import write_atomically

PIECE_BYTES = 2**23
FEWEST_PIECES = 8  # A smaller vector is written whole.


class Pieces(NamedTuple):
    """A name is the hash of that piece's bytes."""

    vector: np.ndarray
    names: list[str]

    def write(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for name, piece in zip(self.names, _split(self.vector), strict=True):
            if not (path := folder / f"{name}.npy").exists():
                write_atomically(path, functools.partial(np.save, arr=piece))

    def read_into(self, destination: np.ndarray) -> None:
        destination[...] = self.vector


class StoredPieces(NamedTuple):
    folder: Path
    names: list[str]

    def read_into(self, destination: np.ndarray) -> None:
        start = 0
        for name in self.names:
            piece = np.load(self.folder / f"{name}.npy")
            destination[start : start + len(piece)], start = piece, start + len(piece)
        assert start == len(destination)


class PieceNames:
    """Remembers the names of a ring's pieces, and hashes only those that have been written to."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}

    def forget(self, start: int, stop: int, size: int) -> None:
        """The bytes from `start` to `stop` have changed, in a ring of `size`."""
        first, count = start % size, min(stop - start, size)
        for low, high in ((first, min(first + count, size)), (0, first + count - size)):
            for i in range(low // PIECE_BYTES, -(-high // PIECE_BYTES)):
                self._names.pop(i, None)

    def pieces_of(self, vector: np.ndarray) -> Pieces:
        parts = _split(vector)
        self._names |= {i: _name(x) for i, x in enumerate(parts) if i not in self._names}
        return Pieces(vector, [self._names[i] for i in range(len(parts))])


def damaged(folder: Path, names: Collection[str]) -> list[Path]:
    def is_sound(path: Path) -> bool:
        try:
            return _name(np.load(path)) == path.stem
        except (OSError, ValueError, EOFError):
            return False

    return [path for name in set(names) if not is_sound(path := folder / f"{name}.npy")]


def _split(vector: np.ndarray) -> list[np.ndarray]:
    return [vector[start : start + PIECE_BYTES] for start in range(0, len(vector), PIECE_BYTES)]


def _name(piece: np.ndarray) -> str:
    return hashlib.sha1(piece.data, usedforsecurity=False).hexdigest()
