"""Keeps XLA and Grappler from costing a short run more than they save, and XLA from talking."""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Iterator

import tensorflow as tf
from tensorflow.python.framework import ops

from tfa_ext._runtime.stderr import muted

_NO_GRAPPLER = "disable_meta_optimizer"
may_patch_tensorflow = False  # Only our own command sets it.
_is_spared = contextvars.ContextVar("is_xla_spared", default=False)


@contextlib.contextmanager
def spared() -> Iterator[None]:
    """What is traced or called in here runs too few times to repay compiling or optimizing it."""
    options = tf.config.optimizer.get_experimental_options()
    tf.config.optimizer.set_experimental_options({_NO_GRAPPLER: True})
    token = _is_spared.set(True)
    try:
        with without_stacks() if may_patch_tensorflow else contextlib.nullcontext():
            yield
    finally:
        _is_spared.reset(token)
        tf.config.optimizer.set_experimental_options({_NO_GRAPPLER: options.get(_NO_GRAPPLER)})


@contextlib.contextmanager
def without_stacks() -> Iterator[None]:
    """Ops do not note the Python stack that made them, which takes most of a first call's time."""
    usual = getattr(ops, "_create_c_op", None)
    if not (usual and "extract_traceback" in inspect.signature(usual).parameters):
        yield
        return
    ops._create_c_op = functools.partial(usual, extract_traceback=False)
    try:
        yield
    finally:
        ops._create_c_op = usual


def are_spared() -> bool:
    return _is_spared.get()


@functools.cache
def start_xla_quietly() -> None:
    """XLA announces its first compilation whatever the log level."""
    with tf.init_scope(), muted():
        tf.function(tf.negative, jit_compile=True, autograph=False)(1.0)
