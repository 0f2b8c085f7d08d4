"""Stateless seeds. Stateful random ops ignore their seeds under XLA, so nothing here uses them."""

import contextlib
import contextvars
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

_MULTIPLIERS = np.array([1664525, 22695477], np.int32)
_STEPS = np.array([1013904223, 747796405], np.int32)
_supply = contextvars.ContextVar[Callable[[Any], tf.Tensor] | None]("supply", default=None)


def resolve(seed: int | None) -> int:
    """Returns `seed`, or a fresh one that follows `tf.random.set_seed` if that was called."""
    if seed is not None:
        return seed
    with tf.init_scope():
        if tf.executing_eagerly():
            return int(tf.random.uniform([], maxval=2**31 - 1, dtype=tf.int32))
    return int(np.random.default_rng().integers(2**31 - 1))


def derive(seed: int, purpose: str) -> int:
    """Returns an unrelated 31-bit seed for each purpose."""
    words = [seed % 2**64, zlib.crc32(purpose.encode())]
    return int(np.random.SeedSequence(words).generate_state(1)[0] >> 1)


def as_pair(seed: int | tf.Tensor) -> tf.Tensor:
    """Turns an integer, or a scalar or [2] tensor, into the int32 [2] that stateless ops take."""
    if isinstance(seed, int | np.integer):
        return tf.constant([derive(int(seed), "high"), derive(int(seed), "low")])
    return tf.broadcast_to(tf.cast(seed, tf.int32), [2])


def fold(seed: tf.Tensor, index: int | tf.Tensor) -> tf.Tensor:
    """Returns the seed of sub-stream `index`. The generator scrambles, so mixing can be cheap."""
    if isinstance(index, int):
        return seed * _MULTIPLIERS + _STEPS * np.array([index + 1], np.int32)
    return seed * _MULTIPLIERS + _STEPS * tf.cast(index + 1, tf.int32)


def uniform(shape: object, seed: tf.Tensor, dtype: tf.DType = tf.float32) -> tf.Tensor:
    if supply := _supply.get():
        return tf.cast(supply(shape), dtype)
    return tf.random.stateless_uniform(shape, seed, 0.0, 1.0, dtype, alg="philox")


def normal(shape: object, seed: tf.Tensor) -> tf.Tensor:
    if supply := _supply.get():  # By Box and Muller's transform.
        return tf.sqrt(-2 * tf.math.log(supply(shape))) * tf.cos(2 * np.pi * supply(shape))
    return tf.random.stateless_normal(shape, seed, alg="philox")


@contextlib.contextmanager
def supplied(supply: Callable[[Any], tf.Tensor]) -> Iterator[None]:
    """`uniform` and `normal` then ask `supply` for uniform numbers of a shape, within (0, 1)."""
    token = _supply.set(supply)
    try:
        yield
    finally:
        _supply.reset(token)


def permutations(count: int | tf.Tensor, size: int | tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Returns [count, size] shuffles of range(size). XLA cannot compile `stateless_shuffle`."""
    return tf.argsort(uniform([count, size], seed))


def generator(seed: int | None) -> tf.random.Generator:
    """The random state of a policy: checkpointed and saved with it, but not among its weights."""
    with tf.init_scope():
        return tf.random.Generator.from_seed(resolve(seed), alg="philox")


class Salt(tf.saved_model.experimental.TrackableResource):
    """Adds nothing to a seed in this process, and a stream of its own in each that loads an export.

    A SavedModel holds a policy's generator, so every actor that loaded it would draw the same
    numbers, and each new checkpoint would rewind them. This is in neither. It is made as it loads.
    """

    def __init__(self) -> None:
        super().__init__()
        with tf.init_scope():
            tf.raw_ops.AssignVariableOp(
                resource=self.resource_handle, value=tf.zeros([2, 2], "int32")
            )

    def __deepcopy__(self, memo: Any) -> "Salt":
        return Salt()

    def added_to(self, seed: tf.Tensor) -> tf.Tensor:
        state = tf.raw_ops.ReadVariableOp(resource=self.resource_handle, dtype=tf.int32)
        offset, stride = tf.unstack(tf.ensure_shape(state, [2, 2]))
        tf.raw_ops.AssignVariableOp(
            resource=self.resource_handle, value=tf.stack([offset + stride, stride])
        )
        return seed + offset

    def _create_resource(self) -> tf.Tensor:
        anonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # TensorFlow's name for "not shared".
        return tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=[2, 2], shared_name=anonymous)

    def _initialize(self) -> tf.Operation:
        fresh = tf.bitwise.bitwise_or(
            tf.raw_ops.NonDeterministicInts(shape=[2, 2], dtype=tf.int32), 1
        )
        return tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=fresh)


def draw(stream: tf.random.Generator, salt: Salt, seed: int | tf.Tensor | None) -> tf.Tensor:
    """Returns the seed of one action: a given `seed` decides alone, else the stream advances.

    An integer is salted as well, since `PolicySaver` fixes its one seed for all steps.
    """
    if tf.is_tensor(seed):
        return as_pair(seed)
    return salt.added_to(stream.uniform_full_int([2], tf.int32) if seed is None else as_pair(seed))
