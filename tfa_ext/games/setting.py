"""A game, and which of its seats the policy may take."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfa_ext._core.errors import InputError, require, suggestion
from tfa_ext.games import probing
from tfa_ext.games.opponents import RandomPlayer, make_opponent
from tfa_ext.games.players import TurnReader
from tfa_ext.games.rules import Game
from tfa_ext.games.table import Player, Table, advance

Team = tuple[int, ...]
_MOST_TURNS_UNSEATED = 100_000


class Setting:
    """Makes tables, and closes them all in the end. See `load_game` for the arguments.

    Attributes:
      players: the name of each seat.
      teams: the sides that the policy plays, as seats. `seats` has them all.
      example: a table that stays at a turn of the policy's.
    """

    def __init__(
        self,
        make: Callable[[], Game],
        teams: Sequence[Sequence[str]] | str | None,
        others: Any,
        seed: int,
    ) -> None:
        self._make, self._games, self.others, self.seed = make, list[Game](), others, seed
        self.example = self.table(0)
        self.players = self.example.game.players
        self.teams = self._numbered(teams if isinstance(teams, tuple) else self._usual_teams(teams))
        self.seats = [seat for team in self.teams for seat in team]
        first, *rest = map(self.example.game.spaces_of, self.seats)
        for seat, its in zip(self.seats[1:], rest):
            require(
                its == first,
                f"The spaces of {self.players[self.seats[0]]} and {self.players[seat]} differ, so "
                "one policy cannot play both: name those that it plays in load_game.teams.",
            )
        random = np.random.default_rng(0)
        anyone = [RandomPlayer(random)] * len(self.players)
        self.wait_for(
            self.example, self.seats, lambda: self.example.begin(seed_from(random), anyone)
        )

    @property
    def has_others(self) -> bool:
        return len(self.seats) < len(self.players)

    def table(self, number: int) -> Table:
        return Table(self._new_game(), number)

    def reader(self, width: int) -> TurnReader:
        return TurnReader(self.example, width)

    def opponent(self, given: Any, random: np.random.Generator) -> Player:
        return make_opponent(given, self._new_game, random)

    def seating(
        self, team: Sequence[int], own: Player, rival: Player, other: Player
    ) -> list[Player]:
        """`rival` takes the other teams, and `other` whoever is in none."""
        seats = range(len(self.players))
        return [own if x in team else rival if x in self.seats else other for x in seats]

    def points(self, totals: Sequence[float], team: Team) -> float | None:
        """1 if the team's mean return is above every other side's, 1/2 if it shares the top.

        The players who are in no team count as one side. It is None if there is no other side.
        """
        rest = tuple(seat for seat in range(len(totals)) if seat not in self.seats)
        sides = [side for side in (*self.teams, rest) if side and side != team]
        own, *theirs = (sum(totals[seat] for seat in x) / len(x) for x in (team, *sides))
        return None if not theirs else 1.0 if own > max(theirs) else 0.5 * (own == max(theirs))

    def name_of(self, team: Team) -> str:
        return "+".join(self.players[seat] for seat in team)

    def wait_for(self, table: Table, seats: Sequence[int], begin: Callable[[], None]) -> None:
        """Plays on, with `begin` for each new game, until one of `seats` has a turn."""
        for _ in range(_MOST_TURNS_UNSEATED):
            if not table.turn:
                begin()
            if table.turn.seat in seats:
                return
            advance([table])
        raise InputError(f"{self.name_of(tuple(seats))} never gets a turn.")

    def close(self) -> None:
        while self._games:
            self._games.pop().close()

    def _usual_teams(self, choice: Any) -> list[list[str]]:
        """Players with a common reward are one team: between them, every game is a draw."""
        is_common = choice != "apart" and self.example.game.has_common_reward
        if is_common is None:
            is_common = probing.has_common_reward(self.example)
            self.example.turn = None
        return [self.players] if is_common else [[name] for name in self.players]

    def _new_game(self) -> Game:
        self._games.append(self._make())
        return self._games[-1]

    def _numbered(self, teams: Sequence[Sequence[str]]) -> list[Team]:
        names = [name for team in teams for name in team]
        for name in names:
            require(
                name in self.players,
                f"The game has no player '{name}', only {self.players}."
                + suggestion(name, self.players),
            )
        require(teams and all(teams), "load_game.teams needs a team, and a player in each.")
        require(len(set(names)) == len(names), "load_game.teams names a player twice.")
        return [tuple(map(self.players.index, team)) for team in teams]


def seed_from(random: np.random.Generator) -> int:
    return int(random.random() * 2**31)


def setting_of(environment: Any, who: str) -> Setting:
    require(
        isinstance(getattr(environment, "setting", None), Setting),
        f"{who} needs a game: bind load_environment.suite = @load_game, as self_play.gin does.",
    )
    return environment.setting
