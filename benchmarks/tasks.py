"""Tasks that the benchmarks share with the peers. This module needs only Gymnasium and NumPy."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces


def _without_velocities():
    cartpole = gymnasium.make("CartPole-v1").unwrapped
    space = cartpole.observation_space
    positions = spaces.Box(space.low[::2], space.high[::2])
    return gymnasium.wrappers.TransformObservation(cartpole, lambda x: x[::2], positions)


def _waiting():
    def wait(reward):
        time.sleep(0.01)
        return reward

    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1").unwrapped, wait)


def _breakout():
    from minatar.gym import BaseEnv

    return BaseEnv("breakout", use_minimal_action_set=True)


class DeepSea(gymnasium.Env):
    """bsuite's Deep Sea. Only going right `size` times pays, and each step right costs a little."""

    def __init__(self, size=10, mapping_seed=42):
        from bsuite.environments import deep_sea

        self._sea = deep_sea.DeepSea(size, mapping_seed=mapping_seed)
        self.observation_space = spaces.Box(0, 1, (size * size,), bool)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._sea.reset().observation.ravel() > 0, {}

    def step(self, action):
        step = self._sea.step(action)
        return step.observation.ravel() > 0, step.reward, step.last(), False, {}


class ContextualBandit(gymnasium.Env):
    """Eight arms whose means are fixed linear functions of a normal context, with unit noise."""

    observation_space = spaces.Box(-np.inf, np.inf, (8,))
    action_space = spaces.Discrete(8)
    WEIGHTS = np.random.default_rng(0).normal(size=(8, 8)) / np.sqrt(8)
    regret = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._context = self.np_random.normal(size=8).astype(np.float32)
        return self._context, {}

    def step(self, action):
        means = self.WEIGHTS @ self._context
        self.regret += means.max() - means[action]
        return self._context, means[action] + self.np_random.normal(), True, False, {}


gymnasium.register("CartPoleNoVelocity-v1", _without_velocities, max_episode_steps=500)
gymnasium.register("WaitingCartPole-v1", _waiting, max_episode_steps=500)
gymnasium.register("MinAtarBreakout-v1", _breakout)
gymnasium.register("DeepSea-v0", DeepSea)
