"""Fast collection inside a TF-Agents binary, for any policy, with the stock observers."""

import tfa_ext._libraries  # noqa: F401

from tfa_ext.drivers.dynamic import EpisodeDriver, StepDriver
from tfa_ext.drivers.py_policy import FastPyPolicy

__all__ = ["EpisodeDriver", "FastPyPolicy", "StepDriver"]
