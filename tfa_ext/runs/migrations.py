"""Brings the state in a checkpoint of an earlier format to the form that this version keeps."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.constants import UNRECORDED
from tfa_ext._core.naming import attributes_of
from tfa_ext._core.tensors import unique
from tfa_ext.agents import ModularAgent
from tfa_ext.replay.rows import LOG_PROBABILITY, RowFormat
from tfa_ext.schedules import Schedule

# Format 1 numbered the variables of each network and stage in the order of `tf.Module.variables`,
# which sorts by attribute. These were the attributes of the parts that now have other names.
_ATTRIBUTES = {
    "activation": "_activation",
    "adam": "_adam",
    "bias": "_biases",
    "cell": "_cell",
    "convolutions": "_encoders",
    "dense": "_layers",
    "function": "_function",
    "highest": "_highest",
    "kernel": "_kernels",
    "learned": "_learned",
    "learning_rate": "_learning_rate",
    "location": "_location",
    "log_std": "_log_std",
    "logits": "_logits",
    "lowest": "_lowest",
    "max_norm": "_max_norm",
    "moments": "_moments",
    "multipliers": "raw",
    "objectives": "objective",
    "observation": "_observation",
    "optimizers": "_optimizers",
    "prior": "_prior",
    "q": "_q",
    "return_moments": "_return_moments",
    "reward": "_reward",
    "slots": "_state",
    "spread": "_spread",
    "value": "_value",
    "wait": "_wait",
    "": "inner",
}


def upgraded(state: dict[str, Any], agent: ModularAgent) -> dict[str, Any]:
    if state["format_version"] == 2 and "--data" in state["settings"]:  # Its loop drew the windows.
        state["schedule"]["memory"], state["loop"] = state["loop"], {}
    if reported := state.get("callbacks", {}).get("_Reporting 0", ())[1:]:  # A sweep's score.
        state["scores"]["score"] = reported[0]
    if state["format_version"] > 1:
        return state
    state["variables"] = renamed(state["variables"], agent)
    state["stop_reason"] = "steps" if state["has_ended"] else None
    state |= {"callbacks": {}, "logged": state["rows"][-1]["env_steps"] if state["rows"] else 0}
    if agent.needs.reads_log_probability and not agent.needs.accepts_stale_data:
        memory, progress = state["schedule"]["memory"], state["progress"]
        if "rows" in memory:
            rows = _with_log_probability(memory["rows"], RowFormat(agent.training_data_spec))
            memory["rows"] = rows.view(np.uint8)
        collected = RowFormat(agent.collect_data_spec)
        progress["untallied"] = [_with_log_probability(x, collected) for x in progress["untallied"]]
    return state


def bindings_of(state: Mapping[str, Any], now: Mapping[str, str]) -> dict[str, str]:
    """The checkpoint's own. Format 1 lost any with an infinity, and the loop of a shipped file."""
    if state["format_version"] > 1:
        return state["settings"]
    lost = {key: x for key, x in now.items() if re.search(r"\binf\b", x)}
    if "OverlappedLoop" in now.get("Trainer.loop", ""):
        lost["Trainer.loop"] = now["Trainer.loop"]
    return lost | state["settings"]


def added_since(values: Mapping[str, Any], variables: Mapping[str, Any]) -> dict[str, Any]:
    """For the variables that format 2 lacked, values with which its weights act as they did."""
    added = {}
    for name in variables.keys() - values.keys():
        owner, _, last = name.rpartition("/")
        if "/smooth/" in name:
            added[name] = np.zeros(variables[name].shape, np.float32)
        elif last == "largest" and f"{owner}/mean" in values:
            added[name] = np.hypot(values[f"{owner}/mean"], np.sqrt(values[f"{owner}/variance"]))
    return added


def with_log_multipliers(values: Mapping[str, Any], agent: ModularAgent) -> Mapping[str, Any]:
    """Before format 3, prices were the softplus of a variable, in the order that was given."""
    raw, sizes = "preprocessing/scalarizer/multipliers", "preprocessing/scalarizer/sizes"
    order = getattr(agent.scalarizer, "order", ())
    is_old = raw in values and not any(name.startswith(sizes) for name in values)
    if not is_old or len(values[raw]) != len(order):
        return values
    ones = {
        k: np.ones(x.shape, "f") for k, x in agent.named_variables().items() if k.startswith(sizes)
    }
    return {**values, raw: np.log(np.logaddexp(0, values[raw][order])), **ones}


