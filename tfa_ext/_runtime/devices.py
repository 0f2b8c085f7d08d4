"""What this process may compute on, for the choices that depend on it."""

import tensorflow as tf


def has_accelerator() -> bool:
    """Then TensorFlow puts variables, and the functions that use them, there."""
    return any(device.device_type != "CPU" for device in tf.config.get_visible_devices())
