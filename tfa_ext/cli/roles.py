"""The three roles of a run with actors, each as a command of its own."""

import argparse
import functools
import logging
import math
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

from tfa_ext import _stack
from tfa_ext.cli import commands, startup, wording
from tfa_ext.distributed import supervisor

_SECONDS_FOR_ACTORS_TO_NOTICE = 5
_SECONDS_FOR_THE_LAST_SAVE = 15


def server(flags: argparse.Namespace) -> None:
    """Hold a run's Reverb tables. Other machines reach them only with --allow_network."""
    network = {"ReverbStore.port": flags.port, "ReverbStore.allow_network": flags.allow_network}
    parts = _build(flags, network)
    from tfa_ext.distributed.weights import RunIsOver

    parts.check_folder()
    parts.memory.open(Path(flags.root_dir), parts.board.tables())
    print(f"{supervisor.READY} {flags.port}.", flush=True)
    deadlines = [math.inf]  # A scheduler signals all roles at once, and the learner has to save.
    signal.signal(
        signal.SIGTERM, lambda *_: deadlines.append(time.monotonic() + _SECONDS_FOR_THE_LAST_SAVE)
    )
    try:
        while time.monotonic() < min(deadlines):
            time.sleep(0.5)
            if not flags.stay:
                parts.board.raise_if_over(parts.memory.connection.info())
        _exit(128 + signal.SIGTERM)
    except RunIsOver:
        time.sleep(_SECONDS_FOR_ACTORS_TO_NOTICE)
    _exit()


def learner(flags: argparse.Namespace) -> None:
    """Train on what actors send, publish the weights, and keep the run folder."""
    parts = _build(flags, _client_bindings(flags), is_quiet=False)
    parts.connect(flags.variable_container_server_address)
    print(wording.of_result(parts.learn(flags.actors), flags.root_dir))
    _exit()


def actor(flags: argparse.Namespace) -> None:
    """Play with the learner's newest weights, and send the experience to the server."""
    # A replaced actor must not play its predecessor's episodes again.
    seed = hash((flags.task, time.time_ns())) % 2**31
    parts = _build(flags, {**_client_bindings(flags), "per_actor.task": flags.task}, seed=seed)
    from tfa_ext.distributed.actor import act

    parts.connect(flags.variable_container_server_address)
    act(parts, seed)
    _exit()


def _client_bindings(flags: argparse.Namespace) -> dict[str, Any]:
    return {"ReverbStore.address": flags.replay_buffer_server_address, "ReverbStore.port": 0}


def _build(
    flags: argparse.Namespace, bindings: dict[str, Any], is_quiet: bool = True, **options: Any
) -> Any:
    _stack.require_reverb()
    flags.gin_file = [*flags.gin_file, "reverb.gin"]
    config = commands.read_config(flags, bindings)
    startup.load_library()
    from tfa_ext.distributed.learner import Role

    logging.disable(logging.WARNING if is_quiet else logging.NOTSET)  # The learner warns for all.
    parts = Role(functools.partial(commands.build_trainer, config, flags.root_dir, **options))
    logging.disable(logging.NOTSET)
    return parts


def _exit(status: int = 0) -> None:
    """A thread may still be blocked inside Reverb, and tearing it down can hang."""
    sys.stdout.flush()
    os._exit(status)
