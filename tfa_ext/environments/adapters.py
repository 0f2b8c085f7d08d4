"""Whatever a user calls an environment, as a batched `PyEnvironment`."""

import contextlib
import pickle
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.bandits.environments import bandit_py_environment, bandit_tf_environment
from tf_agents.environments import batched_py_environment, py_environment, tf_environment, wrappers
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.utils.nest_utils import flatten_up_to

from tfa_ext._core.constants import FIRST, LAST
from tfa_ext._core.errors import InputError, require
from tfa_ext._core.tensors import Nest
from tfa_ext._gym.endings import Ending, Endings
from tfa_ext._gym.fields import Field
from tfa_ext._gym.reading import advice_on
from tfa_ext._gym.vector import is_vector
from tfa_ext.environments import regret, states
from tfa_ext.environments.loader import GymnasiumEnvironment, load

_MARK, _UNKNOWN = b"tfa_ext:", object()
_AS_BUILT: dict[str, Any] = {"wrappers": (), "env_kwargs": None, "workers": 0, "suite": None}
_BANDITS = (bandit_py_environment.BanditPyEnvironment, bandit_tf_environment.BanditTFEnvironment)


def as_batched(environment: Any, seed: int) -> py_environment.PyEnvironment:
    environment = getattr(environment, "pyenv", environment)  # The inside of a TFPyEnvironment.
    if isinstance(environment, tf_environment.TFEnvironment):
        return CheckedEnvironment(SteppedTFEnvironment(environment))
    if isinstance(environment, py_environment.PyEnvironment):
        is_checked = type(environment) in (GymnasiumEnvironment, CheckedEnvironment)
        return environment if is_checked else CheckedEnvironment(environment)
    require(
        is_vector(environment) or isinstance(environment, gymnasium.Env),
        f"Expected a PyEnvironment, TFEnvironment or Gymnasium environment, not {environment!r}."
        + f" {advice_on(environment)}" * hasattr(environment, "step"),
    )
    source = environment if is_vector(environment) else lambda: environment
    return load(source, batch_size=1, seed=seed, **_AS_BUILT)


def action_repeat_of(environment: Any) -> int:
    """For how many of the simulator's steps it holds each action."""
    if isinstance(environment, batched_py_environment.BatchedPyEnvironment):
        return action_repeat_of(environment.envs[0])
    if isinstance(environment, wrappers.PyEnvironmentBaseWrapper):
        own = environment._times if isinstance(environment, wrappers.ActionRepeat) else 1
        return own * action_repeat_of(environment.wrapped_env())
    return environment.action_repeat if isinstance(environment, GymnasiumEnvironment) else 1


def is_single(environment: Any) -> bool:
    is_unbatched = isinstance(environment, py_environment.PyEnvironment) and not environment.batched
    return is_unbatched or isinstance(environment, gymnasium.Env)


def batch_of(tasks: list[Any], seed: int) -> py_environment.PyEnvironment:
    """Steps single environments of one kind side by side."""
    if isinstance(tasks[0], gymnasium.Env):
        return load(iter(tasks).__next__, batch_size=len(tasks), seed=seed, **_AS_BUILT)
    members = list(map(_Restarting, tasks))
    return CheckedEnvironment(batched_py_environment.BatchedPyEnvironment(members, False))


class _Restarting(wrappers.PyEnvironmentBaseWrapper):
    def __init__(self, environment: py_environment.PyEnvironment) -> None:
        super().__init__(environment, handle_auto_reset=True)

    def time_step_spec(self) -> TimeStep:
        return self._env.time_step_spec()


