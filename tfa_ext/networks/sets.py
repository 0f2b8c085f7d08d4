"""Where an observation's sets are, and which actions point at their entities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.utils import nest_utils

from tfa_ext._core import arm_features, pointers, run_settings
from tfa_ext._core.constants import EDGE_PRESENT, EDGES, ENTITIES, PRESENT
from tfa_ext._core.errors import InputError, require
from tfa_ext._core.tensors import Nest, dimensions, unwrapped
from tfa_ext.distributions import ActionLayout, Packed, masks


class Sets:
    """Of an observation's spec. A leaf goes by its place in `tf.nest.flatten`.

    Attributes:
      names, sizes: of each set.
      leaves: for each set, the leaves under each of its keys.
      others: the leaves that are in no set.
      masks: for each leaf that describes entities or edges, the leaf that says which are there.
    """

    def __init__(self, spec: Nest) -> None:
        pairs = nest_utils.flatten_with_tuple_paths(unwrapped(spec))
        paths, self._specs = [path for path, _ in pairs], [x for _, x in pairs]
        owners = [x[:-1] for x in paths if x[-1:] == (PRESENT,)]
        owners = [x for x in owners if any(y[: len(x) + 1] == (*x, ENTITIES) for y in paths)]
        owners = [] if owners and run_settings.default("format_2.flat_sets", False) else owners
        self.names = ["/".join(map(str, x)) or "observation" for x in owners]
        self.leaves: list[dict[str, list[int]]] = [{} for _ in owners]
        for owner, leaves in zip(owners, self.leaves):
            for i in (i for i, path in enumerate(paths) if path[: len(owner)] == owner):
                leaves.setdefault(paths[i][len(owner)], []).append(i)
        self.sizes = [self._specs[x[PRESENT][0]].shape[0] for x in self.leaves]
        inner = {i for leaves in self.leaves for each in leaves.values() for i in each}
        self.others = [i for i in range(len(paths)) if i not in inner]
        self.masks = {
            i: leaves[mask][0]
            for leaves in self.leaves
            for key, mask in ((ENTITIES, PRESENT), (EDGES, EDGE_PRESENT))
            for i in leaves.get(key, ())
        }
        for i, mask in self.masks.items():
            require(
                self._specs[i].shape[:1] == self._specs[mask].shape,
                f"{'/'.join(map(str, paths[i]))} needs a row for each entry of its mask.",
            )

    def __bool__(self) -> bool:
        return bool(self.names)

    def spec_of(self, leaf: int) -> tf.TensorSpec:
        """For a leaf in `masks`, that of one entity."""
        spec = self._specs[leaf]
        if leaf not in self.masks:
            return spec
        if not hasattr(spec, "minimum"):
            return tf.TensorSpec(spec.shape[1:], spec.dtype)
        low, high = (np.broadcast_to(x, spec.shape) for x in (spec.minimum, spec.maximum))
        return tensor_spec.BoundedTensorSpec(spec.shape[1:], spec.dtype, low.min(0), high.max(0))

    def pointers(self, layout: ActionLayout, given: Mapping[str, str] | None) -> dict[int, int]:
        """The set that each component points at. Values beyond its size are ordinary ones."""
        actions = layout.choice_names
        if given is None:
            sizes, counts = dict(zip(self.names, self.sizes)), dict(zip(actions, layout.counts))
            named = pointers.by_name(actions, self.names).items()
            given = {action: name for action, name in named if sizes[name] == counts[action]}
            free = [name for name in self.names if name not in given.values()]
            for action, name in ((x, y) for x in actions if x not in given for y in free):
                if sizes[name] == counts[action] or (
                    (action, name) in named and counts[action] > sizes[name]
                ):
                    raise InputError(
                        f"The action {action!r} may choose among {name!r}. If it does, bind "
                        f"Preprocessing.points_at = {given | {action: name}}, and else {given}."
                    )
        found = {}
        for action, name in given.items():
            require(
                action in actions and name in self.names,
                f"Preprocessing.points_at maps the actions {actions} to the sets {self.names}.",
            )
            found[c := actions.index(action)] = s = self.names.index(name)
            require(
                layout.counts[c] >= self.sizes[s], f"{action!r} has too few values for {name!r}."
            )
        return found


def from_padded(observation: Nest, counts: Any, outer_rank: int) -> Nest:
    """Makes sets of `X` beside `X_mask`, of TF-Agents' `per_arm`, and of a matrix with a row for
    each value of an action. `counts` are the actions' numbers of values."""

    def whole(rows: Nest) -> dict[str, Any]:
        shape = dimensions(tf.nest.flatten(rows)[0])[: outer_rank + 1]
        return {ENTITIES: rows, PRESENT: tf.ones(shape, tf.bool)}

    if not isinstance(observation, Mapping):
        shape = observation.shape[outer_rank:] if tf.is_tensor(observation) else ()
        return whole(observation) if len(shape) == 2 and shape[0] in counts else observation
    if ENTITIES in observation and PRESENT in observation:
        return observation
    rest, found = dict(observation), {}
    if arm_features.are_in(rest):
        found[arm_features.PER_ARM] = arms = whole(rest.pop(arm_features.PER_ARM))
        if (count := rest.pop(arm_features.COUNT, None)) is not None:
            places = tf.range(arms[PRESENT].shape[-1])
            arms[PRESENT] = places < tf.cast(count, tf.int32)[..., tf.newaxis]
    for key in [key for key in rest if f"{key}_mask" in rest]:
        found[key] = {ENTITIES: rest.pop(key), PRESENT: rest.pop(f"{key}_mask")}
    return found | {key: from_padded(x, counts, outer_rank) for key, x in rest.items()}


def as_flags(mask: tf.Tensor) -> tf.Tensor:
    return mask if mask.dtype == tf.bool else tf.not_equal(tf.cast(mask, tf.float32), 0.0)


def without_absent(mask: Nest, present: Mapping[int, tf.Tensor], layout: ActionLayout) -> Nest:
    """The mask, in the actions' structure, given `present`, [*outer, size], by component.

    Where a set is empty and the action has no other value, it is 0.
    """
    outer = dimensions(next(iter(present.values())))[:-1]
    packed = layout.pack_mask(mask, outer)
    rows = tf.unstack(packed, axis=-2) if tf.is_tensor(packed) else [None] * len(layout.counts)
    for c, row in enumerate(rows):
        row = tf.ones([*outer, layout.width], tf.bool) if row is None else row
        if c in present:
            flags = as_flags(present[c])
            size = flags.shape[-1]
            allowed = row[..., :size] & flags
            if layout.counts[c] == size:
                allowed |= ~tf.reduce_any(flags, -1, keepdims=True) & (np.arange(size) == 0)
            row = tf.concat([allowed, row[..., size:]], -1) if size < layout.width else allowed
        rows[c] = row
    parts, leaves = layout.split(Packed(tf.stack(rows, -2)), axis=-2), []
    for spec, part in zip(tf.nest.flatten(layout.spec), parts):
        width = 0 if part is None else int(masks.choice_counts(spec).max())
        leaves.append(tf.reshape(part[..., :width], [*outer, *spec.shape, width]) if width else ())
    return tf.nest.pack_sequence_as(unwrapped(layout.spec), leaves)
