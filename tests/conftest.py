import gc
import importlib
import os

import pytest

# Test processes run side by side, so each keeps to one thread. Subprocesses inherit this.
for name in ("OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Channels-first convolutions need it.
importlib.import_module(
    "tfa_ext._libraries"
)  # It chooses the Keras that the tests then build with.


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection walks all of TensorFlow's modules.
    gc.set_threshold(100_000, 20, 100)  # Tracing makes many objects, and little garbage.


@pytest.fixture(autouse=True, scope="session")
def quick_tracing():
    """Most graphs here run a few times. Those of subprocesses are optimized as a user's are."""
    import tensorflow as tf

    from tfa_ext._runtime import compilers

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    with compilers.without_stacks():
        yield


@pytest.fixture(autouse=True)
def clean_gin():
    import gin

    gin.clear_config()
