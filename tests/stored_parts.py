"""The tasks and models that the stored runs name. They are part of those runs: change nothing."""

import gin
import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces
from tf_agents.environments import py_environment
from tf_agents.specs import array_spec
from tf_agents.trajectories import time_step

from tests.toys import Toy


class Doors(Toy):
    """Pays 1 for the cued door, three times. The mask is in the observation and in `info` too."""

    observation_space = spaces.Dict(cue=spaces.Discrete(4), action_mask=spaces.MultiBinary(4))
    action_space = spaces.Discrete(4)

    def see(self):
        self.cue = self.np_random.integers(4)
        self.mask = self.np_random.integers(0, 2, 4, np.int8)
        self.mask[self.cue] = 1
        return {"cue": self.cue, "action_mask": self.mask}, {"action_mask": self.mask}

    def pay(self, action):
        assert self.mask[action], "an illegal action was played"
        return float(action == self.cue), self.age == 2


class Frames(Toy):
    """Two colour frames, channels first. Pays 1 for naming the one that is lit."""

    observation_space = spaces.Box(0, 255, (2, 3, 6, 6), np.uint8)

    def see(self):
        self.lit = self.np_random.integers(2)
        frames = np.zeros((2, 3, 6, 6), np.uint8)
        frames[self.lit] = 255
        return frames, {}

    def pay(self, action):
        return float(action == self.lit), self.age == 2


@gin.configurable
def frozen_encoder():
    encoder = tf.keras.layers.Dense(8, "tanh", input_shape=[4])
    model = tf.keras.Sequential([encoder, tf.keras.layers.Dense(8, "tanh")])
    encoder.trainable = False
    return model


@gin.configurable
class Gauges(py_environment.PyEnvironment):
    """Pays 1 for saying whether the pressure is above 1,000, three times. Its state is pickled."""

    def __init__(self, seed=0):
        super().__init__(handle_auto_reset=True)
        self.random = np.random.default_rng(seed)

    def observation_spec(self):
        return {name: array_spec.ArraySpec((1,), np.float32) for name in ("pressure", "tilt")}

    def action_spec(self):
        return array_spec.BoundedArraySpec((), np.int32, 0, 1)

    def get_state(self):
        return self.random, self.age, self.seen

    def set_state(self, state):
        self.random, self.age, self.seen = state

    def see(self):
        pressure, tilt = np.float32(self.random.normal([1000, 0], [50, 0.01]))[:, None]
        self.seen = {"pressure": pressure, "tilt": tilt}
        return self.seen

    def _reset(self):
        self.age = 0
        return time_step.restart(self.see())

    def _step(self, action):
        reward, self.age = float(action == (self.seen["pressure"][0] > 1000)), self.age + 1
        return (time_step.termination if self.age == 3 else time_step.transition)(
            self.see(), reward
        )


gymnasium.register("Doors-v0", Doors)
gymnasium.register("Frames-v0", Frames)
