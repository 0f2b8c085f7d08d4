"""Takes over a network's dropout layers, so that draws are seeded and nothing else switches on."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext import schedules
from tfa_ext._core import seeding
from tfa_ext._core.tensors import dimensions

# Maps a layer's number and its input to uniform noise of the input's shape.
Noise = Callable[[int, tf.Tensor], tf.Tensor]
_SPATIAL = tuple(getattr(tf.keras.layers, f"SpatialDropout{n}D") for n in (1, 2, 3))


def find_layers(module: tf.Module) -> list[tf.keras.layers.Dropout]:
    """The layers that drop single units. Other noise follows Keras' `training` flag."""
    return [
        layer
        for layer in module.submodules
        if isinstance(layer, tf.keras.layers.Dropout)
        and not isinstance(layer, _SPATIAL)
        and layer.noise_shape is None
    ]


def fresh_noise(seed: tf.Tensor) -> Noise:
    return lambda index, inputs: seeding.uniform(dimensions(inputs), seeding.fold(seed, index))


def shared_noise(seed: tf.Tensor) -> Noise:
    """One draw for all rows."""
    return lambda index, inputs: seeding.uniform([1, *inputs.shape[1:]], seeding.fold(seed, index))


@contextlib.contextmanager
def driven(
    layers: Sequence[Any], noise: Noise | None, rate: schedules.Parameter | None = None
) -> Iterator[None]:
    """Within the block, `layers` drop where `noise` is under their rate, or not at all if None."""

    def call(index: int, inputs: tf.Tensor, *_: Any, **__: Any) -> tf.Tensor:
        if noise is None:
            return inputs
        share = schedules.value(layers[index].rate if rate is None else rate)
        scaled = inputs * tf.cast(1 / (1 - share), inputs.dtype)
        return tf.where(noise(index, inputs) >= share, scaled, tf.zeros([], inputs.dtype))

    for index, layer in enumerate(layers):
        vars(layer)["call"] = functools.partial(call, index)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("call", None)
