"""What a network's inputs and outputs stand for, which the shapes of its weights do not say."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.tensors import Nest, unwrapped
from tfa_ext.agents import ModularAgent
from tfa_ext.data.arrays import paths_and_leaves
from tfa_ext.networks import encoding

Spaces = dict[str, str]  # From the name of a leaf, such as "observation['tilt']", to its kind.


def spaces_of(agent: ModularAgent) -> Spaces:
    """The observation's leaves come first, in the order in which `Preprocessing` numbers them."""
    found = {}
    for name, spec in _leaves("observation", agent.preprocessing.output_spec):
        found[name] = _described(spec, bool(encoding.category_count(spec)))
    names = list(agent.reward_names)
    return (
        found
        | of_actions(agent)
        | {"reward": f"the objectives {names}" if names[1:] else "a number"}
    )


def of_actions(agent: ModularAgent) -> Spaces:
    leaves = _leaves("action", agent.action_spec)
    return {name: _described(spec, hasattr(spec, "maximum")) for name, spec in leaves}


def stored_in(about: Mapping[str, Any]) -> Spaces | None:
    """None for weights that were written without them."""
    return json.loads(about["spaces"]) if "spaces" in about else None


def differences(theirs: Spaces, mine: Spaces) -> dict[str, str]:
    return {
        name: f"{theirs.get(name, 'missing')} there, {mine.get(name, 'missing')} here"
        for name in {**mine, **theirs}
        if theirs.get(name) != mine.get(name)
    }


def _leaves(role: str, nest: Nest) -> list[tuple[str, tf.TensorSpec]]:
    pairs = paths_and_leaves(unwrapped(nest))
    return [(role + "".join(f"[{key!r}]" for key in path), spec) for path, spec in pairs]


def _described(spec: tf.TensorSpec, do_bounds_matter: bool) -> str:
    shape = spec.shape.as_list()
    if not do_bounds_matter:
        return f"numbers {shape}"
    kind, form = ("floats", "{:.6g}") if spec.dtype.is_floating else ("whole numbers", "{}")
    low, high = (
        ", ".join(map(form.format, np.ravel(x)[: 1 if np.all(x == np.ravel(x)[0]) else None]))
        for x in (spec.minimum, spec.maximum)
    )
    return f"{kind} {shape} from {low} to {high}"
