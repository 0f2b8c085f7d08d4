"""On-policy presets. They take any actions, and normalise observations by default."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest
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
from tfa_ext.presets._shared import passed_on, step_of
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
    optimizer: Any = None,
    compute_value_and_advantage_in_train: bool = True,
    update_normalizers_in_train: bool = True,
    train_step_counter: Any = None,
) -> ModularAgent:
    """Proximal policy optimization: epochs of minibatches on a clipped ratio, with GAE.

    See Schulman et al. (2017). `gae_lambda` is the estimator's `lambda_`: GAE is the lambda
    return less the value. With a `baseline` of "policy", the value is a second head on `network`.
    The two options that end in `in_train` are False under `PPOLearner`, as for the stock agent.
    """
    step = step_of(optimizer, learning_rate, max_gradient_norm)
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network,
        objective=PolicyGradient(clip=clip) + Entropy() * entropy_weight,
        optimizer=Minibatches(
            step if max_kl is None else KlStop(step, max_kl), epochs, minibatches
        ),
        estimator=_gae(
            discount, gae_lambda, scale_rewards, stored=not compute_value_and_advantage_in_train
        ),
        baseline=None if baseline == "policy" else baseline or StateValueNetwork(),
        baseline_objective=StateValue(),
        baseline_optimizer=value_weight,
        update_normalizers_in_train=update_normalizers_in_train,
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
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
    optimizer: Any = None,
    baseline_optimizer: Any = None,
    train_step_counter: Any = None,
) -> ModularAgent:
    """Trust region policy optimization: a line search, within a KL limit, on a natural gradient.

    See Schulman et al. (2015). `baseline_first` is as in `ModularAgent`. An `optimizer` proposes
    the step in place of the natural gradient.
    """
    fit = step_of(baseline_optimizer, baseline_learning_rate)
    step = optimizer or NaturalGradient(max_kl, iterations, damping)
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network,
        objective=PolicyGradient(ratio=True) + Entropy() * entropy_weight,
        optimizer=LineSearch(step, max_kl=max_kl),
        estimator=_gae(discount, gae_lambda, scale_rewards),
        baseline=baseline or StateValueNetwork(),
        baseline_objective=StateValue(),
        baseline_optimizer=Minibatches(fit, baseline_epochs, baseline_minibatches),
        baseline_first=baseline_first,
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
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
    optimizer: Any = None,
    train_step_counter: Any = None,
) -> ModularAgent:
    """Advantage actor-critic: one RMSProp step on each short rollout.

    See Mnih et al. (2016).
    """
    if optimizer is None:
        rmsprop = tf.keras.optimizers.legacy.RMSprop(rho=0.99, epsilon=1e-5)
        optimizer = Gradient(rmsprop, learning_rate, max_gradient_norm)
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network,
        objective=PolicyGradient() + Entropy() * entropy_weight,
        optimizer=step_of(optimizer, learning_rate, max_gradient_norm),
        estimator=_gae(discount, gae_lambda, scale_rewards, normalize=False),
        baseline=baseline or StateValueNetwork(),
        baseline_objective=StateValue(),
        baseline_optimizer=value_weight,
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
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
    optimizer: Any = None,
    train_step_counter: Any = None,
) -> ModularAgent:
    """Actor-critic with V-trace, which lets actors run ahead on weights that are a little old.

    See Espeholt et al. (2018).
    """
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network,
        objective=PolicyGradient() + Entropy() * entropy_weight,
        optimizer=step_of(optimizer, learning_rate, max_gradient_norm),
        estimator=VTrace(discount, lambda_, normalize_advantages=True, scale_rewards=True),
        baseline=baseline or StateValueNetwork(),
        baseline_objective=StateValue(),
        baseline_optimizer=value_weight,
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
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
    optimizer: Any = None,
    train_step_counter: Any = None,
) -> ModularAgent:
    """Actor-critic: the plain policy gradient, weighted by a bootstrapped return."""
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network,
        objective=PolicyGradient() + Entropy() * entropy_weight,
        optimizer=step_of(optimizer, learning_rate),
        estimator=Estimator(discount, horizon, ValueBootstrap(), scale_rewards=True),
        baseline=baseline or StateValueNetwork(),
        baseline_objective=StateValue(),
        baseline_optimizer=value_weight,
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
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
    optimizer: Any = None,
    baseline_optimizer: Any = None,
    train_step_counter: Any = None,
) -> ModularAgent:
    """Vanilla policy gradient: one step on Monte Carlo returns less a learned baseline.

    See Williams (1992). `baseline_first` is as in `ModularAgent`. With a `baseline` of False there
    is none: returns stop at the rollout's end, and are only standardised.
    """
    critic: dict[str, Any] = {"estimator": Estimator(discount, normalize_advantages=True)}
    if baseline is False:
        require(baseline_optimizer is None, "baseline_optimizer needs a baseline: give one.")
    else:
        fit = step_of(baseline_optimizer, baseline_learning_rate)
        critic = {
            "estimator": _gae(discount, 1.0, scale_rewards=True),
            "baseline": baseline or StateValueNetwork(),
            "baseline_objective": StateValue(),
            "baseline_optimizer": MultiStep(fit, baseline_steps),
        }
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network,
        objective=PolicyGradient() + Entropy() * entropy_weight,
        optimizer=step_of(optimizer, learning_rate),
        **critic,
        baseline_first=baseline_first,
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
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
    optimizer: Any = None,
    train_step_counter: Any = None,
) -> ModularAgent:
    """Evolution on the clipped surrogate of Monte Carlo returns: no gradient is ever taken."""
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network or Trunk(hidden=(16,)),
        objective=PolicyGradient(clip=clip),
        optimizer=MultiStep(optimizer or Evolution(scale, samples), steps),
        estimator=Estimator(discount, normalize_advantages=True),
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )


def _gae(
    discount: PerReward,
    lambda_: Parameter,
    scale_rewards: bool | Sequence[bool],
    normalize: bool = True,
    stored: bool = False,
) -> Estimator:
    return Estimator(
        discount,
        bootstrap=ValueBootstrap(),
        lambda_=lambda_,
        advantage=True,
        normalize_advantages=normalize,
        scale_rewards=scale_rewards,
        stored=stored,
    )
