"""All that differs between the two stacks. Importing this loads no other library.

Python 3.10 and 3.11 have TensorFlow 2.15 and Reverb. Later ones have a current TensorFlow, whose
`tf.keras` is Keras 3 by default, while TF-Agents is written for Keras 2, there called tf-keras.
"""

import importlib.util
import os
import sys
from typing import Any

from tfa_ext._core.errors import InputError, require

IS_CURRENT = sys.version_info >= (3, 12)
# Its pins fit no current Python, so `setup.py` lists what it needs and leaves it out.
TF_AGENTS_COMMAND = "pip install --no-deps tf-agents==0.19.0"
# One of its dependencies, which the suite does not use, has no build for Python 3.13.
DM_CONTROL_STEP = " Then run: pip install --no-deps dm_control" * (sys.version_info >= (3, 13))
# Gymnasium 1.3 renamed it. The two differ only under these options.
SAME_TASKS = {"Taxi-v3": "Taxi-v4", "Taxi-v4": "Taxi-v3"}
DIFFERING_OPTIONS = ("is_rainy", "fickle_passenger")
_KERAS_2 = "TF_USE_LEGACY_KERAS"
_KERAS_PATHS = ("tensorflow", "tensorflow.compat.v2")


class IncompleteInstall(InputError, ImportError):
    """A step of the installation is missing."""


def choose_keras_2() -> None:
    """Makes `tf.keras` Keras 2, even if TensorFlow has been imported."""
    if not IS_CURRENT or os.environ.setdefault(_KERAS_2, "1") not in ("1", "true", "True"):
        return
    if "tensorflow" in sys.modules:
        keras = importlib.import_module("tf_keras.api._v2.keras")
        for name in [name for name in sys.modules if name.startswith("tensorflow.keras.")]:
            del sys.modules[name]
        sys.modules["tensorflow.keras"] = keras
        for owner in map(importlib.import_module, _KERAS_PATHS):
            for name in ("losses", "metrics", "optimizers", "initializers"):
                setattr(owner, name, getattr(keras, name))
            owner.keras = keras  # type: ignore[attr-defined]


def let_gin_tf_load(is_next: bool = False) -> None:
    """`gin.tf` subclasses a hook from `tf.estimator`, which is gone. A stand-in serves once.

    If importing `gin.tf` `is_next`, it also serves where the real one exists, and is slow to load.
    """
    tf = importlib.import_module("tensorflow")
    real = vars(tf).get("estimator")

    class Estimator:
        @property
        def SessionRunHook(self) -> type:
            del tf.estimator
            vars(tf).update({} if real is None else {"estimator": real})
            return tf.compat.v1.train.SessionRunHook

    if "gin.tf" not in sys.modules and (is_next or real is None):
        tf.estimator = Estimator()  # type: ignore[attr-defined]


def prefer_own_distutils() -> None:
    """TensorFlow 2.15 imports distutils, for which setuptools would load the whole of itself."""
    if not IS_CURRENT and "_distutils_hack" in sys.modules:
        os.environ["SETUPTOOLS_USE_DISTUTILS"] = "stdlib"
        sys.modules["_distutils_hack"].remove_shim()


def before_import(name: str) -> None:
    """`tfa_ext.pth` calls this, for programs that import one of these before tfa_ext."""
    choose_keras_2()
    if name == "gin.tf":
        let_gin_tf_load()


def require_tf_agents() -> None:
    if not importlib.util.find_spec("tf_agents"):
        command = TF_AGENTS_COMMAND if IS_CURRENT else "pip install tf-agents==0.19.0"
        raise IncompleteInstall(f"tfa_ext needs TF-Agents. Run: {command}")


def require_reverb() -> None:
    require(
        not IS_CURRENT and importlib.util.find_spec("reverb"),
        "This needs Reverb, which exists for Python 3.10 and 3.11 on Linux x86-64: install tfa_ext "
        "there, or leave out reverb.gin and --actors.",
    )


def require_tf_agents_on_keras_2() -> None:
    if _is_keras_3(importlib.import_module("tf_agents.networks").Network):
        raise IncompleteInstall(
            f"TF-Agents was loaded with Keras 3, but needs Keras 2: set {_KERAS_2}=1 before "
            "Python starts, or import tfa_ext first."
        )


def require_keras_2(*parts: Any) -> None:
    for kind in map(type, parts):
        require(
            not _is_keras_3(kind),
            f"This {kind.__name__} is from Keras 3, but TF-Agents needs Keras 2. Build it from "
            "`import tf_keras as keras`, or from `tf.keras` after tfa_ext has been imported.",
        )


def _is_keras_3(kind: type) -> bool:
    return IS_CURRENT and any(base.__module__.startswith("keras.") for base in kind.__mro__)
