"""What Keras' `fit` does with a model beyond calling it: freezing, losses, autograph and copies."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks import network


def layers_in(module: tf.Module) -> list[tf.keras.layers.Layer]:
    """Each one once, outer ones first."""
    return [
        part for part in (module, *module.submodules) if isinstance(part, tf.keras.layers.Layer)
    ]


def without_frozen(variables: Any, module: tf.Module) -> tuple[tf.Variable, ...]:
    """Setting a layer's `trainable` leaves its variables' own flags as they were."""
    frozen = {id(weight) for layer in layers_in(module) for weight in layer.non_trainable_weights}
    return tuple(variable for variable in variables if id(variable) not in frozen)


def losses_by_layer(model: tf.keras.layers.Layer) -> dict[int, tf.Tensor]:
    """Each layer's own regularizers and added losses, from the call that was just made.

    They are kept apart so that a layer which two models share can be counted once.
    """
    found = {}
    for layer in layers_in(model):
        if losses := layer.losses:  # Its own, and then those of the layers inside it.
            inner = tf.keras.layers.Layer()
            inner.parts = layers_in(layer)[1:]
            if own := losses[: len(losses) - len(inner.losses)]:
                found[id(layer)] = tf.add_n([tf.cast(tf.reduce_sum(x), tf.float32) for x in own])
    return found


def call(model: tf.keras.layers.Layer, inputs: Any, training: bool) -> Any:
    """Turns autograph on, as `fit` has it, so that a layer may branch on a tensor."""
    function: Any = _call if tf.executing_eagerly() else _converted_call()
    return function(model, inputs, training)


def _call(model: tf.keras.layers.Layer, inputs: Any, training: bool) -> Any:
    return model(inputs, training=training)


@functools.cache
def _converted_call() -> Callable[..., Any]:
    return tf.autograph.to_graph(_call, recursive=False)


def same_design(model: tf.keras.layers.Layer) -> tf.keras.layers.Layer:
    """A model that shares no weight with `model`."""
    if isinstance(model, network.Network):
        # Network.copy() reuses any layers that the constructor was given.
        given = getattr(model, "_saved_kwargs", {})
        names = {"preprocessing_layers", "preprocessing_combiner"} & set(given)
        return model.copy(**{name: tf.nest.map_structure(_fresh, given[name]) for name in names})
    is_functional = getattr(model, "inputs", None) is not None
    if is_functional or isinstance(model, tf.keras.Sequential):
        return tf.keras.models.clone_model(model)
    return copy.deepcopy(model)


def take_frozen_parts(twin: tf.keras.layers.Layer, original: tf.keras.layers.Layer) -> None:
    """Gives a built copy what training would never teach it, such as a pretrained encoder."""
    pairs = list(zip(layers_in(twin), layers_in(original)))
    if not original.built or any(type(mine) is not type(theirs) for mine, theirs in pairs):
        return
    for mine, theirs in pairs:
        mine.trainable = theirs.trainable
    for mine, theirs in zip(twin.non_trainable_weights, original.non_trainable_weights):
        mine.assign(theirs)
    for mine, _ in pairs:
        mine.finalize_state()  # A `Normalization` layer reads its weights only now.


def redraw_shared_values(
    twin: tf.keras.layers.Layer, original: tf.keras.layers.Layer, seed: int
) -> None:
    """Draws anew each trainable weight in which a built copy equals its original.

    That is so for a deep copy of a built model, and under an initializer that has its own seed.
    An initializer that is not random keeps its value. Where none is known, a matrix is shuffled.
    """
    theirs = dict(zip(map(id, twin.weights), original.weights if original.built else ()))
    owners = {id(x): layer for layer in layers_in(twin) for x in layer.weights}  # The innermost.
    random = np.random.default_rng(seed)
    for weight in twin.trainable_weights:
        if id(weight) not in theirs or not np.array_equal(weight, theirs[id(weight)]):
            continue
        name = weight.name.rpartition("/")[2].partition(":")[0].replace("_kernel", "")
        initializer: Any = getattr(owners[id(weight)], f"{name}_initializer", None)
        if hasattr(initializer, "seed"):
            config = {**initializer.get_config(), "seed": int(random.integers(2**31))}
            weight.assign(type(initializer).from_config(config)(weight.shape, weight.dtype))
        elif initializer is None and weight.shape.rank > 1:
            weight.assign(random.permutation(np.ravel(weight)).reshape(weight.shape))


def _fresh(entry: Any) -> Any:
    return (
        type(entry).from_config(entry.get_config())
        if isinstance(entry, tf.keras.layers.Layer)
        else entry
    )
