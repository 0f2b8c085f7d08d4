"""Optimizers move variables to solve a `Problem`, and know nothing of RL. Wrappers nest freely."""

import tfa_ext._libraries  # noqa: F401

from tfa_ext.optimizers.base import Metrics, Optimizer, Problem
from tfa_ext.optimizers.direct import Evolution, Gradient, Synchronization
from tfa_ext.optimizers.guards import ClipStep, DoubleCheck, KlStop, LineSearch
from tfa_ext.optimizers.loops import InSequence, Minibatches, MultiStep, Subsample
from tfa_ext.optimizers.natural import NaturalGradient

__all__ = [
    "ClipStep",
    "DoubleCheck",
    "Evolution",
    "Gradient",
    "InSequence",
    "KlStop",
    "LineSearch",
    "Metrics",
    "Minibatches",
    "MultiStep",
    "NaturalGradient",
    "Optimizer",
    "Problem",
    "Subsample",
    "Synchronization",
]
