"""The NumPy function that stands for each TensorFlow op, given that all shapes are fixed."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfa_ext._errors import InputError
from tfa_ext._tensors import CHECK_MARK

_SMALL, _BOOLS = 64, (np.False_, np.True_)
_HALF, _ONE, _ZERO = (np.array(x, np.float32) for x in (0.5, 1.0, 0.0))


class Untranslatable(Exception):
    """Names what NumPy has no stand-in for."""


class Call(NamedTuple):
    """`function` takes the values of `inputs`. With no function, the output is the first input."""

    function: Callable[..., Any] | None
    inputs: list[tf.Tensor]


def _elu(x: np.ndarray, slope: float = 1.0) -> np.ndarray:
    return np.where(x > 0, x, slope * np.expm1(np.minimum(x, _ZERO)))


def _log_softmax(x: np.ndarray) -> np.ndarray:
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


_PLAIN: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "AddN": lambda first, *rest: sum(rest, first),
    "AddV2": np.add,
    "Atanh": np.arctanh,
    "BiasAdd": np.add,
    "Cos": np.cos,
    "Elu": _elu,
    "Equal": np.equal,
    "Exp": np.exp,
    "Floor": np.floor,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "IsFinite": np.isfinite,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Log": np.log,
    "Log1p": np.log1p,
    "LogSoftmax": _log_softmax,
    "LogicalAnd": np.logical_and,
    "LogicalNot": np.logical_not,
    "LogicalOr": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "NotEqual": np.not_equal,
    "Pow": np.power,
    "RealDiv": np.divide,
    "Rsqrt": lambda x: _ONE / np.sqrt(x),
    "SelectV2": np.where,
    "Selu": lambda x: 1.05070098 * _elu(x, 1.67326324),
    "Sigmoid": lambda x: _HALF * np.tanh(_HALF * x) + _HALF,  # This form cannot overflow.
    "Sign": np.sign,
    "Sin": np.sin,
    "Softmax": lambda x: np.exp(_log_softmax(x)),
    "Softplus": lambda x: np.logaddexp(x, _ZERO),
    "Sqrt": np.sqrt,
    "Square": np.square,
    "SquaredDifference": lambda a, b: np.square(a - b),
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Transpose": np.transpose,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "All": np.logical_and.reduce,
    "Any": np.logical_or.reduce,
    "Max": np.maximum.reduce,
    "Mean": np.mean,
    "Min": np.minimum.reduce,
    "Sum": np.add.reduce,
}
_RESHAPES = ("EnsureShape", "ExpandDims", "Identity", "Reshape", "Squeeze", "StopGradient")


def translate(op: tf.Operation, random: np.random.Generator) -> Call:
    """Stateless random ops draw from `random`, and their seeds are never computed."""
    kind, inputs = op.type, list(op.inputs)
    if shortcut := _for_small_arrays(op):
        return shortcut
    if kind in _PLAIN:
        return Call(_PLAIN[kind], inputs)
    if kind == "Assert":
        return _assertion(inputs)
    shape, dtype = _shape(op.outputs[0]), op.outputs[0].dtype.as_numpy_dtype
    if kind in _RESHAPES:
        return _reshape(inputs[0], shape)
    if kind in _REDUCTIONS:
        reduce, axes = _REDUCTIONS[kind], tuple(np.ravel(_constant(inputs[1])).tolist())
        if np.prod(shape) == inputs[0].shape.num_elements():
            return _reshape(inputs[0], shape)
        keep = op.get_attr("keep_dims")
        return Call(lambda x: reduce(x, axes, dtype, None, keep), inputs[:1])
    if kind == "StatelessRandomUniformV2":
        return Call(lambda: random.random(shape, dtype), [])
    if kind == "StatelessRandomNormalV2":
        return Call(lambda: random.standard_normal(shape, dtype), [])
    if kind == "StatelessRandomGammaV3":
        return Call(lambda alpha: random.standard_gamma(alpha, shape, dtype), inputs[-1:])
    return _with_attributes(op, inputs, shape, dtype)


def _for_small_arrays(op: tf.Operation) -> Call | None:
    """NumPy's reductions and `where` set up an iterator, which costs more than a few entries do."""
    if op.type == "IsFinite" and op.inputs[0].op.type == "Sum" and not _shape(op.inputs[0]):
        whole = op.inputs[0].op.inputs[0]
        if math.prod(_shape(whole)) <= _SMALL:
            return Call(lambda x: _BOOLS[math.isfinite(sum(x.ravel().tolist()))], [whole])
    if op.type == "SelectV2" and all(_shape(x) == _shape(op.outputs[0]) != () for x in op.inputs):
        return Call(_select, list(op.inputs))
    return None


def _select(condition: np.ndarray, when_true: np.ndarray, when_false: np.ndarray) -> np.ndarray:
    chosen = when_false.copy()
    np.putmask(chosen, condition, when_true)
    return chosen


