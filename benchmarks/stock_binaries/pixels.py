"""CartPole as a stack of frames, for the Atari binary, whose games Gym can no longer load."""

import gym
import numpy as np

NAME = "CartPolePixels-v0"
_SHAPE = (36, 36, 4)  # The least that the binary's convolutions take.


class Pixels(gym.ObservationWrapper):
    """Each frame has one brightness, which is one of the task's four numbers."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v0").unwrapped)
        self.observation_space = gym.spaces.Box(0, 255, _SHAPE, np.uint8)

    def observation(self, observation):
        return np.full(_SHAPE, 128 + 127 * np.tanh(observation), np.uint8)


gym.register(NAME, entry_point=Pixels, max_episode_steps=200)