def renamed(values: dict[str, np.ndarray], agent: ModularAgent) -> dict[str, np.ndarray]:
    """Gives the values of format 1 the names, and the order, that their variables have now."""
    values, by_id = _without_frozen_slots(values, agent), {}
    for position, variable in _positions(agent).items():
        if position in values:
            by_id[id(variable)] = values.pop(position)
    named = {name: by_id[id(x)] for name, x in agent.named_variables().items() if id(x) in by_id}
    return named | values  # Any that are left belong to another agent, which is then refused.


def _positions(agent: ModularAgent) -> dict[str, tf.Variable]:
    counters = agent.counters
    groups = {
        "counters": [counters.timesteps, counters.episodes, counters.updates],
        "seed": [agent.update.seed],
        "preprocessing": _in_old_order(agent.preprocessing),
    }
    for name, network in agent.networks.items():
        clocks = {id(part.counter) for part in network.submodules if isinstance(part, Schedule)}
        groups[f"networks/{name}"] = [x for x in _in_old_order(network) if id(x) not in clocks]
    groups |= {f"stages/{i}": _in_old_order(stage) for i, stage in enumerate(_old_stages(agent))}
    found: dict[int, tuple[str, tf.Variable]] = {}
    for group, variables in groups.items():
        fresh = [variable for variable in unique(variables) if id(variable) not in found]
        found |= {id(variable): (f"{group}/{i}", variable) for i, variable in enumerate(fresh)}
    return dict(found.values())


def _old_stages(agent: ModularAgent) -> list[Any]:
    """A baseline's own stage always came first."""
    stages = list(agent.update.stages)
    if agent.has_usual_stages:
        stages.sort(key=lambda stage: list(stage.moved) != ["baseline"])
    return stages


def _in_old_order(module: tf.Module) -> list[tf.Variable]:
    """Its own variables by attribute, and then those of its parts, likewise."""
    if not hasattr(module, "named_parts"):
        return list(tf.Module.variables.fget(module))
    declared = {_ATTRIBUTES.get(name, name): x for name, x in module.named_parts().items()}
    known = set(map(id, _leaves(declared)))
    others = {
        k: [x for x in _leaves(v) if id(x) not in known] for k, v in attributes_of(module).items()
    }
    pairs = sorted([*declared.items(), *others.items()], key=lambda pair: pair[0])
    leaves = [leaf for _, part in pairs for leaf in _leaves(part)]
    inner = (x for leaf in leaves if isinstance(leaf, tf.Module) for x in _in_old_order(leaf))
    return [*(leaf for leaf in leaves if isinstance(leaf, tf.Variable)), *inner]


def _leaves(nest: Any) -> list[Any]:
    return [x for x in tf.nest.flatten(nest) if isinstance(x, tf.Variable | tf.Module)]


def _with_log_probability(raw: np.ndarray, row_format: RowFormat) -> np.ndarray:
    """Format 1 recorded it for V-trace alone."""
    earlier = row_format.without_info(LOG_PROBABILITY)
    rows = earlier.unpack(raw.view(earlier.dtype))
    info = {**dict(rows.policy_info), LOG_PROBABILITY: np.full(rows.discount.shape, UNRECORDED)}
    return row_format.pack(rows._replace(policy_info=info)).view(row_format.raw)


def _without_frozen_slots(values: dict[str, np.ndarray], agent: ModularAgent) -> dict[str, Any]:
    """Format 1 has optimizer state for the weights of frozen Keras layers too."""
    values = dict(values)
    for i, stage in enumerate(_old_stages(agent)):
        weights = unique([w for name in stage.moved for w in agent.networks[name].weights])
        moving = {id(weight) for weight in stage.variables_of(agent.networks)}
        then = [(tuple(w.shape), id(w) in moving) for w in weights if w.trainable]
        if stage.terms and not all(is_kept for _, is_kept in then):
            names = (f"stages/{i}/{j}" for j in itertools.count())
            slots = [values.pop(name) for name in itertools.takewhile(values.__contains__, names)]
            values |= {f"stages/{i}/{j}": x for j, x in enumerate(_kept(slots, then))}
    return values


def _kept(slots: list[np.ndarray], weights: list[tuple[tuple[int, ...], bool]]) -> list[np.ndarray]:
    """An optimizer keeps one vector for all weights, or some arrays in a row for each weight."""
    if not slots:
        return []
    for each in (3, 2, 1):
        run = [weight for weight in weights for _ in range(each)]
        if [slot.shape for slot in slots[: len(run)]] == [shape for shape, _ in run]:
            kept = [slot for slot, (_, is_kept) in zip(slots, run) if is_kept]
            return kept + _kept(slots[len(run) :], weights)
    entries = np.concatenate([np.full(shape, is_kept).ravel() for shape, is_kept in weights])
    first = slots[0][entries] if slots[0].shape == entries.shape else slots[0]
    return [first, *_kept(slots[1:], weights)]
