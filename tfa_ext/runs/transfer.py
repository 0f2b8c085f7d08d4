"""Starts an agent from the weights and the normalisation of another run."""

import logging
import os
import re
from collections.abc import Iterable, Mapping

import numpy as np

from tfa_ext._core.errors import require
from tfa_ext.agents import ModularAgent
from tfa_ext.runs import about_logs, loading, migrations, spaces
from tfa_ext.runs.folder import RunFolder, Which
from tfa_ext.runs.spaces import Spaces

_log = logging.getLogger("tfa_ext")
_TAKEN = ("networks/", "preprocessing/", "estimators/")
_MOMENTS = re.compile(r"(?<=^preprocessing/moments/)\d+")
_MOST_NAMED = 6
Values = Mapping[str, np.ndarray]


def initialize(
    agent: ModularAgent, source: str | os.PathLike, checkpoint: Which, what_fits: bool
) -> None:
    """Counters, schedules and optimizers stay fresh. Target networks become copies again.

    With `what_fits`, a layer is taken if all its weights fit, and its inputs and outputs mean what
    they did. A warning names the others. Normalisation goes by the observation's keys.
    """
    values, stored = _values(agent, source, checkpoint)
    present = spaces.spaces_of(agent)
    changes = spaces.differences(stored or present, present)
    stretched = {name: changes.pop(name) for name in _with_other_bounds(changes, stored, present)}
    theirs = _by_key(migrations.with_log_multipliers(values, agent), stored)
    mine = _by_key(agent.named_variables(), stored and present)
    theirs |= migrations.added_since(theirs, mine)
    targets = tuple(f"networks/{name}/" for name in agent.target_networks())
    shapes = {
        name: [tuple(side[name].shape) if name in side else "missing" for side in (theirs, mine)]
        for name in {**mine, **theirs}
        if not name.startswith(targets)
    }
    misfits = {
        k: f"{there} there, {here} here" for k, (there, here) in shapes.items() if there != here
    }
    spoiled = set(map(_layer, misfits)) | _layers_that_read(changes, agent)
    if not stored and any("/moments/" in name for name in misfits):  # Their keys are not known.
        spoiled |= {_layer(name) for name in shapes if "/moments/" in name}
    taken = [name for name in shapes if _layer(name) not in spoiled]
    others = dict.fromkeys(sorted(spoiled - set(map(_layer, misfits))), "stands for something else")
    listed = _listed(changes) + _listed(misfits) + _listed(others)
    require(
        not listed or what_fits,
        f"Some weights of '{source}' do not fit. To take the others, give --init_what_fits, or "
        f"Trainer.init_what_fits = True.{listed}",
    )
    require(
        any(name.startswith("networks/") for name in taken), f"Nothing of '{source}' fits.{listed}"
    )
    if listed:
        _log.warning(
            "These weights of '%s' do not fit, so their layers start afresh:%s", source, listed
        )
    if stretched:
        _log.warning(
            "The actions of '%s' are stretched to other bounds:%s", source, _listed(stretched)
        )
    elif not stored:
        about_logs.warn_of_other_bounds(agent, source)
    for name in taken:
        mine[name].assign(theirs[name])
    for stage in agent.update.stages:
        stage.copy_sources(agent.networks)


def _by_key(values: Mapping[str, np.ndarray], known: Spaces | None) -> dict:
    """Those that are taken, with the statistics named after their leaves where those are known."""
    leaves = list(known or ())
    return {
        _MOMENTS.sub(lambda number: leaves[int(number[0])], name) if known else name: value
        for name, value in values.items()
        if name.startswith(_TAKEN)
    }


def _with_other_bounds(names: Iterable[str], theirs: Spaces | None, mine: Spaces) -> list[str]:
    """The float actions among them. A network gives those in units of their bounds."""
    kinds = {
        name: {side.get(name, "").partition(" from ")[0] for side in (theirs or {}, mine)}
        for name in names
    }
    return [name for name, (kind, *other) in kinds.items() if "floats" in kind and not other]


def _layers_that_read(changes: Iterable[str], agent: ModularAgent) -> set[str]:
    """The first layers of networks whose inputs have changed, and the heads for changed outputs."""
    roles, found = {name.partition("[")[0] for name in changes}, set[str]()
    layers = list(dict.fromkeys(map(_layer, agent.named_variables())))
    for name, network in agent.networks.items():
        own = [x for x in layers if f"{x}/".startswith(f"networks/{name}/")]
        trunk = [x for x in own if "trunk" in x.split("/")]
        heads, takes_action = (
            [x for x in own if x not in trunk],
            getattr(network, "takes_action", 0),
        )
        if "observation" in roles or ("action" in roles and takes_action):
            found.update(trunk[:1] or heads)
        acts, rates = "distribution" in network.gives, {"value", "action_value"} & network.gives
        if ("action" in roles and acts) or ("reward" in roles and rates):
            found.update(heads)
    found.update(x for x in layers if "reward" in roles and x.startswith("estimators/"))
    targets = agent.target_networks()
    return {layer for layer in found if layer.split("/")[1] not in targets}


def _layer(name: str) -> str:
    return name.rpartition("/")[0]


def _listed(entries: Mapping[str, str]) -> str:
    lines = [f"{name}: {text}" for name, text in entries.items()]
    more = [f"and {len(lines) - _MOST_NAMED} more"] * (len(lines) > _MOST_NAMED)
    return "".join(f"\n  {line}" for line in [*lines[:_MOST_NAMED], *more])


def _values(
    agent: ModularAgent, source: str | os.PathLike, checkpoint: Which
) -> tuple[Values, Spaces | None]:
    folder = RunFolder(source)
    if named := folder.named_weights(checkpoint):
        return named.values, spaces.stored_in(named.about)
    # Format 1 has only positions. They are read by the agent that wrote them, if gin can build it.
    positions = folder.checkpoints.positional_weights()
    if loading.names_an_agent(folder.path):
        own = loading.load_run(source).agent
        return {name: x.numpy() for name, x in own.named_variables().items()}, spaces.spaces_of(own)
    values = migrations.renamed(positions, agent)
    shapes = [
        {k: tuple(x.shape) for k, x in side.items() if k.startswith(_TAKEN[:2])}
        for side in (values, agent.named_variables())
    ]
    require(
        shapes[0] == shapes[1],
        f"'{source}' has format 1 and other networks. Run its own program for a few more steps "
        "first, which gives its weights names.",
    )
    return values, None
