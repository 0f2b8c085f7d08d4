"""The ONNX nodes that stand for each TensorFlow op. `add` is the builder of `onnx_graph`."""

from typing import Any

import numpy as np
import tensorflow as tf
from onnx import TensorProto, helper

from tfa_ext.acting.reading import Op, Untranslatable, slices_of
from tfa_ext.export import onnx_layers

ML = "ai.onnx.ml"
_SAME = """Abs Acos Asin Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor Greater Less Log LogSoftmax Mul
Neg Pow Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Sub Tan
Tanh"""
_RENAMED = {
    **{name: name for name in _SAME.split()},
    **dict.fromkeys(("Add", "AddV2", "BiasAdd"), "Add"),
    **{f"Logical{name}": name for name in ("And", "Or", "Not")},
    **{f"{name}Equal": f"{name}OrEqual" for name in ("Greater", "Less")},
    **{"AddN": "Sum", "IsNan": "IsNaN", "Maximum": "Max", "Minimum": "Min", "RealDiv": "Div"},
}
_UNCHANGED = (
    "Identity",
    "IdentityN",
    "StopGradient",
    "PreventGradient",
    "EnsureShape",
    "CheckNumerics",
)
_RESHAPES = ("Reshape", "ExpandDims", "Squeeze")
_REDUCTIONS = {"Sum": "Sum", "Mean": "Mean", "Max": "Max", "Min": "Min", "Prod": "Prod"}
_REDUCTIONS |= {"All": "Min", "Any": "Max"}
_FAR = 2**62


def type_of(dtype: tf.DType) -> int:
    if dtype in (tf.bfloat16, tf.resource, tf.variant) or dtype.is_complex:
        raise Untranslatable(f"the type {dtype.name}")
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype.as_numpy_dtype))


def sources_of(op: tf.Operation) -> list[tf.Tensor]:
    """The inputs that its nodes read. Nothing computes a shape that is known but for one axis."""
    is_known = op.type in _RESHAPES and _nearly_fixed(op.outputs[0]) is not None
    return list(op.inputs)[: 1 if is_known else None]


def translate(add: Any, op: Op) -> str | list[str]:
    """The names of its results."""
    if op.type in _RENAMED:
        return add(_RENAMED[op.type], *op.inputs())
    if op.type in _UNCHANGED:
        op.ignore("shape", "message")
        return list(map(add.name_of, op.inputs()))
    for family in (_arithmetic, _logic, _shaping, _indexing, onnx_layers.translate):
        if result := family(add, op):
            return result
    raise Untranslatable(f"the op {op.type}")


def _arithmetic(add: Any, op: Op) -> str | None:
    x, y = [*op.inputs(0, 2), None, None][:2]

    def number(value: float) -> np.ndarray:
        return np.array(value, x.dtype.as_numpy_dtype)

    match op.type:
        case "Square":
            return add("Mul", x, x)
        case "SquaredDifference":
            return add("Mul", *[add("Sub", x, y)] * 2)
        case "Rsqrt":
            return add("Reciprocal", add("Sqrt", x))
        case "Log1p":
            return add("Log", add("Add", x, number(1)))
        case "Expm1":
            return add("Sub", add("Exp", x), number(1))
        case "Erfc":
            return add("Sub", number(1), add("Erf", x))
        case "Relu6":
            return add("Clip", x, number(0), number(6))
        case "LeakyRelu":
            return add("LeakyRelu", x, alpha=op.attribute("alpha"))
        case "FloorDiv" | "FloorMod" if x.dtype.is_floating:
            times = add("Floor", add("Div", x, y))
            return times if op.type == "FloorDiv" else add("Sub", x, add("Mul", times, y))
        case "FloorDiv" | "FloorMod":  # ONNX's Div rounds towards 0, and its Mod as Python does.
            rest = add("Mod", x, y)
            return rest if op.type == "FloorMod" else add("Div", add("Sub", x, rest), y)
        case "DivNoNan" | "MulNoNan":
            return add("Where", add("Equal", y, number(0)), number(0), add(op.type[:3], x, y))
        case "Cumsum":
            flags = {name: int(op.attribute(name)) for name in ("exclusive", "reverse")}
            return add("CumSum", x, y, **flags)
        case "ArgMax" | "ArgMin":
            values = x if x.dtype.is_floating else add("Cast", x, to=TensorProto.DOUBLE)
            places = add(op.type, values, axis=int(add.fixed(y)), keepdims=0)
            return add("Cast", places, to=type_of(op.outputs[0].dtype))
        case kind if kind in _REDUCTIONS:
            return _reduction(add, op, x, np.ravel(add.fixed(y)).tolist())
    return None


