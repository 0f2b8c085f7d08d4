"""Matches an environment's rewards with a scalarizer and any reward parts."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest
from tfa_ext.agents.reward_parts import RewardPart
from tfa_ext.agents.stage import Stage
from tfa_ext.objectives.constraints import Slack
from tfa_ext.optimizers import Gradient
from tfa_ext.scalarizers import ConstrainedUtility, CustomUtility, Scalarizer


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
            given is None, "A scalarizer needs a vector reward, and this one is a single number."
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
    if isinstance(scalarizer, ConstrainedUtility):
        estimator = next((stage.estimator for stage in stages if stage.estimator), None)
        step = Gradient(None, scalarizer.learning_rate, None)
        networks["multipliers"] = scalarizer
        added.append(Stage(step, Slack(), estimator, ["multipliers"], (), 1, None))
    return networks, added
