"""The state of a user's `PyEnvironment`, with that of the stock wrappers and batches round it."""

import collections
import numbers
from typing import Any

import numpy as np
from tf_agents.environments import batched_py_environment, gym_wrapper, py_environment, wrappers

from tfa_ext._gym.fingerprints import fingerprint

_PLAIN = (type(None), numbers.Real, np.generic, np.ndarray, collections.deque)


def state_of(environment: Any) -> dict[str, Any]:
    """Raises NotImplementedError if some part has no `get_state`."""
    state: dict[str, Any] = {"now": environment.current_time_step()}
    if _only_forwards(environment):
        plain = {name: x for name, x in vars(environment).items() if isinstance(x, _PLAIN)}
        state |= {"plain": plain, "fingerprint": fingerprint(environment)}
    if members := _members(environment):
        return {**state, "members": list(map(state_of, members))}
    if type(environment).get_state is gym_wrapper.GymWrapper.get_state:
        raise NotImplementedError("TF-Agents cannot save a Gym environment.")
    return {**state, "own": environment.get_state()}


def restore(environment: Any, state: dict[str, Any]) -> None:
    """Raises NotImplementedError if some part does not come out as it was."""
    if "own" in state:
        environment.set_state(state["own"])
    for member, part in zip(_members(environment), state.get("members", ())):
        restore(member, part)
    vars(environment).update(state.get("plain", {}), _current_time_step=state["now"])
    if "fingerprint" in state and fingerprint(environment) != state["fingerprint"]:
        raise NotImplementedError(f"{type(environment).__name__} has state but no get_state.")


def _only_forwards(environment: Any) -> bool:
    """Such a wrapper leaves out its own state, such as the steps that a `TimeLimit` has counted."""
    return type(environment).get_state is wrappers.PyEnvironmentBaseWrapper.get_state


def _members(environment: Any) -> list[Any]:
    if _only_forwards(environment):
        return [environment.wrapped_env()]
    is_batch = isinstance(environment, batched_py_environment.BatchedPyEnvironment)
    has_none = type(environment).get_state is py_environment.PyEnvironment.get_state
    return list(environment.envs) if is_batch and has_none else []
