"""Presets that learn from logged steps, with no environment to try anything in."""

import functools
from collections.abc import Callable
from typing import Any

from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core import run_settings
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest
from tfa_ext.agents import ModularAgent, Stage, rewards
from tfa_ext.distributions import ActionLayout
from tfa_ext.estimators import Estimator, GreedyBootstrap, ValueBootstrap
from tfa_ext.estimators.estimator import PerReward
from tfa_ext.networks import Preprocessing, Trunk
from tfa_ext.objectives import (
    ActionValue,
    ConservativePenalty,
    ExpectileValue,
    Imitation,
    WeightedImitation,
)
from tfa_ext.optimizers import Gradient, Synchronization
from tfa_ext.policies import SamplingPolicy
from tfa_ext.presets._shared import (
    as_q_table,
    critics_like,
    passed_on,
    q_agent,
    step_of,
    target_stage,
)
from tfa_ext.schedules import Parameter

# Scaled returns have a size of 3, so at a discount of 0.99 this is what a step pays.
_STEP_REWARD = 0.03


@configurable
def bc(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    learning_rate: Parameter = 1e-3,
    optimizer: Any = None,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    train_step_counter: Any = None,
) -> ModularAgent:
    """Behaviour cloning: makes the logged actions likely, whatever they earned."""
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network or _trunk(),
        objective=Imitation(),
        optimizer=optimizer or Gradient(None, learning_rate),
        estimator=Estimator(0.0, 1, trained_steps=1),
        preprocessing=preprocessing,
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )


@configurable
def iql(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    critic: Any = None,
    baseline: Any = None,
    learning_rate: Parameter = 1e-3,
    discount: PerReward = 0.99,
    expectile: Parameter = 0.7,
    temperature: Parameter = 0.33,
    target_rate: Parameter = 0.02,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    optimizer: Any = None,
    train_step_counter: Any = None,
) -> ModularAgent:
    """Implicit Q-learning, for any actions. It never asks the value of one that is not logged.

    `baseline` fits an `expectile` of the twin critics' targets, the critics bootstrap from it, and
    the policy imitates the steps whose advantage is high (Kostrikov et al., 2022). See
    `ExpectileValue`, and `WeightedImitation` for the `temperature`.
    With discrete actions alone, the critics are Q tables.
    """
    is_discrete = not ActionLayout(tensor_spec.from_spec(action_spec)).has_reals
    critic = as_q_table(critic or _trunk()) if is_discrete else critic or _trunk()
    critics, targets = ["q1", "q2"], ["q1_target", "q2_target"]
    objective = WeightedImitation(targets, "baseline", temperature)
    objective += ExpectileValue(targets, expectile).on("baseline")
    objective += ActionValue().on("q1") + ActionValue().on("q2")
    estimator = _one_step(time_step_spec, discount, ValueBootstrap())
    moved = ["policy", "baseline", *critics]
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network or _trunk(),
        baseline=baseline or _trunk(),
        networks=critics_like(critic, critics),
        stages=[
            Stage(step_of(optimizer, learning_rate), objective, estimator, moved),
            target_stage(critics, target_rate),
        ],
        preprocessing=preprocessing,
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )


@configurable
def cql(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    learning_rate: Parameter = 1e-3,
    optimizer: Any = None,
    discount: PerReward = 0.99,
    conservatism: float = 3.0,
    target_rate: Parameter = 0.02,
    epsilon: Parameter = 0.05,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    train_step_counter: Any = None,
) -> ModularAgent:
    """Conservative Q-learning, for discrete actions: Double DQN and a `ConservativePenalty`.

    Rewards are scaled, and `conservatism` is the penalty's weight in units of a usual step's
    reward. More of it keeps closer to the logged policy.
    `epsilon` is for continuing online. See Kumar et al. (2020).
    """
    ActionLayout(tensor_spec.from_spec(action_spec)).require_discrete("cql", "use iql")
    require(conservatism >= 0, f"cql.conservatism cannot be {conservatism}.")
    network, unit = (
        as_q_table(network or _trunk()),
        _STEP_REWARD if _is_scaled(time_step_spec) else 1,
    )
    return q_agent(
        (time_step_spec, action_spec),
        network,
        functools.partial(SamplingPolicy, temperature=0.0, epsilon=epsilon),
        _one_step(time_step_spec, discount, GreedyBootstrap()),
        None,
        optimizer or Gradient(None, learning_rate),
        Synchronization(1, target_rate),
        conservatism * unit * ConservativePenalty(unit),
        preprocessing=preprocessing,
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )


def _trunk() -> Trunk:
    return Trunk((128, 128), "relu", orthogonal=False)


def _is_scaled(time_step_spec: TimeStep) -> bool:
    is_scalar = len(rewards.names_of(tensor_spec.from_spec(time_step_spec.reward))) == 1
    return is_scalar or not run_settings.default("format_2.unscaled_vectors", False)


def _one_step(time_step_spec: TimeStep, discount: PerReward, bootstrap: Any) -> Estimator:
    is_scaled = _is_scaled(time_step_spec)
    return Estimator(discount, 1, bootstrap, scale_rewards=is_scaled, trained_steps=1)
