"""The best expected reward of a step, for those of TF-Agents' bandits that know it."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from tf_agents.bandits.environments import (
    bernoulli_py_environment,
    drifting_linear_environment,
    piecewise_bernoulli_py_environment,
    piecewise_stochastic_environment,
    stationary_stochastic_per_arm_py_environment,
    stationary_stochastic_py_environment,
    wheel_py_environment,
)

from tfa_ext._core import arm_features

Best = Callable[[Any], Any]
_DRIFTING = drifting_linear_environment.DriftingLinearDynamics
_PIECEWISE = piecewise_stochastic_environment.PiecewiseStationaryDynamics


def best_reward(bandit: Any) -> Best | None:
    """A function of the contexts that were just acted on, which gives [B]; None if it is unknown.

    The stock classes offer no common way to ask, so most are read from their attributes.
    """
    if hasattr(bandit, "compute_optimal_reward"):
        return _asked(bandit.compute_optimal_reward)
    dynamics: Any = getattr(bandit, "environment_dynamics", None)
    if isinstance(dynamics, _DRIFTING | _PIECEWISE):
        return _of_linear(dynamics)
    if hasattr(dynamics, "compute_optimal_reward"):
        return _asked(dynamics.compute_optimal_reward)
    if type(bandit) is wheel_py_environment.WheelPyEnvironment:
        return _of_wheel(bandit)
    if type(bandit) is bernoulli_py_environment.BernoulliPyEnvironment:
        return lambda _: max(bandit._means)
    if type(bandit) is piecewise_bernoulli_py_environment.PiecewiseBernoulliPyEnvironment:
        return _of_pieces(bandit)
    if type(bandit) is stationary_stochastic_py_environment.StationaryStochasticPyEnvironment:
        return _of_arms(bandit._reward_fns)
    per_arm = stationary_stochastic_per_arm_py_environment.StationaryStochasticPerArmPyEnvironment
    return _of_features(bandit._reward_fn) if type(bandit) is per_arm else None


def _asked(method: Callable[..., Any]) -> Best:
    takes_contexts = bool(inspect.signature(method).parameters)
    return lambda contexts: method(contexts) if takes_contexts else method()


def _of_linear(dynamics: Any) -> Best | None:
    """Their own `compute_optimal_reward` leaves out the additive reward.

    A piece keeps its draw of that, and a drifting bandit draws it anew at each step.
    """
    try:
        is_drawn = isinstance(dynamics, _DRIFTING)
        mean = dynamics._additive_reward_distribution.mean() if is_drawn else None
    except NotImplementedError:
        return None

    def best(contexts: Any) -> Any:
        added = dynamics._current_additive_reward if mean is None else mean
        return np.max(contexts @ dynamics._current_observation_to_reward.numpy() + added.numpy(), 1)

    return best


def _of_wheel(wheel: Any) -> Best:
    """Outside the circle, the arm of the context's quadrant has the high mean."""

    def best(contexts: Any) -> Any:
        means = np.tile(np.asarray(wheel._mu_base, float), [len(contexts), 1])
        for row in np.flatnonzero(np.linalg.norm(contexts, axis=1) > wheel._delta):
            arm = wheel_py_environment._SIGNS_TO_OPT_ACTION[tuple(np.sign(contexts[row]))]
            means[row, arm] = wheel._mu_high
        return means.max(1)

    return best


def _of_pieces(bandit: Any) -> Best:
    """It moves on to the next piece as it pays, so the piece is noted a step ahead."""
    pieces = [bandit._current_piece]

    def best(_: Any) -> Any:
        pieces.append(bandit._current_piece)
        return bandit._piece_means[pieces.pop(0)].max()

    return best


def _can_drop_noise(function: Callable[..., Any]) -> bool:
    return "enable_noise" in inspect.signature(function).parameters


def _of_arms(functions: Any) -> Best | None:
    if not all(map(_can_drop_noise, functions)):
        return None
    return lambda contexts: [max(f(x, enable_noise=False) for f in functions) for x in contexts]


def _of_features(function: Callable[..., Any]) -> Best | None:
    def best(contexts: Any) -> list[Any]:
        shared, arms = contexts[arm_features.GLOBAL], contexts[arm_features.PER_ARM]
        counts = contexts.get(arm_features.COUNT, [None] * len(arms))
        return [
            max(function(np.concatenate([common, arm]), enable_noise=False) for arm in own[:count])
            for common, own, count in zip(shared, arms, counts)
        ]

    return best if _can_drop_noise(function) else None
