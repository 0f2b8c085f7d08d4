"""The files of TF-Agents' `TFRecordObserver`: a `Trajectory` row in each record, beside a spec."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.trajectory import Trajectory
from tf_agents.utils import example_encoding_dataset, nest_utils

from tfa_ext._core.constants import FIRST, LAST, UNRECORDED
from tfa_ext._core.errors import InputError, require
from tfa_ext._core.tensors import Nest
from tfa_ext.data import episodes
from tfa_ext.data.episodes import Recording
from tfa_ext.data.piles import Pile

_ROWS_AT_ONCE = 2048
_FIELDS = {"mask": "observation", "probability": "policy_info"}


def spec_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.spec")


def read(path: Path) -> Recording:
    try:
        spec = example_encoding_dataset.parse_encoded_spec_from_file(str(spec_file(path)))
        require(
            getattr(spec, "_fields", ()) == Trajectory._fields,
            f"'{path}' holds no trajectories: give the observer the policy's trajectory_spec.",
        )
        spec = Trajectory(*spec)
        rows, boundaries = _parsed(path, spec)
    except (StopIteration, DecodeError):
        raise InputError(f"'{spec_file(path)}' is damaged.") from None
    except tf.errors.OpError as error:
        reason = error.message.rpartition("}} ")[2].partition("[Op:")[0].strip()
        raise InputError(f"'{path}' is damaged, or has compressed images: {reason:.200}") from None
    types = rows["step_type"]
    is_step, following = types != LAST, np.append(types[1:], np.int8(FIRST))
    require(is_step.any(), f"There are no steps in '{path}'.")
    is_last, discount = rows["next_step_type"] == LAST, rows["discount"][:, np.newaxis]
    is_end = is_last | (following == FIRST)[is_step] | (following == LAST)[is_step]

    def place(role: str, step: int, entry: int) -> str:
        field, number = role.removeprefix("next_"), np.flatnonzero(is_step)[step]
        return f"{path}, record {number + (role != field)}, {_FIELDS.get(field, field)}[{entry}]"

    episodes.refuse_where(
        (discount != 1) & ~((discount == 0) & is_last[:, np.newaxis]),
        discount,
        lambda step, _: place("discount", step, 0),
        "is neither 1 nor, at an episode's end, 0",
    )
    has_final = following[is_step][is_end] == LAST
    is_final = np.append(False, is_step[:-1])[~is_step]  # Other boundary rows only pad.
    which = np.flatnonzero(is_final)[np.cumsum(has_final) - 1] if is_final.any() else None
    finals = {} if which is None else {"observation": episodes.taken(boundaries, which)}
    steps = {role: rows[role] for role in ("observation", "action", "reward")}
    if probabilities := rows["log_probability"]:
        total = episodes.flat_rows(probabilities).sum(1)
        steps |= {"probability": np.exp(total)} if (total < UNRECORDED / 2).all() else {}
    specs = {role: getattr(spec, role) for role in ("observation", "action", "reward")}
    ends, terminated = np.flatnonzero(is_end) + 1, discount[is_end, 0] == 0
    return Recording(steps, ends, terminated, finals, has_final, place, specs)


def write(rows: Trajectory, spec: Trajectory, path: Path) -> None:
    """As the observer does, which fails under NumPy 2. Its format has bytes for bools."""

    def storable(spec: tf.TensorSpec) -> tf.TensorSpec:
        is_bool = spec.dtype == tf.bool
        return tensor_spec.BoundedTensorSpec(spec.shape, tf.int8, 0, 1) if is_bool else spec

    spec = tf.nest.map_structure(storable, spec)
    leaves = [
        np.asarray(leaf, each.dtype.as_numpy_dtype)
        for leaf, each in zip(tf.nest.flatten(rows), tf.nest.flatten(spec))
    ]
    names = [name for name, _ in nest_utils.flatten_with_joined_paths(spec)]
    example_encoding_dataset.encode_spec_to_file(str(spec_file(path)), spec)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in zip(*leaves):
            features = tf.train.Features(feature=dict(zip(names, map(_feature, row))))
            writer.write(tf.train.Example(features=features).SerializeToString())


def _feature(value: np.ndarray) -> tf.train.Feature:
    if value.dtype in (np.float32, np.int64):
        kind = "float_list" if value.dtype == np.float32 else "int64_list"
        return tf.train.Feature(**{kind: {"value": value.ravel().tolist()}})
    return tf.train.Feature(bytes_list={"value": [value.tobytes()]})


def _parsed(path: Path, spec: Trajectory) -> tuple[dict[str, Nest], Nest]:
    """The fields of the steps, with every row's `step_type`, and the boundary rows' observations.

    The stock decoder would take each record by itself, which is far slower.
    """
    paths = nest_utils.flatten_with_joined_paths(spec)
    names = tf.nest.pack_sequence_as(spec, [name for name, _ in paths])._asdict()
    probabilities = [name for name, _ in paths if name.startswith("policy_info/log_probability")]
    names |= {"policy_info": (), "log_probability": probabilities}
    specs = {name: dict(paths)[name] for name in tf.nest.flatten(names)}
    plain = (tf.float32, tf.int64)
    features = {
        name: tf.io.FixedLenFeature(*((x.shape, x.dtype) if x.dtype in plain else ([], tf.string)))
        for name, x in specs.items()
    }
    piles = {name: Pile() for name in specs}
    boundaries = {name: Pile() for name in tf.nest.flatten(names["observation"])}
    count = 0
    for records in tf.data.TFRecordDataset(str(path), buffer_size=2**20).batch(_ROWS_AT_ONCE):
        values = {}
        for name, value in tf.io.parse_example(records, features).items():
            each = specs[name]
            value = value if each.dtype in plain else tf.io.decode_raw(value, each.dtype)
            value = value.numpy().reshape(len(records), *each.shape)
            values[name] = (
                value.astype(np.int8) if name in ("step_type", "next_step_type") else value
            )
        is_step, count = values["step_type"] != LAST, count + len(records)
        for name, value in values.items():
            piles[name].add(value if name == "step_type" else value[is_step])
        for name, pile in boundaries.items():
            pile.add(values[name][~is_step])
    require(count, f"There are no steps in '{path}'.")
    return (
        tf.nest.map_structure(lambda name: piles[name].take(), names),
        tf.nest.map_structure(lambda name: boundaries[name].take(), names["observation"]),
    )
