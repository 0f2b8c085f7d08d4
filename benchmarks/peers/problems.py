"""Stable-Baselines3's defaults on a decision problem. It prints the policy's exact score."""

import sys

import gymnasium
import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from tfa_ext.problems.solving import Solution


def main(algorithm, problem, steps, seed, wrapper):
    torch.set_num_threads(1)
    environment = make_vec_env(lambda: gymnasium.make(f"{problem}-v0"), 1, int(seed))
    environment = VecNormalize(environment) if wrapper == "VecNormalize" else environment
    model = getattr(stable_baselines3, algorithm.upper())("MlpPolicy", environment, seed=int(seed))
    model.learn(int(steps))
    prepare = getattr(environment, "normalize_obs", lambda seen: seen)
    solution = Solution(gymnasium.make(f"{problem}-v0").unwrapped)
    value = solution.return_of(lambda seen: model.predict(prepare(seen), deterministic=True)[0])
    print(solution.score(value))


if __name__ == "__main__":
    main(*sys.argv[1:])
