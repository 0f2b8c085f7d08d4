"""Self-play in games of several players, from PettingZoo and OpenSpiel."""

import tfa_ext._libraries  # noqa: F401

from tfa_ext.games.loader import load_game
from tfa_ext.games.self_play import SelfPlay
from tfa_ext.games.strength import Strength

__all__ = ["SelfPlay", "Strength", "load_game"]
