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
from tfa_ext.networks.sets import Sets

Spaces = dict[str, str]  # From the name of a leaf, such as "observation['tilt']", to its kind.


def spaces_of(agent: ModularAgent) -> Spaces:
    """The observation's leaves come first, in the order in which `Preprocessing` numbers them."""
    found, spec = {}, agent.preprocessing.output_spec
    sets = Sets(spec)
    for i, (name, _) in enumerate(_leaves("observation", spec)):
        one, is_data = sets.spec_of(i), i in sets.masks or i in sets.others
        described = _described(one, bool(encoding.category_count(one))) if is_data else "a set's"
        found[name] = described + " for each entity" * (i in sets.masks)
    names = list(agent.reward_names)
    return (
        found
        | of_actions(agent)
        | {"reward": f"the objectives {names}" if names[1:] else "a number"}
    )


def of_actions(agent: ModularAgent) -> Spaces:
    """One that points at a set is the same whatever that set's size."""
    layout, sets, found = agent.preprocessing.layout, Sets(agent.preprocessing.output_spec), {}
    components = iter(enumerate(layout.counts))
    for name, spec in _leaves("action", agent.action_spec):
        found[name] = _described(spec, hasattr(spec, "maximum"))
        own = (
            []
            if spec.dtype.is_floating
            else [next(components) for _ in range(spec.shape.num_elements())]
        )
        if any(c in layout.pointers for c, _ in own):
            found[name] = "; ".join(
                f"one of {sets.names[s]} or of {count - sets.sizes[s]} more"
                if (s := layout.pointers.get(c)) is not None
                else f"one of {count}"
                for c, count in own
            )
    return found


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
