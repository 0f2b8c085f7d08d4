"""Stacks an episode's latest observations, so that memories need keep each only once."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfa_ext._core.constants import FIRST, LAST
from tfa_ext._core.tensors import Nest, dimensions, where_rows


class FrameStack:
    """Gives every leaf a first axis of `count` frames, the oldest first (Mnih et al., 2015).

    An episode's first frame stands in for those before it, as in Gymnasium's
    `FrameStackObservation`.

    Attributes:
      spec: of a stack.
      state_spec: of what a policy carries. Zeros stand for an episode's start.
    """

    def __init__(self, count: int, frame_spec: Nest) -> None:
        def stacked(spec: tf.TensorSpec) -> tf.TensorSpec:
            shape = [count, *spec.shape]
            if not hasattr(spec, "maximum"):
                return tf.TensorSpec(shape, spec.dtype)
            bounds = (
                np.broadcast_to(x, shape) if x.ndim else x for x in (spec.minimum, spec.maximum)
            )
            return tensor_spec.BoundedTensorSpec(shape, spec.dtype, *bounds)

        self._count, self.spec = count, tf.nest.map_structure(stacked, frame_spec)
        earlier = [
            tf.TensorSpec([count - 1, *x.shape], x.dtype) for x in tf.nest.flatten(frame_spec)
        ]
        self.state_spec = {"begun": tf.TensorSpec([]), "earlier": tuple(earlier)}

    def advance(self, frame: Nest, step_type: tf.Tensor, state: Nest) -> tuple[Nest, Nest]:
        """One step of a batch, [B]. Returns its stacks and the next state."""
        newest = [leaf[:, tf.newaxis] for leaf in tf.nest.flatten(frame)]
        if state:
            is_start = tf.equal(step_type, FIRST) | tf.equal(state["begun"], 0)
            earlier = where_rows(is_start, newest, list(state["earlier"]))
        else:
            earlier = [tf.concat([leaf] * (self._count - 1), 1) for leaf in newest]
        stacks = [tf.concat(pair, 1) for pair in zip(earlier, newest)]
        after = {
            "begun": tf.ones_like(step_type, tf.float32),
            "earlier": tuple(x[:, 1:] for x in stacks),
        }
        return tf.nest.pack_sequence_as(frame, stacks), after

    def along(self, frames: Nest, step_type: tf.Tensor) -> Nest:
        """Windows, [B, T]. A row reaches back to its episode's start, or else to row 0."""
        size, length = dimensions(step_type)
        is_start = tf.equal(step_type, FIRST) | tf.pad(step_type[:, :-1] == LAST, [[0, 0], [1, 0]])
        is_start = tf.reshape(is_start | tf.equal(tf.range(length), 0), [-1])
        rows: list[Any] = [tf.range(size * length)]
        for _ in range(self._count - 1):
            rows.insert(0, rows[0] - tf.cast(~tf.gather(is_start, rows[0]), tf.int32))
        index = tf.reshape(tf.stack(rows, 1), [size, length, self._count])
        return tf.nest.map_structure(
            lambda x: tf.gather(tf.reshape(x, [-1, *x.shape[2:]]), index), frames
        )
