"""Builds an ONNX model from a traced function. The batch axis stays free."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper

from tfa_ext.acting.reading import Op, Reading, Untranslatable
from tfa_ext.export import onnx_ops

# Runtimes since 2022 load these.
_IR_VERSION, _OPSETS = 8, {"": 17, onnx_ops.ML: 2}


def translated(
    function: Callable[[dict], Mapping[str, tf.Tensor]],
    specs: Mapping[str, tf.TensorSpec],
    example: Mapping[str, np.ndarray],
) -> onnx.ModelProto:
    """`function` maps named tensors to named tensors, and accepts the inputs `example`."""
    names: list[str] = []

    def flat(_: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
        names.extend(outputs := function(dict(zip(specs, inputs))))
        return list(outputs.values())

    was_inlining = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)  # An inner tf.function then adds its ops to this graph.
    try:
        reading = Reading(flat, list(specs.values()), ["ResourceGather"])
    finally:
        tf.config.run_functions_eagerly(was_inlining)
    builder = _Builder(reading, list(specs), [example[name] for name in specs])
    for name, tensor in zip(names, reading.outputs):
        builder.nodes.append(helper.make_node("Identity", [builder.name_of(tensor)], [name]))
    ends = (list(map(_described, *x)) for x in ((specs, reading.inputs), (names, reading.outputs)))
    graph = helper.make_graph(builder.nodes, "policy", *ends, builder.constants.values())  # type: ignore
    domains = {"", *(node.domain for node in builder.nodes)}
    opsets = [helper.make_opsetid(x, _OPSETS[x]) for x in sorted(domains)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tfa_ext"
    )


class _Builder:
    """Called with an op type and its inputs, it adds a node, and gives the name of its result.

    An input is such a name, a tensor of the graph, an array, or a list of ints for int64.
    """

    def __init__(self, reading: Reading, names: list[str], example: list[np.ndarray]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[Any, onnx.TensorProto] = {}
        self._names = {tensor.name: name for tensor, name in zip(reading.inputs, names)}
        self._fixed = _fixed_values(reading, example)

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(kind, inputs, 1, **attributes)[0]

    def several(self, kind: str, inputs: Any, count: int, **attributes: Any) -> list[str]:
        given = list(map(self.name_of, inputs))
        results = [f"{kind}:{len(self.nodes)}:{i}" for i in range(count)]
        self.nodes.append(helper.make_node(kind, given, results, **attributes))
        return results

    def fixed(self, tensor: tf.Tensor) -> np.ndarray:
        """The value of a tensor that is the same at every call."""
        if tensor.name not in self._fixed:
            raise Untranslatable(f"an argument computed by the op {tensor.op.type}")
        return self._fixed[tensor.name]

    def is_fixed(self, tensor: tf.Tensor) -> bool:
        return tensor.name in self._fixed

    def name_of(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if not tf.is_tensor(value) or self.is_fixed(value):
            return self._constant(self.fixed(value) if tf.is_tensor(value) else value)
        if value.name not in self._names:
            self._translate(value.op)
        return self._names[value.name]

    def _translate(self, last: tf.Operation) -> None:
        """Without recursion, which an unrolled network would exhaust."""
        stack = [last]
        while stack:
            op = Op(operation := stack[-1])
            needed = onnx_ops.sources_of(operation)
            waiting = [x.op for x in needed if x.name not in self._names and not self.is_fixed(x)]
            if waiting:
                stack.append(waiting[0])
                continue
            results = onnx_ops.translate(self, op)
            op.require_all_read()
            results = [results] if isinstance(results, str) else results
            self._names |= {tensor.name: x for tensor, x in zip(stack.pop().outputs, results)}

    def _constant(self, value: Any) -> str:
        array = np.array(value, np.int64) if isinstance(value, list) else np.asarray(value)
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"constant:{len(self.constants)}")
        return self.constants[key].name


def _fixed_values(reading: Reading, example: list[np.ndarray]) -> dict[str, np.ndarray]:
    """TensorFlow works out whatever depends on variables alone."""
    used = [*reading.outputs, *(x for op in reading.varying for x in op.inputs)]
    fixed = {x.name: x for x in used if x.op not in reading.varying}
    with reading.traced.graph.as_default():
        for op in (op for op in reading.varying if op.type == "ResourceGather"):
            table = tf.raw_ops.ReadVariableOp(resource=op.inputs[0], dtype=op.outputs[0].dtype)
            fixed[op.inputs[0].name] = table
    fixed = {name: x for name, x in fixed.items() if x.dtype not in (tf.resource, tf.variant)}
    values = reading.traced.prune(reading.inputs, list(fixed.values()))(*map(tf.constant, example))
    kinds = (object if x.dtype == tf.string else None for x in values)
    return dict(zip(fixed, map(np.asarray, (x.numpy() for x in values), kinds)))


def _described(name: str, tensor: tf.Tensor) -> onnx.ValueInfoProto:
    shape = ["batch", *tensor.shape[1:]]
    return helper.make_tensor_value_info(name, onnx_ops.type_of(tensor.dtype), shape)
