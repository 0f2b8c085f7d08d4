"""What several presets share."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core.tensors import Nest
from tfa_ext.agents import ModularAgent, Stage
from tfa_ext.estimators import Estimator
from tfa_ext.networks import ActionValueNetwork, Network, QTableNetwork, Trunk
from tfa_ext.objectives import ActionValue, Objective, QuantileValue
from tfa_ext.optimizers import Gradient, Optimizer, Synchronization
from tfa_ext.optimizers.direct import as_optimizer
from tfa_ext.schedules import Count, Parameter

Scaling = bool | Literal["auto"]
# A greedy action rests on small differences of Q, which must stand out from Adam's step noise.
_RETURN_SIZE = 30.0


def passed_on(splitter: Any, seed: int | None, scalarizer: Any, counter: Any) -> dict[str, Any]:
    """Whatever is None is left out, so that a gin binding on `ModularAgent` can supply it."""
    given = {
        "observation_and_action_constraint_splitter": splitter,
        "seed": seed,
        "scalarizer": scalarizer,
        "train_step_counter": counter,
    }
    return {name: value for name, value in given.items() if value is not None}


def scaling(
    choice: Scaling, preprocessing: Any, *has_own_unit: bool, size: float = _RETURN_SIZE
) -> dict[str, Any]:
    """Options for an estimator. With "auto", rewards are scaled unless a setting has their unit."""
    if choice == "auto":
        choice = not (any(has_own_unit) or (preprocessing and preprocessing.maps_rewards))
    return {"scale_rewards": True, "return_size": size, "scale_tolerance": 4.0} if choice else {}


def step_of(optimizer: Any, learning_rate: Parameter, *max_norm: Any) -> Optimizer:
    """The caller's optimizer, or else Adam at `learning_rate`. One of ours clips by itself."""
    if optimizer is None:
        return Gradient(None, learning_rate, *max_norm)
    return as_optimizer(optimizer, *max_norm)


def recording(record_info: bool | None, is_in_binary: bool) -> dict[str, Any]:
    """A stock binary fills its replay with a random policy, which has no `policy_info`."""
    if record_info is None:
        return {"record_info": False} if is_in_binary else {}
    return {"record_info": record_info}


def as_q_table(network: Any) -> Network:
    """A `Trunk` gives features; any other model gives Q values."""
    if isinstance(network, Network):
        return network
    return QTableNetwork(network, trunk_gives_q=not isinstance(network, Trunk))


def critics_like(critic: Any, names: Sequence[str]) -> dict[str, Network]:
    """A network for each name and one for its target, all of one design."""
    first = critic if isinstance(critic, Network) else ActionValueNetwork(critic)
    copies = [*names[1:], *(f"{name}_target" for name in names)]
    return {names[0]: first, **{name: first.copy() for name in copies}}


def target_stage(sources: Sequence[str], rate: Parameter, period: Count = 1) -> Stage:
    targets = [f"{name}_target" for name in sources]
    return Stage(Synchronization(1, rate), None, None, targets, sources, period, "targets")


def q_agent(
    specs: tuple[TimeStep, Nest],
    network: Network,
    collect_policy: Callable[..., Any],
    estimator: Estimator,
    huber: float | None,
    optimizer: Any,
    synchronization: Synchronization,
    penalty: Objective | None = None,
    **options: Any,
) -> ModularAgent:
    """Fits Q to targets from a copy of it, the target network, which is the agent's `baseline`."""
    fit = (QuantileValue if "quantiles" in network.gives else ActionValue)(huber)
    return ModularAgent(
        *specs,
        network=network,
        objective=fit + penalty if penalty else fit,
        optimizer=optimizer,
        estimator=estimator,
        baseline=network.copy(),
        baseline_optimizer=synchronization,
        collect_policy=collect_policy,
        **options,
    )