def _with_attributes(op: tf.Operation, inputs: list[Any], shape: Any, dtype: Any) -> Call:
    first, attribute = inputs[:1], op.get_attr
    match op.type:
        case "Cast":
            return Call(operator.methodcaller("astype", dtype), first)
        case "MatMul" if not (attribute("transpose_a") or attribute("transpose_b")):
            return Call(np.ndarray.dot, inputs)
        case "BatchMatMulV2" if not (attribute("adj_x") or attribute("adj_y")):
            return Call(np.matmul, inputs)
        case "ArgMax":
            axis = int(_constant(inputs[1]))
            return Call(lambda x: x.argmax(axis).astype(dtype), first)
        case "ConcatV2":
            axis = int(_constant(inputs[-1]))
            return Call(lambda *parts: np.concatenate(parts, axis), inputs[:-1])
        case "Pack":
            axis = attribute("axis")
            return Call(lambda *parts: np.stack(parts, axis), inputs)
        case "BroadcastTo":
            return Call(lambda x: np.full(shape, x), first)
        case "Tile":
            return Call(np.tile, inputs)
        case "Relu":
            zeros = np.zeros(shape, dtype)
            return Call(lambda x: np.maximum(x, zeros), first)
        case "LeakyRelu":
            slope = attribute("alpha")
            return Call(lambda x: np.where(x > 0, x, slope * x), first)
        case "GatherV2" if not attribute("batch_dims"):
            axis = int(_constant(inputs[2]))
            return Call(lambda x, indices: x.take(indices, axis), inputs[:2])
        case "OneHot" if attribute("axis") == -1:
            columns = np.arange(shape[-1], dtype=np.int32)
            if (_constant(inputs[2]), _constant(inputs[3])) == (1, 0):
                return Call(lambda x: (x[..., np.newaxis] == columns).astype(dtype), first)
        case "Split" | "SplitV" | "Unpack":
            return _split(op, inputs)
        case "StridedSlice":
            return Call(operator.itemgetter(_slices(op)), first)
        case "Conv2D" if attribute("padding") == b"VALID" and max(attribute("dilations")) == 1:
            return Call(_convolution(op), inputs)
    raise Untranslatable(f"the op {op.type}")


def _reshape(source: tf.Tensor, shape: tuple[int, ...]) -> Call:
    while source.op.type in _RESHAPES:
        source = source.op.inputs[0]
    is_same = shape == _shape(source)
    return Call(None if is_same else operator.methodcaller("reshape", shape), [source])


def _assertion(inputs: list[tf.Tensor]) -> Call:
    details = [tensor for tensor in inputs[1:] if tensor.dtype != tf.string]
    words = [np.asarray(_constant(x)).item() for x in inputs[1:] if x.dtype == tf.string]
    message = b" ".join(words).decode().removeprefix(CHECK_MARK)

    def check(condition: np.ndarray, *values: np.ndarray) -> None:
        if not condition:
            raise InputError(" ".join([message, *map(str, values)]))

    return Call(check, [inputs[0], *details])


def _split(op: tf.Operation, inputs: list[tf.Tensor]) -> Call:
    whole = inputs[op.type == "Split"]
    if op.type == "Unpack":
        axis, parts = op.get_attr("axis") % whole.shape.rank, list(range(len(op.outputs)))
    else:
        axis = int(_constant(inputs[0 if op.type == "Split" else 2])) % whole.shape.rank
        edges = np.cumsum([0, *(_shape(part)[axis] for part in op.outputs)])
        parts = list(map(slice, edges, edges[1:]))  # type: ignore[arg-type]
    return Call(operator.itemgetter(*[(*[slice(None)] * axis, part) for part in parts]), [whole])


def _slices(op: tf.Operation) -> tuple[Any, ...]:
    def has(mask: str, i: int) -> bool:
        return bool(op.get_attr(f"{mask}_mask") >> i & 1)

    def index(i: int, start: int, stop: int, stride: int) -> Any:
        if has("ellipsis", i):
            return ...
        if has("new_axis", i):
            return np.newaxis
        if has("shrink_axis", i):
            return start
        return slice(None if has("begin", i) else start, None if has("end", i) else stop, stride)

    bounds = zip(*(_constant(tensor).tolist() for tensor in op.inputs[1:]))
    return tuple(index(i, *each) for i, each in enumerate(bounds))


def _convolution(op: tf.Operation) -> Callable[..., np.ndarray]:
    (batch, height, width, filters), window = _shape(op.outputs[0]), _shape(op.inputs[1])[:3]
    _, down, across, _ = op.get_attr("strides")
    pixels = np.arange(op.inputs[0].shape[1:].num_elements()).reshape(op.inputs[0].shape[1:])
    patches = np.lib.stride_tricks.sliding_window_view(pixels, window)[::down, ::across].ravel()

    def convolve(images: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        rows = images.reshape(batch, -1).take(patches, 1).reshape(batch * height * width, -1)
        return rows.dot(kernel.reshape(-1, filters)).reshape(batch, height, width, filters)

    return convolve


def _shape(tensor: tf.Tensor) -> tuple[int, ...]:
    if not tensor.shape.is_fully_defined():
        raise Untranslatable(f"the changing shape of {tensor.op.type}")
    return tuple(tensor.shape)


def _constant(tensor: tf.Tensor) -> Any:
    value = tf.get_static_value(tensor)
    if value is None:
        raise Untranslatable(f"an argument computed by {tensor.op.type}")
    return value
