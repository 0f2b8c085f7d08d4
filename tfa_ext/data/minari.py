"""Minari datasets in their usual HDF5 form. Masks and probabilities travel in the infos."""

import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf
from PIL import Image
from tf_agents.specs import tensor_spec

from tfa_ext._core.constants import MASK_KEY
from tfa_ext._core.errors import InputError, require
from tfa_ext._core.tensors import Nest
from tfa_ext.data import episodes
from tfa_ext.data.arrays import paths_and_leaves
from tfa_ext.data.episodes import Recording
from tfa_ext.data.piles import Pile
from tfa_ext.networks.encoding import category_count

_METADATA, _MAIN = "metadata.json", "main_data.hdf5"
_VERSION, _CACHE_BYTES = "0.5.3", 2**19
_VERSION_FOR_IMAGES = "0.5.4"  # Earlier ones take every image for a JPEG.
# The infos have an entry for the reset, and then one for each step.
_PATHS = {
    "observation": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminations",
    "truncated": "truncations",
    "mask": f"infos/{MASK_KEY}",
    "probability": "infos/action_probability",
}


def folder_of(path: Path) -> Path | None:
    """The folder with the metadata, given the dataset's own, that one, or its main file."""
    candidates = [path.parent] if path.name == _MAIN else [path / "data", path]
    return next((folder for folder in candidates if (folder / _METADATA).is_file()), None)


def with_version(path: Path) -> Path:
    """Minari lists no dataset of a folder in which one has another form of id."""
    require(
        re.fullmatch(r"[-\w]+", path.name),
        f"A Minari dataset's name has only letters, digits, - and _, unlike '{path.name}'.",
    )
    return path if re.search(r".-v\d+$", path.name) else path.with_name(f"{path.name}-v0")


def id_of(path: Path) -> str:
    """Inside Minari's own folder of datasets, the folders above a dataset are part of its id."""
    home = os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari/datasets"
    path, home = path.resolve(), Path(home).resolve()
    return path.relative_to(home).as_posix() if path.is_relative_to(home) else path.name


def read(folder: Path) -> Recording:
    try:
        metadata = json.loads((folder / _METADATA).read_bytes())
        require(
            metadata.get("data_format", "hdf5") == "hdf5",
            f"'{folder}' is in Minari's {metadata.get('data_format')} format: save it as hdf5.",
        )
        spaces = {role: metadata.get(f"{role}_space") for role in ("observation", "action")}
        specs = {role: _spec(json.loads(space)) for role, space in spaces.items() if space}
        with h5py.File(folder / _MAIN) as file:
            cache = file.id.get_mdc_config()  # It would keep every episode's headers, read once.
            cache.set_initial_size = True
            cache.min_size = cache.initial_size = cache.max_size = _CACHE_BYTES
            file.id.set_mdc_config(cache)
            return _read_episodes(file, folder, specs)
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, OSError) as error:
        raise InputError(f"'{folder}' is no whole Minari dataset: {error!r:.200}") from None


def write(recording: Recording, folder: Path, name: str) -> None:
    (folder := folder / "data").mkdir()
    steps, ends = recording.steps, recording.ends
    with h5py.File(folder / _MAIN, "w", track_order=True) as file:
        for i, (start, end) in enumerate(zip([0, *ends], ends)):
            values = episodes.taken(steps, slice(start, end))
            for role, final in episodes.taken(recording.finals, [i]).items():
                values[role] = tf.nest.map_structure(
                    lambda *x: np.concatenate(x), values[role], final
                )
            if "probability" in values:
                values["probability"] = np.append(np.float32(1), values["probability"])
            is_last, is_true_end = np.arange(start, end) == end - 1, recording.terminated[i]
            values |= {"terminated": is_last & is_true_end, "truncated": is_last & ~is_true_end}
            group = file.create_group(f"episode_{i}")
            group.attrs.update({"id": i, "total_steps": end - start})
            for role, nest in values.items():
                for path, leaf in paths_and_leaves(nest):
                    group[_path_of(role, path)] = leaf
    specs = tf.nest.flatten([recording.specs[role] for role in ("observation", "action")])
    has_images = any(spec.dtype == tf.uint8 and spec.shape.rank in (2, 3) for spec in specs)
    version = _VERSION_FOR_IMAGES if has_images else _VERSION
    metadata = {"dataset_id": name, "data_format": "hdf5", "minari_version": version}
    metadata |= {
        f"{x}_space": json.dumps(_space(recording.specs[x], x)) for x in ("observation", "action")
    }
    counts = {"total_episodes": len(ends), "total_steps": int(ends[-1]), "jpeg_encoding": False}
    (folder / _METADATA).write_text(json.dumps(metadata | counts), "utf-8")


