"""Logged episodes: reading them, and judging a policy by them."""

import tfa_ext._libraries  # noqa: F401

from tfa_ext.data.dataset import Dataset
from tfa_ext.data.estimates import Estimate, ReturnEstimates
from tfa_ext.data.estimation import estimate_return
from tfa_ext.data.files import load

__all__ = ["Dataset", "Estimate", "ReturnEstimates", "estimate_return", "load"]
