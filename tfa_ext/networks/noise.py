"""Makes Keras' noise layers draw from a stateless seed, so that they resume exactly."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfa_ext._core import seeding
from tfa_ext.networks.keras_models import layers_in

_GENERATOR = "_random_generator"


@contextlib.contextmanager
def seeded(model: tf.keras.layers.Layer, seed: tf.Tensor | None) -> Iterator[None]:
    """Within the block, the model's draws follow from `seed`. With None, Keras makes them."""
    layers = [] if seed is None else [x for x in layers_in(model) if _GENERATOR in vars(x)]
    usual, stateless = [vars(layer)[_GENERATOR] for layer in layers], _Generator(seed)
    for layer in layers:
        vars(layer)[_GENERATOR] = stateless
    try:
        yield
    finally:
        for layer, generator in zip(layers, usual):
            vars(layer)[_GENERATOR] = generator
        forget_masks(model)


def forget_masks(model: tf.keras.layers.Layer) -> None:
    """Recurrent layers cache dropout masks by graph, where `tf.Module` cannot walk them."""
    for layer in model._flatten_layers():
        for name in ("_dropout_mask_cache", "_recurrent_dropout_mask_cache"):
            vars(layer).get(name, {}).clear()


class _Generator:
    """Has the methods of Keras' `RandomGenerator` that layers call."""

    def __init__(self, seed: tf.Tensor) -> None:
        self._seeds = (seeding.fold(seed, i) for i in itertools.count())

    def make_seed_for_stateless_op(self) -> tf.Tensor:
        return next(self._seeds)

    def random_normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32"
    ) -> tf.Tensor:
        return tf.random.stateless_normal(shape, next(self._seeds), mean, stddev, dtype)

    def random_uniform(
        self, shape: Any, minval: Any = 0.0, maxval: Any = None, dtype: Any = "float32"
    ) -> tf.Tensor:
        seed = next(self._seeds)
        return tf.random.stateless_uniform(shape, seed, minval, maxval, dtype)

    def dropout(self, inputs: tf.Tensor, rate: Any, noise_shape: Any = None) -> tf.Tensor:
        seed = next(self._seeds)
        return tf.nn.experimental.stateless_dropout(inputs, rate, seed, noise_shape=noise_shape)

    def _maybe_init(self) -> None:
        pass
