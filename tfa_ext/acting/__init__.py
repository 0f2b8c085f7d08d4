"""Runs a `TFPolicy` on NumPy arrays without paying for a TensorFlow call at every step."""

from tfa_ext.acting.actors import Actor, make_actor
