"""Policies. Each is a `TFPolicy` that honours masks and seeds."""

import tfa_ext._libraries  # noqa: F401

from tfa_ext.policies.base import Choice, NetworkPolicy
from tfa_ext.policies.ensemble import EnsemblePolicy
from tfa_ext.policies.masked_random import MaskedRandomPolicy
from tfa_ext.policies.planning import PlanningPolicy
from tfa_ext.policies.sampling import SamplingPolicy
from tfa_ext.policies.thompson import DropoutThompsonPolicy

__all__ = [
    "Choice",
    "DropoutThompsonPolicy",
    "EnsemblePolicy",
    "MaskedRandomPolicy",
    "NetworkPolicy",
    "PlanningPolicy",
    "SamplingPolicy",
]
