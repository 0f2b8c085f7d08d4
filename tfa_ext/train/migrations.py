"""Brings the state in a format-1 checkpoint to the form that this version keeps."""

import itertools
from typing import Any

import numpy as np

from tfa_ext._names import UNRECORDED
from tfa_ext._tensors import unique
from tfa_ext.agents import ModularAgent
from tfa_ext.replay.rows import LOG_PROBABILITY, RowFormat


def upgraded(state: dict[str, Any], agent: ModularAgent) -> dict[str, Any]:
    if state["format_version"] > 1:
        return state
    state["variables"] = _without_frozen_slots(state["variables"], agent)
    if agent.update.reads_log_probability and not agent.update.accepts_stale_data:
        memory, progress = state["schedule"]["memory"], state["progress"]
        if "rows" in memory:
            rows = _with_log_probability(memory["rows"], RowFormat(agent.training_data_spec))
            memory["rows"] = rows.view(np.uint8)
        collected = RowFormat(agent.collect_data_spec)
        progress["untallied"] = [_with_log_probability(x, collected) for x in progress["untallied"]]
    return state


def _with_log_probability(raw: np.ndarray, row_format: RowFormat) -> np.ndarray:
    """Format 1 recorded it for V-trace alone."""
    earlier = row_format.without_info(LOG_PROBABILITY)
    rows = earlier.unpack(raw.view(earlier.dtype))
    info = {**dict(rows.policy_info), LOG_PROBABILITY: np.full(rows.discount.shape, UNRECORDED)}
    return row_format.pack(rows._replace(policy_info=info)).view(row_format.raw)


def _without_frozen_slots(values: dict[str, np.ndarray], agent: ModularAgent) -> dict[str, Any]:
    """Format 1 has optimizer state for the weights of frozen Keras layers too."""
    values = dict(values)
    for i, stage in enumerate(agent.update.stages):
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
