"""The ways to name a fixed opponent."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.errors import require
from tfa_ext._core.limits import require_within
from tfa_ext._files import filesystem
from tfa_ext.games import moves
from tfa_ext.games.players import ExportPlayer, FunctionPlayer
from tfa_ext.games.rules import Game
from tfa_ext.games.search import search_player
from tfa_ext.games.table import Player, Table

_SEARCH = re.compile(r"mcts(?::(\d+))?", re.IGNORECASE)
_SIMULATIONS, _MOST_SIMULATIONS = 100, 1_000_000


class RandomPlayer(Player):
    def __init__(self, random: np.random.Generator) -> None:
        self._random = random

    def act(self, tables: Sequence[Table]) -> list[Any]:
        return [moves.random_move(x.action_space, x.turn, self._random) for x in tables]


def name_of(opponent: Any) -> str:
    """What its metrics are logged under."""
    if callable(opponent):
        return getattr(opponent, "__name__", type(opponent).__name__)
    require(
        isinstance(opponent, str | os.PathLike),
        f"An opponent is 'random', 'mcts:N', a function, a run or an export, not {opponent!r}.",
    )
    return os.fspath(opponent)


def make_opponent(opponent: Any, make_game: Callable[[], Game], random: Any) -> Player:
    name = name_of(opponent)
    if callable(opponent):
        return FunctionPlayer(name, opponent)
    if name.lower() == "random":
        return RandomPlayer(random)
    if search := _SEARCH.fullmatch(name):
        simulations = int(search[1] or _SIMULATIONS)
        require_within("The number of simulations", simulations, 2, _MOST_SIMULATIONS)
        return search_player(make_game(), simulations, random)
    export = _export_at(name)
    require(export, f"The opponent '{name}' is not random, mcts:N, a finished run or an export.")
    assert export
    return ExportPlayer(export, random)


def fingerprints_of(opponents: Iterable[Any]) -> dict[str, str]:
    """A digest of the weights of each that is a run or an export, unless it is gone."""
    found = {}
    for name in (name_of(x) for x in opponents if not callable(x)):
        if (
            name.lower() != "random"
            and not _SEARCH.fullmatch(name)
            and (export := _export_at(name))
        ):
            digest = hashlib.sha256()
            with filesystem.literal(export) as folder:
                reader = tf.train.load_checkpoint(str(folder / "variables/variables"))
                for key in sorted(x for x in reader.get_variable_to_shape_map() if "weights/" in x):
                    digest.update(np.asarray(reader.get_tensor(key)).tobytes())
            found[f"weights of the opponent '{name}'"] = digest.hexdigest()
    return found


def _export_at(name: str) -> Path | None:
    folders = Path(name).expanduser(), Path(name, "policy").expanduser()
    return next((folder for folder in folders if (folder / "saved_model.pb").is_file()), None)