def _reduction(add: Any, op: Op, x: Any, axes: list[int]) -> str:
    kind, keepdims = f"Reduce{_REDUCTIONS[op.type]}", int(op.attribute("keep_dims"))
    if not axes:  # To ONNX, that would mean all of them.
        return add.name_of(x)
    if op.type == "Sum":
        return add(kind, x, axes, keepdims=keepdims)
    if x.dtype != tf.bool:
        return add(kind, x, axes=axes, keepdims=keepdims)
    reduced = add(kind, add("Cast", x, to=TensorProto.INT32), axes=axes, keepdims=keepdims)
    return add("Cast", reduced, to=TensorProto.BOOL)


def _logic(add: Any, op: Op) -> str | None:
    x, y = [*op.inputs(0, 2), None, None][:2]
    match op.type:
        case "Cast":
            return add("Cast", x, to=type_of(op.outputs[0].dtype))
        case "IsFinite":
            return add("Less", add("Abs", x), np.array(np.inf, x.dtype.as_numpy_dtype))
        case "Equal" | "NotEqual":
            op.ignore("incompatible_shape_error")
            is_equal = add("Equal", *_comparable(add, x, y))
            return is_equal if op.type == "Equal" else add("Not", is_equal)
        case "Select" | "SelectV2":
            (z,), lacking = op.inputs(2), y.shape.rank - x.shape.rank
            if op.type == "Select" and lacking and x.shape.rank:  # It has only the first axis.
                x = add("Unsqueeze", x, list(range(1, lacking + 1)))
            if not _is_narrow(y):
                return add("Where", x, y, z)
            wide = (add("Cast", each, to=TensorProto.INT32) for each in (y, z))
            return add("Cast", add("Where", x, *wide), to=type_of(y.dtype))
    return None


def _comparable(add: Any, x: Any, y: Any) -> list[Any]:
    """Equal takes no strings or narrow integers. Words are compared by their places in a list."""
    if x.dtype != tf.string:
        return [
            add("Cast", each, to=TensorProto.INT32) if _is_narrow(x) else each for each in (x, y)
        ]
    x, y = (y, x) if add.is_fixed(x) else (x, y)
    words, places = np.unique(add.fixed(y), return_inverse=True)
    table = {"keys_strings": list(words), "values_int64s": list(range(len(words)))}
    return [
        add("LabelEncoder", x, domain=ML, default_int64=-1, **table),
        np.int64(places).reshape(y.shape),
    ]


def _shaping(add: Any, op: Op) -> str | list[str] | None:
    x, result = op.inputs(0, 1)[0], op.outputs[0]

    def sizes(tensor: tf.Tensor) -> Any:
        if add.is_fixed(tensor):
            return np.int64(add.fixed(tensor))
        return add("Cast", tensor, to=TensorProto.INT64)

    match op.type:
        case kind if kind in _RESHAPES and (shape := _nearly_fixed(result)) is not None:
            op.inputs()
            op.ignore("squeeze_dims")
            return add.name_of(x) if shape == _nearly_fixed(x) else add("Reshape", x, shape)
        case "Reshape" | "Tile":
            return add(op.type, x, sizes(op.inputs()[1]))
        case "ExpandDims":
            return add("Unsqueeze", x, np.int64(add.fixed(op.inputs()[1])).reshape(1))
        case "Squeeze" if axes := op.attribute("squeeze_dims"):
            return add("Squeeze", x, list(axes))
        case "Shape" | "Size":
            return add("Cast", add(op.type, x), to=type_of(result.dtype))
        case "BroadcastTo":
            return add("Expand", x, sizes(op.inputs()[1]))
        case "Fill":
            return add("Expand", op.inputs()[1], sizes(x))
        case "ZerosLike" | "OnesLike":
            return add("Expand", np.array(op.type == "OnesLike", op.dtype), add("Shape", x))
        case "Range":
            return add("Range", *op.inputs())
        case "Transpose":
            return add("Transpose", x, perm=add.fixed(op.inputs()[1]).tolist())
        case "ConcatV2":
            return add("Concat", *op.inputs(0, -1), axis=int(add.fixed(op.inputs()[-1])))
        case "Pack":
            axis = op.attribute("axis")
            return add(
                "Concat", *(add("Unsqueeze", each, [axis]) for each in op.inputs()), axis=axis
            )
        case "Split" | "SplitV" | "Unpack":
            return _split(add, op)
        case "Pad" | "PadV2" | "MirrorPad" if (
            op.type != "MirrorPad" or op.attribute("mode") == b"REFLECT"
        ):
            _, widths, *value = op.inputs()
            mode = "reflect" if op.type == "MirrorPad" else "constant"
            return add("Pad", x, add.fixed(widths).T.ravel().tolist(), *value, mode=mode)
    return None


