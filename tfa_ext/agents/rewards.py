"""Matches an environment's rewards with a scalarizer and any reward parts."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext import schedules
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest
from tfa_ext.agents.reward_parts import RewardPart
from tfa_ext.agents.stage import Stage
from tfa_ext.estimators import Estimator
from tfa_ext.objectives.constraints import Slack
from tfa_ext.optimizers import Gradient
from tfa_ext.scalarizers import CustomUtility, Scalarizer
from tfa_ext.schedules import Parameter

_SHARE_OF_A_REPLAYED_BATCH = 0.05  # A policy answers to a new price only after many such updates.


def names_of(reward_spec: Nest) -> tuple[str, ...]:
    """A dict's keys in sorted order, or else the numbers of a vector's entries."""
    is_dict = isinstance(reward_spec, Mapping)
    parts, rank = (reward_spec.values(), 0) if is_dict else ([reward_spec], 1)
    require(
        all(isinstance(part, tf.TensorSpec) and part.shape.rank <= rank for part in parts),
        f"A reward must be a number, a vector or a dict of numbers, not {reward_spec}.",
    )
    return tuple(
        map(str, sorted(reward_spec) if is_dict else range(reward_spec.shape.num_elements()))
    )


def fitted(given: Any, names: Sequence[str]) -> Scalarizer | None:
    if len(names) == 1:
        require(
            given is None,
            "A scalarizer needs a vector reward, and this one is a single number. To make entries "
            "of `info` objectives, list them in load_environment.objectives.",
        )
        return None
    require(
        callable(given) and not isinstance(given, type),
        f"The reward has the objectives {list(names)}, so it needs a scalarizer. In gin, add "
        "`ModularAgent.scalarizer = @LinearUtility()`, and for one fixed trade-off "
        f"`LinearUtility.weights = {[1.0] * len(names)}`.",
    )
    scalarizer = given if isinstance(given, Scalarizer) else CustomUtility(given)
    scalarizer.build(names)
    return scalarizer


def checked(
    parts: Sequence[RewardPart], names: Sequence[str], stages: Sequence[Stage]
) -> Sequence[RewardPart]:
    terms = (term for stage in stages if stage.data is None for term in stage.terms)
    require(
        not parts or (len(names) == 1 and any(term.objective.needs_returns for term in terms)),
        "A reward part needs an agent that learns from a scalar reward on real steps: drop it.",
    )
    return parts


def additions(
    scalarizer: Scalarizer | None, parts: Sequence[RewardPart], stages: Sequence[Stage]
) -> tuple[dict[str, Any], list[Stage]]:
    """The networks and stages that these bring to an agent that has those `stages`."""
    networks = {name: network for part in parts for name, network in part.networks.items()}
    added = [stage for part in parts for stage in part.stages]
    if scalarizer and scalarizer.limits:
        networks["multipliers"] = scalarizer
        added.append(_multipliers_stage(scalarizer, stages))
    return networks, added


def _multipliers_stage(utility: Any, stages: Sequence[Stage]) -> Stage:
    lead = next((stage.estimator for stage in stages if stage.estimator), Estimator(0.0))
    share = _SHARE_OF_A_REPLAYED_BATCH if lead.window else 1.0
    step = Gradient(None, _Slowed(utility.learning_rate, share), None)
    return Stage(step, Slack(lead), None, ["multipliers"], (), 1, None)


class _Slowed(tf.Module):
    def __init__(self, rate: Parameter, share: float) -> None:
        super().__init__()
        self._rate, self._share = rate, share

    def __call__(self) -> Any:
        return self._share * schedules.value(self._rate)
