"""What TF-Agents' `PPOLearner` asks of an agent beyond `TFAgent`, under the names that it uses."""

from typing import Any

import tensorflow as tf

from tfa_ext._core.tensors import Nest, dimensions
from tfa_ext.agents.needs import Needs, distinct_estimators
from tfa_ext.agents.update import Update
from tfa_ext.estimators.estimator import Transitions


class ForPpoLearner:
    """The learner updates the statistics once for each rollout, and then trains many times."""

    networks: dict[str, Any]
    needs: Needs
    update: Update
    preprocessing: Any

    @property
    def update_normalizers_in_train(self) -> bool:
        return self.update.updates_statistics

    def update_observation_normalizer(self, batched_observations: Nest) -> None:
        """Adds raw observations, [B, T, ...] or [T, ...], to the statistics that normalise them."""
        observations = tf.nest.map_structure(tf.convert_to_tensor, batched_observations)
        leaf, spec = (tf.nest.flatten(x)[0] for x in (observations, self._raw_spec.observation))
        if leaf.shape.rank == spec.shape.rank + 1:
            observations = tf.nest.map_structure(lambda x: x[tf.newaxis], observations)
        outer = dimensions(tf.nest.flatten(observations)[0])[:2]
        self.preprocessing.update(observations, tf.ones(outer))

    def update_reward_normalizer(self, batched_rewards: Nest) -> None:
        """Adds raw rewards, [B, T] or [T], to the statistics that scale them.

        Episode ends are not given, so the scale is that of returns that run on across them.
        """
        rewards = tf.nest.map_structure(tf.convert_to_tensor, batched_rewards)
        leaf, spec = (tf.nest.flatten(x)[0] for x in (rewards, self._raw_spec.reward))
        if leaf.shape.rank == spec.shape.rank + 1:
            rewards = tf.nest.map_structure(lambda x: x[tf.newaxis], rewards)
        reward = self.preprocessing.rewards(rewards)
        reward = reward if reward.shape.rank == 3 else reward[..., tf.newaxis]
        ones = tf.ones(dimensions(reward)[:2])
        for estimator in distinct_estimators(self.update.stages):
            estimator.observe(Transitions(reward, ones, ones > 0, ones < 0))

    @property
    def _raw_spec(self) -> Any:
        return self.time_step_spec  # type: ignore[attr-defined]

    @property
    def _actor_net(self) -> Any:
        return self.networks["policy"]

    @property
    def _value_net(self) -> Any:
        return self.networks["baseline"]

    @property
    def _compute_value_and_advantage_in_train(self) -> bool:
        return not self.needs.lead.stored
