"""An environment in TensorFlow ops. The trainer compiles it into one program with the agent."""

import sys

import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfa_ext import environments, presets, train


class ReachTheOrigin(environments.CompiledEnvironment):
    """A point starts anywhere in a square, and pays 1 on arriving within 20 small steps."""

    def __init__(self, seed):
        moves = BoundedTensorSpec([2], tf.float32, -0.1, 0.1)
        super().__init__(tf.TensorSpec([2]), moves, batch_size=16, time_limit=20, seed=seed)

    def start(self, seed):
        return tf.random.stateless_uniform([self.batch_size, 2], seed, -1, 1)

    def advance(self, state, action, seed):
        has_arrived = tf.norm(state + action, axis=1) < 0.15
        return state + action, tf.cast(has_arrived, tf.float32), has_arrived


result = train.Trainer(sys.argv[1], ReachTheOrigin, presets.ppo, steps=60_000).run()
print(f"return: {result['eval_return_mean']:.2f}")
