"""Goes as fast as an energy budget allows. Speed v costs v^2, so the best return is exactly 7."""

import functools
import sys

import gymnasium
import numpy as np
from gymnasium import spaces

from tfa_ext import environments, presets, scalarizers, train

STEPS = 150_000


class Drive(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(0, 2, (1,))
    reward_space = spaces.Dict(distance=spaces.Box(0, 2, ()), energy=spaces.Box(0, 4, ()))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age += 1
        reward = {"distance": action[0], "energy": action[0] ** 2}
        return np.float32([self.age / 10]), reward, self.age == 10, False, {}


def run(root_dir, scalarizer, seed=0, steps=STEPS):
    agent = functools.partial(presets.ppo, scalarizer=scalarizer, discount=1)
    drives = functools.partial(environments.load, Drive, batch_size=8)
    return train.Trainer(root_dir, drives, agent, steps=steps, seed=seed).run()["eval_return_mean"]


def budget():
    return scalarizers.ConstrainedUtility("distance", at_most={"energy": 4.9})


if __name__ == "__main__":
    print("distance: {:.2f}\nenergy: {:.2f}".format(*run(sys.argv[1], budget())))
