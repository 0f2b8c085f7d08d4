"""Pretrains DQN on recorded episodes, and then continues online."""

import sys

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import policy_step, trajectory

from tfa_ext import environments, networks, presets, train


def record(environment, random):
    """One episode of a sloppy controller, [1, T], ending with its boundary row."""
    rows, now = [], environment.reset()
    while not (rows and rows[-1].is_boundary()):
        action = (now.observation @ [0, 0, 3, 1] + random.normal(0, 0.5) > 0).astype(np.int64)
        following = environment.step(action)
        rows.append(trajectory.from_transition(now, policy_step.PolicyStep(action), following))
        now = following
    return tf.nest.map_structure(lambda *leaves: np.stack(leaves, 1), *rows)


cartpole, random = environments.load("CartPole-v1", seed=0), np.random.default_rng(0)
specs = cartpole.time_step_spec(), cartpole.action_spec()
scaled = networks.Preprocessing(normalize=True)
agent = presets.dqn(*specs, horizon=3, huber=None, preprocessing=scaled, seed=0)
schedule = train.UpdateSchedule(agent, batch_size=64, frequency=4)
for _ in range(15):
    schedule.experience(record(cartpole, random))
for _ in range(2000):
    counts = schedule.update()
print(counts)

result = train.Trainer(sys.argv[1], "CartPole-v1", agent, schedule, steps=1000).run()
print(f"return: {result['eval_return_mean']:.0f}")
