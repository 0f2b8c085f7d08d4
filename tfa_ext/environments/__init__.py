"""Gymnasium tasks as batched TF-Agents environments, and environments written in TensorFlow."""

import tfa_ext._libraries  # noqa: F401

from tfa_ext.distributions import split_mask
from tfa_ext.environments.cartpole import CompiledCartPole
from tfa_ext.environments.compiled import CompiledEnvironment
from tfa_ext.environments.loader import load

__all__ = ["CompiledCartPole", "CompiledEnvironment", "load", "split_mask"]
