"""The NumPy function that stands for each TensorFlow op, given that all shapes are fixed."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfa_ext._core.errors import InputError
from tfa_ext._core.tensors import CHECK_MARK
from tfa_ext.acting.reading import Op, Untranslatable, constant_of, shape_of, slices_of

_SMALL, _BOOLS = 64, (np.False_, np.True_)
_ONE, _ZERO = np.array(1, np.float32), np.array(0, np.float32)
_EXACT_FLOATS = (tf.float32, tf.float64)  # NumPy and TensorFlow round the shorter ones apart.


class Call(NamedTuple):
    """`function` takes the values of `inputs`. With no function, the output is the first input."""

    function: Callable[..., Any] | None
    inputs: list[tf.Tensor]


def _elu(x: np.ndarray, slope: float = 1.0) -> np.ndarray:
    return np.where(x > 0, x, slope * np.expm1(np.minimum(x, _ZERO)))


def _log_softmax(x: np.ndarray) -> np.ndarray:
    gaps = x - np.maximum.reduce(x, -1, keepdims=True)
    return gaps - np.logaddexp.reduce(gaps, -1, keepdims=True)


_PLAIN: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "AddN": lambda first, *rest: sum(rest, first),
    "AddV2": np.add,
    "Atanh": np.arctanh,
    "BatchMatMulV2": np.matmul,
    "BiasAdd": np.add,
    "Cos": np.cos,
    "Elu": _elu,
    "Equal": np.equal,
    "Exp": np.exp,
    "Floor": np.floor,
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
    "MatMul": np.ndarray.dot,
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
    "Sign": np.sign,
    "Sin": np.sin,
    "Softmax": lambda x: np.exp(_log_softmax(x)),
    "Softplus": lambda x: np.logaddexp(x, _ZERO),
    "Sqrt": np.sqrt,
    "Square": np.square,
    "SquaredDifference": lambda a, b: np.square(a - b),
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Tile": np.tile,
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


def translate(operation: tf.Operation, random: np.random.Generator | None = None) -> Call:
    """Give `random` for an op whose seed comes from the action's: it draws from that instead."""
    if operation.type == "Assert":
        return _assertion(list(operation.inputs))
    for dtype in {tensor.dtype for tensor in (*operation.inputs, *operation.outputs)}:
        if not (dtype.is_integer or dtype.is_bool or dtype in _EXACT_FLOATS):
            raise Untranslatable(f"the op {operation.type} on {dtype.name}")
    if shortcut := _for_small_arrays(operation):
        return shortcut
    op = Op(operation)
    call = _ordinary(op) if random is None else _draw(op, random)
    if call is None:
        raise Untranslatable(f"the op {op.type}")
    op.require_all_read()
    return call


def _ordinary(op: Op) -> Call | None:
    if op.type in _PLAIN:
        return Call(_PLAIN[op.type], op.inputs())
    if op.type in _RESHAPES:
        return _reshape(op.inputs(0, 1)[0], op.result_shape(1))
    if op.type in _REDUCTIONS:
        return _reduction(op)
    if op.type in ("Split", "SplitV", "Unpack"):
        return _split(op)
    return _with_attributes(op)


def _draw(op: Op, random: np.random.Generator) -> Call | None:
    if not op.type.startswith("Stateless"):
        op.attribute("seed"), op.attribute("seed2")
    if op.type.endswith("Multinomial"):  # By the largest of the logits plus Gumbel noise.
        (logits,), kind = op.inputs(0, 1), op.dtype
        size = (*op.result_shape(1), shape_of(logits)[1])
        return Call(
            lambda x: (x[:, None] + random.gumbel(size=size)).argmax(2).astype(kind), [logits]
        )
    shape, dtype = op.result_shape(0, 4), op.dtype  # Then come the key, counter and algorithm.
    match op.type:
        case "RandomUniformInt":
            return Call(lambda low, high: random.integers(low, high, shape, dtype), op.inputs(1))
        case "StatelessRandomUniformV2" | "RandomUniform":
            return Call(lambda: random.random(shape, dtype), [])
        case "StatelessRandomNormalV2" | "RandomStandardNormal":
            return Call(lambda: random.standard_normal(shape, dtype), [])
        case "StatelessRandomGammaV3":
            return Call(lambda alpha: random.standard_gamma(alpha, shape, dtype), op.inputs(4))
    return None


def _for_small_arrays(op: tf.Operation) -> Call | None:
    """NumPy's reductions and `where` set up an iterator, which costs more than a few entries do."""
    if op.type == "IsFinite" and op.inputs[0].op.type == "Sum" and not shape_of(op.inputs[0]):
        whole = op.inputs[0].op.inputs[0]
        if math.prod(shape_of(whole)) <= _SMALL:
            return Call(lambda x: _BOOLS[math.isfinite(sum(x.ravel().tolist()))], [whole])
    if op.type == "SelectV2" and all(
        shape_of(x) == shape_of(op.outputs[0]) != () for x in op.inputs
    ):
        return Call(_select, list(op.inputs))
    if op.type == "LogSoftmax" and shape_of(op.inputs[0])[-1] == 2:
        zeros = np.zeros(shape_of(op.inputs[0]), op.inputs[0].dtype.as_numpy_dtype)
        return Call(lambda x: -np.logaddexp(zeros, x[..., ::-1] - x), list(op.inputs))
    return None


def _select(condition: np.ndarray, when_true: np.ndarray, when_false: np.ndarray) -> np.ndarray:
    chosen = when_false.copy()
    np.putmask(chosen, condition, when_true)
    return chosen


