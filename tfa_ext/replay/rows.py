"""A trajectory's rows as NumPy records, so that storing, sampling and feeding are each one copy."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.trajectory import Trajectory

from tfa_ext._core.errors import InputError, require
from tfa_ext._core.tensors import unwrapped

LOG_PROBABILITY = "log_probability"
_WORD = 4


class RowFormat:
    """One record holds one row, in its own dtypes, with each field starting on a 4-byte word.

    Attributes:
      fields: a `Trajectory` whose leaves are the names of the record's fields.
    """

    def __init__(self, spec: Trajectory) -> None:
        self.spec = Trajectory(*map(unwrapped, spec))
        self._specs = tf.nest.flatten(self.spec)
        self.fields = Trajectory(*map(_numbered, self.spec._fields, self.spec))
        self._names = tf.nest.flatten(self.fields)
        require(
            all(isinstance(s, tf.TensorSpec) and s.dtype != tf.string for s in self._specs),
            "A memory holds dense numbers only: encode text and sparse data in the environment.",
        )
        formats = [np.dtype((s.dtype.as_numpy_dtype, tuple(s.shape))) for s in self._specs]
        self._edges = np.cumsum([0, *(-(-each.itemsize // _WORD) for each in formats)]).tolist()
        self.words = self._edges[-1]
        offsets = [edge * _WORD for edge in self._edges[:-1]]
        self.dtype = np.dtype(
            {
                "names": self._names,
                "formats": formats,
                "offsets": offsets,
                "itemsize": self.words * _WORD,
            }
        )
        self.raw = np.dtype((np.void, self.dtype.itemsize))  # NumPy copies these much faster.
        self._has_plain_reward = "reward" in self._names and self.dtype["reward"].shape != (1,)
        self._floats = [n for n, spec in zip(self._names, self._specs) if spec.dtype.is_floating]
        self._has_other_floats = any(self.dtype[n].base != np.float32 for n in self._floats)
        self._float_words = np.flatnonzero(
            np.repeat([spec.dtype.is_floating for spec in self._specs], np.diff(self._edges))
        )

    def without_info(self, name: str) -> "RowFormat":
        info = {key: spec for key, spec in self.spec.policy_info.items() if key != name}
        return RowFormat(self.spec._replace(policy_info=info or ()))

    def pack(self, trajectory: Trajectory) -> np.ndarray:
        """Returns records with the trajectory's outer shape, after checking shapes and kinds."""
        try:
            tf.nest.assert_same_structure(trajectory, self.spec, check_types=False)
        except ValueError:
            raise InputError(f"Experience must have the structure {self.fields}.") from None
        outer = np.shape(trajectory.step_type)
        rows = np.zeros(outer, self.dtype)
        for name, leaf in zip(self._names, map(np.asarray, tf.nest.flatten(trajectory))):
            field = rows[name]
            require(
                leaf.shape == field.shape and np.can_cast(leaf.dtype, field.dtype, "same_kind"),
                f"Experience has {name} as {leaf.dtype} {leaf.shape}, "
                f"not {field.dtype} {field.shape}.",
            )
            field[...] = leaf
            if field.dtype.kind != "f" and leaf.dtype != field.dtype:
                require(
                    (field == leaf).all(), f"{field.dtype} cannot hold the experience's {name}."
                )
        return rows

    def unpack(self, rows: np.ndarray) -> Trajectory:
        return tf.nest.pack_sequence_as(self.spec, [rows[name] for name in self._names])

    def rewards(self, rows: np.ndarray) -> np.ndarray:
        """With a last axis for the objectives, if there are several."""
        if self._has_plain_reward:
            return rows["reward"]
        joined = np.stack(
            [rows[name].reshape(rows.shape) for name in tf.nest.flatten(self.fields.reward)], -1
        )
        return joined if joined.shape[-1] > 1 else joined[..., 0]

    def first_non_finite(self, rows: np.ndarray) -> str | None:
        """The name of a field that holds a NaN or an infinity, if any does."""
        if not self._has_other_floats:  # One pass over the float32 words of whole records.
            words = rows.view(self.raw).ravel().view(np.float32).reshape(-1, self.words)
            finite = np.isfinite(words.take(self._float_words, 1))
            if np.count_nonzero(finite) == finite.size:
                return None
        return next((name for name in self._floats if not np.isfinite(rows[name]).all()), None)

    def decode(self, words: tf.Tensor) -> Trajectory:
        """Reads records inside a graph, from int32 [..., self.words]."""
        outer, leaves = words.shape[:-1], []
        for spec, start, stop in zip(self._specs, self._edges, self._edges[1:]):
            part, dtype = words[..., start:stop], _bits_of(spec.dtype)
            if dtype.size > _WORD:
                part = tf.reshape(part, [*outer, -1, dtype.size // _WORD])
            part = tf.bitcast(part, dtype)
            if dtype.size < _WORD:
                part = tf.reshape(part, [*outer, -1])[..., : spec.shape.num_elements()]
            leaves.append(tf.cast(tf.reshape(part, outer + spec.shape), spec.dtype))
        return tf.nest.pack_sequence_as(self.spec, leaves)

    def encode(self, trajectory: Trajectory) -> tf.Tensor:
        """The inverse of `decode`."""
        outer, parts = trajectory.step_type.shape, []
        for leaf, start, stop in zip(tf.nest.flatten(trajectory), self._edges, self._edges[1:]):
            part = tf.reshape(tf.cast(leaf, _bits_of(leaf.dtype)), [*outer, -1])
            if part.dtype.size < _WORD:
                spare = (stop - start) * _WORD // part.dtype.size - part.shape[-1]
                part = tf.pad(part, [[0, 0]] * len(outer) + [[0, spare]])
                part = tf.reshape(part, [*outer, stop - start, -1])
            parts.append(tf.reshape(tf.bitcast(part, tf.int32), [*outer, stop - start]))
        return tf.concat(parts, -1)


def _numbered(name: str, nest: Any) -> Any:
    if not tf.nest.is_nested(nest):
        return name
    return tf.nest.pack_sequence_as(
        nest, [f"{name}_{i}" for i in range(len(tf.nest.flatten(nest)))]
    )


def _bits_of(dtype: tf.DType) -> tf.DType:
    return tf.uint8 if dtype == tf.bool else dtype
