"""Names for the variables of a part, which do not depend on its attributes' names.

A part lists what it holds by a method `named_parts`, which returns a dict. Whatever it leaves out
is named after its attribute, as in a user's own part. A name of "" adds nothing to the path.
"""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf


def named_variables(part: Any) -> dict[str, tf.Variable]:
    """Each variable once, under the first path that leads to it, in the order of the parts."""
    return {"/".join(filter(None, path)): variable for path, variable in _walk(part, (), set())}


def attributes_of(module: tf.Module) -> dict[str, Any]:
    """Without those in which TensorFlow keeps track of the others."""
    return {name: x for name, x in sorted(vars(module).items()) if not name.startswith("_self_")}


def _walk(part: Any, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[Any, tf.Variable]]:
    if isinstance(part, tf.Variable | tf.Module):
        if id(part) in seen:
            return
        seen.add(id(part))
    if isinstance(part, tf.Variable):
        yield path, part
    else:
        for name, child in _children(part):
            yield from _walk(child, (*path, str(name)), seen)


def _children(part: Any) -> list[tuple[Any, Any]]:
    if isinstance(part, tf.keras.layers.Layer):
        return _keras_weights(part)
    if isinstance(part, tf.Module):
        declared = part.named_parts() if hasattr(part, "named_parts") else {}
        return [*declared.items(), *attributes_of(part).items()]
    if isinstance(part, Mapping):
        return list(part.items())
    return list(enumerate(part)) if isinstance(part, list | tuple) else []


def _keras_weights(model: tf.keras.layers.Layer) -> list[tuple[str, tf.Variable]]:
    """`kernel`, or in a model `2/kernel`, which counts the layers that have weights of their own.

    Keras' own names number the layers of a whole process. Variables that are no weights, such as
    the counter that `adapt` leaves, are not named.
    """
    layers = list(model._flatten_layers())  # Outer ones first, so that the innermost owner stays.
    owners = {id(weight): i for i, layer in enumerate(layers) for weight in layer.weights}
    ranks = {owner: rank for rank, owner in enumerate(sorted(set(owners.values())))}
    named, counts = [], collections.Counter[str]()
    for variable in tf.Module.variables.fget(model):
        if id(variable) in owners:
            name, owner = variable.name.rpartition("/")[2].partition(":")[0], owners[id(variable)]
            name = f"{ranks[owner]}/{name}" if owner else name
            counts[name] += 1
            named.append((name if counts[name] == 1 else f"{name}_{counts[name]}", variable))
    return named