def _with_attributes(op: Op) -> Call | None:
    first, shape, dtype = op.inputs(0, 1), op.shape, op.dtype
    match op.type:
        case "Select":  # Its condition may have only the first axis.
            outer = shape_of(first[0]) + (1,) * (len(shape) - len(shape_of(first[0])))
            return Call(lambda which, a, b: np.where(which.reshape(outer), a, b), op.inputs())
        case "Cast":
            return Call(operator.methodcaller("astype", dtype), first)
        case "ArgMax":
            axis = int(op.constant(1))
            return Call(lambda x: x.argmax(axis).astype(dtype), first)
        case "ConcatV2":
            axis = int(op.constant(-1))
            return Call(lambda *parts: np.concatenate(parts, axis), op.inputs(0, -1))
        case "Pack":
            axis = op.attribute("axis")
            return Call(lambda *parts: np.stack(parts, axis), op.inputs())
        case "BroadcastTo":
            shape = op.result_shape(1)
            return Call(lambda x: np.full(shape, x), first)
        case "FloorDiv" if np.issubdtype(dtype, np.floating):
            # NumPy's own works from the exact remainder, so that 1 // 0.1 is 9 and not 10.
            return Call(lambda a, b: np.floor(a / b), op.inputs())
        case "FloorDiv":
            return Call(np.floor_divide, op.inputs())
        case "Relu":
            zeros = np.zeros(shape, dtype)
            return Call(lambda x: np.maximum(x, zeros), first)
        case "LeakyRelu":
            slope = op.attribute("alpha")
            return Call(lambda x: np.where(x > 0, x, slope * x), first)
        case "Sigmoid":
            # The limit keeps exp finite. A form with tanh would lose the small values.
            one, limit = (
                np.ones(shape, dtype),
                np.full(shape, int(np.log(np.finfo(dtype).max)), dtype),
            )
            return Call(lambda x: one / (one + np.exp(np.minimum(-x, limit))), first)
        case "GatherV2":
            return _gather(op)
        case "OneHot" if (op.constant(2), op.constant(3)) == (1, 0):
            columns = np.arange(op.constant(1), dtype=np.int32)
            return Call(lambda x: (x[..., np.newaxis] == columns).astype(dtype), first)
        case "StridedSlice":
            return Call(operator.itemgetter(slices_of(op)), first)
        case "Conv2D":
            return _convolution(op)
    return None


def _reshape(source: tf.Tensor, shape: tuple[int, ...]) -> Call:
    while source.op.type in _RESHAPES:
        source = source.op.inputs[0]
    is_same = shape == shape_of(source)
    return Call(None if is_same else operator.methodcaller("reshape", shape), [source])


def _reduction(op: Op) -> Call:
    (whole,), reduce, dtype = op.inputs(0, 1), _REDUCTIONS[op.type], op.dtype
    axes, keep = tuple(np.ravel(op.constant(1)).tolist()), op.attribute("keep_dims")
    if math.prod(op.shape) == whole.shape.num_elements():
        return _reshape(whole, op.shape)
    return Call(lambda x: reduce(x, axes, dtype, None, keep), [whole])


def _assertion(inputs: list[tf.Tensor]) -> Call:
    details = [tensor for tensor in inputs[1:] if tensor.dtype != tf.string]
    words = [np.asarray(constant_of(x)).item() for x in inputs[1:] if x.dtype == tf.string]
    message = b" ".join(words).decode().removeprefix(CHECK_MARK)

    def check(condition: np.ndarray, *values: np.ndarray) -> None:
        if not condition:
            raise InputError(" ".join([message, *map(str, values)]))

    return Call(check, [inputs[0], *details])


def _gather(op: Op) -> Call:
    (table, indices), axis = op.inputs(0, 2), int(op.constant(2))
    if tf.get_static_value(indices) is not None:
        return Call(lambda x, places: x.take(places, axis), [table, indices])
    size = shape_of(table)[axis]

    def gather(x: np.ndarray, places: np.ndarray) -> np.ndarray:
        if not 0 <= places.min() <= places.max() < size:  # NumPy would count -1 from the end.
            raise InputError(f"The policy looks up {places} in a table of {size} entries.")
        return x.take(places, axis)

    return Call(gather, [table, indices])


def _split(op: Op) -> Call:
    """The sizes of the parts are those of the results."""
    whole = op.inputs()[op.type == "Split"]
    parts: list[Any] = list(range(len(op.outputs)))
    if op.type == "Unpack":
        axis = op.attribute("axis") % whole.shape.rank
    else:
        axis = int(op.constant(0 if op.type == "Split" else 2)) % whole.shape.rank
        edges = np.cumsum([0, *(shape_of(part)[axis] for part in op.outputs)])
        parts = list(map(slice, edges, edges[1:]))
    return Call(operator.itemgetter(*[(*[slice(None)] * axis, part) for part in parts]), [whole])


def _convolution(op: Op) -> Call | None:
    """Channels last, unpadded and in one group: a matrix product on the patches."""
    inputs = op.inputs()
    image, window = shape_of(inputs[0])[1:], shape_of(inputs[1])[:3]
    over_batch, down, across, over_channels = op.attribute("strides")
    is_plain = op.attribute("padding") == b"VALID" and over_batch == over_channels == 1
    if not (is_plain and op.attribute("data_format") == b"NHWC" and window[2] == image[2]):
        return None
    batch, height, width, filters = op.shape
    pixels = np.arange(math.prod(image)).reshape(image)
    patches = np.lib.stride_tricks.sliding_window_view(pixels, window)[::down, ::across].ravel()

    def convolve(images: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        rows = images.reshape(batch, -1).take(patches, 1).reshape(batch * height * width, -1)
        return rows.dot(kernel.reshape(-1, filters)).reshape(batch, height, width, filters)

    return Call(convolve, inputs)
