"""OpenSpiel's games."""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfa_ext._errors import InputError, require, suggestion
from tfa_ext._stderr import muted
from tfa_ext.games.rules import Game, Turn, from_extra


def load_rules(name: str, parameters: Mapping[str, Any]) -> Any:
    """A `pyspiel.Game`. The name may have parameters too, as in "leduc_poker(players=3)"."""
    pyspiel = from_extra("pyspiel")
    short, known = name.partition("(")[0], pyspiel.registered_names()
    require(
        short in known,
        f"OpenSpiel has no game '{short}'.{suggestion(short, known)} For one of PettingZoo's, or "
        "your own, write module:function.",
    )
    with muted():  # It prints every error that it raises.
        try:
            given = pyspiel.game_parameters_from_string(name)
            given.pop("name", None)
            return pyspiel.load_game(short, {**given, **parameters})
        except (pyspiel.SpielError, TypeError) as error:
            problem = " ".join(str(error).split())[:300]
    raise InputError(f"Cannot load '{name}': {problem}")


class OpenSpielGame(Game):
    """A player sees its information state where something is hidden, and else its observation.

    A game of simultaneous moves is played in OpenSpiel's turn-based form of it.

    Attributes:
      rules, state: OpenSpiel's own objects.
    """

    def __init__(self, rules: Any) -> None:
        if rules.get_type().dynamics.name == "SIMULTANEOUS":
            rules = from_extra("pyspiel").convert_to_turn_based(rules)
        self.rules, kind = rules, rules.get_type()
        require(kind.dynamics.name == "SEQUENTIAL", f"{rules} is a mean-field game, with no seats.")
        require(
            kind.provides_observation_tensor or kind.provides_information_state_tensor,
            f"{rules} gives no tensor for a network to read.",
        )
        self.players = [f"player_{seat}" for seat in range(rules.num_players())]
        self.is_hidden = kind.information.name != "PERFECT_INFORMATION"
        self._recalls = kind.provides_information_state_tensor and (
            self.is_hidden or not kind.provides_observation_tensor
        )

    def spaces_of(self, seat: int) -> tuple[spaces.Space, spaces.Space]:
        rules = self.rules
        size = (
            rules.information_state_tensor_size if self._recalls else rules.observation_tensor_size
        )
        return spaces.Box(-np.inf, np.inf, (size(),)), spaces.Discrete(rules.num_distinct_actions())

    def view(self, state: Any) -> tuple[np.ndarray, np.ndarray]:
        """The observation and mask of the player who is to move."""
        seen = state.information_state_tensor() if self._recalls else state.observation_tensor()
        return np.array(seen, np.float32), np.array(state.legal_actions_mask(), bool)

    def reset(self, seed: int) -> Turn | None:
        self.state, self._random = self.rules.new_initial_state(), random.Random(seed)
        self._told, self._leaving = [0.0] * len(self.players), 0
        return self._next()

    def play(self, action: Any) -> Turn | None:
        if action is not None:
            self.state.apply_action(action)
        return self._next()

    def _next(self) -> Turn | None:
        state = self.state
        while state.is_chance_node():
            state.apply_action(self._random.choices(*zip(*state.chance_outcomes()))[0])
        seat = state.current_player()
        if seat >= 0:
            return Turn(seat, *self.view(state), self._paid(seat))
        if self._leaving == len(self.players):
            return None
        self._leaving += 1
        return Turn(self._leaving - 1, None, None, self._paid(self._leaving - 1), is_last=True)

    def _paid(self, seat: int) -> float:
        before, self._told[seat] = self._told[seat], self.state.player_return(seat)
        return self._told[seat] - before
