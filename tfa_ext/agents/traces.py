"""The graphs of an agent's update: one for each usual length, and one for all other lengths."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.trajectories.trajectory import Trajectory

from tfa_ext.agents.compilation import Compilation
from tfa_ext.agents.update import Report, Request

_REPEATS_TO_COMPILE, _MOST_LENGTHS = 5, 3


class Traces:
    """Calls `update`, eagerly or inside a graph, and does not compile it for every new length.

    XLA compiles for each shape. So rollouts whose length is unknown, or keeps changing, share one
    graph, which uses XLA only if that was asked for. The first length gets a graph of its own, and
    so do a few later ones that come several times in a row.
    """

    def __init__(self, update: Callable[..., Report], compilation: Compilation) -> None:
        self._compilation = compilation
        self._function = functools.cache(
            lambda uses_xla: tf.function(update, autograph=False, jit_compile=uses_xla)
        )
        self._lengths: set[int] = set()
        self._last, self._repeats, self._needs_sizes = 0, 0, False

    def __call__(self, experience: Trajectory, weights: Any, request: Request) -> Report:
        length, compilation = experience.step_type.shape[1], self._compilation
        general = self._function(compilation.uses_xla and not compilation.is_optional)
        if length is None:
            return general(experience, weights, request)
        if tf.executing_eagerly() and not self._is_usual(length):
            specs = tf.nest.map_structure(_of_any_length, (experience, weights))
            try:
                concrete = general.get_concrete_function(*specs, request)
            except (TypeError, ValueError):  # A part, such as `Subsample`, needs fixed sizes.
                self._needs_sizes = True
            else:
                return concrete(experience, weights, request)
        return compilation.call(
            lambda: self._function(compilation.uses_xla), experience, weights, request
        )

    def _is_usual(self, length: int) -> bool:
        self._last, self._repeats = length, self._repeats + 1 if length == self._last else 1
        is_steady = self._repeats >= _REPEATS_TO_COMPILE and len(self._lengths) < _MOST_LENGTHS
        if is_steady or not self._lengths:
            self._lengths.add(length)
        return self._needs_sizes or length in self._lengths


def _of_any_length(tensor: Any) -> Any:
    if tensor is None:
        return None
    return tf.TensorSpec([tensor.shape[0], None, *tensor.shape[2:]], tensor.dtype)
