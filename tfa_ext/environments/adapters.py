"""Whatever a user calls an environment, as a batched `PyEnvironment`."""

from typing import Any

import gymnasium
import tensorflow as tf
from tf_agents.environments import batched_py_environment, py_environment, tf_environment
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._errors import require
from tfa_ext._gym.vector import is_vector
from tfa_ext._tensors import Nest
from tfa_ext.environments.loader import load


def as_batched(environment: Any, seed: int) -> py_environment.PyEnvironment:
    environment = getattr(environment, "pyenv", environment)  # The inside of a TFPyEnvironment.
    if isinstance(environment, tf_environment.TFEnvironment):
        return SteppedTFEnvironment(environment)
    if is_vector(environment) or isinstance(environment, gymnasium.Env):
        source = environment if is_vector(environment) else lambda: environment
        return load(source, batch_size=1, seed=seed, wrappers=(), env_kwargs=None, workers=0)
    require(
        isinstance(environment, py_environment.PyEnvironment),
        f"Expected a PyEnvironment, TFEnvironment or Gymnasium environment, not {environment!r}.",
    )
    return environment if environment.batched else _BatchOfOne([environment], multithreading=False)


class _BatchOfOne(batched_py_environment.BatchedPyEnvironment):
    def _step(self, actions: Nest) -> TimeStep:
        # Not every PyEnvironment resets itself when stepped after its last step.
        return self._reset() if self.current_time_step().is_last()[0] else super()._step(actions)


class SteppedTFEnvironment(py_environment.PyEnvironment):
    """Makes one graph call for each step of `inner`."""

    def __init__(self, inner: tf_environment.TFEnvironment) -> None:
        super().__init__()
        self.inner = inner
        self._graph_step = tf.function(inner.step)

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return self.inner.batch_size

    def observation_spec(self) -> Nest:
        return self.time_step_spec().observation

    def time_step_spec(self) -> TimeStep:
        return tensor_spec.to_nest_array_spec(self.inner.time_step_spec())

    def action_spec(self) -> Nest:
        return tensor_spec.to_nest_array_spec(self.inner.action_spec())

    def _reset(self) -> TimeStep:
        return _as_arrays(self.inner.reset())

    def _step(self, action: Nest) -> TimeStep:
        return _as_arrays(self._graph_step(action))


def _as_arrays(time_step: TimeStep) -> TimeStep:
    return tf.nest.map_structure(lambda x: tf.convert_to_tensor(x).numpy(), time_step)
