"""Starts an agent from the weights and the normalisation of another run."""

import logging
import os
from collections.abc import Mapping

import numpy as np

from tfa_ext._errors import require
from tfa_ext.agents import ModularAgent
from tfa_ext.train import feeds, loading, migrations
from tfa_ext.train.folder import RunFolder, Which

_log = logging.getLogger("tfa_ext")
_TAKEN = ("networks/", "preprocessing/", "estimators/")
_MOST_NAMED = 6


def initialize(
    agent: ModularAgent, source: str | os.PathLike, checkpoint: Which, what_fits: bool
) -> None:
    """Counters, schedules and optimizers stay fresh. Target networks become copies again.

    With `what_fits`, a layer is taken if all its weights fit. A warning names the others.
    """
    targets = tuple(f"networks/{name}/" for name in agent.target_networks())
    theirs = {k: x for k, x in _values(agent, source, checkpoint).items() if k.startswith(_TAKEN)}
    mine = {k: x for k, x in agent.named_variables().items() if k.startswith(_TAKEN)}
    shapes = {
        name: [tuple(side[name].shape) if name in side else "missing" for side in (theirs, mine)]
        for name in {**mine, **theirs}
        if not name.startswith(targets)
    }
    misfits = [name for name, (there, here) in shapes.items() if there != here]
    spoiled = {name.rpartition("/")[0] for name in misfits}
    taken = [name for name in shapes if name.rpartition("/")[0] not in spoiled]
    listed = "".join(
        f"\n  {name}: {shapes[name][0]} there, {shapes[name][1]} here"
        for name in misfits[:_MOST_NAMED]
    )
    listed += f"\n  and {len(misfits) - _MOST_NAMED} more" * (len(misfits) > _MOST_NAMED)
    require(
        not misfits or what_fits,
        f"Some weights of '{source}' do not fit. To take the others, give --init_what_fits, or "
        f"Trainer.init_what_fits = True.{listed}",
    )
    require(
        any(name.startswith("networks/") for name in taken), f"Nothing of '{source}' fits.{listed}"
    )
    if misfits:
        _log.warning(
            "These weights of '%s' do not fit, so their layers start afresh:%s", source, listed
        )
    feeds.warn_of_other_bounds(agent, source)
    for name in taken:
        mine[name].assign(theirs[name])
    for stage in agent.update.stages:
        stage.copy_sources(agent.networks)


def _values(
    agent: ModularAgent, source: str | os.PathLike, checkpoint: Which
) -> Mapping[str, np.ndarray]:
    folder = RunFolder(source)
    if named := folder.named_weights(checkpoint):
        return named.values
    state = folder.checkpoints.load()
    require(state, f"'{source}' holds no checkpoint to start from.")
    # Format 1 has only positions. They are read by the agent that wrote them, if gin can build it.
    if loading.names_an_agent(folder.path):
        own = loading.load_run(source).agent
        return {name: variable.numpy() for name, variable in own.named_variables().items()}
    assert state
    values = migrations.renamed(state["variables"], agent)
    shapes = [
        {k: tuple(x.shape) for k, x in side.items() if k.startswith(_TAKEN[:2])}
        for side in (values, agent.named_variables())
    ]
    require(
        shapes[0] == shapes[1],
        f"'{source}' has format 1 and other networks. Run its own program for a few more steps "
        "first, which gives its weights names.",
    )
    return values
