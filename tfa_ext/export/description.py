"""What an export says of itself, for a program in any language."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.constants import MASK_KEY
from tfa_ext._core.tensors import unwrapped
from tfa_ext.agents import ModularAgent
from tfa_ext.export.cases import Cases
from tfa_ext.export.interface import interface_of
from tfa_ext.export.signatures import NEXT_STATE, located

_EXAMPLES, _MOST_ENTRIES = 4, 2**14


def of(agent: ModularAgent, cases: Cases, origin: Mapping[str, Any]) -> dict[str, Any]:
    """`origin` names the run and its step."""
    interface, codec = interface_of(agent), agent.codec
    seen = unwrapped(agent.time_step_spec.observation)
    own = {path: x for path, x in located({"observation": seen}).values() if MASK_KEY not in path}
    inputs = {}
    for name, (path, spec) in located(interface.forms[0]).items():
        bounded = own.get(path) or own.get((*path[:1], "observation", *path[1:]))
        inputs[name] = _entry(path, spec.shape[1:], spec.dtype, None if codec else bounded)
        inputs[name] |= codec.about_input(path[1]) if codec else {}
    outputs = {
        name: _entry(path, spec.shape, spec.dtype, spec)
        for name, (path, spec) in located({"action": unwrapped(agent.action_spec)}).items()
    }
    if codec:
        kind = tf.as_dtype(cases.wanted["action"].dtype)
        outputs["action"] = _entry(("action",), [], kind, None) | {"labels": codec.actions.labels}
    if interface.state_size:
        outputs[NEXT_STATE] = inputs["state"]
    counters = {"env_steps": agent.counters.timesteps, "updates": agent.counters.updates}
    return {
        **{
            "written_by": "tfa_ext",
            "run": None,
            **{k: int(x.numpy()) for k, x in counters.items()},
            **origin,
        },
        **{"action_repeat": agent.action_repeat, "is_mixed": interface.is_mixed},
        **{"inputs": inputs, "outputs": outputs},
    }


def examples_of(cases: Cases | None) -> dict[str, Any]:
    """One batch, spread over the cases. JSON has no NaN, so that is null."""
    if cases is None:
        return {}
    size = sum(x[0].size if x.ndim > 1 else 1 for x in cases.inputs.values())
    clear, count = np.flatnonzero(~cases.is_tied), np.clip(_MOST_ENTRIES // size, 1, _EXAMPLES)
    rows = clear[:: len(clear) // count + 1]
    outputs = {NEXT_STATE if name == "state" else name: x for name, x in cases.wanted.items()}
    sides = {"inputs": cases.inputs, "outputs": outputs}
    return tf.nest.map_structure(lambda x: _plain(x[rows]), sides)


def _entry(path: tuple[Any, ...], shape: Any, dtype: tf.DType, spec: Any) -> dict[str, Any]:
    entry = {"path": list(path), "shape": list(shape), "dtype": dtype.name}
    bounds = ("minimum", "maximum") if hasattr(spec, "maximum") else ()
    return entry | {name: _plain(_shortest(getattr(spec, name))) for name in bounds}


def _shortest(bounds: Any) -> np.ndarray:
    bounds = np.asarray(bounds)
    return np.asarray(bounds.flat[0]) if (bounds == bounds.flat[0]).all() else bounds


def _plain(values: np.ndarray) -> Any:
    if values.dtype == object:
        return np.vectorize(tf.compat.as_str, [object])(values).tolist()
    plain = values.astype(object)
    plain[~np.isfinite(values)] = None
    return plain.tolist()
