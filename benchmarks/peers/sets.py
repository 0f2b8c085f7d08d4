"""MaskablePPO on padded vectors, for so many seconds. It prints the policy's shortfalls.

It has room for the largest size that it is judged at, and trains on the sizes that ours does.
"""

import json
import sys
import time

import gymnasium
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks import instances
from tfa_ext import problems

ROOM = {"Sequencing": 40, "Tour": 19, "Knapsack": 50, "JobShop": 15}


class Flat(gymnasium.ObservationWrapper):
    def __init__(self, task, room):
        super().__init__(task)
        self.action_space = gymnasium.spaces.Discrete(room)
        size = room * task.features + task.shared
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,))

    def observation(self, seen):
        rows = seen[self.env.name]
        padded = np.pad(rows, [(0, self.action_space.n - len(rows)), (0, 0)])
        return np.append(padded, seen.get("now", ())).astype(np.float32)

    def action_masks(self):
        return np.arange(self.action_space.n) < len(self.env.left)


def main(problem, seconds, seed):
    torch.set_num_threads(1)
    make, room = getattr(problems, problem), ROOM[problem]
    environment = VecNormalize(make_vec_env(lambda: Flat(make(), room), 8, int(seed)))
    model = MaskablePPO("MlpPolicy", environment, n_steps=256, seed=int(seed))
    end = time.process_time() + float(seconds)
    model.learn(10**9, lambda *_: time.process_time() < end)

    def player_for(task):
        def choose(_, seen, flat=Flat(task, room)):  # noqa: B008
            inputs = environment.normalize_obs(flat.observation(seen))
            return model.predict(inputs, deterministic=True, action_masks=flat.action_masks())[0]

        return choose

    print(json.dumps(instances.shortfalls(problem, player_for)))


if __name__ == "__main__":
    main(*sys.argv[1:])
