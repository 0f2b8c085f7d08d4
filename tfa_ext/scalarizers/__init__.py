"""Utilities, which turn a return with K entries into the one number to maximise.

A utility applies to a whole return, never to single rewards: to what the episode has paid so far
plus what a critic expects from here on. One that has no fixed weights gets a *preference*: K
numbers that sum to 1, drawn per episode and fed to the networks, so one agent learns all of them.

Wherever one number for each objective is asked for, give a list, or a dict by name.
"""

import tfa_ext._libraries  # noqa: F401

from tfa_ext.scalarizers.base import Scalarizer as Scalarizer
from tfa_ext.scalarizers.base import TradeOff as TradeOff
from tfa_ext.scalarizers.constrained import ConstrainedUtility
from tfa_ext.scalarizers.utilities import (
    ChebyshevUtility,
    CustomUtility,
    LinearUtility,
    ThresholdUtility,
)

__all__ = [
    "ChebyshevUtility",
    "ConstrainedUtility",
    "CustomUtility",
    "LinearUtility",
    "ThresholdUtility",
]
