"""Uniformly random actions among those that every constraint allows."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import tf_policy
from tf_agents.policies import utils as policy_utils
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import policy_step
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core import arm_features, seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.constants import LAST
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest, dimensions, unwrapped
from tfa_ext.distributions import Categorical, joint, masks


@configurable
class MaskedRandomPolicy(tf_policy.TFPolicy):
    """A drop-in for `RandomTFPolicy`, for any nest of actions and any outer shape.

    The splitter's mask, `stationary_mask` and the `num_actions` entry of a per-arm observation all
    apply together. A mask may be bool, integer or float. For a vector action it has a row for each
    component, and for nested actions it has their structure. A row that allows nothing is an error,
    except on an episode's last step.

    `seed` starts the policy's own random stream. A seed given to `action` decides that draw alone.
    Log-probabilities have the structure of the actions, each summed over its components.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        policy_state_spec: Nest = (),
        info_spec: Nest = (),
        clip: bool = True,
        emit_log_probability: bool = False,
        automatic_state_reset: bool = True,
        observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
        validate_args: bool = True,
        name: str | None = None,
        accepts_per_arm_features: bool = False,
        stationary_mask: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            time_step_spec,
            action_spec,
            policy_state_spec,
            info_spec,
            clip,
            emit_log_probability,
            automatic_state_reset,
            observation_and_action_constraint_splitter,
            validate_args,
            name,
        )
        specs = tf.nest.flatten(self.action_spec)
        is_constrained = observation_and_action_constraint_splitter or accepts_per_arm_features
        require(
            not is_constrained or any(not spec.dtype.is_floating for spec in specs),
            "A float action cannot have a mask: leave the splitter out.",
        )
        require(
            not accepts_per_arm_features or len(specs) == 1,
            "Per-arm features need one integer action, not a nest of them.",
        )
        with tf.init_scope():
            stationary = masks.leaf_masks(unwrapped(self.action_spec), stationary_mask, 0)
            self._stationary = [mask if mask is None else np.array(mask) for mask in stationary]
        require(
            all(mask is None or mask.any(-1).all() for mask in self._stationary),
            "stationary_mask allows nothing: let it allow at least one action.",
        )
        self._per_arm = accepts_per_arm_features
        self._random, self._salt = seeding.generator(seed), seeding.Salt()

    def _variables(self) -> list[tf.Variable]:
        return []

    def next_seed(self) -> tf.Tensor:
        """A seed, int32 [2], from the policy's own stream."""
        return seeding.draw(self._random, self._salt, None)

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: Any) -> policy_step.PolicyStep:
        seed = seeding.draw(self._random, self._salt, seed)
        outer = dimensions(_step_type(time_step))
        observation, allowed = self._constraints(time_step)
        draws = [
            _draw(spec, mask, outer, seeding.fold(seed, i))
            for i, (spec, mask) in enumerate(zip(tf.nest.flatten(self.action_spec), allowed))
        ]
        action, log_probability = map(self._like_actions, zip(*draws))
        # In a graph, an action that needs no time step could be played before that is read.
        with tf.control_dependencies([_step_type(time_step)]):
            action = tf.nest.map_structure(tf.identity, action)
        info = self._blank_info(outer)
        if self._per_arm and policy_utils.has_chosen_arm_features(self.info_spec):
            arm = draws[0][0] - tf.nest.flatten(self.action_spec)[0].minimum
            info = info._replace(
                chosen_arm_features=arm_features.chosen(observation, arm, len(outer))
            )
        if self.emit_log_probability:
            info = policy_step.set_log_probability(info, log_probability)
        return policy_step.PolicyStep(action, policy_state, info)

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> policy_step.PolicyStep:
        outer, (_, allowed) = dimensions(_step_type(time_step)), self._constraints(time_step)
        leaves = []
        for spec, mask in zip(tf.nest.flatten(self.action_spec), allowed):
            if spec.dtype.is_floating:
                shape = [*outer, *spec.shape]
                bounds = [tf.broadcast_to(tf.constant(b, spec.dtype), shape) for b in _bounds(spec)]
                leaves.append(tfp.distributions.Uniform(*bounds))
            else:
                mask = _everywhere(masks.within_range(spec), outer) if mask is None else mask
                leaves.append(joint.discrete_tfp(spec, _uniform_over(mask).logits))
        info = self._blank_info(outer)
        return policy_step.PolicyStep(self._like_actions(leaves), policy_state, info)

    def _constraints(self, time_step: TimeStep) -> tuple[Nest, list[tf.Tensor | None]]:
        """Returns the observation without its mask, and the joint mask of each flat action spec."""
        step_type, splitter = _step_type(time_step), self.observation_and_action_constraint_splitter
        observation, outer = time_step.observation, dimensions(step_type)
        observation, mask = splitter(observation) if splitter else (observation, None)
        given = masks.leaf_masks(unwrapped(self.action_spec), mask, len(outer))
        combined = []
        for spec, dynamic, fixed in zip(tf.nest.flatten(self.action_spec), given, self._stationary):
            parts = [dynamic, None if fixed is None else _everywhere(fixed, outer)]
            if self._per_arm and arm_features.COUNT in observation:
                arms = observation[arm_features.COUNT]
                arms = tf.reshape(tf.cast(arms, tf.int32), [*outer, *[1] * (spec.shape.rank + 1)])
                in_range = masks.within_range(spec)
                parts.append((tf.range(in_range.shape[-1]) < arms) & in_range)
            parts = [part for part in parts if part is not None]
            combined.append(functools.reduce(tf.logical_and, parts) if parts else None)
            if parts:
                masks.check_choice(combined[-1], tf.equal(step_type, LAST))
        return observation, combined

    def _like_actions(self, leaves: Any) -> Nest:
        return tf.nest.pack_sequence_as(unwrapped(self.action_spec), list(leaves))

    def _blank_info(self, outer: list[Any]) -> Nest:
        def blank(spec: tf.TensorSpec) -> tf.Tensor:
            zeros = tf.zeros([*outer, *spec.shape], spec.dtype)
            is_bounded = isinstance(spec, tensor_spec.BoundedTensorSpec)
            return tf.clip_by_value(zeros, spec.minimum, spec.maximum) if is_bounded else zeros

        return tf.nest.map_structure(blank, unwrapped(self.info_spec))


