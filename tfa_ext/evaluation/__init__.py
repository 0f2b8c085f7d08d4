"""Scoring a policy, and showing what it does."""

import tfa_ext._libraries  # noqa: F401
