"""How each kind of observation and action enters a network."""

import numpy as np
import tensorflow as tf

from tfa_ext._errors import require
from tfa_ext._tensors import dimensions
from tfa_ext.distributions import ActionLayout, Packed

_WIDEST_ONE_HOT_SCALAR = 2**16
_WIDEST_ONE_HOT_VECTOR = 2**11


def is_image(spec: tf.TensorSpec) -> bool:
    """Rank 3 with two sides of at least 3, or rank-2 uint8 with sides of at least 16."""
    sizes = sorted(spec.shape)
    if len(sizes) == 2:
        return spec.dtype == tf.uint8 and sizes[0] >= 16
    return len(sizes) == 3 and sizes[1] >= 3 and spec.shape[1] >= 3


def category_count(spec: tf.TensorSpec) -> int | None:
    """The one-hot width of each entry, or None if the entries are magnitudes."""
    if not spec.dtype.is_integer or not hasattr(spec, "maximum") or is_image(spec):
        return None
    count = int((spec.maximum.astype(np.float64) - spec.minimum).max()) + 1
    entries = spec.shape.num_elements()
    if entries == 1:
        return count if count <= _WIDEST_ONE_HOT_SCALAR else None
    is_category = count > 2 and spec.dtype != tf.uint8
    return count if is_category and count * entries <= _WIDEST_ONE_HOT_VECTOR else None


def is_magnitude(spec: tf.TensorSpec) -> bool:
    """Whether running normalisation suits this observation."""
    if is_image(spec) or spec.dtype in (tf.bool, tf.uint8) or category_count(spec):
        return False
    is_bits = spec.dtype.is_integer and np.all(getattr(spec, "maximum", 2) == 1)
    return not is_bits


def as_numbers(leaf: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """Float32 in the same shape, with bytes scaled to [0, 1]."""
    require(spec.dtype != tf.string, "A network cannot read text: turn it into numbers first.")
    numbers = tf.cast(leaf, tf.float32)
    if spec.dtype != tf.uint8:
        return numbers
    return numbers / max(float(np.max(getattr(spec, "maximum", 255))), 1.0)


def as_vector(leaf: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """[N, *spec.shape] to float32 [N, features]."""
    count = category_count(spec)
    if count:
        leaf = tf.one_hot(tf.cast(leaf, tf.int32) - spec.minimum.astype(np.int32), count)
    return flatten(leaf if count else as_numbers(leaf, spec))


def as_image(leaf: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """To float32 [N, height, width, channels]. A first side that is the shortest is channels."""
    image = as_numbers(leaf, spec)
    if spec.shape.rank == 2:
        return image[..., tf.newaxis]
    return tf.transpose(image, [0, 2, 3, 1]) if spec.shape[0] < min(spec.shape[1:]) else image


def flatten(tensor: tf.Tensor) -> tf.Tensor:
    if tensor.shape.rank == 2:
        return tensor
    return tf.reshape(tensor, [-1, tensor.shape[1:].num_elements()])


def join(vectors: list[tf.Tensor]) -> tf.Tensor:
    return tf.concat(vectors, -1) if vectors[1:] else vectors[0]


def action_size(layout: ActionLayout) -> int:
    return len(layout.counts) * layout.width + len(layout.low)


def action_vector(action: Packed, layout: ActionLayout) -> tf.Tensor:
    """One-hot choices beside reals scaled to [-1, 1], [..., action_size]."""
    parts = []
    if layout.has_choices:
        outer, size = dimensions(action.choices)[:-1], len(layout.counts) * layout.width
        parts.append(tf.reshape(tf.one_hot(action.choices, layout.width), [*outer, size]))
    if layout.has_reals:
        center, radius = layout.center_and_radius()
        parts.append((action.reals - center) / radius)
    return join(parts)
