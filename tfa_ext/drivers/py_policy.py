"""A `TFPolicy` for the stock `Actor` and `PyDriver`."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import py_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest, unwrapped
from tfa_ext.acting import Actor


@configurable
class FastPyPolicy(py_policy.PyPolicy):
    """In place of `PyTFEagerPolicy`: it calls the policy's graph with next to no Python.

    It acts on single time steps or on batches, always with the present weights. As for the stock
    class, the policy's state has a batch axis in either case.
    """

    def __init__(self, policy: Any) -> None:
        specs = policy.time_step_spec, *policy.policy_step_spec
        super().__init__(*tensor_spec.to_nest_array_spec(unwrapped(specs)))
        self._policy, self._actors = policy, dict[int, Actor]()
        self._structure = unwrapped(policy.policy_step_spec)
        self._is_state = tf.nest.flatten(
            [
                [is_state] * len(tf.nest.flatten(x))
                for is_state, x in zip((0, 1, 0), self._structure)
            ]
        )

    def _get_initial_state(self, batch_size: int | None) -> Nest:
        return tf.nest.map_structure(np.asarray, self._policy.get_initial_state(batch_size or 1))

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: Any = None) -> PolicyStep:
        require(seed is None, "FastPyPolicy takes no seed for one action: seed the policy itself.")
        leaves, is_single = tf.nest.flatten(time_step), np.ndim(time_step.step_type) == 0
        leaves = [np.asarray(x)[np.newaxis] for x in leaves] if is_single else leaves
        width = len(leaves[0])
        if width not in self._actors:
            self._actors[width] = Actor(self._policy, width, None, takes_seed=False)
        state = tf.nest.flatten(policy_state or self._get_initial_state(width))
        outputs = self._actors[width](leaves + state)
        if is_single:
            outputs = [x if is_state else x[0, ...] for x, is_state in zip(outputs, self._is_state)]
        return tf.nest.pack_sequence_as(self._structure, outputs)
