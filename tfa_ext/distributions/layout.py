"""Any nest of actions as two flat vectors: one of choices and one of real numbers."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest, dimensions
from tfa_ext.distributions import masks


class Packed(NamedTuple):
    """An action. A part that the action spec lacks is ()."""

    choices: Any = ()  # int32 [..., C], counted from 0
    reals: Any = ()  # float32 [..., D]


class ActionLayout:
    """Where each component of a nested action sits in a `Packed`.

    Attributes:
      counts: [C], the number of values of each discrete component. `width` is the largest.
      is_binary: [C], whether a component is a bool or a bit, and so needs only one logit.
      choice_names: [C], such as "job", "gears/1", or "action" for the only one.
      pointers: the set of the observation that a component chooses from, as `Preprocessing` finds.
      low, high: [D], the bounds of each real component; infinite where it has none.
    """

    def __init__(self, action_spec: Nest) -> None:
        self.spec = action_spec
        paths = tf.nest.flatten(_paths(action_spec))
        self._specs = tf.nest.flatten(action_spec)
        self.names = paths
        self._discrete = [i for i, spec in enumerate(self._specs) if not spec.dtype.is_floating]
        self._real = [i for i, spec in enumerate(self._specs) if spec.dtype.is_floating]
        self.counts = self._join(self._discrete, masks.choice_counts, np.int64)
        self.choice_names = [
            (paths[i] or "action") + f"/{j}" * bool(self._specs[i].shape.rank)
            for i in self._discrete
            for j in range(self._specs[i].shape.num_elements())
        ]
        self.pointers: dict[int, int] = {}
        self.width = int(self.counts.max(initial=0))
        self.in_range = np.arange(self.width) < self.counts[:, np.newaxis]
        small = self._join(self._discrete, lambda spec: spec.dtype in (tf.bool, tf.int8), bool)
        self.is_binary = small & (self.counts == 2)
        self.low = self._join(self._real, lambda spec: _bound(spec, "minimum", -np.inf), np.float32)
        self.high = self._join(self._real, lambda spec: _bound(spec, "maximum", np.inf), np.float32)
        self.is_bounded = np.isfinite(self.low) & np.isfinite(self.high)
        self.has_choices, self.has_reals = bool(self._discrete), bool(self._real)

    def center_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        """[D] each: what maps [-1, 1] onto the bounds; 0 and 1 where a bound is missing."""
        low, high = np.where(self.is_bounded, self.low, -1), np.where(self.is_bounded, self.high, 1)
        return (high + low) / 2, np.maximum((high - low) / 2, 1e-6)

    def pack(self, action: Nest) -> Packed:
        leaves = tf.nest.flatten(action)

        def flat(i: int, dtype: tf.DType) -> tf.Tensor:
            spec, leaf = self._specs[i], leaves[i]
            outer = dimensions(leaf)[: leaf.shape.rank - spec.shape.rank]
            leaf = tf.cast(leaf, dtype)
            leaf = leaf - _lowest(spec) if dtype == tf.int32 and _lowest(spec).any() else leaf
            return tf.reshape(leaf, [*outer, spec.shape.num_elements()])

        return Packed(
            _concat([flat(i, tf.int32) for i in self._discrete], -1),
            _concat([flat(i, tf.float32) for i in self._real], -1),
        )

    def unpack(self, packed: Packed) -> Nest:
        """Returns actions in the spec's structure, shapes, dtypes and bounds."""
        leaves = []
        for spec, part in zip(self._specs, self.split(packed)):
            leaf = tf.reshape(part, [*dimensions(part)[:-1], *spec.shape])
            if not spec.dtype.is_floating:
                leaf = tf.cast(leaf + _lowest(spec) if _lowest(spec).any() else leaf, spec.dtype)
            elif hasattr(spec, "minimum"):
                leaf = _within_bounds(leaf, spec)
            leaves.append(tf.cast(leaf, spec.dtype))
        return tf.nest.pack_sequence_as(self.spec, leaves)

    def split(self, packed: Packed, axis: int = -1) -> list[tf.Tensor]:
        """Cuts anything with one entry per component along `axis` into a part per flat spec."""
        parts: dict[int, tf.Tensor] = {}
        for group, whole in ((self._discrete, packed.choices), (self._real, packed.reals)):
            if group and tf.is_tensor(whole):
                sizes = [self._specs[i].shape.num_elements() for i in group]
                parts.update(zip(group, tf.split(whole, sizes, axis) if sizes[1:] else [whole]))
        return [parts.get(i) for i in range(len(self._specs))]

    def spread(self, per_action: list[Any]) -> Packed:
        """Repeats a scalar for each flat spec into float32 [C] and [D]."""

        def repeated(i: int) -> tf.Tensor:
            return tf.fill([self._specs[i].shape.num_elements()], tf.cast(per_action[i], "float32"))

        groups = (self._discrete, self._real)
        return Packed(*(_concat([repeated(i) for i in group], 0) for group in groups))

    def pack_mask(self, mask: Nest, outer: list[Any]) -> Any:
        """Returns bool [*outer, C, width], or () if every column is always allowed."""
        leaves = masks.leaf_masks(self.spec, mask, len(outer))
        if all(leaf is None for leaf in leaves) and self.in_range.all():
            return ()
        parts = []
        for i in self._discrete:
            in_range, leaf = masks.within_range(self._specs[i]), leaves[i]
            leaf = tf.broadcast_to(in_range, [*outer, *in_range.shape]) if leaf is None else leaf
            width = in_range.shape[-1]
            leaf = tf.reshape(leaf, [*outer, in_range.size // width, width])
            if width < self.width:
                unused = tf.zeros([*dimensions(leaf)[:-1], self.width - width], tf.bool)
                leaf = tf.concat([leaf, unused], -1)
            parts.append(leaf)
        return _concat(parts, -2)

    def never_empty(self, mask: Any) -> Any:
        """Lets a component that allows nothing, as a final observation's may, allow everything."""
        if not tf.is_tensor(mask):
            return mask
        return mask | (~tf.reduce_any(mask, -1, keepdims=True) & self.in_range)

    def require_discrete(self, who: str, instead: str) -> None:
        require(
            not self.has_reals, f"{who} needs discrete actions, but some are floats: {instead}."
        )

    def require_real(self, who: str, instead: str) -> None:
        require(not self.has_choices, f"{who} needs float actions; some are discrete: {instead}.")

    def _join(self, group: list[int], read: Any, dtype: Any) -> np.ndarray:
        parts = [np.broadcast_to(read(self._specs[i]), self._specs[i].shape).ravel() for i in group]
        return np.concatenate([np.zeros(0), *parts]).astype(dtype)


def _paths(nest: Nest, prefix: str = "") -> Nest:
    if not tf.nest.is_nested(nest):
        return prefix.rstrip("/")
    keys = sorted(nest) if hasattr(nest, "keys") else range(len(nest))
    return [_paths(nest[key], f"{prefix}{key}/") for key in keys]


def _within_bounds(reals: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """Clips in float32, as TFLite can, to the widest such bounds that lie within the spec's."""
    with np.errstate(over="ignore"):
        low, high = (np.asarray(bound, np.float32) for bound in (spec.minimum, spec.maximum))
    low = np.where(low < spec.minimum, np.nextafter(low, np.float32(np.inf)), low)
    high = np.where(high > spec.maximum, np.nextafter(high, np.float32(-np.inf)), high)
    if np.all(low <= high):
        return tf.clip_by_value(reals, low, high)
    return tf.clip_by_value(tf.cast(reals, spec.dtype), spec.minimum, spec.maximum)


def _lowest(spec: tf.TensorSpec) -> np.ndarray:
    return np.asarray(getattr(spec, "minimum", 0), np.int32)


def _bound(spec: tf.TensorSpec, name: str, missing: float) -> np.ndarray:
    # Gymnasium and TF-Agents both write "no bound" as the largest float32.
    bound = np.asarray(getattr(spec, name, missing), np.float64)
    return np.where(np.abs(bound) > 1e30, missing, bound)


def _concat(parts: list[tf.Tensor], axis: int) -> Any:
    return tf.concat(parts, axis) if parts[1:] else parts[0] if parts else ()
