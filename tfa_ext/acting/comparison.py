"""Holds a policy's translation to the policy's own graph, op by op, on varied inputs.

Each NumPy call gets the arguments that TensorFlow had. So rounding cannot add up or tip a tie, and
a difference shows even while the weights are too small to let it reach the action.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.acting.numpy_graph import NumpyGraph
from tfa_ext.acting.reading import Untranslatable

_FLOAT_RANGES = ((0.0, 1.0), (-2.0, 2.0), (-40.0, 40.0))  # A trial each.
_TOLERANCE = 1e-3
_LARGEST_SCORE = 1e29  # Forbidden actions have scores beyond it, which must not set the scale.


def require_agreement(graph: NumpyGraph, specs: Sequence[tf.TensorSpec]) -> None:
    """Raises `Untranslatable` unless `graph` gives what TensorFlow does for inputs like `specs`."""
    random, trials = np.random.default_rng(0), 0
    for float_range in _FLOAT_RANGES:
        inputs = [_random_like(spec, float_range, random) for spec in specs]
        try:
            results, outputs = graph.in_tensorflow(random.integers(2**31, size=2), inputs)
        except tf.errors.InvalidArgumentError:  # The policy itself refuses such an input.
            continue
        with np.errstate(all="ignore"):
            _compare(graph, inputs, results, outputs)
        trials += 1
    if not trials:
        raise Untranslatable("a policy that refuses the inputs on which the two are compared")


def _compare(graph: NumpyGraph, inputs: list[Any], results: list[Any], outputs: list[Any]) -> None:
    slots, draws = graph.slots_with(inputs), set()
    for (function, arguments, place), op, theirs in zip(graph.program, graph.ops, results):
        if not theirs:  # An assertion, whose condition has been compared.
            continue
        given, is_single = arguments(slots), isinstance(place, int)
        if op in graph.draws:
            if theirs[0].dtype.kind == "f" and theirs[0].tobytes() in draws:
                raise Untranslatable("two draws from one seed")
            draws.add(theirs[0].tobytes())
        elif all(np.isfinite(x).all() for x in given):  # The two treat a NaN in their own ways.
            try:
                ours = function(*given)
            except (ValueError, TypeError, IndexError):
                raise Untranslatable(f"an error from NumPy for {op.type}") from None
            _require_same(op.type, [ours] if is_single else ours, theirs)
        slots[place] = theirs[0] if is_single else theirs
    _require_same("the outputs", graph.outputs(slots), outputs)


def _require_same(what: str, ours: Sequence[Any], theirs: Sequence[np.ndarray]) -> None:
    for mine, wanted in zip(ours, theirs, strict=True):
        is_same = (mine.dtype, mine.shape) == (wanted.dtype, wanted.shape)
        if is_same and wanted.dtype.kind == "f":
            sizes = np.abs(wanted)
            floor = 1e-5 * (1 + sizes.max(initial=0, where=sizes < _LARGEST_SCORE))
            is_same = np.allclose(mine, wanted, _TOLERANCE, floor, equal_nan=True)
        elif is_same:
            is_same = np.array_equal(mine, wanted)
        if not is_same:
            raise Untranslatable(f"other results from NumPy for {what}")


def _random_like(
    spec: tf.TensorSpec, float_range: tuple[float, float], random: np.random.Generator
) -> np.ndarray:
    shape, dtype = tuple(spec.shape), spec.dtype.as_numpy_dtype
    if spec.dtype.is_floating:
        bounds = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
        return np.clip(random.uniform(*float_range, shape), *bounds).astype(dtype)
    low = getattr(spec, "minimum", 0)
    high = getattr(spec, "maximum", 1 if spec.dtype.is_bool else 2)
    return random.integers(low, high, shape, dtype, endpoint=True)
