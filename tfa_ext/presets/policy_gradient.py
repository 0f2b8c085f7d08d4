"""On-policy presets. They take any actions, and normalise observations by default."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._configurable import configurable
from tfa_ext._tensors import Nest
from tfa_ext.agents import ModularAgent
from tfa_ext.estimators import Estimator, ValueBootstrap, VTrace
from tfa_ext.estimators.estimator import PerReward
from tfa_ext.networks import Preprocessing, StateValueNetwork, Trunk
from tfa_ext.objectives import Entropy, PolicyGradient, StateValue
from tfa_ext.optimizers import (
    Evolution,
    Gradient,
    KlStop,
    LineSearch,
    Minibatches,
    MultiStep,
    NaturalGradient,
)
from tfa_ext.presets._shared import passed_on
from tfa_ext.schedules import Count, Parameter


@configurable
def ppo(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    baseline: Any = None,
    learning_rate: Parameter = 3e-4,
    epochs: Count = 10,
    minibatches: int = 4,
    clip: Parameter = 0.2,
    discount: PerReward = 0.99,
    gae_lambda: Parameter = 0.95,
    entropy_weight: Parameter = 0.0,
    value_weight: Parameter = 0.5,
    max_gradient_norm: Parameter | None = 0.5,
    max_kl: Parameter | None = None,
    scale_rewards: bool | Sequence[bool] = True,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
) -> ModularAgent:
    """Proximal policy optimization: epochs of minibatches on a clipped ratio, with GAE.

    See Schulman et al. (2017). `gae_lambda` is the estimator's `lambda_`: GAE is the lambda
    return less the value. With a `baseline` of "policy", the value is a second head on `network`.
    """
    step = Gradient(None, learning_rate, max_gradient_norm)
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network,
        objective=PolicyGradient(clip=clip) + Entropy() * entropy_weight,
        optimizer=Minibatches(
            step if max_kl is None else KlStop(step, max_kl), epochs, minibatches
        ),
        estimator=_gae(discount, gae_lambda, scale_rewards),
        baseline=None if baseline == "policy" else baseline or StateValueNetwork(),
        baseline_objective=StateValue(),
        baseline_optimizer=value_weight,
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(observation_and_action_constraint_splitter, seed, scalarizer),
    )


@configurable
def trpo(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    baseline: Any = None,
    max_kl: Parameter = 0.01,
    iterations: int = 10,
    damping: float = 0.1,
    baseline_learning_rate: Parameter = 1e-3,
    baseline_epochs: Count = 10,
    baseline_minibatches: int = 4,
    discount: PerReward = 0.99,
    gae_lambda: Parameter = 0.95,
    entropy_weight: Parameter = 0.0,
    scale_rewards: bool | Sequence[bool] = True,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    baseline_first: bool | None = None,
) -> ModularAgent:
    """Trust region policy optimization: a line search, within a KL limit, on a natural gradient.

    See Schulman et al. (2015). `baseline_first` is as in `ModularAgent`.
    """
    fit = Gradient(None, baseline_learning_rate)
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network,
        objective=PolicyGradient(ratio=True) + Entropy() * entropy_weight,
        optimizer=LineSearch(NaturalGradient(max_kl, iterations, damping), max_kl=max_kl),
        estimator=_gae(discount, gae_lambda, scale_rewards),
        baseline=baseline or StateValueNetwork(),
        baseline_objective=StateValue(),
        baseline_optimizer=Minibatches(fit, baseline_epochs, baseline_minibatches),
        baseline_first=baseline_first,
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(observation_and_action_constraint_splitter, seed, scalarizer),
    )


@configurable
def a2c(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    baseline: Any = None,
    learning_rate: Parameter = 7e-4,
    discount: PerReward = 0.99,
    gae_lambda: Parameter = 1.0,
    entropy_weight: Parameter = 0.0,
    value_weight: Parameter = 1.0,
    max_gradient_norm: Parameter | None = 0.5,
    scale_rewards: bool | Sequence[bool] = True,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
) -> ModularAgent:
    """Advantage actor-critic: one RMSProp step on each short rollout.

    See Mnih et al. (2016).
    """
    rmsprop = tf.keras.optimizers.legacy.RMSprop(rho=0.99, epsilon=1e-5)
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network,
        objective=PolicyGradient() + Entropy() * entropy_weight,
        optimizer=Gradient(rmsprop, learning_rate, max_gradient_norm),
        estimator=_gae(discount, gae_lambda, scale_rewards, normalize=False),
        baseline=baseline or StateValueNetwork(),
        baseline_objective=StateValue(),
        baseline_optimizer=value_weight,
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(observation_and_action_constraint_splitter, seed, scalarizer),
    )


@configurable
def impala(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    baseline: Any = None,
    learning_rate: Parameter = 1e-3,
    discount: PerReward = 0.99,
    lambda_: Parameter = 0.95,
    entropy_weight: Parameter = 0.01,
    value_weight: Parameter = 1.0,
    max_gradient_norm: Parameter | None = 0.5,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
) -> ModularAgent:
    """Actor-critic with V-trace, which lets actors run ahead on weights that are a little old.

    See Espeholt et al. (2018).
    """
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network,
        objective=PolicyGradient() + Entropy() * entropy_weight,
        optimizer=Gradient(None, learning_rate, max_gradient_norm),
        estimator=VTrace(discount, lambda_, normalize_advantages=True, scale_rewards=True),
        baseline=baseline or StateValueNetwork(),
        baseline_objective=StateValue(),
        baseline_optimizer=value_weight,
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(observation_and_action_constraint_splitter, seed, scalarizer),
    )


@configurable
def ac(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    baseline: Any = None,
    learning_rate: Parameter = 1e-3,
    discount: PerReward = 0.99,
    horizon: int | None = 1,
    entropy_weight: Parameter = 0.01,
    value_weight: Parameter = 1.0,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
) -> ModularAgent:
    """Actor-critic: the plain policy gradient, weighted by a bootstrapped return."""
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network,
        objective=PolicyGradient() + Entropy() * entropy_weight,
        optimizer=Gradient(None, learning_rate),
        estimator=Estimator(discount, horizon, ValueBootstrap(), scale_rewards=True),
        baseline=baseline or StateValueNetwork(),
        baseline_objective=StateValue(),
        baseline_optimizer=value_weight,
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(observation_and_action_constraint_splitter, seed, scalarizer),
    )


@configurable
def vpg(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    baseline: Any = None,
    learning_rate: Parameter = 3e-3,
    baseline_learning_rate: Parameter = 1e-3,
    baseline_steps: Count = 5,
    discount: PerReward = 0.99,
    entropy_weight: Parameter = 0.0,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    baseline_first: bool | None = None,
) -> ModularAgent:
    """Vanilla policy gradient: one step on Monte Carlo returns less a learned baseline.

    See Williams (1992). `baseline_first` is as in `ModularAgent`.
    """
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network,
        objective=PolicyGradient() + Entropy() * entropy_weight,
        optimizer=Gradient(None, learning_rate),
        estimator=_gae(discount, 1.0, scale_rewards=True),
        baseline=baseline or StateValueNetwork(),
        baseline_objective=StateValue(),
        baseline_optimizer=MultiStep(Gradient(None, baseline_learning_rate), baseline_steps),
        baseline_first=baseline_first,
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(observation_and_action_constraint_splitter, seed, scalarizer),
    )


@configurable
def es(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    scale: Parameter = 0.05,
    samples: int = 16,
    steps: Count = 2,
    clip: Parameter = 0.2,
    discount: PerReward = 0.99,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
) -> ModularAgent:
    """Evolution on the clipped surrogate of Monte Carlo returns: no gradient is ever taken."""
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network or Trunk(hidden=(16,)),
        objective=PolicyGradient(clip=clip),
        optimizer=MultiStep(Evolution(scale, samples), steps),
        estimator=Estimator(discount, normalize_advantages=True),
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(observation_and_action_constraint_splitter, seed, scalarizer),
    )


def _gae(
    discount: PerReward,
    lambda_: Parameter,
    scale_rewards: bool | Sequence[bool],
    normalize: bool = True,
) -> Estimator:
    return Estimator(
        discount,
        bootstrap=ValueBootstrap(),
        lambda_=lambda_,
        advantage=True,
        normalize_advantages=normalize,
        scale_rewards=scale_rewards,
    )
