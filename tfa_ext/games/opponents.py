"""The ways to name a fixed opponent."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfa_ext._errors import require
from tfa_ext._limits import require_within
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
    """What its figures are logged under."""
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
    folders = Path(name).expanduser(), Path(name, "policy").expanduser()
    exports = [folder for folder in folders if (folder / "saved_model.pb").is_file()]
    require(exports, f"The opponent '{name}' is not random, mcts:N, a finished run or an export.")
    return ExportPlayer(exports[0], random)
