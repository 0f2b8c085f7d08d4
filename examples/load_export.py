"""Plays an export with TensorFlow and Gymnasium alone: `python load_export.py runs/demo/policy`."""

import sys

import gymnasium
import tensorflow as tf

policy, cartpole = tf.saved_model.load(sys.argv[1]), gymnasium.make("CartPole-v1")
observation, _ = cartpole.reset(seed=0)
total, is_over = 0.0, False
while not is_over:
    action = policy.act(observation=observation[None])[0].numpy()
    observation, reward, terminated, truncated, _ = cartpole.step(action)
    total, is_over = total + reward, terminated or truncated
print(f"return: {total:.0f}")
