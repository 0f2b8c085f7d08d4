"""Turns a traced graph into a list of NumPy calls.

Only what changes from step to step is translated. Whatever depends on variables alone, such as a
kernel, a scheduled epsilon or the root of a running variance, is left to TensorFlow, which hands it
over as one flat vector, the *snapshot*, whenever the weights have changed.
"""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.acting.numpy_ops import translate
from tfa_ext.acting.reading import STATEFUL_DRAWS, Reading, Untranslatable

_NEUTRAL = {np.add: 0, np.multiply: 1, np.subtract: 0}
# On small arrays, broadcasting costs NumPy several times the arithmetic, so it is done beforehand.
_LARGEST_BROADCAST = 4096


class NumpyGraph:
    """Stands for `function`, which maps a seed and a list of tensors to a list of tensors.

    The seed, int32 [2], is never computed: the draws that come from it are made by `random`. Any
    other stateless draw is a constant, which TensorFlow works out. With `stateful_draws`, `random`
    also stands in for TensorFlow's stateful random ops, with which stock policies draw.

    Attributes:
      buffer: where the snapshot is to be copied.
      layout: the name and shape of each part of the snapshot.
      program: (function, what takes its arguments from the slots, the result's slot) for each step.
      ops: the op that each step stands for. `draws` are the random ones.
      outputs: takes the outputs from the slots.

    Raises:
      Untranslatable: if an op has no stand-in, or changes a variable.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        specs: Sequence[tf.TensorSpec],
        random: Any,
        stateful_draws: bool = False,
    ) -> None:
        reading = Reading(function, specs, STATEFUL_DRAWS if stateful_draws else ())
        traced, seed, inputs = reading.traced, reading.seed, reading.inputs
        self._varying, self._seeded, self.draws = reading.varying, reading.seeded, reading.draws
        self._random, self._arity = random, len(inputs)
        self._slots: list[Any] = [None] * len(inputs)
        self._places = {tensor.name: i for i, tensor in enumerate(inputs)}
        self.program: list[tuple[Any, Any, Any]] = []
        self.ops: list[tf.Operation] = []
        self._held: list[tuple[tf.Tensor, tuple[int, ...], int]] = []
        for op in reading.operations:
            if op.type == "Assert" and op in self._varying:
                self._emit(op)
        self.outputs = _getter([self._place(tensor) for tensor in traced.graph.outputs])
        self._read_held = traced.prune([], [tensor for tensor, _, _ in self._held])
        everything = [list(op.outputs) for op in self.ops], list(traced.graph.outputs)
        self._run_graph = traced.prune([seed, *inputs], everything)
        # Keras numbers layers throughout a process, so the same agent can have other numbers.
        self.layout = [(re.sub(r"_\d+/", "/", x.name), shape) for x, shape, _ in self._held]
        edges = np.cumsum([0, *(int(np.prod(shape)) for _, shape in self.layout)])
        self.buffer = np.zeros(edges[-1], np.float32)
        for (_, shape, place), start, stop in zip(self._held, edges, edges[1:]):
            self._slots[place] = self.buffer[start:stop].reshape(shape)

    def snapshot(self) -> tf.Tensor:
        """Float32 [n]. It can be called inside a graph."""
        parts = [tf.broadcast_to(x, shape) for x, (_, shape) in zip(self._read_held(), self.layout)]
        return tf.concat([tf.zeros([0]), *(tf.reshape(part, [-1]) for part in parts)], 0)

    def __call__(self, inputs: list[np.ndarray]) -> Sequence[np.ndarray]:
        slots = self._slots
        slots[: self._arity] = inputs
        for function, arguments, place in self.program:
            slots[place] = function(*arguments(slots))
        return self.outputs(slots)

    def slots_with(self, inputs: list[np.ndarray]) -> list[Any]:
        """The slots as they are before the program's first step."""
        return [*inputs, *self._slots[self._arity :]]

    def in_tensorflow(self, seed: np.ndarray, inputs: list[np.ndarray]) -> tuple[list, list]:
        """Runs the traced graph. Returns the results of each of `ops`, and the outputs."""
        results = self._run_graph(tf.constant(seed, tf.int32), *map(tf.constant, inputs))
        return tf.nest.map_structure(np.asarray, results)

    def _place(self, tensor: tf.Tensor, shape: Any = None) -> int:
        """The slot that holds the tensor's value once the program so far has run.

        A value that is the same at every step may be spread to `shape`.
        """
        if tensor.op in self._seeded:
            raise Untranslatable(f"the op {tensor.op.type} on the action's seed")
        if tensor.op in self._varying:
            if tensor.name not in self._places:
                self._emit(tensor.op)
            return self._places[tensor.name]
        if not tensor.shape.is_fully_defined():
            raise Untranslatable(f"the changing shape of {tensor.op.type}")
        value, shape = _static_value(tensor), tuple(tensor.shape if shape is None else shape)
        if value is None and tensor.dtype != tf.float32:  # A snapshot could not hold it.
            self._varying.add(tensor.op)
            return self._place(tensor)
        if value is None:
            self._held.append((tensor, shape, len(self._slots)))
        self._slots.append(None if value is None else np.full(shape, value))
        return len(self._slots) - 1

    def _emit(self, op: tf.Operation) -> None:
        if op.type == "IdentityN":  # What a custom gradient leaves behind.
            self._places |= {y.name: self._place(x) for x, y in zip(op.inputs, op.outputs)}
            return
        function, inputs = translate(op, self._random if op in self.draws else None)
        if function is None or _changes_nothing(function, inputs, op):
            self._places[op.outputs[0].name] = self._place(inputs[0])
            return
        shape = None
        if function is np.where or (isinstance(function, np.ufunc) and not function.signature):
            size = op.outputs[0].shape.num_elements()
            shape = op.outputs[0].shape if size and size <= _LARGEST_BROADCAST else None
        arguments = [self._place(tensor, shape) for tensor in inputs]
        first, count = len(self._slots), max(len(op.outputs), 1)
        self._slots.extend([None] * count)
        self._places |= {tensor.name: first + i for i, tensor in enumerate(op.outputs)}
        place = first if count == 1 else slice(first, first + count)
        self.program.append((function, _getter(arguments), place))
        self.ops.append(op)


def _changes_nothing(function: Any, inputs: list[tf.Tensor], op: tf.Operation) -> bool:
    if function not in _NEUTRAL or inputs[0].shape != op.outputs[0].shape:
        return False
    operand = inputs[1].op
    if operand.type == "Sub":  # The width of a uniform draw, which TensorFlow does not fold.
        bounds = [tf.get_static_value(bound) for bound in operand.inputs]
        known = all(bound is not None for bound in bounds)
        return known and bool(np.all(np.subtract(*bounds) == _NEUTRAL[function]))
    return bool(np.all(tf.get_static_value(inputs[1]) == _NEUTRAL[function]))


def _static_value(tensor: tf.Tensor) -> np.ndarray | None:
    """Folds more ops than TensorFlow's `get_static_value` does."""
    op, dtype = tensor.op, tensor.dtype
    if op.type == "ZerosLike" and tensor.shape.is_fully_defined():
        return np.zeros(tensor.shape, dtype.as_numpy_dtype)
    value = tf.get_static_value(tensor)
    if value is None and dtype != tf.float32 and op.inputs and len(op.outputs) == 1:
        function, inputs = translate(op)
        known = [_static_value(part) for part in inputs]
        if all(part is not None for part in known):
            value = function(*known) if function else known[0]
    return None if value is None else np.asarray(value, dtype.as_numpy_dtype)


def _getter(places: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
