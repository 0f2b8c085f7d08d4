"""Contextual bandits: environments in which an action has no effect beyond its own reward."""

import functools
from collections.abc import Callable
from typing import Any

from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core import arm_features
from tfa_ext._core.configurable import configurable
from tfa_ext._core.tensors import Nest
from tfa_ext.agents import ModularAgent
from tfa_ext.estimators import Estimator
from tfa_ext.networks import Network, Preprocessing, PriorDropoutQNetwork, Trunk
from tfa_ext.objectives import ActionValue
from tfa_ext.optimizers import Gradient
from tfa_ext.policies import DropoutThompsonPolicy
from tfa_ext.presets._shared import passed_on
from tfa_ext.schedules import Parameter


@configurable
def thompson_bandit(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    learning_rate: Parameter = 1e-3,
    optimizer: Any = None,
    floor: Parameter = 0.0,
    emit_log_probability: bool = False,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    train_step_counter: Any = None,
) -> ModularAgent:
    """Fits each step's own reward, and takes the best arm under a fresh dropout draw of a prior.

    Rewards are scaled to a root mean square of 3, which is the unit of the network's prior.
    `network` is a `PriorDropoutQNetwork`, or its trunk. If observations have a `per_arm` entry,
    one trunk rates every arm, and they are not normalised by default, as each place in the list
    would get its own statistics. `floor` and `emit_log_probability` are `DropoutThompsonPolicy`'s.
    """
    per_arm, is_whole = (
        arm_features.are_in(time_step_spec.observation),
        isinstance(network, Network),
    )
    network = network or Trunk(activation="relu", orthogonal=False)
    policy = {"floor": floor, "emit_log_probability": emit_log_probability}
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=network if is_whole else PriorDropoutQNetwork(network, per_arm=per_arm),
        objective=ActionValue(),
        optimizer=optimizer or Gradient(None, learning_rate, 10.0),
        estimator=Estimator(0.0, 1, scale_rewards=True, trained_steps=1),
        collect_policy=functools.partial(
            DropoutThompsonPolicy, period=1, accepts_per_arm_features=per_arm, **policy
        ),
        preprocessing=preprocessing or Preprocessing(normalize=not per_arm),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )
