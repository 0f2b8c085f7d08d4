"""TF-Agents' per-arm observations: `global` and `per_arm` features, and maybe `num_actions`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.bandits.specs import utils as bandit_specs
from tf_agents.specs import tensor_spec

from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest, reshape_outer

GLOBAL, PER_ARM = bandit_specs.GLOBAL_FEATURE_KEY, bandit_specs.PER_ARM_FEATURE_KEY
COUNT = bandit_specs.NUM_ACTIONS_FEATURE_KEY


def are_in(observation: Nest) -> bool:
    return isinstance(observation, Mapping) and PER_ARM in observation


def spec_of_one(observation_spec: Nest, action_spec: Nest) -> Nest:
    """The spec of what `as_rows` gives."""
    require(are_in(observation_spec), f"Per-arm features are an observation's '{PER_ARM}' entry.")
    arms = _count(action_spec)
    require(arms, "Per-arm features need one integer action.")

    def of_one(spec: Any) -> Any:
        require(spec.shape[:1] == [arms], f"{spec} does not have a row for each of {arms} arms.")
        if not hasattr(spec, "minimum"):
            return tf.TensorSpec(spec.shape[1:], spec.dtype)
        low, high = (np.broadcast_to(x, spec.shape) for x in (spec.minimum, spec.maximum))
        return tensor_spec.BoundedTensorSpec(spec.shape[1:], spec.dtype, low.min(0), high.max(0))

    one = tf.nest.map_structure(of_one, observation_spec[PER_ARM])
    return {**_shared(observation_spec), PER_ARM: one}


def as_rows(observation: Mapping[str, Nest]) -> Nest:
    """From N observations to N * arms: each arm's own features beside those that all share."""
    arms = tf.nest.flatten(observation[PER_ARM])[0].shape[1]

    def for_each_arm(leaf: tf.Tensor) -> tf.Tensor:
        return tf.tile(leaf[:, tf.newaxis], [1, arms] + [1] * (leaf.shape.rank - 1))

    shared = tf.nest.map_structure(for_each_arm, _shared(observation))
    return reshape_outer({**shared, PER_ARM: observation[PER_ARM]}, 2, [-1])


def chosen(observation: Mapping[str, Nest], arm: tf.Tensor, outer_rank: int = 1) -> Nest:
    """The features of `arm`, which counts from 0."""
    return tf.nest.map_structure(
        lambda arms: tf.gather(arms, arm, batch_dims=outer_rank), observation[PER_ARM]
    )


def counting_splitter(observation_spec: Nest, action_spec: Nest, splitter: Any) -> Any:
    """`splitter`, or one that has it as `inner` and also forbids arms from `num_actions` on."""
    arms = _count(action_spec)
    if not (arms and are_in(observation_spec) and COUNT in observation_spec):
        return splitter

    def split(observation: Nest) -> tuple[Nest, Any]:
        count = observation[COUNT]
        observation, mask = splitter(observation) if splitter else (observation, None)
        if isinstance(count, tf.TensorSpec):
            return observation, tf.TensorSpec([arms], tf.bool)
        exists = tf.range(arms) < tf.cast(count, tf.int32)[..., tf.newaxis]
        return observation, exists if mask is None else exists & tf.cast(mask, tf.bool)

    vars(split)["inner"] = splitter
    return split


def _count(action_spec: Nest) -> int | None:
    """How many arms the action chooses from; None unless it is one bounded integer."""
    if hasattr(action_spec, "maximum") and action_spec.dtype.is_integer and action_spec.shape == []:
        return int(action_spec.maximum - action_spec.minimum) + 1
    return None


def _shared(observation: Mapping[str, Nest]) -> dict[str, Nest]:
    return {key: entry for key, entry in observation.items() if key not in (PER_ARM, COUNT)}