def _read_episodes(file: h5py.File, folder: Path, specs: dict[str, Nest]) -> Recording:
    names = sorted(file, key=lambda name: int(name.removeprefix("episode_")))
    require(names, f"There are no episodes in '{folder}'.")
    layout = {role: _layout(file[names[0]][x]) for role, x in _PATHS.items() if x in file[names[0]]}
    layout.pop("truncated", None)
    if isinstance(layout["observation"], dict) and MASK_KEY in layout["observation"]:
        layout.pop("mask", None)
    jpegs = {
        path
        for path, spec in zip(
            *map(tf.nest.flatten, (layout["observation"], specs.get("observation", ())))
        )
        if spec.dtype == tf.uint8 and spec.shape != file[names[0]][path].shape[1:]
    }
    paths = [(role, path) for role, nest in layout.items() for path in tf.nest.flatten(nest)]
    piles = {path: (Pile(), Pile()) for _, path in paths}  # Of the steps, and of the finals.
    lengths = np.zeros(len(names), np.int64)
    for i, name in enumerate(names):
        group = h5py.h5g.open(file.id, name.encode())  # The usual wrappers take most of the time.
        values = {path: _array(group, path, path in jpegs) for _, path in paths}
        lengths[i] = length = len(values[layout["terminated"]])
        require(length, f"{folder}, {name} has no step.")
        for role, path in paths:
            is_state, is_late = role in episodes.STATE_ROLES, role == "probability"
            if len(values[path]) != length + is_state + is_late:
                raise InputError(f"{folder}, {name}: {path} has the wrong length.")
            piles[path][0].add(values[path][is_late : length + is_late])
            if is_state:
                piles[path][1].add(values[path][length:])
    states = {role: nest for role, nest in layout.items() if role in episodes.STATE_ROLES}
    steps = tf.nest.map_structure(lambda path: piles[path][0].take(), layout)
    finals = tf.nest.map_structure(lambda path: piles[path][1].take(), states)
    ends = np.cumsum(lengths)

    def place(role: str, step: int, entry: int) -> str:
        i, is_next = np.searchsorted(ends, step, "right"), role.startswith("next_")
        path, row = _PATHS[role.removeprefix("next_")], step - ends[i] + lengths[i] + is_next
        return f"{folder}, {names[i]}/{path}, row {row}, column {entry}"

    is_last = np.zeros(ends[-1], bool)
    is_last[ends - 1] = True
    recording = episodes.grouped(steps, place, is_last)
    recording.finals, recording.has_final, recording.specs = finals, np.ones(len(ends), bool), specs
    return recording


def _array(group: Any, path: str, is_jpeg: bool) -> np.ndarray:
    stored = h5py.h5d.open(group, path.encode())
    if is_jpeg:
        return np.stack([np.array(Image.open(io.BytesIO(x))) for x in h5py.Dataset(stored)[()]])
    array = np.empty(stored.shape, stored.dtype)
    stored.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
    return array


def _layout(node: Any) -> Nest:
    """The paths inside an episode, in the structure of the values."""
    if isinstance(node, h5py.Dataset):
        return node.name.split("/", 2)[2]
    if all(key.startswith("_index_") for key in node):
        return tuple(_layout(node[f"_index_{i}"]) for i in range(len(node)))
    return {key: _layout(child) for key, child in node.items()}


def _path_of(role: str, path: tuple[Any, ...]) -> str:
    return "/".join([_PATHS[role], *(f"_index_{x}" if isinstance(x, int) else x for x in path)])


def _spec(space: Mapping[str, Any]) -> Nest:
    kind = space["type"]
    if kind == "Dict":
        return {key: _spec(part) for key, part in space["subspaces"].items()}
    if kind == "Tuple":
        return tuple(map(_spec, space["subspaces"]))
    if kind == "MultiBinary":
        return tensor_spec.BoundedTensorSpec(np.atleast_1d(space["n"]), tf.int8, 0, 1)
    if kind in ("Discrete", "MultiDiscrete"):
        counts = np.array(space["n" if kind == "Discrete" else "nvec"])
        low = np.array(space.get("start", 0))
        return tensor_spec.BoundedTensorSpec(counts.shape, space["dtype"], low, low + counts - 1)
    require(kind == "Box", f"A {kind} space has no fixed shape, so it cannot be read.")
    if space["dtype"] == "bool":
        return tf.TensorSpec(space["shape"], tf.bool)
    bounds = (np.array(space[name], space["dtype"]) for name in ("low", "high"))
    return tensor_spec.BoundedTensorSpec(space["shape"], space["dtype"], *bounds)


def _space(spec: Nest, role: str) -> dict[str, Any]:
    """Bounded whole numbers are discrete if they are actions, or observed as categories or bits."""
    if isinstance(spec, Mapping):
        return {
            "type": "Dict",
            "subspaces": {key: _space(part, role) for key, part in spec.items()},
        }
    if tf.nest.is_nested(spec):
        return {"type": "Tuple", "subspaces": [_space(part, role) for part in spec]}
    limits = (0, 1) if spec.dtype == tf.bool else (spec.dtype.min, spec.dtype.max)
    low, high = (
        np.broadcast_to(getattr(spec, name, limit), spec.shape).tolist()
        for name, limit in zip(("minimum", "maximum"), limits)
    )
    shape, counts = spec.shape.as_list(), (np.array(high, object) - low + 1)
    if spec.dtype.is_integer and hasattr(spec, "maximum"):
        if not shape and (spec.dtype == tf.int64 or role == "action"):
            return {"type": "Discrete", "dtype": "int64", "start": low, "n": counts}
        if shape and spec.dtype == tf.int8 and not np.any(low) and np.all(counts == 2):
            return {"type": "MultiBinary", "n": shape if shape[1:] else shape[0]}
        if shape and (role == "action" or (spec.dtype == tf.int64 and category_count(spec))):
            counted = {"nvec": counts.tolist(), "start": low}
            return {"type": "MultiDiscrete", "dtype": spec.dtype.name, **counted}
    return {"type": "Box", "dtype": spec.dtype.name, "shape": shape, "low": low, "high": high}
