"""The ONNX nodes for products, convolutions, pooling and normalisation. ONNX has channels first."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.acting.reading import Op, Untranslatable

_RESIZES = {"ResizeBilinear": "linear", "ResizeNearestNeighbor": "nearest"}


def translate(add: Any, op: Op) -> str | None:
    match op.type:
        case "MatMul" | "BatchMatMulV2" | "BatchMatMulV3":
            op.ignore("grad_a", "grad_b", "grad_x", "grad_y")
            names = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
            pairs = zip(op.inputs(), map(op.attribute, names))
            return add(
                "MatMul", *(_flipped(add, x) if is_flipped else x for x, is_flipped in pairs)
            )
        case "Einsum":
            return add("Einsum", *op.inputs(), equation=op.attribute("equation"))
        case "Conv2D" | "Conv3D" | "DepthwiseConv2dNative":
            return _convolution(add, op)
        case "MaxPool" | "AvgPool" | "MaxPool3D" | "AvgPool3D":
            x, axes = op.inputs()[0], _spatial_axes(op)
            window = [op.attribute("ksize")[i] for i in axes]
            kind = "MaxPool" if op.type.startswith("Max") else "AveragePool"
            return _windowed(add, op, kind, [x], window, kernel_shape=window)
        case "FusedBatchNormV3":
            return _normalized(add, op)
        case "SpaceToBatchND" | "BatchToSpaceND":
            return _dilation(add, op)
        case kind if kind in _RESIZES and op.attribute("half_pixel_centers"):
            x, size = op.inputs()
            sizes = add("Concat", add("Shape", x, end=1), [x.shape[3], *add.fixed(size)], axis=0)
            first = add("Cast", add("Transpose", x, perm=[0, 3, 1, 2]), to=1)
            resized = add(
                "Resize",
                first,
                "",
                "",
                sizes,
                mode=_RESIZES[kind],
                nearest_mode="round_prefer_ceil",
            )
            return add("Transpose", resized, perm=[0, 2, 3, 1])
    return None


def _flipped(add: Any, x: tf.Tensor) -> str:
    rank = x.shape.rank
    return add("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])


def _spatial_axes(op: Op) -> list[int]:
    return [i for i, name in enumerate(op.attribute("data_format").decode()) if name not in "NC"]


def _convolution(add: Any, op: Op) -> str:
    x, weights = op.inputs()
    kernel, axes = add.fixed(weights), _spatial_axes(op)
    if op.type == "DepthwiseConv2dNative":
        kernel = kernel.reshape(*kernel.shape[:2], 1, -1)
    groups = x.shape[1 if axes[0] == 2 else -1] // kernel.shape[-2]
    dilations = [op.attribute("dilations")[i] for i in axes]
    reach = (np.array(kernel.shape[:-2]) - 1) * dilations + 1
    kernel = np.ascontiguousarray(np.moveaxis(kernel, (-1, -2), (0, 1)))
    return _windowed(add, op, "Conv", [x, kernel], reach, dilations=dilations, group=groups)


def _windowed(add: Any, op: Op, kind: str, inputs: list[Any], reach: Any, **options: Any) -> str:
    """TensorFlow's SAME puts an odd pad at the end."""
    (x, *rest), axes, padding = inputs, _spatial_axes(op), op.attribute("padding")
    before, after = (np.array([each.shape[i] for i in axes]) for each in (x, op.outputs[0]))
    if padding == b"EXPLICIT" or None in before:
        raise Untranslatable(f"the padding of the op {op.type}")
    strides = [op.attribute("strides")[i] for i in axes]
    total = np.maximum((after - 1) * strides + reach - before, 0) * (padding == b"SAME")
    options |= {"strides": strides, "pads": np.r_[total // 2, total - total // 2].tolist()}
    if axes[0] == 2:
        return add(kind, x, *rest, **options)
    result = add(kind, add("Transpose", x, perm=[0, len(axes) + 1, *axes]), *rest, **options)
    return add("Transpose", result, perm=[0, *(i + 1 for i in axes), 1])


def _normalized(add: Any, op: Op) -> str:
    """Keras's layer normalisation is this op as in training, with a channel for each row."""
    (x, *others), layout = op.inputs(), op.attribute("data_format").decode()
    shape = [-1 if name == "C" else 1 for name in layout]
    op.ignore("exponential_avg_factor")
    scale, offset = (add("Reshape", each, shape) for each in others[:2])
    if op.attribute("is_training"):
        axes = [i for i, size in enumerate(shape) if size == 1]
        centered = add("Sub", x, add("ReduceMean", x, axes=axes))
        variance = add("ReduceMean", add("Mul", centered, centered), axes=axes)
    else:
        mean, variance = (add("Reshape", each, shape) for each in others[2:])
        centered = add("Sub", x, mean)
    deviation = add("Sqrt", add("Add", variance, np.float32(op.attribute("epsilon"))))
    return add("Add", add("Mul", centered, add("Div", scale, deviation)), offset)


def _dilation(add: Any, op: Op) -> str:
    """TensorFlow dilates a convolution by moving every nth position into the batch, and back."""
    x, blocks, edges = op.inputs()
    blocks, edges = add.fixed(blocks).tolist(), add.fixed(edges)
    count, is_out = len(blocks), op.type == "SpaceToBatchND"
    shape = (op.outputs[0] if is_out else x).shape.as_list()
    sizes, rest = shape[1 : 1 + count], shape[1 + count :]
    pads = np.r_[[[0, 0]], edges, np.zeros((len(rest), 2), int)].T.ravel()
    split = [-1, *(n for pair in zip(sizes, blocks) for n in pair), *rest]
    order = [
        *range(2, 2 * count + 1, 2),
        0,
        *range(1, 2 * count, 2),
        *range(2 * count + 1, len(split)),
    ]
    if is_out:
        moved = add("Transpose", add("Reshape", add("Pad", x, pads), split), perm=order)
        return add("Reshape", moved, [-1, *shape[1:]])
    apart = add("Reshape", x, [split[i] for i in order])
    moved = add("Transpose", apart, perm=np.argsort(order).tolist())
    whole = add("Reshape", moved, [-1, *np.multiply(sizes, blocks), *rest])
    return add(
        "Slice",
        whole,
        edges[:, 0].tolist(),
        (np.multiply(sizes, blocks) - edges[:, 1]).tolist(),
        list(range(1, count + 1)),
    )
