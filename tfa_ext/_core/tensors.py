"""Shape helpers that keep static sizes static, and a check that works eagerly and in graphs."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext._core.errors import InputError

Nest = Any
CHECK_MARK = "tfa_ext: "


def dimensions(tensor: tf.Tensor) -> list[Any]:
    """Returns each size as an integer where it is known, else as a scalar tensor."""
    sizes = tensor.shape.as_list()
    return [tf.shape(tensor)[i] if size is None else size for i, size in enumerate(sizes)]


def reshape_outer(nest: Nest, rank: int, outer: Sequence[Any]) -> Nest:
    """Replaces the first `rank` dimensions of every tensor by `outer`."""
    return tf.nest.map_structure(lambda x: tf.reshape(x, [*outer, *x.shape[rank:]]), nest)


def swap_outer(nest: Nest) -> Nest:
    """[B, T, ...] -> [T, B, ...], and back."""
    return tf.nest.map_structure(lambda x: tf.transpose(x, [1, 0, *range(2, x.shape.rank)]), nest)


def where_rows(condition: tf.Tensor, when_true: Nest, when_false: Nest) -> Nest:
    """Chooses between two nests by a condition that has only their outer dimensions."""

    def choose(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        extra = b.shape.rank - condition.shape.rank
        return tf.where(tf.reshape(condition, dimensions(condition) + [1] * extra), a, b)

    return tf.nest.map_structure(choose, when_true, when_false)


def zero_rows(condition: tf.Tensor, nest: Nest) -> Nest:
    return where_rows(condition, tf.nest.map_structure(lambda x: tf.zeros([], x.dtype), nest), nest)


def weighted_mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * weights) / tf.maximum(tf.reduce_sum(weights), 1e-8)


def signed_log(values: tf.Tensor) -> tf.Tensor:
    return tf.sign(values) * tf.math.log1p(tf.abs(values))


def unique(variables: Sequence[tf.Variable]) -> list[tf.Variable]:
    return list({variable.ref(): variable for variable in variables}.values())


def run_if(condition: Any, function: Callable[[], Nest], batch_size: Any = None) -> Nest:
    """Returns `function()`, or zeros like it, in which any unknown size is `batch_size`."""
    if condition is True:
        return function()
    results = []

    def run() -> Nest:
        results.append(function())
        return results[0]

    def zeros(x: tf.Tensor) -> tf.Tensor:
        return tf.zeros([batch_size if size is None else size for size in x.shape], x.dtype)

    return tf.cond(condition, run, lambda: tf.nest.map_structure(zeros, results[0]))


def check(condition: tf.Tensor, message: str, *details: tf.Tensor) -> Any:
    """Fails unless the scalar `condition` holds: `InputError` eagerly, an assertion in a graph."""
    if not tf.executing_eagerly():
        data = [CHECK_MARK + message, *details]
        return tf.raw_ops.Assert(condition=condition, data=data, summarize=8)
    if not condition:
        raise InputError(" ".join([message, *(str(detail.numpy()) for detail in details)]))
    return None


@contextlib.contextmanager
def as_input_errors() -> Iterator[None]:
    """Turns the assertion of a `check` that failed in a graph back into an `InputError`."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        found = re.search(rf"\[{CHECK_MARK}(.*)\]", error.message)
        if found:
            raise InputError(found[1].replace("] [", " ")) from None
        raise


def op_types(graph: tf.Graph) -> set[str]:
    """The kinds of op in a graph, and in its branches, loops and calls."""
    definition = graph.as_graph_def()
    inner = (node for function in definition.library.function for node in function.node_def)
    return {node.op for node in (*definition.node, *inner)}


def unwrapped(nest: Nest) -> Nest:
    """Plain containers again, for a nest that a `tf.Module` wrapped in order to track it."""
    if isinstance(nest, dict):
        return {key: unwrapped(entry) for key, entry in nest.items()}
    if isinstance(nest, list):
        return [unwrapped(entry) for entry in nest]
    if isinstance(nest, tuple) and not hasattr(nest, "_fields"):
        return tuple(unwrapped(entry) for entry in nest)
    return nest


def shapes_and_types(specs: Nest) -> list[tuple[tf.TensorShape, tf.DType]]:
    """What two nests of specs must share for data of one to fit the other."""
    return [(spec.shape, spec.dtype) for spec in tf.nest.flatten(specs)]
