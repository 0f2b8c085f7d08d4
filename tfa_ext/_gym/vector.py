"""Gymnasium's vector environments and EnvPool, behind the interface of `Tasks`."""

from typing import Any

import gymnasium
import numpy as np

from tfa_ext._errors import require
from tfa_ext._gym.tasks import Description, Outcome, combine
from tfa_ext._names import FIRST, LAST, MASK_KEY, MID


def is_vector(candidate: Any) -> bool:
    return isinstance(candidate, gymnasium.vector.VectorEnv) or hasattr(candidate, "async_reset")


class VectorTasks:
    """Both reset a finished task on its next step, which is the boundary row of TF-Agents."""

    def __init__(self, vector: Any, seed: int) -> None:
        next_step = gymnasium.vector.AutoresetMode.NEXT_STEP
        require(
            (getattr(vector, "metadata", None) or {}).get("autoreset_mode", next_step) == next_step,
            "A vector environment must reset on the next step: use AutoresetMode.NEXT_STEP.",
        )
        self._vector, self.size = vector, getattr(vector, "num_envs", None) or len(vector)
        # EnvPool takes its seed when it is made.
        self._seeding = {} if hasattr(vector, "async_reset") else {"seed": seed}
        self._mask = vector.reset(**self._seeding)[1].get(MASK_KEY)

    def describe(self) -> Description:
        observations, actions = (
            getattr(self._vector, f"single_{name}", None) or getattr(self._vector, name)
            for name in ("observation_space", "action_space")
        )
        return Description(
            observations, actions, 0.0, None if self._mask is None else self._mask[0]
        )

    def reset(self) -> Outcome:
        observation, info = self._vector.reset(**self._seeding)
        size = self.size
        self._seeding, self._has_ended = {}, np.zeros(size, bool)
        return self._outcome(np.full(size, FIRST), np.zeros(size), np.ones(size), observation, info)

    def step(self, actions: Any) -> Outcome:
        observation, reward, terminated, truncated, info = self._vector.step(actions)
        is_first, self._has_ended = self._has_ended, terminated | truncated
        step_type = np.where(is_first, FIRST, np.where(self._has_ended, LAST, MID))
        return self._outcome(step_type, reward, ~terminated, observation, info)

    def get_state(self) -> Any:
        raise NotImplementedError("A vector environment keeps its state to itself.")

    def render(self) -> Any:
        return self._vector.render()[0]

    def close(self) -> None:
        self._vector.close()

    def _outcome(self, step_type: Any, reward: Any, discount: Any, seen: Any, info: Any) -> Outcome:
        return Outcome(
            step_type.astype(np.int32),
            reward.astype(np.float32),
            discount.astype(np.float32),
            combine(lambda parts: np.array(parts[0]), [seen]),  # Its buffers may be reused.
            () if self._mask is None else info[MASK_KEY] != 0,
        )
