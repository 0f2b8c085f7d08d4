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
    # These only save time. PPO sets Adam's epsilon itself unless it is given options.
    torch.set_flush_denormal(True)
    torch.distributions.Distribution.set_default_validate_args(False)
    adam = {"optimizer_kwargs": {"fused": True, "eps": 1e-5 if algorithm == "ppo" else 1e-8}}
    environment = make_vec_env(lambda: gymnasium.make(f"{problem}-v0"), 1, int(seed))
    environment = VecNormalize(environment) if wrapper == "VecNormalize" else environment
    make = getattr(stable_baselines3, algorithm.upper())
    model = make("MlpPolicy", environment, seed=int(seed), policy_kwargs=adam)
    model.learn(int(steps))
    prepare = getattr(environment, "normalize_obs", lambda seen: seen)
    solution = Solution(gymnasium.make(f"{problem}-v0").unwrapped)
    value = solution.return_of(lambda seen: model.predict(prepare(seen), deterministic=True)[0])
    print(solution.score(value))


if __name__ == "__main__":
    main(*sys.argv[1:])
