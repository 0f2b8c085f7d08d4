"""A game as a series of turns, whichever library it comes from."""

import importlib
from typing import Any, NamedTuple

from gymnasium import spaces

from tfa_ext._core.errors import InputError


class Turn(NamedTuple):
    """What one player is shown. It is asked for a move, unless its part in the game is over."""

    seat: int
    observation: Any
    mask: Any  # One that came beside the observation, or None.
    reward: float  # All that the player was paid since its last turn.
    is_last: bool = False
    is_cut_off: bool = False  # By a time limit, so that the return bootstraps.


class Game:
    """Every player who took part gets a last turn. Simultaneous moves are asked for one by one.

    Attributes:
      players: the name of each seat.
      has_common_reward: whether all players are paid alike; None if the rules do not say.
    """

    players: list[str]
    has_common_reward: bool | None = None

    def spaces_of(self, seat: int) -> tuple[spaces.Space, spaces.Space]:
        """Of observations and of actions."""
        raise NotImplementedError

    def reset(self, seed: int) -> Turn | None:
        raise NotImplementedError

    def play(self, action: Any) -> Turn | None:
        """Answers the present turn, a last one with None. Returns None once the game is over."""
        raise NotImplementedError

    def forms_of(self, observations: Any, seat: int) -> list[Any]:
        """A batch of a seat's observations as other policies may take it, the game's own first."""
        return [observations]

    def close(self) -> None:
        pass


def from_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"{error}: install tfa_ext with its games extra.") from None
