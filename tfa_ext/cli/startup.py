"""Loads TensorFlow quietly, with thread settings that suit small and large networks alike."""

import gc
import importlib
import os
import warnings

from tfa_ext import _stack
from tfa_ext._runtime.stderr import muted
from tfa_ext.cli.deferral import rare_imports_deferred


def load_library(runs_ops: bool = True) -> None:
    """Without `runs_ops`, TensorFlow starts no thread, so the process can still be forked."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Acting multiplies tiny matrices, and idle BLAS threads would spin against TensorFlow's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # For convolutions; off on some processors.
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "0")  # One for each core.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Actors and sweeps share a GPU.
    _stack.prefer_own_distutils()
    gc.disable()  # Imports make millions of objects and no garbage.
    with muted(), warnings.catch_warnings():
        with rare_imports_deferred():
            importlib.import_module("tfa_ext._libraries")
            _stack.let_gin_tf_load(is_next=True)
            importlib.import_module("tfa_ext.configurables")
        importlib.import_module("tfa_ext._runtime.compilers").may_patch_tensorflow = True  # type: ignore[attr-defined]
        tf = importlib.import_module("tensorflow")
        tf.get_logger().setLevel("ERROR")
        if runs_ops:  # The first one announces the devices.
            tf.negative(1.0)
    gc.freeze()
    gc.enable()
    warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"tfa_ext\.acting")
    warnings.filterwarnings(
        "ignore", ".*precision lowered"
    )  # Every MO-Gymnasium environment says it.
