"""The best expected reward of a step, for those of TF-Agents' bandits that know it."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from tf_agents.bandits.environments import (
    bernoulli_py_environment,
    piecewise_bernoulli_py_environment,
    stationary_stochastic_per_arm_py_environment,
    stationary_stochastic_py_environment,
    wheel_py_environment,
)

from tfa_ext import _arms

Best = Callable[[Any], Any]


def best_reward(bandit: Any) -> Best | None:
    """A function of the contexts that were just acted on, which gives [B]; None if it is unknown.

    The stock classes offer no common way to ask, so most are read from their attributes.
    """
    if hasattr(bandit, "compute_optimal_reward"):
        return _asked(bandit.compute_optimal_reward)
    if hasattr(getattr(bandit, "environment_dynamics", None), "compute_optimal_reward"):
        return _asked(bandit.environment_dynamics.compute_optimal_reward)
    if type(bandit) is wheel_py_environment.WheelPyEnvironment:
        shape = bandit._delta, bandit._mu_base[0], max(bandit._mu_high, bandit._mu_base[0])
        return lambda contexts: wheel_py_environment.compute_optimal_reward(contexts, *shape)
    if type(bandit) is bernoulli_py_environment.BernoulliPyEnvironment:
        return lambda _: max(bandit._means)
    if type(bandit) is piecewise_bernoulli_py_environment.PiecewiseBernoulliPyEnvironment:
        return lambda _: bandit._piece_means[bandit._current_piece].max()
    if type(bandit) is stationary_stochastic_py_environment.StationaryStochasticPyEnvironment:
        return _of_arms(bandit._reward_fns)
    per_arm = stationary_stochastic_per_arm_py_environment.StationaryStochasticPerArmPyEnvironment
    return _of_features(bandit._reward_fn) if type(bandit) is per_arm else None


def _asked(method: Callable[..., Any]) -> Best:
    takes_contexts = bool(inspect.signature(method).parameters)
    return lambda contexts: method(contexts) if takes_contexts else method()


def _can_drop_noise(function: Callable[..., Any]) -> bool:
    return "enable_noise" in inspect.signature(function).parameters


def _of_arms(functions: Any) -> Best | None:
    if not all(map(_can_drop_noise, functions)):
        return None
    return lambda contexts: [max(f(x, enable_noise=False) for f in functions) for x in contexts]


def _of_features(function: Callable[..., Any]) -> Best | None:
    def best(contexts: Any) -> list[Any]:
        shared, arms = contexts[_arms.GLOBAL], contexts[_arms.PER_ARM]
        counts = contexts.get(_arms.COUNT, [None] * len(arms))
        return [
            max(function(np.concatenate([common, arm]), enable_noise=False) for arm in own[:count])
            for common, own, count in zip(shared, arms, counts)
        ]

    return best if _can_drop_noise(function) else None
