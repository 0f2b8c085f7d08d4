"""Off-policy actor-critic presets, for bounded float actions, and with `sac` discrete ones.

Twin critics and all targets are copies of `critic` and `network`, with weights of their own.
`optimizer` is the actor's. Each optimizer that is not given is Adam at `learning_rate`.
`huber` makes the critics' loss linear beyond that error. `target_period` counts updates. Recurrent
networks train on `trained_steps` steps of each window.
`scale_rewards` is the estimator's. With "auto" it is on, unless a setting was given in the rewards'
unit: `huber`, `initial_temperature`, or `Preprocessing.reward`.
`record_info` is as in `ModularAgent`. It is off by default with a `train_step_counter` or a
TF-Agents actor network, so that a stock random policy can fill the same replay.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tf_agents.networks.network import Network as Stock
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core.configurable import configurable
from tfa_ext._core.limits import require_within
from tfa_ext._core.tensors import Nest
from tfa_ext.agents import ModularAgent, Stage
from tfa_ext.distributions import ActionLayout
from tfa_ext.estimators import Estimator, GreedyBootstrap, SoftBootstrap
from tfa_ext.estimators.critics import Reduction
from tfa_ext.estimators.estimator import PerReward
from tfa_ext.networks import (
    ActionValueNetwork,
    Network,
    PolicyNetwork,
    Preprocessing,
    Temperature,
    Trunk,
)
from tfa_ext.networks.policy import DeterministicActor
from tfa_ext.objectives import (
    ActionValue,
    DeterministicPolicyGradient,
    SoftPolicyGradient,
    TargetEntropy,
    WeightedSum,
)
from tfa_ext.policies import SamplingPolicy
from tfa_ext.presets._shared import (
    Scaling,
    as_q_table,
    critics_like,
    passed_on,
    recording,
    scaling,
    step_of,
    target_stage,
)
from tfa_ext.schedules import Count, Parameter


@configurable
def ddpg(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    critic: Any = None,
    learning_rate: Parameter = 1e-3,
    discount: PerReward = 0.99,
    horizon: int = 1,
    target_rate: Parameter = 0.005,
    action_noise: Parameter = 0.1,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    optimizer: Any = None,
    critic_optimizer: Any = None,
    huber: float | None = None,
    target_period: Count = 1,
    trained_steps: int = 1,
    record_info: bool | None = None,
    train_step_counter: Any = None,
    scale_rewards: Scaling = False,
) -> ModularAgent:
    """Deep deterministic policy gradient. `action_noise` is in units of half the range.

    See Lillicrap et al. (2016).
    """
    actor, q = _actor("ddpg", action_spec, network), _critic(critic)
    bootstrap = GreedyBootstrap(["q_target"], "policy_target")
    scaled = scaling(scale_rewards, preprocessing, huber is not None)
    estimator = Estimator(discount, horizon, bootstrap, trained_steps=trained_steps, **scaled)
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=actor,
        networks={"q": q, "q_target": q.copy(), "policy_target": actor.copy()},
        stages=[
            Stage(step_of(critic_optimizer, learning_rate), _regression(huber), estimator, ["q"]),
            Stage(step_of(optimizer, learning_rate), DeterministicPolicyGradient(["q"])),
            target_stage(["q", "policy"], target_rate, target_period),
        ],
        collect_policy=functools.partial(SamplingPolicy, temperature=0, action_noise=action_noise),
        preprocessing=preprocessing,
        **recording(record_info, train_step_counter is not None or isinstance(network, Stock)),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )


@configurable
def td3(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    critic: Any = None,
    learning_rate: Parameter = 1e-3,
    discount: PerReward = 0.99,
    horizon: int = 1,
    target_rate: Parameter = 0.005,
    action_noise: Parameter = 0.1,
    target_noise: Parameter = 0.2,
    delay: Count = 2,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    optimizer: Any = None,
    critic_optimizer: Any = None,
    huber: float | None = None,
    trained_steps: int = 1,
    record_info: bool | None = None,
    train_step_counter: Any = None,
    scale_rewards: Scaling = False,
) -> ModularAgent:
    """DDPG with twin critics, a noisy target action, and an actor that moves every `delay`.

    See Fujimoto et al. (2018).
    """
    actor = _actor("td3", action_spec, network)
    bootstrap = GreedyBootstrap(["q1_target", "q2_target"], "policy_target", target_noise)
    scaled = scaling(scale_rewards, preprocessing, huber is not None)
    estimator = Estimator(discount, horizon, bootstrap, trained_steps=trained_steps, **scaled)
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=actor,
        networks={**critics_like(_critic(critic), ["q1", "q2"]), "policy_target": actor.copy()},
        stages=[
            _fit(["q1", "q2"], step_of(critic_optimizer, learning_rate), huber, estimator),
            Stage(
                step_of(optimizer, learning_rate), DeterministicPolicyGradient(["q1"]), period=delay
            ),
            target_stage(["q1", "q2", "policy"], target_rate, delay),
        ],
        collect_policy=functools.partial(SamplingPolicy, temperature=0, action_noise=action_noise),
        preprocessing=preprocessing,
        **recording(record_info, train_step_counter is not None or isinstance(network, Stock)),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )


@configurable
def sac(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    network: Any = None,
    critic: Any = None,
    learning_rate: Parameter = 1e-3,
    discount: PerReward = 0.99,
    horizon: int = 1,
    target_rate: Parameter = 0.005,
    initial_temperature: float = 1.0,
    target_entropy: float | None = None,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    critic_count: int = 2,
    reduction: Reduction = "min",
    actor_reduction: Reduction = "min",
    target_dropout: bool = False,
    delay: Count = 1,
    optimizer: Any = None,
    critic_optimizer: Any = None,
    temperature_optimizer: Any = None,
    huber: float | None = None,
    target_period: Count = 1,
    trained_steps: int = 1,
    record_info: bool | None = None,
    train_step_counter: Any = None,
    scale_rewards: Scaling = False,
) -> ModularAgent:
    """Soft actor-critic, with a temperature that is learned to hold `target_entropy`.

    See Haarnoja et al. (2018). With discrete actions the critics are Q tables, and the target
    follows the number of allowed actions: see `TargetEntropy`.

    Args:
      critic_count: how many critics there are, each a copy of `critic`.
      reduction, actor_reduction: how their values become one in targets, and for the actor. See
        `RecordedBootstrap`. REDQ has 10 critics, a `reduction` of 2, and "mean" for the actor.
      target_dropout: whether target critics are read under dropout, as in DroQ.
      delay: the actor and the temperature move once in this many updates.
    """
    require_within("sac.critic_count", critic_count, 1, 64)
    layout = ActionLayout(tensor_spec.from_spec(action_spec))
    if layout.has_choices:
        layout.require_discrete("With any discrete action, sac", "use ppo")
        actor, critic = network or _wide_trunk(), as_q_table(critic or _wide_trunk())
    else:
        actor = _actor("sac", action_spec, network, state_dependent_std=True)
    names = [f"q{i + 1}" for i in range(critic_count)]
    bootstrap = SoftBootstrap(
        [f"{name}_target" for name in names], "temperature", reduction, target_dropout
    )
    improve = SoftPolicyGradient(names, "temperature", actor_reduction)
    hold, adjust = TargetEntropy(target_entropy), step_of(temperature_optimizer, learning_rate)
    scaled = scaling(scale_rewards, preprocessing, huber is not None, initial_temperature != 1)
    estimator = Estimator(discount, horizon, bootstrap, trained_steps=trained_steps, **scaled)
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=actor,
        networks={
            **critics_like(_critic(critic), names),
            "temperature": Temperature(initial_temperature),
        },
        stages=[
            _fit(names, step_of(critic_optimizer, learning_rate), huber, estimator),
            Stage(step_of(optimizer, learning_rate), improve, period=delay),
            Stage(adjust, hold, None, ["temperature"], period=delay),
            target_stage(names, target_rate, target_period),
        ],
        preprocessing=preprocessing,
        **recording(record_info, train_step_counter is not None or isinstance(network, Stock)),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )


def _wide_trunk() -> Trunk:
    return Trunk((256, 256), "relu", orthogonal=False)


def _actor(
    preset: str, action_spec: Nest, given: Any, state_dependent_std: bool = False
) -> Network:
    ActionLayout(tensor_spec.from_spec(action_spec)).require_real(preset, "use ppo, dqn or sac")
    if isinstance(given, Network):
        return given
    if isinstance(given, Stock) and not state_dependent_std:
        return DeterministicActor(given)
    return PolicyNetwork(given or _wide_trunk(), "squashed", 0.0, state_dependent_std)


def _critic(given: Any) -> Network:
    return given if isinstance(given, Network) else ActionValueNetwork(given or _wide_trunk())


def _regression(huber: float | None) -> ActionValue:
    return ActionValue() if huber is None else ActionValue(huber)  # Gin may have bound it.


def _fit(names: Sequence[str], optimizer: Any, huber: float | None, estimator: Estimator) -> Stage:
    each = WeightedSum([_regression(huber).on(name) for name in names], [1.0] * len(names), None)
    return Stage(optimizer, each, estimator, names, name="critics")
