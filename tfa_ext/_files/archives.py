"""Nests of plain data and arrays as a zip file of JSON and `.npy`, which any Python can read.

Only a value of some other type, which can come from a user's part alone, is pickled.
"""

import itertools
import json
import math
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfa_ext._files.replay_pieces import Pieces, StoredPieces

_CHUNK = 2**22


class Bulk(np.ndarray):
    """Marks a vector that is too large to hold twice. It is read back as a `StoredBulk`."""


class StoredBulk:
    """A vector that stays in its file until `copy_into` takes it."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self._name = archive, name
        with archive.open(name) as member:
            self._length = _read_header(member)

    def __len__(self) -> int:
        return self._length

    def read_into(self, destination: np.ndarray) -> None:
        assert len(destination) == self._length
        target = destination.view(np.uint8).data
        with self._archive.open(self._name) as member:
            _read_header(member)
            for start in range(0, len(target), _CHUNK):
                target[start : start + _CHUNK] = member.read(_CHUNK)


def copy_into(destination: np.ndarray, source: Any) -> None:
    if isinstance(source, StoredBulk | Pieces | StoredPieces):
        source.read_into(destination)
    else:
        destination[...] = source


def write(archive: zipfile.ZipFile, name: str, nest: Any, beside: Path) -> list[str]:
    """Adds `name`.json, and the arrays that it refers to under `name`/.

    `Pieces` go into the folder `beside`. It returns their names.
    """
    numbers, pieces = itertools.count(), []

    def member(kind: str, suffix: str, save: Any) -> dict[str, str]:
        path = f"{name}/{next(numbers)}.{suffix}"
        with archive.open(path, "w", force_zip64=True) as file:
            save(file)
        return {kind: path}

    def encode(value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return list(map(encode, value))
        if kind is tuple:
            return {"tuple": list(map(encode, value))}
        if kind is dict:
            return {"dict": [[encode(key), encode(entry)] for key, entry in value.items()]}
        if kind is float:
            return {"float": str(value)}
        if isinstance(value, np.integer | np.floating | np.bool_):
            return {"scalar": [value.dtype.name, encode(value.item())]}
        if kind in (np.ndarray, Bulk) and not value.dtype.hasobject:
            tag = "bulk" if kind is Bulk else "array"
            return member(tag, "npy", lambda file: np.save(file, np.asarray(value), False))
        if kind is Pieces:
            value.write(beside)
            pieces.extend(value.names)
            return {"pieces": value.names}
        if kind is bytes:
            return member("bytes", "bin", lambda file: file.write(value))
        return member("pickle", "pickle", lambda file: pickle.dump(value, file))

    archive.writestr(f"{name}.json", json.dumps(encode(nest)))
    return pieces


def read(archive: zipfile.ZipFile, name: str, beside: Path) -> Any:
    """The inverse of `write`. The archive must stay open for as long as any bulk is unread."""

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(decode, value)) if isinstance(value, list) else value
        ((tag, content),) = value.items()
        match tag:
            case "tuple":
                return tuple(map(decode, content))
            case "dict":
                return {decode(key): decode(entry) for key, entry in content}
            case "float":
                return float(content)
            case "scalar":
                return np.dtype(content[0]).type(decode(content[1]))
            case "bulk":
                return StoredBulk(archive, content)
            case "pieces":
                return StoredPieces(beside, content)
            case "bytes":
                return archive.read(content)
        with archive.open(content) as file:
            return np.lib.format.read_array(file) if tag == "array" else pickle.load(file)

    return decode(json.loads(archive.read(f"{name}.json")))


def _read_header(file: IO[bytes]) -> int:
    np.lib.format.read_magic(file)
    return np.lib.format.read_array_header_1_0(file)[0][0]
