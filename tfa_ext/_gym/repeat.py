"""Holds each action for several steps."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from tfa_ext._core.constants import MASK_KEY


class RepeatAction(gymnasium.Wrapper):
    """Sums the rewards of `times` steps. It stops sooner at an end, or where the mask changes."""

    def __init__(self, task: gymnasium.Env, times: int) -> None:
        super().__init__(task)
        self._times, self._mask = times, None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._mask = self._mask_of(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        rewards: list[Any] = []
        for _ in range(self._times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            rewards.append(
                copy.deepcopy(reward)
            )  # An environment may write each into the same array.
            before, self._mask = self._mask, self._mask_of(observation, info)
            if terminated or truncated or not data_equivalence(before, self._mask, exact=True):
                break
        if isinstance(reward, Mapping):
            total: Any = {name: sum(each[name] for each in rewards) for name in reward}
        else:
            total = np.sum(rewards, 0, np.float64)
        return observation, total, terminated, truncated, info

    def _mask_of(self, observation: Any, info: dict[str, Any]) -> Any:
        entry = observation.get(MASK_KEY) if isinstance(observation, Mapping) else None
        asks = self.env.has_wrapper_attr("action_masks")
        asked = self.env.get_wrapper_attr("action_masks")() if asks else None
        return copy.deepcopy((entry, info.get(MASK_KEY), asked))
