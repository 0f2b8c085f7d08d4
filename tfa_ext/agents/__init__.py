"""The one agent, and the stages of which its update is made."""

import tfa_ext._libraries  # noqa: F401

from tfa_ext.agents.imagination import Imagination
from tfa_ext.agents.modular import ModularAgent
from tfa_ext.agents.reward_parts import Curiosity, RewardPart
from tfa_ext.agents.stage import Stage

__all__ = ["Curiosity", "Imagination", "ModularAgent", "RewardPart", "Stage"]
