"""Entries of `info` as further rewards, as Safety-Gymnasium gives its cost."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfa_ext._core.errors import InputError, suggestion


class InfoObjectives(gymnasium.Wrapper):
    """Pays a dict: its own rewards, and the entry of `info` for each of `names` that they lack.

    A single reward is called "reward", and a vector's entries go by their numbers.
    """

    def __init__(self, task: gymnasium.Env, names: Sequence[str]) -> None:
        super().__init__(task)
        space = (
            task.get_wrapper_attr("reward_space") if task.has_wrapper_attr("reward_space") else None
        )
        count = int(np.prod(getattr(space, "shape", None) or ()))
        self._is_named = isinstance(space, spaces.Dict)
        self._own = ["reward"] if count == 1 else list(map(str, range(count)))
        self._own = list(space or ()) if self._is_named else self._own
        self.added = [name for name in dict.fromkeys(names) if name not in self._own]
        number = spaces.Box(-np.inf, np.inf, ())
        self.reward_space = spaces.Dict(dict.fromkeys([*self._own, *self.added], number))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        paid: Any = reward
        rewards = dict(paid) if self._is_named else dict(zip(self._own, np.ravel(paid)))
        for name in self.added:
            if name not in info:
                known = [*self._own, *map(str, info)]
                raise InputError(
                    f"The objective {name!r} is no reward, and a step's info lacks it. There are "
                    f"{known}.{suggestion(name, known)} Give it at every step, as 0 if need be."
                )
            rewards[name] = info[name]
        return observation, rewards, terminated, truncated, info


def with_objectives(task: gymnasium.Env, names: Sequence[str]) -> gymnasium.Env:
    wrapped = InfoObjectives(task, names)
    return wrapped if wrapped.added else task
