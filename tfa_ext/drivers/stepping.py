"""Steps the Python environment inside a `TFPyEnvironment`, on flat lists of arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import batched_py_environment

from tfa_ext._core.tensors import unwrapped


class Stepper:
    """Maps the flattened action, [B, ...], to the flattened time step that follows."""

    def __init__(self, environment: Any) -> None:
        self._outer, self._batched = environment, environment.pyenv
        self._action_spec, self._spec = unwrapped(
            (environment.action_spec(), environment.time_step_spec())
        )
        self._dtypes = [spec.dtype.as_numpy_dtype for spec in tf.nest.flatten(self._spec)]
        self._is_nested = tf.nest.is_nested(self._action_spec)
        is_flat = not any(map(tf.nest.is_nested, self._spec))
        self._flatten: Any = list if is_flat else tf.nest.flatten
        self._now: list[np.ndarray] = []

    def __call__(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        leaves = self._flatten(self._batched.step(self._packed([x.copy() for x in actions])))
        # Copies, since an environment may write its next observation into the same array.
        self._now = [np.array(x, dtype) for x, dtype in zip(leaves, self._dtypes)]
        return self._now

    def finish(self) -> None:
        """Tells the wrappers that were passed by where the environment now is."""
        self._outer._time_step = tf.nest.pack_sequence_as(self._spec, self._now)

    def _packed(self, leaves: list[Any]) -> Any:
        return tf.nest.pack_sequence_as(self._action_spec, leaves) if self._is_nested else leaves[0]


class SingleStepper(Stepper):
    """Passes by the batch of one, whose bookkeeping takes longer than a cheap step."""

    def __call__(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        action = self._packed([np.array(x[0]) for x in actions])
        leaves = self._flatten(self._batched.envs[0].step(action))
        self._now = [np.array([x], dtype) for x, dtype in zip(leaves, self._dtypes)]
        return self._now

    def finish(self) -> None:
        super().finish()
        self._batched._current_time_step = self._outer._time_step


def stepper(environment: Any) -> Stepper:
    batched = environment.pyenv
    is_single = (
        type(batched) is batched_py_environment.BatchedPyEnvironment and not batched.envs[1:]
    )
    return (SingleStepper if is_single else Stepper)(environment)
