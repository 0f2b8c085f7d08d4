"""Q-learning presets, for discrete actions and a replay memory.

`target_period` counts updates. An `optimizer` replaces Adam at `learning_rate`. A recurrent network
wants sequences: `trained_steps` of them are trained on, after `burn_in` that only warm its state.
`retrace` is the lambda of `Retrace`, which then replaces the plain sum of `horizon` rewards.
A `QuantileQNetwork` is trained by `QuantileValue`.
`scale_rewards` is the estimator's. With "auto" it is on, unless a setting was given in the rewards'
unit: `huber`, `temperature`, a `prior_scale`, or `Preprocessing.reward`. With a prior, returns are
scaled to less than it, since it must outweigh every cost of exploring until a reward is found.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal

from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest
from tfa_ext.agents import ModularAgent
from tfa_ext.distributions import ActionLayout
from tfa_ext.estimators import Estimator, GreedyBootstrap, Retrace, ValueBootstrap
from tfa_ext.estimators.estimator import PerReward
from tfa_ext.networks import (
    EnsembleQNetwork,
    Network,
    Preprocessing,
    PriorDropoutQNetwork,
    Trunk,
)
from tfa_ext.optimizers import (
    Gradient,
    Synchronization,
)
from tfa_ext.policies import DropoutThompsonPolicy, EnsemblePolicy, SamplingPolicy
from tfa_ext.presets._shared import Scaling, as_q_table, passed_on, q_agent, recording, scaling
from tfa_ext.schedules import Count, Parameter


@configurable
def dqn(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    epsilon: Parameter = 0.05,
    longest_repeat: int = 1,
    temperature: Parameter = 0.0,
    learning_rate: Parameter = 1e-3,
    optimizer: Any = None,
    discount: PerReward = 0.99,
    horizon: int | Literal["auto"] = 1,
    huber: float | None = 1.0,
    double: bool = True,
    target_period: Count = 125,
    target_rate: Parameter = 1.0,
    retrace: Parameter | None = None,
    trained_steps: int = 1,
    burn_in: int = 0,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    record_info: bool | None = None,
    train_step_counter: Any = None,
    scale_rewards: Scaling = False,
) -> ModularAgent:
    """Double DQN, exploring by `epsilon` and, above a `temperature` of 0, by softmax.

    See Mnih et al. (2015), and van Hasselt et al. (2016) for the double target. `record_info`
    is as in `ModularAgent`, and off by default if a `train_step_counter` is given.

    A `horizon` of "auto" is 3, or 1 where an action has over 32 values. A longer sum includes
    what earlier policies did next, and a wrong quantity costs too much for that to wash out.
    """
    if horizon == "auto":
        is_quantity = ActionLayout(tensor_spec.from_spec(action_spec)).width > 32
        horizon = 1 if is_quantity and retrace is None else 3
    network = as_q_table(network or Trunk((128, 128), "relu", orthogonal=False))
    exploration = {"temperature": temperature, "epsilon": epsilon, "longest_repeat": longest_repeat}
    has_huber = huber is not None and not (huber == 1 and "quantiles" in network.gives)
    scaled = scaling(scale_rewards, preprocessing, has_huber, temperature != 0)
    return q_agent(
        (time_step_spec, action_spec),
        network,
        functools.partial(SamplingPolicy, **exploration),
        _q_targets(scaled, discount, horizon, double, retrace, trained_steps, burn_in),
        huber,
        optimizer or Gradient(None, learning_rate, 10.0),
        Synchronization(target_period, target_rate),
        preprocessing=preprocessing,
        **recording(record_info, train_step_counter is not None),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )


@configurable
def thompson_dqn(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    period: int | Literal["episode"] = 1,
    learning_rate: Parameter = 1e-3,
    optimizer: Any = None,
    discount: PerReward = 0.99,
    horizon: int = 3,
    huber: float | None = None,
    double: bool = True,
    target_period: Count = 125,
    target_rate: Parameter = 1.0,
    retrace: Parameter | None = None,
    trained_steps: int = 1,
    burn_in: int = 0,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    train_step_counter: Any = None,
    scale_rewards: Scaling = False,
) -> ModularAgent:
    """Double DQN that explores by dropout, with a draw that lasts `period` steps.

    Dropout is noise in the loss too, and one-step Huber targets stall under it.
    """
    network = network or Trunk((128, 128), "relu", hidden_dropout=(0.0, 0.1), orthogonal=False)
    network = as_q_table(network)
    scaled = scaling(scale_rewards, preprocessing, huber is not None)
    return q_agent(
        (time_step_spec, action_spec),
        network,
        functools.partial(DropoutThompsonPolicy, period=period),
        _q_targets(scaled, discount, horizon, double, retrace, trained_steps, burn_in),
        huber,
        optimizer or Gradient(None, learning_rate, 10.0),
        Synchronization(target_period, target_rate),
        preprocessing=preprocessing,
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )


@configurable
def deep_thompson_dqn(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    learning_rate: Parameter = 1e-3,
    optimizer: Any = None,
    discount: PerReward = 0.99,
    horizon: int = 2,
    huber: float | None = None,
    double: bool = True,
    target_period: Count = 25,
    target_rate: Parameter = 1.0,
    retrace: Parameter | None = 1.0,
    trained_steps: int = 1,
    burn_in: int = 0,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    train_step_counter: Any = None,
    scale_rewards: Scaling = False,
) -> ModularAgent:
    """Double DQN that explores deeply, by one dropout draw of a prior for each episode.

    `network` is a `PriorDropoutQNetwork`, or its trunk: a model must give features, not Q values.
    Each mask's return follows the data while that is greedy under the mask. One-step targets are
    unsteady on control environments, and plain sums of rewards mix up the masks' policies.
    """
    network = network if isinstance(network, Network) else PriorDropoutQNetwork(network)
    own_units = huber is not None, network.has_own_unit
    scaled = scaling(scale_rewards, preprocessing, *own_units, size=0.1)
    return q_agent(
        (time_step_spec, action_spec),
        network,
        functools.partial(DropoutThompsonPolicy, period="episode"),
        _q_targets(scaled, discount, horizon, double, retrace, trained_steps, burn_in),
        huber,
        optimizer or Gradient(None, learning_rate, 10.0),
        Synchronization(target_period, target_rate),
        preprocessing=preprocessing,
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )


@configurable
def bootstrapped_dqn(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: EnsembleQNetwork | None = None,
    learning_rate: Parameter = 1e-3,
    optimizer: Any = None,
    discount: PerReward = 0.99,
    horizon: int = 1,
    huber: float | None = None,
    double: bool = True,
    target_period: Count = 25,
    target_rate: Parameter = 1.0,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    train_step_counter: Any = None,
    scale_rewards: Scaling = False,
) -> ModularAgent:
    """An ensemble with fixed random priors, of which one member acts for each episode."""
    network = network or EnsembleQNetwork()
    own_units = huber is not None, network.has_own_unit
    scaled = scaling(scale_rewards, preprocessing, *own_units, size=0.3)
    return q_agent(
        (time_step_spec, action_spec),
        network,
        EnsemblePolicy,
        _q_targets(scaled, discount, horizon, double),
        huber,
        optimizer or Gradient(None, learning_rate, 10.0),
        Synchronization(target_period, target_rate),
        preprocessing=preprocessing,
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )


def _q_targets(
    scaled: dict[str, Any],
    discount: PerReward,
    horizon: int,
    double: bool,
    retrace: Parameter | None = None,
    trained_steps: int = 1,
    burn_in: int = 0,
) -> Estimator:
    if retrace is not None:
        require(double and horizon > 1, "retrace needs double=True and a horizon above 1.")
        return Retrace(discount, horizon, retrace, trained_steps, burn_in, **scaled)
    bootstrap = GreedyBootstrap() if double else ValueBootstrap()
    return Estimator(
        discount, horizon, bootstrap, trained_steps=trained_steps, burn_in=burn_in, **scaled
    )
