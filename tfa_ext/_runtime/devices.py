"""What this process may compute on, for the choices that depend on it."""

import os

import tensorflow as tf


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_accelerator() -> bool:
    """Then TensorFlow puts variables, and the functions that use them, there."""
    return any(device.device_type != "CPU" for device in tf.config.get_visible_devices())
