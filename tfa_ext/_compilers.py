"""Keeps XLA and Grappler from costing a short run more than they save, and XLA from talking."""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf

from tfa_ext._stderr import muted

_NO_GRAPPLER = "disable_meta_optimizer"
_is_spared = contextvars.ContextVar("is_xla_spared", default=False)


@contextlib.contextmanager
def spared() -> Iterator[None]:
    """What is traced or called in here runs too few times to repay compiling or optimizing it."""
    options = tf.config.optimizer.get_experimental_options()
    tf.config.optimizer.set_experimental_options({_NO_GRAPPLER: True})
    token = _is_spared.set(True)
    try:
        yield
    finally:
        _is_spared.reset(token)
        tf.config.optimizer.set_experimental_options({_NO_GRAPPLER: options.get(_NO_GRAPPLER)})


def are_spared() -> bool:
    return _is_spared.get()


def beside(work: Callable[[], Any], first_call: Callable[[], Any]) -> Any:
    """Returns `first_call()`, and does Python's `work` while TensorFlow compiles for that."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # TensorFlow takes the interpreter's lock for each op of the graph.
    try:
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(first_call)
            work()
            return result.result()
    finally:
        sys.setswitchinterval(usual)


@functools.cache
def start_xla_quietly() -> None:
    """XLA announces its first compilation whatever the log level."""
    with tf.init_scope(), muted():
        tf.function(tf.negative, jit_compile=True, autograph=False)(1.0)
