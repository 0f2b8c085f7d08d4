"""Random actions for filling a replay, recorded as the collect policy would record its own."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import tf_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext import _seeds
from tfa_ext._tensors import Nest, unwrapped
from tfa_ext.policies.base import NetworkPolicy
from tfa_ext.policies.masked_random import MaskedRandomPolicy


class WarmupPolicy(tf_policy.TFPolicy):
    """Acts by `MaskedRandomPolicy`, while `policy` keeps its state and info up to date."""

    def __init__(self, policy: NetworkPolicy, seed: int | None = None) -> None:
        specs = (
            policy.time_step_spec,
            policy.action_spec,
            policy.policy_state_spec,
            policy.info_spec,
        )
        super().__init__(*specs, clip=False, automatic_state_reset=False)
        self._policy = policy
        self._random = MaskedRandomPolicy(
            policy.time_step_spec,
            tf.nest.map_structure(_with_bounds, unwrapped(policy.action_spec)),
            clip=False,
            observation_and_action_constraint_splitter=(
                policy.observation_and_action_constraint_splitter
            ),
            seed=seed,
        )

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: Any) -> PolicyStep:
        other = None if seed is None else _seeds.fold(_seeds.as_pair(seed), -2)
        action = self._random.action(time_step, seed=other).action
        return self._policy.step(time_step, policy_state, seed, forced=action)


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
