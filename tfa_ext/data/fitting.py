"""Gives logged values the shapes and dtypes of their specs, and refuses any that do not fit."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core.constants import MASK_KEY
from tfa_ext._core.errors import InputError, require
from tfa_ext._core.tensors import Nest, unwrapped
from tfa_ext.data.episodes import Recording, blocks, flat_rows, refuse_where, taken
from tfa_ext.distributions import ActionLayout, find_splitter, split_mask
from tfa_ext.distributions.families import pick
from tfa_ext.networks import encoding

_SLACK = 1e-5  # Of a float action's range, by which rounding may have taken it past a bound.
_MOST_ACTIONS = 2**16
_EXACT_BELOW, _INEXACT = 2**53, "is too large to be read exactly: number the values from 0"


def by_role(time_step_spec: TimeStep | None, action_spec: Nest) -> dict[str, Nest]:
    """Tensor specs, with an observation's mask apart."""
    specs = {"action": action_spec}
    if time_step_spec is not None:
        specs |= {"observation": time_step_spec.observation, "reward": time_step_spec.reward}
    given = {role: spec for role, spec in specs.items() if spec is not None}
    return mask_apart(unwrapped(tensor_spec.from_spec(given)))


def mask_apart(by_role: dict[str, Nest]) -> dict[str, Nest]:
    if not find_splitter(by_role.get("observation")):
        return by_role
    return by_role | dict(zip(("observation", "mask"), split_mask(by_role["observation"])))


def with_mask(by_role: Mapping[str, Nest], like: Nest = None) -> Nest:
    """The observation as policies get it. `like` is its spec, if one was given."""
    observation = by_role["observation"]
    if "mask" not in by_role:
        return observation
    is_wrapped = not isinstance(observation, Mapping) or set(like or ()) == {
        "observation",
        MASK_KEY,
    }
    return {
        **({"observation": observation} if is_wrapped else observation),
        MASK_KEY: by_role["mask"],
    }


def fit(recording: Recording, given: Mapping[str, Nest]) -> None:
    """Replaces the recording's values and specs. A spec that is `given` comes before its own."""
    steps, place = mask_apart(recording.steps), recording.place
    declared = mask_apart(recording.specs) | {"probability": tf.TensorSpec([])}
    declared.pop("mask", None)
    if "observation" in given:
        require(
            "mask" in steps or "mask" not in given,
            "The environment has masks, but the logs do not.",
        )
        require(
            "mask" in given or "mask" not in steps,
            "The logs have masks, but the environment does not.",
        )
    specs = {}
    for role in sorted(steps, reverse=True):  # The mask tells how many actions there are.
        spec = given.get(role, declared.get(role))
        if spec is None and role == "action":
            spec = _action_spec(steps, declared.get("lowest_action", 0), place)
        specs[role] = spec or tf.nest.map_structure(functools.partial(_spec, role), steps[role])
        steps[role] = _fitted(steps[role], specs[role], role, functools.partial(place, role))
    known, finals = np.flatnonzero(recording.has_final), mask_apart(recording.finals)
    recording.steps, recording.specs, recording.finals = steps, specs, {}
    for role in finals if known.size else ():

        def where(row: int, entry: int, role: str = role) -> str:
            return place(f"next_{role}", recording.ends[known[row]] - 1, entry)

        recording.finals[role] = _fitted(taken(finals[role], known), specs[role], role, where)
    if "mask" in steps:
        _require_allowed(recording)
    if "probability" in steps:
        values = steps["probability"][:, np.newaxis]
        highest = np.inf if ActionLayout(specs["action"]).has_reals else 1 + _SLACK
        where = functools.partial(place, "probability")
        is_bad = (values <= 0) | (values > highest)
        refuse_where(is_bad, values, where, "cannot be the probability of an action that was taken")


def _spec(role: str, values: np.ndarray) -> tf.TensorSpec:
    shape = values.shape[1:]
    if role == "mask":
        return tf.TensorSpec(shape, tf.bool)
    if role == "reward":
        return tf.TensorSpec(shape if math.prod(shape) > 1 else ())
    if values.dtype == np.uint8 and len(shape) > 1:
        return tensor_spec.BoundedTensorSpec(shape, tf.uint8, 0, 255)
    return tf.TensorSpec(shape or (1,))


