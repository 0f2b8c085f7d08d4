"""Turns a traced graph into a list of NumPy calls.

Only what changes from step to step is translated. Whatever depends on variables alone, such as a
kernel, a scheduled epsilon or the root of a running variance, is left to TensorFlow, which hands it
over as one flat vector, the *snapshot*, whenever the weights have changed.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.acting.numpy_ops import Untranslatable, translate

_HARMLESS_STATEFUL = ("Assert", "ReadVariableOp", "If")


class NumpyGraph:
    """Stands for `function`, which maps a list of tensors to a list of tensors.

    Raises:
      Untranslatable: if an op has no stand-in, or changes a variable.
    """

    def __init__(
        self, function: Callable[..., Any], specs: Sequence[tf.TensorSpec], random: Any
    ) -> None:
        traced = tf.compat.v1.wrap_function(function, specs)
        inputs, operations = traced.graph.inputs[: len(specs)], traced.graph.get_operations()
        self._random = random
        self._varying = {tensor.op for tensor in inputs}
        for op in operations:
            if op.op_def.is_stateful and op.type not in _HARMLESS_STATEFUL:
                raise Untranslatable(f"the op {op.type}")
            if op.type.startswith("StatelessRandom") or self._varying & {x.op for x in op.inputs}:
                self._varying.add(op)
        self._slots: list[Any] = [None] * len(inputs)
        self._places = {tensor.name: i for i, tensor in enumerate(inputs)}
        self._program: list[tuple[Any, Any, Any]] = []
        self._held: list[tf.Tensor] = []
        for op in operations:
            if op.type == "Assert" and op in self._varying:
                self._emit(op)
        self._outputs = _getter([self._place(tensor) for tensor in traced.graph.outputs])
        self._arity = len(inputs)
        self._read_held = traced.prune([], self._held)
        self.layout = [(tensor.name, tuple(tensor.shape)) for tensor in self._held]
        edges = np.cumsum([0, *(tensor.shape.num_elements() for tensor in self._held)])
        self.buffer = np.zeros(edges[-1], np.float32)
        for tensor, start, stop in zip(self._held, edges, edges[1:]):
            self._slots[self._places[tensor.name]] = self.buffer[start:stop].reshape(tensor.shape)

    def snapshot(self) -> tf.Tensor:
        """Float32 [n], to be copied into `buffer`. It can be called inside a graph."""
        return tf.concat([tf.zeros([0]), *(tf.reshape(x, [-1]) for x in self._read_held())], 0)

    def __call__(self, inputs: list[np.ndarray]) -> Sequence[np.ndarray]:
        slots = self._slots
        slots[: self._arity] = inputs
        for function, arguments, place in self._program:
            slots[place] = function(*arguments(slots))
        return self._outputs(slots)

    def _place(self, tensor: tf.Tensor) -> int:
        """The slot that holds the tensor's value, once the program so far has run."""
        if tensor.name in self._places:
            return self._places[tensor.name]
        if tensor.op in self._varying and tensor.op.type not in ("Shape", "ZerosLike"):
            self._emit(tensor.op)
            return self._places[tensor.name]
        value = _static_value(tensor)
        if value is None:
            is_fixed = tensor.shape.is_fully_defined() and tensor.op not in self._varying
            if tensor.dtype != tf.float32 or not is_fixed:
                raise Untranslatable(f"the {tensor.dtype.name} result of {tensor.op.type}")
            self._held.append(tensor)
        self._places[tensor.name] = len(self._slots)
        self._slots.append(value)
        return self._places[tensor.name]

    def _emit(self, op: tf.Operation) -> None:
        if op.type == "IdentityN":  # What a custom gradient leaves behind.
            self._places |= {y.name: self._place(x) for x, y in zip(op.inputs, op.outputs)}
            return
        function, inputs = translate(op, self._random)
        arguments = [self._place(tensor) for tensor in inputs]
        if function is None:
            self._places[op.outputs[0].name] = arguments[0]
            return
        first, count = len(self._slots), max(len(op.outputs), 1)
        self._slots.extend([None] * count)
        self._places |= {tensor.name: first + i for i, tensor in enumerate(op.outputs)}
        place = first if count == 1 else slice(first, first + count)
        self._program.append((function, _getter(arguments), place))


def _static_value(tensor: tf.Tensor) -> np.ndarray | None:
    if tensor.op.type == "ZerosLike" and tensor.shape.is_fully_defined():
        return np.zeros(tensor.shape, tensor.dtype.as_numpy_dtype)
    value = tf.get_static_value(tensor)
    if value is None and tensor.op.type != "Placeholder" and tensor.op.inputs:
        parts = [_static_value(part) for part in tensor.op.inputs]
        if all(part is not None for part in parts) and len(tensor.op.outputs) == 1:
            function, inputs = translate(tensor.op, np.random.default_rng(0))
            known = [_static_value(part) for part in inputs]
            value = function(*known) if function else known[0]
    return None if value is None else np.asarray(value, tensor.dtype.as_numpy_dtype)


def _getter(places: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
