"""Arrays under D4RL's names: in a dict, an `.npz` or an HDF5 file."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.errors import InputError, require, suggestion
from tfa_ext._core.tensors import Nest
from tfa_ext.data import episodes
from tfa_ext.data.episodes import Recording

NAMES = {
    "observation": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminals",
    "truncated": "timeouts",
    "next_observation": "next_observations",
    "mask": "action_masks",
    "next_mask": "next_action_masks",
    "probability": "action_probabilities",
}
_REQUIRED = ("observation", "action", "reward", "terminated")


def read_npz(path: Path) -> Recording:
    try:
        require(zipfile.is_zipfile(path), f"'{path}' is no .npz file.")
        with np.load(path) as file:
            return read(file, path)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"'{path}' is no .npz of plain numbers: {error}.") from None


def read_hdf5(path: Path) -> Recording:
    import h5py

    require(h5py.is_hdf5(path), f"'{path}' is no HDF5 file.")
    try:
        with h5py.File(path) as file:
            return read(file, path)
    except (OSError, RuntimeError, KeyError) as error:
        raise InputError(f"'{path}' is damaged: {error!s:.200}") from None


def read(given: Mapping[str, Any], source: Any = "the arrays") -> Recording:
    """A nest is a dict or a tuple of arrays, or comes under keys such as `observations/goal`."""
    fields, unread = {}, set(given)
    for role, name in NAMES.items():
        keys = [key for key in given if str(key).lower().partition("/")[0] == name]
        if keys:
            fields[role] = _nest({key.partition("/")[2]: given[key] for key in keys}, name)
            unread -= set(keys)
    for name in (NAMES[role] for role in _REQUIRED if role not in fields):
        raise InputError(f"'{name}' is not in {source}.{suggestion(name, map(str, unread))}")
    lengths = {NAMES[k]: {len(x) for x in tf.nest.flatten(nest)} for k, nest in fields.items()}
    for name, each in lengths.items():
        require(
            each == lengths["rewards"] and len(each) == 1,
            f"'{name}' has {max(each):,} rows and 'rewards' has {min(lengths['rewards']):,}: "
            "every array needs one row for each step.",
        )
    require(min(lengths["rewards"]), f"There are no steps in {source}.")
    episodes.warn_of_unread(source, sorted(map(str, unread)))
    return episodes.grouped(
        fields, lambda role, row, entry: f"{source}, {NAMES[role]}, row {row}, column {entry}", None
    )


def write(fields: Mapping[str, Nest], file: IO[bytes]) -> None:
    flat = {
        "/".join([NAMES[role], *map(str, path)]): leaf
        for role, nest in fields.items()
        for path, leaf in paths_and_leaves(nest)
    }
    np.savez_compressed(file, **flat)


def paths_and_leaves(nest: Nest) -> list[tuple[tuple[Any, ...], Any]]:
    """In the order of `tf.nest.flatten`."""
    if not tf.nest.is_nested(nest):
        return [((), nest)]
    keys = sorted(nest) if isinstance(nest, Mapping) else range(len(nest))
    return [((key, *path), x) for key in keys for path, x in paths_and_leaves(nest[key])]


def _nest(parts: Mapping[str, Any], name: str) -> Nest:
    """From values by their paths. Keys that count from 0 make a tuple."""
    if list(parts) != [""]:
        heads = dict.fromkeys(path.partition("/")[0] for path in parts)
        require("" not in heads, f"'{name}' is given both whole and in parts.")
        split = [(*path.partition("/")[::2], x) for path, x in parts.items()]
        nest = {h: _nest({rest: x for k, rest, x in split if k == h}, name) for h in heads}
        counted = list(map(str, range(len(nest))))
        return tuple(nest[key] for key in counted) if set(nest) == set(counted) else nest
    value = parts[""]
    if isinstance(value, Mapping):
        return _nest({str(key): x for key, x in value.items()}, name)
    if isinstance(value, tuple):
        return tuple(_nest({"": x}, name) for x in value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"The rows of '{name}' differ in their shape.") from None
    require(
        array.ndim and array.dtype.kind in "biuf",
        f"'{name}' must hold numbers, a row for each step, not {array.dtype} {array.shape}.",
    )
    return array