class CheckedEnvironment(wrappers.PyEnvironmentBaseWrapper):
    """A batch whose values fit their specs, and in which FIRST follows LAST and nothing else.

    A bandit ends an episode at every step, and shows the next context with it. Where it knows the
    best expected reward, that less the reward paid is the `regret` of the episode's ending.
    """

    def __init__(self, environment: py_environment.PyEnvironment) -> None:
        super().__init__(environment)
        self._spec = environment.time_step_spec()
        self._size = environment.batch_size if environment.batched else 1
        self._fields = [
            _field(spec, name)
            for name, specs in self._spec._asdict().items()
            for spec in tf.nest.flatten(specs)
        ]
        self._endings = Endings()
        self._current_time_step: Any = None
        self._is_bandit = isinstance(_innermost(environment), _BANDITS)
        inner = environment.inner if isinstance(environment, SteppedTFEnvironment) else environment
        is_scalar = getattr(self._spec.reward, "shape", None) == ()
        # A wrapper may have changed the contexts or the rewards.
        self._best = (
            regret.best_reward(inner) if isinstance(inner, _BANDITS) and is_scalar else None
        )
        self._needs_reset = not environment.batched  # Not every environment restarts by itself.

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return self._size

    def time_step_spec(self) -> TimeStep:
        return self._spec

    def reward_spec(self) -> Nest:
        return self._spec.reward

    def take_endings(self) -> list[Ending]:
        return self._endings.take()

    def get_state(self) -> bytes:
        state = self._current_time_step, self._needs_reset, states.state_of(self._env)
        try:
            return _MARK + pickle.dumps(state)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise NotImplementedError(f"The environment's state is no data: {error}") from None

    def set_state(self, state: Any) -> None:
        """Takes what `get_state` gave, or the wrapped environment's own state."""
        if isinstance(state, bytes) and state.startswith(_MARK):
            now, self._needs_reset, inner = pickle.loads(state.removeprefix(_MARK))
            states.restore(self._env, inner)
            self._current_time_step = now
        else:
            self._env.set_state(state)
            self._current_time_step = _UNKNOWN

    def _reset(self) -> TimeStep:
        now = self._read(self._env.reset())
        require(
            not np.count_nonzero(now.step_type == LAST),
            "The environment's reset gave a LAST step, so it has no transition to learn from.",
        )
        return now

    def _step(self, action: Nest) -> TimeStep:
        before: Any = self._current_time_step
        if before is _UNKNOWN:
            return self._read(self._env.step(action))
        was_last = before.step_type == LAST
        have_all_ended = np.count_nonzero(was_last) == self._size
        if have_all_ended and self._is_bandit:
            reward = tf.nest.map_structure(np.zeros_like, before.reward)
            step_type, discount = np.zeros_like(before.step_type), np.ones_like(before.discount)
            return TimeStep(step_type, reward, discount, before.observation)
        if have_all_ended and self._needs_reset:
            return self._reset()
        if not self._env.batched:
            action = tf.nest.map_structure(lambda x: np.squeeze(x, 0), action)
        now = self._read(self._env.step(action))
        if not np.count_nonzero(was_last != (now.step_type == FIRST)):
            if self._endings.is_wanted:
                self._note_endings(before, now)
            return now
        require(
            have_all_ended,
            "An environment's FIRST step must follow LAST and nothing else: end each episode "
            "with a LAST step, and start the next when stepped again, as handle_auto_reset does.",
        )
        self._needs_reset = True
        return self._reset()

    def _note_endings(self, before: TimeStep, now: TimeStep) -> None:
        regrets: Any = self._best and np.asarray(self._best(before.observation)) - now.reward
        for i in np.flatnonzero(now.step_type == LAST).tolist():
            self._note_ending(i, {"regret": regrets[i]} if self._best else {})

    def _note_ending(self, i: int, known: dict[str, float]) -> None:
        if known:
            self._endings.add(i, known)
            return
        is_batch = isinstance(self._env, batched_py_environment.BatchedPyEnvironment)
        task = self._env.envs[i] if is_batch else self._env
        with contextlib.suppress(NotImplementedError, AttributeError):
            add = self._endings.add_from_batch if task.batched else self._endings.add
            add(i, task.get_info())

    def _read(self, given: Any) -> TimeStep:
        try:
            leaves = flatten_up_to(self._spec, given, check_types=False)
        except (ValueError, TypeError, KeyError):
            shapes = tf.nest.map_structure(lambda spec: spec.shape, self._spec)
            raise InputError(f"The environment's steps lack the structure {shapes}.") from None
        arrays = [field.read(leaf, self._size) for field, leaf in zip(self._fields, leaves)]
        return tf.nest.pack_sequence_as(self._spec, arrays)


def _field(spec: Any, name: str) -> Field:
    if name == "step_type":
        return Field(name, (), np.int32, (FIRST, LAST))
    if hasattr(spec, "minimum"):
        return Field.bounded(name, spec.shape, spec.dtype, spec.minimum, spec.maximum)
    return Field(name, spec.shape, spec.dtype)


def _innermost(environment: Any) -> Any:
    while isinstance(environment, wrappers.PyEnvironmentBaseWrapper):
        environment = environment.wrapped_env()
    return environment.inner if isinstance(environment, SteppedTFEnvironment) else environment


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
