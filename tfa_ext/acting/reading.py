"""Reads a policy's graph, for its translations to NumPy and to ONNX.

Translation fails safe: an op is refused if it has an input that its translation did not read, or
an unread attribute that is not at its default.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.tensors import op_types

_HARMLESS_STATEFUL = ("Assert", "ReadVariableOp", "If")
STATEFUL_DRAWS = ("Multinomial", "RandomStandardNormal", "RandomUniform", "RandomUniformInt")
_EFFECT = re.compile("Assign|Resource|Random|Truncated|Multinomial|Rng|Stateful|.*PyFunc")


class Untranslatable(Exception):
    """Names what has no stand-in."""


class Reading:
    """The graph of `function`, which maps a seed, int32 [2], and tensors to a list of tensors.

    Of the ops with an effect, only those `allowed` may be in it.

    Attributes:
      traced: can be pruned to any part of the graph.
      varying: the ops that differ from call to call. The others depend on variables alone.
      seeded: the ops that work on the seed, and `draws` the random ones that come from it.
    """

    def __init__(
        self, function: Callable[..., Any], specs: Sequence[tf.TensorSpec], allowed: Sequence[str]
    ) -> None:
        # Keras would otherwise put each layer through AutoGraph, which takes seconds.
        plain = tf.autograph.experimental.do_not_convert(lambda *given: function(*given))
        self.traced = tf.compat.v1.wrap_function(plain, [tf.TensorSpec([2], tf.int32), *specs])
        graph = self.traced.graph
        self.seed, *self.inputs = graph.inputs[: 1 + len(specs)]
        self.operations, self.outputs = graph.get_operations(), list(graph.outputs)
        _require_no_effects(graph, allowed)
        self.varying, self.seeded, self.draws = _dependents(self.operations, self.seed, self.inputs)


class Op:
    """An op, which notes the attributes and inputs that are read."""

    def __init__(self, op: tf.Operation) -> None:
        self._op, self.type, self.outputs = op, op.type, op.outputs
        self._attributes: set[str] = set()
        self._unread = set(range(len(op.inputs)))

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.outputs[0])

    @property
    def dtype(self) -> Any:
        return self.outputs[0].dtype.as_numpy_dtype

    def attribute(self, name: str) -> Any:
        self._attributes.add(name)
        return self._op.get_attr(name)

    def ignore(self, *names: str) -> None:
        """Attributes that change no result."""
        self._attributes |= set(names)

    def inputs(self, start: int = 0, stop: int | None = None) -> list[tf.Tensor]:
        self._unread -= set(range(len(self._op.inputs))[start:stop])
        return list(self._op.inputs)[start:stop]

    def constant(self, index: int) -> Any:
        return constant_of(self.inputs(index, index + 1 or None)[0])

    def result_shape(self, start: int, stop: int | None = None) -> tuple[int, ...]:
        """The result's shape, which says all that inputs [start, stop) and such attributes do."""
        self.inputs(start, stop)
        self._attributes |= {"shape", "squeeze_dims", "keep_dims"}
        return self.shape

    def require_all_read(self) -> None:
        definition = self._op.op_def
        counts = {each.number_attr for each in (*definition.input_arg, *definition.output_arg)}
        for each in definition.attr:
            is_known = each.name in self._attributes | counts or "type" in each.type
            if not is_known and self._op.node_def.attr[each.name] != each.default_value:
                raise Untranslatable(f"the {each.name} of the op {self.type}")
        if self._unread:
            raise Untranslatable(f"input {min(self._unread)} of the op {self.type}")


def slices_of(op: Op) -> tuple[Any, ...]:
    """The index that a StridedSlice stands for."""
    names = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
    masks = {name: op.attribute(f"{name}_mask") for name in names}

    def index(i: int, start: int, stop: int, stride: int) -> Any:
        has = {name for name, mask in masks.items() if mask >> i & 1}
        if "ellipsis" in has:
            return ...
        if "new_axis" in has:
            return np.newaxis
        if "shrink_axis" in has:
            return start
        return slice(None if "begin" in has else start, None if "end" in has else stop, stride)

    bounds = zip(*(op.constant(i).tolist() for i in (1, 2, 3)))
    return tuple(index(i, *each) for i, each in enumerate(bounds))


def _require_no_effects(graph: tf.Graph, allowed: Sequence[str]) -> None:
    """Branches count too, since one that depends on variables alone runs once for a snapshot."""
    stateful = {op.type for op in graph.get_operations() if op.op_def.is_stateful} - {*allowed}
    if "If" in stateful:
        stateful |= {kind for kind in op_types(graph) if _EFFECT.match(kind)}
    if effects := stateful - set(_HARMLESS_STATEFUL):
        raise Untranslatable(f"the op {min(effects)}")


def _dependents(
    operations: list[tf.Operation], seed: tf.Tensor, inputs: list[tf.Tensor]
) -> tuple[set[tf.Operation], ...]:
    """The ops that differ from step to step, those that work on the seed, and its draws."""
    varying, seeded, draws = {tensor.op for tensor in inputs}, {seed.op}, set()
    for op in operations:
        is_fixed = op.type in ("Shape", "ZerosLike") and op.inputs[0].shape.is_fully_defined()
        sources = [] if is_fixed else [x.op for x in op.inputs]
        is_random = op.type.startswith("StatelessRandom") and "KeyCounter" not in op.type
        if _makes_a_seed(op):
            seeded.add(op)
            continue
        if (
            op.type in STATEFUL_DRAWS
            or (op.type == "StatelessMultinomial" and sources[2] in seeded)
            or (is_random and sources[1] in seeded and sources[1] not in varying)
        ):
            draws.add(op)
        elif not seeded.isdisjoint(sources):
            seeded.add(op)
        sources += op.control_inputs if op.type == "Identity" else []
        if op in draws or not varying.isdisjoint(sources):
            varying.add(op)
    return varying, seeded, draws


def _makes_a_seed(op: tf.Operation) -> bool:
    """TFP starts each of its draws from a pair of integers that may be any int32."""
    is_pair = op.type == "RandomUniformInt" and op.outputs[0].shape == [2]
    return is_pair and tf.get_static_value(op.inputs[1]) == tf.int32.min


def shape_of(tensor: tf.Tensor) -> tuple[int, ...]:
    if not tensor.shape.is_fully_defined():
        raise Untranslatable(f"the changing shape of {tensor.op.type}")
    return tuple(tensor.shape)


def constant_of(tensor: tf.Tensor) -> Any:
    value = tf.get_static_value(tensor)
    if value is None:
        raise Untranslatable(f"an argument computed by {tensor.op.type}")
    return value
