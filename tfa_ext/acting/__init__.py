"""Runs a `TFPolicy` on NumPy arrays without paying for a TensorFlow call at every step."""

import tfa_ext._libraries

from tfa_ext.acting.actors import Actor, make_actor
