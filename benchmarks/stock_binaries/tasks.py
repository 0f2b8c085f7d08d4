"""CartPole in the forms that the Atari binary and the MuJoCo PPO binary take."""

import gym
import numpy as np

PIXELS, FLOATS = "CartPolePixels-v0", "CartPoleFloats-v0"
_SHAPE = (36, 36, 4)  # The least that the Atari binary's convolutions take.


class Pixels(gym.ObservationWrapper):
    """Each frame has one brightness, which is one of the task's four numbers."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v0").unwrapped)
        self.observation_space = gym.spaces.Box(0, 255, _SHAPE, np.uint8)

    def observation(self, observation):
        return np.full(_SHAPE, 128 + 127 * np.tanh(observation), np.uint8)


class Floats(gym.ActionWrapper):
    """The action's sign is the direction of the push."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v0").unwrapped)
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def action(self, action):
        return int(action[0] > 0)


gym.register(PIXELS, entry_point=Pixels, max_episode_steps=200)
gym.register(FLOATS, entry_point=Floats, max_episode_steps=200)
