"""Presets that learn a world model from replayed sequences, and act by what it imagines."""

import functools
from collections.abc import Callable
from typing import Any

from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core.configurable import configurable
from tfa_ext._core.tensors import Nest
from tfa_ext.agents import Imagination, ModularAgent, Stage
from tfa_ext.distributions import ActionLayout
from tfa_ext.estimators import Estimator, ValueBootstrap
from tfa_ext.estimators.estimator import PerReward
from tfa_ext.networks import (
    Network,
    PolicyNetwork,
    Preprocessing,
    StateValueNetwork,
    Trunk,
    WorldModel,
)
from tfa_ext.objectives import (
    EndPrediction,
    Entropy,
    LatentKl,
    ObservationPrediction,
    PolicyGradient,
    RewardPrediction,
    StateValue,
)
from tfa_ext.policies import PlanningPolicy
from tfa_ext.presets._shared import passed_on, step_of
from tfa_ext.schedules import Parameter

_REWARD_WEIGHT, _END_WEIGHT, _MOST_NORM = 30.0, 10.0, 100.0


@configurable
def planet(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    model: Any = None,
    learning_rate: Parameter = 2e-3,
    trained_steps: int = 24,
    horizon: int = 15,
    candidates: int = 100,
    elites: int = 10,
    rounds: int = 3,
    discount: float = 1.0,
    action_noise: Parameter = 0.3,
    epsilon: Parameter = 0.1,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    optimizer: Any = None,
    train_step_counter: Any = None,
) -> ModularAgent:
    """Learns a `WorldModel`, and plans in it at every step (Hafner et al., 2019).

    Args:
      model: a `WorldModel`, or the trunk of one.
      trained_steps: the length of the replayed windows.
      horizon, candidates, elites, rounds, discount: see `PlanningPolicy`.
      action_noise, epsilon: how it explores with float actions, and with discrete ones.
      preprocessing: by default, it normalises observations.
    """
    layout = ActionLayout(tensor_spec.from_spec(action_spec))
    sizes = {"horizon": horizon, "candidates": candidates, "elites": elites, "rounds": rounds}
    planner = functools.partial(PlanningPolicy, discount=discount, **sizes)
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=_as_model(model),
        stages=[_model_stage(optimizer, learning_rate, trained_steps)],
        policy=functools.partial(planner, action_noise=0.0, epsilon=0.0),
        collect_policy=functools.partial(
            planner,
            action_noise=action_noise if layout.has_reals else 0.0,
            epsilon=epsilon if layout.has_choices else 0.0,
        ),
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )


@configurable
def dreamer(
    time_step_spec: TimeStep,
    action_spec: Nest,
    *,
    observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    model: Any = None,
    network: Any = None,
    critic: Any = None,
    model_learning_rate: Parameter = 2e-3,
    learning_rate: Parameter = 1e-3,
    trained_steps: int = 24,
    horizon: int = 15,
    stride: int = 2,
    discount: PerReward = 0.99,
    lambda_: Parameter = 0.95,
    entropy_weight: Parameter = 0.03,
    preprocessing: Preprocessing | None = None,
    scalarizer: Any = None,
    optimizer: Any = None,
    model_optimizer: Any = None,
    train_step_counter: Any = None,
) -> ModularAgent:
    """Learns a `WorldModel`, and an actor and a critic from what it imagines (Hafner et al., 2020).

    As in DreamerV3 (Hafner et al., 2023), the actor follows the policy gradient, for any kind of
    action, and the critic fits lambda-returns that bootstrap from itself.

    Args:
      model: a `WorldModel`, or the trunk of one.
      network, critic: the actor and the critic. Their observation is the model's latent state.
      trained_steps: the length of the replayed windows.
      horizon, stride: see `Imagination`.
      optimizer, model_optimizer: of the actor and the critic together, and of the model.
      preprocessing: by default, it normalises observations.
    """
    model, layout = _as_model(model), ActionLayout(tensor_spec.from_spec(action_spec))
    if not isinstance(network, Network):
        head: Any = "squashed" if layout.is_bounded.all() else "gaussian"
        network = PolicyNetwork(network or _trunk(), head, 0.0, True)
    critic = critic if isinstance(critic, Network) else StateValueNetwork(critic or _trunk())
    model.attach(network, critic)
    options = {"advantage": True, "normalize_advantages": True, "scale_rewards": True}
    behaviour = Stage(
        step_of(optimizer, learning_rate, _MOST_NORM),
        PolicyGradient() + Entropy() * entropy_weight + StateValue().on("critic"),
        Estimator(discount, None, ValueBootstrap("critic"), lambda_, **options),
        ["actor", "critic"],
        data=Imagination(horizon, stride),
    )
    return ModularAgent(
        time_step_spec,
        action_spec,
        network=model,
        networks={"actor": network, "critic": critic},
        stages=[_model_stage(model_optimizer, model_learning_rate, trained_steps), behaviour],
        preprocessing=preprocessing or Preprocessing(normalize=True),
        **passed_on(
            observation_and_action_constraint_splitter, seed, scalarizer, train_step_counter
        ),
    )


def _as_model(given: Any) -> WorldModel:
    if isinstance(given, WorldModel):
        return given
    return WorldModel() if given is None else WorldModel(given)


def _trunk() -> Trunk:
    return Trunk((64, 64), "relu")


def _model_stage(optimizer: Any, learning_rate: Parameter, trained_steps: int) -> Stage:
    objective = ObservationPrediction() + LatentKl()
    objective += _REWARD_WEIGHT * RewardPrediction() + _END_WEIGHT * EndPrediction()
    windows = Estimator(0.0, 1, trained_steps=trained_steps)  # Only its length matters.
    return Stage(step_of(optimizer, learning_rate, _MOST_NORM), objective, windows, name="model")
