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
importlib.import_module("tfa_ext._runtime.compilers").may_patch_tensorflow = True  # As the command.


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection walks all of TensorFlow's modules.


@pytest.fixture(autouse=True)
def clean_gin():
    import gin

    gin.clear_config()