def _action_spec(steps: Mapping[str, Nest], lowest: int, place: Any) -> Nest:
    """Whole numbers are discrete. The bounds are the logged range, unless a mask is wider."""

    def spec_of(values: np.ndarray, mask: Any = None) -> tf.TensorSpec:
        flat, shape = flat_rows(values), values.shape[1:]
        where = functools.partial(place, "action")
        refuse_where(~np.isfinite(flat), flat, where, "is not a finite number")
        low, high = flat.min(0).astype(np.float64), flat.max(0).astype(np.float64)
        if mask is None and flat.dtype.kind == "f" and (flat != np.round(flat)).any():
            shape = shape or (1,)
            return tensor_spec.BoundedTensorSpec(
                shape, tf.float32, *np.reshape([low, high], (2, *shape))
            )
        refuse_where(np.abs(flat, dtype=float) >= _EXACT_BELOW, flat, where, _INEXACT)
        shape = shape if low.size > 1 else ()
        if mask is not None and (mask.ndim > 2 or not shape):
            width = mask.shape[-1]
            require(
                not ((high - low < width - 1) & (high >= lowest + width)).any(),
                f"The mask has {width} entries, but the actions reach {high.max():.0f}, so where "
                "they start is not known: give their spec, by --env or as action_spec.",
            )
            low = np.where(high - low == width - 1, low, lowest)
            high = low + width - 1
        require(
            (high - low).max() < _MOST_ACTIONS,
            f"The actions are whole numbers from {low.min():.0f} to {high.max():.0f}, too many for "
            "choices: give their spec, by --env or as action_spec.",
        )
        return tensor_spec.BoundedTensorSpec(shape, tf.int64, *np.reshape([low, high], (2, *shape)))

    action, mask = steps["action"], steps.get("mask")
    if isinstance(action, Mapping) and isinstance(mask, Mapping):
        return {key: spec_of(part, mask.get(key)) for key, part in action.items()}
    if tf.nest.is_nested(action):
        return tf.nest.map_structure(spec_of, action)
    return spec_of(action, None if tf.nest.is_nested(mask) else mask)


def _fitted(values: Nest, spec: Nest, role: str, where: Callable[[int, int], str]) -> Nest:
    specs = tf.nest.flatten(spec)
    edges = np.cumsum([0, *(each.shape.num_elements() for each in specs)])
    if not tf.nest.is_nested(values) and (tf.nest.is_nested(spec) or values.ndim <= 2):
        flat = flat_rows(values)
        require(
            flat.shape[1] == edges[-1],
            f"The logs have {flat.shape[1]} numbers for a step's {role}, but its spec has "
            f"{edges[-1]}.",
        )
        leaves = np.split(flat, edges[1:-1], 1)
    else:
        leaves = tf.nest.flatten(values)
        try:
            tf.nest.assert_same_structure(values, spec, check_types=False)
            for leaf, each in zip(leaves, specs):
                require(
                    [n for n in leaf.shape[1:] if n != 1] == [n for n in each.shape if n != 1], ""
                )
        except ValueError:
            shapes = tf.nest.map_structure(lambda x: x.shape[1:], values)
            wanted = tf.nest.map_structure(lambda x: tuple(x.shape), spec)
            raise InputError(f"The logged {role} is {shapes}, but its spec is {wanted}.") from None
    fitted = [
        _cast(flat_rows(leaf), each, role, lambda row, entry, edge=edge: where(row, edge + entry))
        for leaf, each, edge in zip(leaves, specs, edges)
    ]
    return tf.nest.pack_sequence_as(spec, fitted)


def _cast(flat: np.ndarray, spec: tf.TensorSpec, role: str, where: Any) -> np.ndarray:
    dtype = np.dtype(spec.dtype.as_numpy_dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        cast = np.ascontiguousarray(flat, dtype)
    is_bounded = hasattr(spec, "maximum") and (role == "action" or encoding.category_count(spec))
    low, high = (
        np.broadcast_to(getattr(spec, x, 0), spec.shape).ravel() for x in ("minimum", "maximum")
    )
    slack = _SLACK * (high / 2 - low / 2) if dtype.kind == "f" else 0
    for block in blocks(flat):

        def refuse(is_bad: np.ndarray, problem: str, block: slice = block) -> None:
            refuse_where(is_bad, flat[block], lambda i, j: where(block.start + i, j), problem)

        if dtype.kind == "f":
            refuse(~np.isfinite(cast[block]), "is not a finite number")
        else:
            refuse(cast[block] != flat[block], f"is not a value of {dtype}, as the {role} must be")
            if flat.dtype == np.float64:
                refuse(np.abs(flat[block]) >= _EXACT_BELOW, _INEXACT)
        if is_bounded:
            with np.errstate(over="ignore"):
                is_outside = (cast[block] < low - slack) | (cast[block] > high + slack)
            refuse(is_outside, f"is outside the {role}'s bounds, {low.min()!s} to {high.max()!s}")
    return cast.reshape(len(cast), *spec.shape)


def _require_allowed(recording: Recording) -> None:
    layout = ActionLayout(recording.specs["action"])
    pair = recording.steps["action"], recording.steps["mask"]
    for block in blocks(pair):
        action, mask = tf.nest.map_structure(tf.constant, taken(pair, block))
        choices = layout.pack(action).choices
        require(tf.is_tensor(choices), "A float action cannot have a mask.")
        allowed = tf.cast(layout.pack_mask(mask, [len(choices)]), tf.float32)
        is_bad = pick(allowed, choices).numpy() == 0
        for row, component in np.argwhere(is_bad)[:1]:
            where = recording.place("action", block.start + row, component)
            raise InputError(f"{where}: the step's mask forbids this action.")
