"""Actions for filling a replay, recorded as the collect policy records its own."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import py_policy, tf_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.utils.nest_utils import flatten_up_to

from tfa_ext._core import seeding
from tfa_ext._core.constants import LAST
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest, check, unwrapped
from tfa_ext.distributions.families import pick
from tfa_ext.policies.base import NetworkPolicy
from tfa_ext.policies.masked_random import MaskedRandomPolicy


class WarmupPolicy(tf_policy.TFPolicy):
    """Acts by `guide`, while `policy` keeps its state and info up to date.

    `guide` is a `TFPolicy` or `PyPolicy` without state, and by default a `MaskedRandomPolicy`.
    """

    def __init__(self, policy: NetworkPolicy, seed: int | None = None, guide: Any = None) -> None:
        specs = (
            policy.time_step_spec,
            policy.action_spec,
            policy.policy_state_spec,
            policy.info_spec,
        )
        super().__init__(*specs, clip=False, automatic_state_reset=False)
        self._policy = policy
        self._is_guided = guide is not None
        require(not (guide and guide.policy_state_spec), "A warm-up policy cannot have a state.")
        self._guide = guide or MaskedRandomPolicy(
            policy.time_step_spec,
            tf.nest.map_structure(_with_bounds, unwrapped(policy.action_spec)),
            clip=False,
            observation_and_action_constraint_splitter=(
                policy.observation_and_action_constraint_splitter
            ),
            seed=seed,
        )

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: Any) -> PolicyStep:
        other = None if seed is None else seeding.fold(seeding.as_pair(seed), -2)
        if isinstance(self._guide, py_policy.PyPolicy):
            action = self._from_python(time_step)
        else:
            is_ours = isinstance(self._guide, MaskedRandomPolicy | NetworkPolicy)
            action = self._guide.action(time_step, seed=other if is_ours else None).action
        if self._is_guided:
            self._check_mask(time_step, action)
        return self._policy.step(time_step, policy_state, seed, forced=action)

    def _from_python(self, time_step: TimeStep) -> Nest:
        spec = unwrapped(self.action_spec)
        specs = tf.nest.flatten(spec)

        def act(*leaves: np.ndarray) -> list[np.ndarray]:
            action = self._guide.action(tf.nest.pack_sequence_as(time_step, leaves)).action
            parts = zip(flatten_up_to(spec, action, check_types=False), specs)
            return [np.asarray(x, part.dtype.as_numpy_dtype) for x, part in parts]

        leaves = tf.numpy_function(act, tf.nest.flatten(time_step), [x.dtype for x in specs])
        size = time_step.step_type.shape[0]
        shaped = [
            tf.reshape(x, [size, *part.shape]) for x, part in zip(tf.nest.flatten(leaves), specs)
        ]
        return tf.nest.pack_sequence_as(spec, shaped)

    def _check_mask(self, time_step: TimeStep, action: Nest) -> None:
        preprocessing = self._policy.preprocessing
        mask = preprocessing.mask_of(time_step.observation, time_step.step_type)
        if tf.is_tensor(mask):
            chosen = pick(tf.cast(mask, tf.float32), preprocessing.layout.pack(action).choices)
            is_allowed = tf.reduce_all(chosen > 0, -1) | (time_step.step_type == LAST)
            check(
                tf.reduce_all(is_allowed), "The warm-up policy chose an action that is masked out."
            )


def _with_bounds(spec: tf.TensorSpec) -> tf.TensorSpec:
    """A float with a missing bound is drawn from a range of 2, not from all that floats hold."""
    if not spec.dtype.is_floating:
        return spec
    low, high = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    has_low, has_high = np.abs(low) < 1e30, np.abs(high) < 1e30
    low = np.where(has_low, low, np.where(has_high, high - 2, -1))
    return tensor_spec.BoundedTensorSpec(
        spec.shape, spec.dtype, low, np.where(has_high, high, low + 2)
    )
