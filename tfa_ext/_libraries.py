"""Importing this loads TensorFlow and TF-Agents, set up for this stack and without their notices.

Every package that needs them imports it first. Set `TF_CPP_MIN_LOG_LEVEL=0` to see the notices.
"""

import contextlib
import importlib
import os

from tfa_ext import _stack
from tfa_ext._runtime.stderr import muted

_stack.require_tf_agents()
_is_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1") != "0"
with muted() if _is_quiet else contextlib.nullcontext():
    with contextlib.suppress(ImportError):  # TF-Agents imports Gym, which says that it is old.
        importlib.import_module("gym_notices.notices").notices.clear()
    _stack.choose_keras_2()
    _stack.let_gin_tf_load()
    for _name in ("tf_agents", *["gin.tf"] * _stack.IS_CURRENT):
        importlib.import_module(_name)
_stack.require_tf_agents_on_keras_2()
