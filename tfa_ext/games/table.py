"""Games in progress, and one turn at many of them."""

import collections
import copy
from collections.abc import Iterable, Sequence
from typing import Any

from gymnasium.utils.env_checker import data_equivalence

from tfa_ext._core.errors import InputError
from tfa_ext.games import moves
from tfa_ext.games.rules import Game, Turn


class Player:
    """Moves at several tables at once.

    Attributes:
      sees_ends: whether it is shown its last turns too. Its answers to those are not played.
    """

    sees_ends = False

    def act(self, tables: Sequence["Table"]) -> Iterable[Any]:
        """An action for each table's present turn."""
        raise NotImplementedError

    def get_state(self) -> Any:
        return None

    def set_state(self, state: Any) -> None:
        """Takes what `get_state` gave."""


class Table:
    """A last turn is passed over if its player has never moved, or does not want to see it.

    Attributes:
      number: its place among the tables that share their players.
      seated: the `Player` of each seat.
      turn: the present one, or None between games.
      totals: each seat's return so far, with whatever came before its first turn.
      moves: all that have been played in this game.
    """

    def __init__(self, game: Game, number: int) -> None:
        self.game, self.number = game, number
        self._action_spaces = [game.spaces_of(seat)[1] for seat in range(len(game.players))]
        self.turn: Any = None
        self.seated: Sequence[Player] = ()
        self.seed, self.moves = 0, list[Any]()

    def begin(self, seed: int, seated: Sequence[Player]) -> None:
        self.seed, self.seated, self.moves, self._turns = seed, seated, [], 0
        self.totals, self._seen = [0.0] * len(seated), dict[int, Any]()
        self._arrive(self.game.reset(seed))
        if self.turn is None:
            raise InputError("The game was over before anybody had moved.")

    @property
    def is_first(self) -> bool:
        """Whether the present turn begins its player's episode."""
        return self.turn.seat not in self._seen

    @property
    def action_space(self) -> Any:
        """Of the present turn."""
        return self._action_spaces[self.turn.seat]

    def play(self, action: Any) -> None:
        turn = self.turn
        if turn.is_last:
            action = None
            del self._seen[turn.seat]
        else:
            self._seen[turn.seat] = turn.observation
            self.moves.append(action)
        self._turns += 1
        self._arrive(self.game.play(action))

    def get_state(self) -> dict[str, Any] | None:
        """Many games lose their state in a pickle, so it is saved as how it came about."""
        if self.turn is None:
            return None
        played = {"moves": list(self.moves), "turns": self._turns}
        return {"seed": self.seed, **played, "turn": self._evidence()}

    def set_state(self, state: dict[str, Any] | None, seated: Sequence[Player]) -> bool:
        """Replays the game. Returns whether it came out as it was saved."""
        self.turn = None
        if state is None:
            return True
        if not self.replay(state["seed"], seated, state["moves"]):
            return False
        while self.turn and self.turn.is_last and self._turns < state["turns"]:
            self.play(None)
        return bool(self.turn) and data_equivalence(self._evidence(), state["turn"], exact=True)

    def replay(self, seed: int, seated: Sequence[Player], played: Sequence[Any]) -> bool:
        """Begins a game with these moves. Returns whether they could all be played."""
        self.begin(seed, seated)
        for action in played:
            while self.turn and self.turn.is_last:
                self.play(None)
            if not (self.turn and moves.is_legal(self.action_space, self.turn, action)):
                return False
            self.play(action)
        return True

    def _evidence(self) -> list[Any]:
        return [*copy.deepcopy(self.turn), *self.totals]

    def _arrive(self, turn: Turn | None) -> None:
        while turn is not None:
            self.totals[turn.seat] += turn.reward
            if not turn.is_last:
                break
            if turn.seat in self._seen and self.seated[turn.seat].sees_ends:
                if turn.observation is None and not turn.is_cut_off:  # No return reads it.
                    turn = turn._replace(observation=self._seen[turn.seat])
                break
            self._seen.pop(turn.seat, None)
            turn = self.game.play(None)
        self.turn = turn


def advance(tables: Iterable[Table]) -> None:
    """Plays one turn at each table, with one call of each player who has any."""
    groups = collections.defaultdict[Player, list[Table]](list)
    for table in tables:
        groups[table.seated[table.turn.seat]].append(table)
    for player, group in groups.items():
        for table, action in zip(group, player.act(group)):
            table.play(action)