def _split(add: Any, op: Op) -> list[str]:
    whole, count = op.inputs()[op.type == "Split"], len(op.outputs)
    if op.type == "Unpack":
        axis = op.attribute("axis")
        return [add("Gather", whole, np.int64(i), axis=axis) for i in range(count)]
    axis = int(add.fixed(op.inputs()[0 if op.type == "Split" else 2]))
    sizes = [part.shape[axis] for part in op.outputs]
    if None in sizes and op.type == "SplitV":
        raise Untranslatable("the op SplitV along the batch")
    return add.several("Split", [whole, *[sizes] * (None not in sizes)], count, axis=axis)


def _indexing(add: Any, op: Op) -> str | None:
    x, y = [*op.inputs(0, 2), None, None][:2]
    match op.type:
        case "GatherV2" | "ResourceGather":
            axis = int(add.fixed(op.inputs()[2])) if op.type == "GatherV2" else 0
            if not (batch := op.attribute("batch_dims")):
                return add("Gather", x, y, axis=axis)
            if batch == axis % x.shape.rank == y.shape.rank:
                places = add("Unsqueeze", add("Cast", y, to=TensorProto.INT64), [-1])
                return add("GatherND", x, places, batch_dims=batch)
        case "OneHot":
            columns, (on, off) = np.arange(add.fixed(y), dtype=np.int64), op.inputs(2)
            places = add("Unsqueeze", add("Cast", x, to=TensorProto.INT64), [-1])
            if (add.fixed(on), add.fixed(off)) == (1, 0):
                return add("Cast", add("Equal", places, columns), to=type_of(on.dtype))
            return add("Where", add("Equal", places, columns), on, off)
        case "StridedSlice":
            return _sliced(add, x, slices_of(op))
        case "Slice":
            starts, sizes = (add.fixed(each) for each in op.inputs(1))
            stops = [None if size < 0 else start + size for start, size in zip(starts, sizes)]
            return _sliced(add, x, tuple(map(slice, starts, stops)))
        case "MatrixBandPart":
            band = add("Cast", x, to=TensorProto.DOUBLE)
            for is_upper, reach in zip((1, 0), map(add.fixed, op.inputs(1))):
                diagonal = np.int64(-reach if is_upper else reach)
                band = add("Trilu", band, diagonal, upper=is_upper) if reach >= 0 else band
            return add("Cast", band, to=type_of(x.dtype))
        case "ReverseV2":
            axes = add.fixed(y) % x.shape.rank
            return _sliced(
                add, x, tuple(np.s_[:: -1 if i in axes else 1] for i in range(x.shape.rank))
            )
    return None


def _sliced(add: Any, x: Any, index: tuple[Any, ...]) -> str:
    rest = (slice(None),) * (x.shape.rank - sum(each not in (None, ...) for each in index))
    at = index.index(...) if ... in index else len(index)
    index, cuts = (*index[:at], *rest, *index[at + 1 :]), []
    along = [each for each in index if each is not None]
    for axis, each in enumerate(along):
        each = each if isinstance(each, slice) else slice(each, each + 1 or None)
        step = each.step or 1
        start = (0 if step > 0 else _FAR) if each.start is None else each.start
        cuts += [[start, np.sign(step) * _FAR if each.stop is None else each.stop, axis, step]]
    if cuts := [cut for cut in cuts if cut[:2] + cut[3:] != [0, _FAR, 1]]:
        x = add("Slice", x, *np.array(cuts, np.int64).T)
    if dropped := [i for i, each in enumerate(along) if not isinstance(each, slice)]:
        x = add("Squeeze", x, dropped)
    kept = [each for each in index if each is None or isinstance(each, slice)]
    added = [i for i, each in enumerate(kept) if each is None]
    return add("Unsqueeze", x, added) if added else add.name_of(x)


def _nearly_fixed(tensor: tf.Tensor) -> list[int] | None:
    """Its shape, with -1 for one free axis."""
    shape = [None, None] if tensor.shape.rank is None else tensor.shape.as_list()
    return [n or -1 for n in shape] if shape.count(None) < 2 and 0 not in shape else None


def _is_narrow(tensor: tf.Tensor) -> bool:
    return tensor.dtype == tf.bool or (tensor.dtype.is_integer and tensor.dtype.size < 4)
