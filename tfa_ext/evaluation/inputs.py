"""Observations as a table with a column for each input, and the range that training saw of each."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.utils import nest_utils

from tfa_ext._core.constants import MASK_KEY
from tfa_ext._core.tensors import Nest, unwrapped
from tfa_ext.networks.sets import Sets

MOST_INPUTS = 256
_LEEWAY = 0.05  # Of a range's width: a sample's extremes lie a little inside the true ones.


class Inputs:
    """A mask is no input, and nor is a place in a set.

    Attributes:
      names: a dict's keys, with any entry's number; "input[0]" and so on for a bare array.
      is_whole: whether each is an integer or a bool.
    """

    def __init__(self, observation_spec: Nest, word: str = "input") -> None:
        spec = unwrapped(observation_spec)
        is_added = isinstance(spec, dict) and set(spec) == {"observation", MASK_KEY}
        leaves = nest_utils.flatten_with_tuple_paths(spec)
        self._kept = [(i, leaves[i][1]) for i in Sets(spec).others if MASK_KEY not in leaves[i][0]]
        self.count = sum(x.shape.num_elements() for _, x in self._kept)
        self.names, self.is_whole = list[str](), list[bool]()
        for i, leaf in self._kept if self.count <= MOST_INPUTS else ():
            name, size = "/".join(map(str, leaves[i][0][is_added:])), leaf.shape.num_elements()
            name = name or word
            self.names += [name] if size == 1 else [f"{name}[{j}]" for j in range(size)]
            self.is_whole += [not leaf.dtype.is_floating] * size

    def table(self, observation: Nest) -> np.ndarray:
        """[N, inputs], from any outer shape."""
        leaves = tf.nest.flatten(observation)
        parts = [np.reshape(leaves[i], (-1, x.shape.num_elements())) for i, x in self._kept]
        return np.concatenate(parts, 1, dtype=float)

    def with_table(self, observation: Nest, table: np.ndarray) -> Nest:
        """`observation`, [N], with those inputs and its own masks."""
        leaves, start = tf.nest.flatten(observation), 0
        for i, spec in self._kept:
            part, start = table[:, start:][:, : (size := math.prod(spec.shape))], start + size
            leaves[i] = part.reshape(-1, *spec.shape).astype(spec.dtype.as_numpy_dtype)
        return tf.nest.pack_sequence_as(observation, leaves)


class Ranges:
    """The lowest and highest value of each input. Past `MOST_INPUTS`, nothing is kept.

    Attributes:
      ends: [2, inputs], or None if they are not known.
    """

    def __init__(self, observation_spec: Nest) -> None:
        self._inputs = Inputs(observation_spec)
        count = len(self._inputs.names)
        self.ends: Any = np.array([[np.inf] * count, [-np.inf] * count]) if count else None

    def add(self, observation: Nest) -> None:
        if self.ends is not None:
            table = self._inputs.table(observation).T.copy()
            self.ends = np.array(
                [np.minimum(self.ends[0], table.min(1)), np.maximum(self.ends[1], table.max(1))]
            )

    def as_entries(self) -> dict[str, Any]:
        """For `result.json`."""
        if self.ends is None or not np.isfinite(self.ends).all():
            return {}
        return {"input_ranges": dict(zip(self._inputs.names, self.ends.T.tolist()))}


def is_outside(table: np.ndarray, ranges: Sequence[Sequence[float]]) -> np.ndarray:
    """[N, inputs], given the lowest and highest of each."""
    low, high = np.transpose(ranges)
    leeway = _LEEWAY * (high - low)
    return ~((low - leeway <= table) & (table <= high + leeway))
