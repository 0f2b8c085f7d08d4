"""Finding a mask in an observation, matching it to the action spec, and checking it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.constants import MASK_KEY
from tfa_ext._core.errors import InputError, require
from tfa_ext._core.tensors import Nest, check, dimensions

Splitter = Callable[[Nest], tuple[Nest, Nest]]


def split_mask(observation: Mapping[str, Any]) -> tuple[Nest, Nest]:
    """Splits a dict observation into the rest and its `action_mask` entry.

    If the only other entry is called `observation`, the rest is that entry itself.
    """
    rest = {key: entry for key, entry in observation.items() if key != MASK_KEY}
    return rest["observation"] if list(rest) == ["observation"] else rest, observation[MASK_KEY]


def find_splitter(observation_spec: Nest, given: Splitter | None = None) -> Splitter | None:
    """Returns `given`, or else `split_mask` if observations have an `action_mask` entry."""
    has_mask = isinstance(observation_spec, Mapping) and MASK_KEY in observation_spec
    return given or (split_mask if has_mask else None)


def choice_counts(spec: tf.TensorSpec) -> np.ndarray:
    """The number of values of each component of a discrete spec, in the spec's shape."""
    if spec.dtype == tf.bool:
        return np.full(spec.shape, 2)
    require(hasattr(spec, "maximum"), f"An integer action needs bounds, and {spec} has none.")
    counts = spec.maximum.astype(np.float64) - spec.minimum + 1
    require(counts.max() <= 2**24, f"{spec} has too many values to list: give tighter bounds.")
    return np.broadcast_to(counts.astype(np.int64), spec.shape)


def within_range(spec: tf.TensorSpec) -> np.ndarray:
    """Bool [*spec.shape, n]: which of the n columns of the widest component each one has."""
    counts = choice_counts(spec)
    return np.arange(counts.max()) < counts[..., np.newaxis]


def leaf_masks(action_spec: Nest, mask: Nest, outer_rank: int) -> list[tf.Tensor | None]:
    """Returns for each flat action spec a bool [*outer, *spec.shape, n], or None if unmasked.

    `mask` has the structure of the actions; a missing key, None or () leaves a part unmasked.
    A leaf has shape [*outer, *spec.shape, n], where n is the widest component's range and column 0
    the lowest action, or [*outer, total] with the components' columns one after another. It may
    also be a tuple with an array for each component.
    Any nonzero entry allows its action.
    """
    if mask is None or (isinstance(mask, tuple | list) and not mask):
        return [None] * len(tf.nest.flatten(action_spec))
    if isinstance(action_spec, Mapping):
        require(
            isinstance(mask, Mapping) and set(mask) <= set(action_spec),
            f"The mask must be a dict with keys among those of the actions, {sorted(action_spec)}.",
        )
        pairs = [(action_spec[key], mask.get(key)) for key in sorted(action_spec)]
    elif tf.nest.is_nested(action_spec):
        require(
            isinstance(mask, Sequence) and len(mask) == len(action_spec),
            f"The mask must have {len(action_spec)} parts, as the actions have; () is no mask.",
        )
        pairs = list(zip(action_spec, mask))
    else:
        return [_leaf_mask(action_spec, _as_one(action_spec, mask, outer_rank), outer_rank)]
    return [leaf for spec, part in pairs for leaf in leaf_masks(spec, part, outer_rank)]


def _as_one(spec: tf.TensorSpec, mask: Any, outer_rank: int) -> tf.Tensor:
    """Lays the arrays of a tuple end to end. Stacking them would take them for batch rows."""
    require(not isinstance(mask, Mapping), "The mask is a dict, but the action is one array.")
    if not tf.nest.is_nested(mask) or not all(hasattr(part, "shape") for part in mask):
        return tf.convert_to_tensor(mask)
    parts = [tf.cast(tf.convert_to_tensor(part), tf.bool) for part in mask]
    sizes = [part.shape[outer_rank:].num_elements() for part in parts]
    counts = choice_counts(spec).ravel().tolist()
    is_padded = sizes == [max(counts)] * len(counts)
    require(
        len(sizes) != len(counts) or sizes == counts or is_padded,
        f"The mask has rows of {sizes} entries; the action needs {counts}.",
    )
    outer = dimensions(parts[0])[:outer_rank]
    whole = tf.concat([tf.reshape(part, [*outer, n]) for part, n in zip(parts, sizes)], -1)
    return tf.reshape(whole, [*outer, *spec.shape, max(counts)]) if is_padded else whole


def _leaf_mask(spec: tf.TensorSpec, mask: tf.Tensor, outer_rank: int) -> tf.Tensor:
    require(not spec.dtype.is_floating, "A float action cannot have a mask: mask discrete ones.")
    in_range, shape = within_range(spec), mask.shape[outer_rank:]
    mask = mask if mask.dtype == tf.bool else tf.not_equal(_comparable(mask), 0)
    if shape.is_compatible_with(in_range.shape):
        mask = tf.ensure_shape(mask, mask.shape[:outer_rank] + in_range.shape)
    elif shape.is_compatible_with([in_range.sum()]):
        columns = np.cumsum(in_range).reshape(in_range.shape) - 1
        mask = tf.gather(mask, columns, axis=outer_rank)
    else:
        raise InputError(
            f"The mask has shape {shape} for each step, but the action needs {in_range.shape}: "
            "give one entry for each value of each component."
        )
    return mask if in_range.all() else mask & in_range


def _comparable(mask: tf.Tensor) -> tf.Tensor:
    """TFLite compares no narrow integers."""
    return tf.cast(mask, tf.int32) if mask.dtype.is_integer and mask.dtype.size < 4 else mask


def rows_without_choice(mask: tf.Tensor, outer_rank: int) -> tf.Tensor:
    """Bool [*outer]: where some component of a [*outer, ..., n] mask allows nothing."""
    inner = list(range(outer_rank, mask.shape.rank - 1))
    return ~tf.reduce_all(tf.reduce_any(mask, -1), inner)


def check_choice(mask: tf.Tensor, is_last: tf.Tensor) -> None:
    """Fails if a row allows nothing, except on an episode's last step, whose action is unused."""
    empty = tf.reshape(rows_without_choice(mask, is_last.shape.rank) & ~is_last, [-1])
    check(
        ~tf.reduce_any(empty),
        "The action mask allows nothing: let it allow one action, or end the episode. Batch row:",
        tf.argmax(tf.cast(empty, tf.int32)),
    )
