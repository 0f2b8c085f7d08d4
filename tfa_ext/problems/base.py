"""An environment whose model is written once, for both playing and dynamic programming."""

import math
from typing import Any

import gymnasium
import numpy as np
import scipy
from gymnasium import spaces


class Problem(gymnasium.Env):
    """A state is a tuple of whole numbers, each below its entry in `sizes`.

    A subclass's methods take numbers or arrays alike. `advance` may give a fraction as the first
    entry of a state, which is then rounded up with that probability.

    Attributes:
      start: the first state of every episode.
      horizon: the time limit, in steps.
    """

    sizes: tuple[int, ...]
    start: tuple[int, ...]
    horizon: int

    def __init__(self) -> None:
        seen = self.observations(np.indices(self.sizes).reshape(len(self.sizes), -1))
        self.observation_space = spaces.Box(seen.min(0), seen.max(0))

    def observe(self, *state: Any) -> tuple[Any, ...]:
        return state

    def probabilities(self, state: Any, action: Any) -> np.ndarray:
        """Of the events 0, 1, ..., on a last axis."""
        raise NotImplementedError

    def advance(self, state: Any, action: Any, event: Any) -> tuple[tuple[Any, ...], Any]:
        """The next state, and the reward. With a `reward_space`, that is a dict."""
        raise NotImplementedError

    def has_ended(self, *state: Any) -> Any:
        return False

    def observations(self, state: Any) -> np.ndarray:
        return np.array(self.observe(*state), np.float32).T

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._state = self.start
        return self.observations(self._state), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        action, (level, rounding) = np.ravel(action)[0].item(), self.np_random.random(2)
        totals = self.probabilities(self._state, action).cumsum()
        event = int(totals.searchsorted(level * totals[-1]))
        (first, *rest), reward = self.advance(self._state, action, event)
        self._state = (math.floor(first + rounding), *map(int, rest))
        has_ended = bool(self.has_ended(*self._state))
        paid = (
            {k: float(x) for k, x in reward.items()} if isinstance(reward, dict) else float(reward)
        )
        return self.observations(self._state), paid, has_ended, False, {}


def poisson(mean: Any, count: int) -> np.ndarray:
    """The probabilities of 0 to `count` - 1, scaled to sum to 1."""
    events, mean = np.arange(count), np.asarray(mean)[..., np.newaxis]
    weights = np.exp(events * np.log(mean) - mean - scipy.special.gammaln(events + 1))
    return weights / weights.sum(-1, keepdims=True)
