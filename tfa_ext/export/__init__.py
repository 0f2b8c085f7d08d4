"""A policy as a model that serves without tfa_ext."""

import tfa_ext._libraries  # noqa: F401
