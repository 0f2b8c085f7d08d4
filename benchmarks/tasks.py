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


def _drawn_pendulum(side=20):
    """The pole alone, with soft edges, in one grey frame. Its speed does not show."""
    x, y = np.meshgrid(*[np.linspace(-1.1, 1.1, side)] * 2)

    def draw(state):
        cos, sin, _ = state
        along = np.clip(x * sin - y * cos, 0, 1)
        distance = np.hypot(x - along * sin, y + along * cos)
        return np.uint8(255 * np.clip(1.5 - distance / 0.15, 0, 1))[..., np.newaxis]

    space = spaces.Box(0, 255, (side, side, 1), np.uint8)
    pendulum = gymnasium.make("Pendulum-v1").unwrapped
    return gymnasium.wrappers.TransformObservation(pendulum, draw, space)


def _minatar(game):
    from minatar.gym import BaseEnv

    return BaseEnv(game, use_minimal_action_set=True)


class Drift(gymnasium.Env):
    """A block hops left or right at random, round a ring. Naming its last hop pays 1.

    A wrong answer costs 1. One frame says nothing, and guessing earns 0 of an episode's 10.
    """

    observation_space, action_space = spaces.Box(0, 255, (36, 36), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self._row, self._column), self._hop = self.np_random.integers(6, size=2), None
        return self._drawn(), {}

    def step(self, action):
        reward = 0.0 if self._hop is None else 1.0 if action == self._hop else -1.0
        self._hop = self.np_random.integers(2)
        self._column = (self._column + 2 * self._hop - 1) % 6
        return self._drawn(), reward, False, False, {}

    def _drawn(self):
        image = np.zeros((6, 6), np.uint8)
        image[self._row, self._column] = 255
        return image.repeat(6, 0).repeat(6, 1)


class DeepSea(gymnasium.Env):
    """bsuite's Deep Sea. Only going right `size` times pays, and each step right costs a little."""

    def __init__(self, size=10, mapping_seed=42, stochastic=False):
        from bsuite.environments import deep_sea

        self._sea = deep_sea.DeepSea(size, not stochastic, mapping_seed=mapping_seed)
        self.observation_space = spaces.Box(0, 1, (size * size,), bool)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self._sea._rng.seed(seed)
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
        means = self.means(self._context)
        self.regret += means.max() - means[action]
        return self._context, means[action] + self.np_random.normal(), True, False, {}

    def means(self, context):
        return self.WEIGHTS @ context


class QuadraticBandit(ContextualBandit):
    """The squares of those means, as in Zhou et al. (2020), Neural Contextual Bandits with UCB."""

    def means(self, context):
        return super().means(context) ** 2


class BitFlipping(gymnasium.Env):
    """Flip one bit a step, for `size` steps. Matching a random goal pays 1 and ends it.

    Each step also costs `cost`.
    """

    def __init__(self, size=15, cost=0.0):
        self._cost = cost
        bits = spaces.MultiBinary(size)
        self.observation_space = spaces.Dict(
            observation=bits, achieved_goal=bits, desired_goal=bits
        )
        self.action_space, self._size = spaces.Discrete(size), size

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._age, self._bits, self._goal = 0, 0, 0
        while np.array_equal(self._bits, self._goal):
            self._bits, self._goal = self.np_random.integers(0, 2, (2, self._size), np.int8)
        return self._see(), {}

    def step(self, action):
        self._bits[action] ^= 1
        self._age += 1
        is_there = bool(self.compute_terminated(self._bits, self._goal, {}))
        info = {"is_success": is_there}
        return self._see(), is_there - self._cost, is_there, self._age == self._size, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.float32(self.compute_terminated(achieved_goal, desired_goal, info)) - self._cost

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)

    def _see(self):
        bits = self._bits.copy()
        return {"observation": bits, "achieved_goal": bits, "desired_goal": self._goal}


def in_other_units(name, reward=1.0, factor=1.0, offset=0.0):
    """Rewards times `reward`, and observations times `factor` plus `offset`."""
    task = gymnasium.wrappers.TransformReward(gymnasium.make(name), lambda x: x * reward)
    space = spaces.Box(-np.inf, np.inf, task.observation_space.shape)
    return gymnasium.wrappers.TransformObservation(task, lambda x: x * factor + offset, space)


class Rooms(gymnasium.Env):
    """A winding row of rooms. Only the far corner pays, and it is 68 of the 150 steps away."""

    plan = (
        ".....#.....#.....#.....#.....#.....",
        ".....#.....#.....#.....#.....#.....",
        ".....#..#..#..#..#..#..#..#..#..#..",
        ".....#..#..#..#..#..#..#..#..#..#..",
        "........#.....#.....#.....#.....#.G",
    )
    observation_space, action_space = spaces.Discrete(5 * 35), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place = 0, 0
        return 0, {}

    def step(self, action):
        down, right = ((0, 1), (1, 0), (0, -1), (-1, 0))[action]
        row, column = self._place[0] + down, self._place[1] + right
        if 0 <= row < 5 and 0 <= column < 35 and self.plan[row][column] != "#":
            self._place = row, column
        is_there = self.plan[self._place[0]][self._place[1]] == "G"
        return 35 * self._place[0] + self._place[1], float(is_there), is_there, False, {}


class Catalogue(gymnasium.Env):
    """Offer one of 64 items, in no order, to each of 50 customers of 8 kinds. The best earns 1."""

    observation_space, action_space = spaces.Discrete(8), spaces.Discrete(64)
    _means = np.random.default_rng(0).normal(size=(8, 64))
    _means /= _means.max(1).mean()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._kind = self.np_random.integers(8)
        return self._kind, {}

    def step(self, action):
        profit = self._means[self._kind, action] + 0.3 * self.np_random.normal()
        return self.reset()[0], profit / 50, False, False, {}


gymnasium.register("Catalogue-v0", Catalogue, max_episode_steps=50)
gymnasium.register("Rooms-v0", Rooms, max_episode_steps=150)
gymnasium.register("BitFlipping15-v0", BitFlipping)
gymnasium.register("CostlyBitFlipping15-v0", BitFlipping, kwargs={"cost": 1.0})
gymnasium.register("BitFlipping30-v0", BitFlipping, kwargs={"size": 30})
gymnasium.register("CartPoleNoVelocity-v1", _without_velocities, max_episode_steps=500)
gymnasium.register("WaitingCartPole-v1", _waiting, max_episode_steps=500)
gymnasium.register("MinAtarBreakout-v1", _minatar, kwargs={"game": "breakout"})
gymnasium.register("MinAtarSpaceInvaders-v1", _minatar, kwargs={"game": "space_invaders"})
gymnasium.register("DrawnPendulum-v1", _drawn_pendulum, max_episode_steps=200)
gymnasium.register("Drift-v0", Drift, max_episode_steps=11)
gymnasium.register("DeepSea-v0", DeepSea)
