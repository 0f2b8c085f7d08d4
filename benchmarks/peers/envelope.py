"""MORL-Baselines' Envelope. It takes a task, steps and a seed, and reads preferences as JSON."""

import json
import sys
import time

import gymnasium
import mo_gymnasium
import numpy as np
import torch
from morl_baselines.multi_policy.envelope.envelope import Envelope


class EveryFourthStep(Envelope):
    """Makes as many updates as our configs do."""

    def update(self):
        if self.global_step % 4 == 0:
            super().update()


def make(task):
    """Observations are one-hot, as they are for our networks."""
    environment = mo_gymnasium.make(task)
    rows = np.eye(environment.observation_space.high.max() + 1, dtype=np.float32)
    space = gymnasium.spaces.Box(0, 1, (2 * len(rows),))
    return gymnasium.wrappers.TransformObservation(environment, lambda x: rows[x].ravel(), space)


def play(agent, environment, preference):
    (seen, _), total, is_over = environment.reset(), 0, False
    while not is_over:
        seen, reward, *ends, _ = environment.step(agent.eval(seen, np.float32(preference)))
        total, is_over = total + reward, any(ends)
    return total.tolist()


def main(task, steps, seed):
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    np.random.seed(seed)
    environment = make(task)
    environment.action_space.seed(seed)
    agent = EveryFourthStep(
        environment,
        learning_rate=1e-3,
        initial_epsilon=1.0,
        final_epsilon=0.05,
        epsilon_decay_steps=steps // 2,
        homotopy_decay_steps=steps // 2,
        target_net_update_freq=800,
        buffer_size=steps,
        net_arch=[128, 128],
        batch_size=32,  # Each with four preferences.
        learning_starts=2000,
        log=False,
        seed=seed,
    )
    began = time.process_time()
    agent.train(steps)
    seconds, asked = time.process_time() - began, json.load(sys.stdin)
    returns = {key: [play(agent, environment, w) for w in each] for key, each in asked.items()}
    print(json.dumps({**returns, "seconds": seconds}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
