"""A Q network whose dropout stands for what it does not know yet."""

import copy
import itertools
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks import q_network, q_rnn_network

from tfa_ext._core import arm_features, seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.limits import require_within
from tfa_ext._core.tensors import Nest, dimensions, unwrapped
from tfa_ext.distributions import ActionDistribution, Categorical, Packed
from tfa_ext.networks import dropout, encoding
from tfa_ext.networks.base import Network, Prediction
from tfa_ext.networks.external import ExternalTrunk, Parts
from tfa_ext.networks.heads import Heads
from tfa_ext.networks.steps import Mode, Steps
from tfa_ext.networks.trunks import Trunk, merge_outer
from tfa_ext.networks.values import per_head
from tfa_ext.scalarizers import TradeOff

_PRIOR_SCALE = 0.3
_MOST_UNITS = 8  # Training reads all 2 ** units masks.


@configurable
class PriorDropoutQNetwork(Network):
    """Q(s, a; z) = m(s, a) + sum over j of (2 z_j - 1) (u_j(s, a) + p_j(s, a)) / sqrt(units).

    z is the 0/1 mask of a dropout layer with rate 1/2, so without dropout Q is m. The trunk gives
    m and u. The prior p comes from a copy of the trunk that keeps its random weights, and gets no
    gradient. Where there is data, u learns to cancel p and the spread of Q goes.

    Every mask is a value head. So a loss is the exact mean over the masks, and each mask's target
    is read under that same mask, which carries the spread of later steps back to earlier ones.
    See Osband et al. (2018), Randomized Prior Functions for Deep Reinforcement Learning, and Li
    et al. (2024), Q-Star Meets Scalable Posterior Sampling, for such a head with normal noise.

    Args:
      trunk: a `Trunk`, or a TF-Agents network or Keras model that gives features, not Q values.
        The default has layer norm, without which Q-learning's greedy policy is less steady.
      units: of the dropout layer, at most 8.
      prior_scale: the root mean square of Q's spread at the start, whatever the inputs' size.
      per_arm: observations have TF-Agents' `global` and `per_arm` entries, and the trunk reads
        one arm at a time, as a dict of the same two entries.
    """

    gives, can_point = frozenset({"distribution", "value", "action_value", "table"}), True

    def __init__(
        self,
        trunk: Any = None,
        units: int = 4,
        prior_scale: float = _PRIOR_SCALE,
        per_arm: bool = False,
    ) -> None:
        require_within("PriorDropoutQNetwork.units", units, 1, _MOST_UNITS)
        require(prior_scale >= 0, f"prior_scale cannot be {prior_scale}.")
        require(not isinstance(trunk, q_network.QNetwork | q_rnn_network.QRnnNetwork), _GIVES_Q)
        if trunk is None:
            trunk = Trunk(activation="relu", orthogonal=False, layer_norm=True)
        super().__init__(trunk)
        self.has_own_unit = prior_scale != _PRIOR_SCALE
        self._units, self._prior_scale, self._per_arm = units, prior_scale, per_arm

    @property
    def state_spec(self) -> Nest:
        own = unwrapped(self.trunk.state_spec)
        return {"learned": own, "prior": copy.copy(own)} if tf.nest.flatten(own) else ()

    @property
    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        heads = self._prior_q.variables if self.trunk.gives_entities else ()
        fixed = set(map(id, (*self._prior.variables, *heads)))
        return tuple(x for x in super().trainable_variables if id(x) not in fixed)

    def named_parts(self) -> dict[str, Any]:
        return self._layers_named(q="_q", spread="_spread", prior="_prior", prior_q="_prior_q")

    def describe(self) -> str:
        return f"{super().describe()}; {self._units} dropout units on a fixed prior"

    def remember(self, state: Nest, action: Packed) -> Nest:
        return state and {name: self.trunk.remember(x, action) for name, x in state.items()}

    def _choose_heads(self, rewards: Heads) -> Heads:
        require(rewards.count == 1, "A dropout prior needs a scalar reward: use a QTableNetwork.")
        return Heads(2**self._units, act_apart=True)

    def _build_trunk(self, observation_spec: Nest) -> None:
        self.layout.require_discrete("A Q table", "use ppo, sac, td3 or ddpg")
        if self._per_arm:
            observation_spec = arm_features.spec_of_one(observation_spec, self.layout.spec)
        self._prior = self.trunk.copy()
        super()._build_trunk(observation_spec)
        self._prior.build(observation_spec, self.layout, seeding.derive(self._seed, "prior"))
        require(
            not (self._per_arm and self.state_spec), "With per_arm, the trunk cannot have a state."
        )
        self._dropout = tf.keras.layers.Dropout(0.5)
        self.dropout_layers = [*self.dropout_layers, self._dropout]

    def _finish(self) -> None:
        super()._finish()
        self._prior.finish()

    def _build_head(self) -> None:
        if self.trunk.gives_entities:
            self._q, self._spread = (
                self._pointer(1, "q", 0.5),
                self._pointer(self._units, "spread", 0),
            )
            self._prior_q = self._pointer(self._units, "prior", self._prior_scale, is_prior=True)
            return
        size = 1 if self._per_arm else self.layout.in_range.size
        self._q = self._linear(size, "q")
        self._spread = tf.keras.layers.Dense(size * self._units, kernel_initializer="zeros")

    def _features(self, steps: Steps, state: Nest, mode: Mode, action: Any) -> tuple[Any, Nest]:
        if self._per_arm:
            rows = arm_features.as_rows(merge_outer(steps.observation, steps))
            steps = Steps(rows, (), tf.ones(dimensions(tf.nest.flatten(rows)[0])[:1], tf.bool))
        state = state or {"learned": (), "prior": ()}
        learned, after = super()._features(steps, state["learned"], mode, None)
        with dropout.driven(dropout.find_layers(self._prior), None):
            fixed, later = self._prior(steps, state["prior"], Mode())
        if self.trunk.gives_entities:
            spread = self._spread(learned) + tf.stop_gradient(self._prior_q(fixed))
            spread = tf.transpose(spread, [0, 2, 3, 1])
        else:
            fixed = encoding.flatten(fixed.joined() if isinstance(fixed, Parts) else fixed)
            learned = encoding.flatten(learned)
            is_model = isinstance(self.trunk, ExternalTrunk)
            require(not (is_model and learned.shape[1] == self._q.units), _GIVES_Q)
            spread = self._spread(learned) + tf.stop_gradient(self._prior_of(fixed))
        size = self.layout.in_range.size
        spread = tf.reshape(spread, [-1, size, self._units]) / self._units**0.5
        signs = self._dropout(tf.ones([dimensions(spread)[0], self._units])) - 1
        features = tf.reshape(self._q(learned), [-1, size]), spread, signs
        return features, {"learned": after, "prior": later} if self.state_spec else ()

    def _prior_of(self, features: tf.Tensor) -> tf.Tensor:
        """A random projection of the features' direction, [N, F] -> [N, outputs * units]."""
        if not hasattr(self, "_prior_q"):
            seed = seeding.as_pair(seeding.derive(self._seed, "prior head"))
            draw = seeding.normal([features.shape[1] + 1, self._spread.units], seed)
            self._prior_q = tf.Variable(draw, trainable=False, name="kernel")
        # A small constant feature gives an all-zero input a prior too.
        features = tf.concat([features, tf.ones_like(features[:, :1]) * 1e-4], 1)
        length = tf.sqrt(tf.reduce_sum(tf.square(features), 1, keepdims=True))
        return tf.matmul(features, self._prior_q) * (self._prior_scale / length)

    def _head(self, features: Any, mask: Any, trade_off: TradeOff) -> Prediction:
        (mean, spread, signs), shape = features, self.layout.in_range.shape
        drawn = mean + tf.reduce_sum(spread * signs[:, tf.newaxis], -1)
        every = np.array(list(itertools.product((-1, 1), repeat=self._units)), np.float32)
        offsets = tf.matmul(tf.reshape(spread, [-1, self._units]), every.T)
        table = mean[..., tf.newaxis] + tf.reshape(offsets, [-1, mean.shape[1], len(every)])
        table = tf.reshape(tf.transpose(table, [0, 2, 1]), [-1, len(every), *shape])
        value = tf.reduce_mean(tf.reduce_max(per_head(table, mask).logits, -1), -1)
        choices = Categorical.masked(tf.reshape(drawn, [-1, *shape]), mask)
        return Prediction(ActionDistribution(choices), value, table)


_GIVES_Q = (
    "A dropout prior needs features, but this model gives a value for each action: leave its last "
    "layer out, or give a Trunk or an EncodingNetwork."
)