def _step_type(time_step: TimeStep) -> tf.Tensor:
    return tf.convert_to_tensor(time_step.step_type)


def _everywhere(mask: np.ndarray, outer: list[Any]) -> tf.Tensor:
    return tf.broadcast_to(mask, [*outer, *mask.shape])


def _uniform_over(mask: tf.Tensor) -> Categorical:
    return Categorical.masked(tf.zeros_like(mask, tf.float32), mask)


def _bounds(spec: tf.TensorSpec) -> tuple[np.ndarray, ...]:
    """The lowest and highest value of each component; a missing bound is the type's limit."""
    limits = (0, 1) if spec.dtype == tf.bool else (spec.dtype.min, spec.dtype.max)
    low, high = getattr(spec, "minimum", limits[0]), getattr(spec, "maximum", limits[1])
    return tuple(np.broadcast_to(np.clip(bound, *limits), spec.shape) for bound in (low, high))


def _draw(
    spec: tf.TensorSpec, mask: tf.Tensor | None, outer: list[Any], seed: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns an action, [*outer, *spec.shape], and its log-probability, [*outer]."""
    low, high = _bounds(spec)
    if mask is not None:
        distribution = _uniform_over(mask)
        column = distribution.sample(seed)
        components = list(range(len(outer), column.shape.rank))
        action = tf.cast(tf.cast(column, tf.int64) + low.astype(np.int64), spec.dtype)
        return action, tf.reduce_sum(distribution.log_prob(column), components)
    unit = seeding.uniform([*outer, *spec.shape], seed, tf.float64)
    # Working in halves, and from the middle, keeps a type's whole range from overflowing.
    if spec.dtype.is_floating:
        low, high = low.astype(np.float64), high.astype(np.float64)
        half = np.where(high > low, high / 2 - low / 2, 0.5)
        action = low * (1 - unit) + high * unit
    else:
        counts = high.astype(object) - low.astype(object) + 1
        half, low, high = np.array(counts / 2, float), low.astype(np.int64), high.astype(np.int64)
        middle = np.array(low.astype(object) + counts // 2, np.int64)
        action = middle + tf.cast(tf.floor(unit * 2 * half) - np.floor(half), tf.int64)
    action = tf.cast(tf.clip_by_value(action, low, high), spec.dtype)
    return action, tf.fill(outer, np.float32(-np.sum(np.log(half) + math.log(2))))
