"""Importing this registers everything with gin, and lets `include` find the shipped files.

Keras' optimizers and learning-rate schedules and TensorFlow's activations are registered too.
"""

import importlib.util  # noqa: F401  (gin uses it without importing it)

import tfa_ext._libraries

import gin
import gin.tf.external_configurables

import tfa_ext
import tfa_ext.distributed.weights
from tfa_ext.config import shipped

for _name in tfa_ext.__all__:
    getattr(tfa_ext, _name)

gin.add_config_file_search_path(str(shipped.FOLDER))
