"""Deep exploration: follow one member of an ensemble for a whole episode."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core import seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.tensors import Nest, dimensions
from tfa_ext.distributions import ActionDistribution, Categorical
from tfa_ext.networks import EnsembleQNetwork
from tfa_ext.networks.steps import Steps
from tfa_ext.policies.base import EXPLORATION, AgentContext, Choice, NetworkPolicy


@configurable
class EnsemblePolicy(NetworkPolicy):
    """Each batch row draws a member at an episode's start, and acts greedily for it to the end.

    See Osband et al. (2016), Deep Exploration via Bootstrapped DQN.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: EnsembleQNetwork,
        observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
        seed: int | None = None,
        context: AgentContext | None = None,
    ) -> None:
        splitter = observation_and_action_constraint_splitter
        super().__init__(time_step_spec, action_spec, q_network, splitter, seed, context)

    def _exploration_spec(self) -> Nest:
        return tf.TensorSpec([], tf.int32, "member")

    def _choose(self, steps: Steps, state: Mapping[str, Nest], seed: Any) -> Choice:
        members = self._network.heads.count
        drawn = tf.cast(seeding.uniform(dimensions(steps.is_first), seed) * members, tf.int32)
        member = tf.where(steps.is_first, tf.minimum(drawn, members - 1), state[EXPLORATION])
        chosen = tf.reshape(tf.one_hot(member, members), [-1, members, 1, 1])
        q = tf.reduce_sum(self._network(steps, ())[0].table * chosen, 1)
        distribution = ActionDistribution(Categorical.masked(q, steps.mask))
        return Choice(distribution, distribution.mode(), {EXPLORATION: member})
