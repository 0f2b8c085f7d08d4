"""Critics: V(s), Q(s, a) for any action, and a table of Q(s, .) for discrete ones."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks import q_network, q_rnn_network

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext.distributions import ActionDistribution, Categorical, masks
from tfa_ext.distributions.families import pick
from tfa_ext.networks import encoding
from tfa_ext.networks.base import Network, Prediction
from tfa_ext.networks.external import ExternalTrunk, Parts
from tfa_ext.networks.ordered import SmoothTerm, smooth_basis
from tfa_ext.networks.trunks import Trunk
from tfa_ext.scalarizers import TradeOff


@configurable
class StateValueNetwork(Network):
    """V(s). A TF-Agents network or Keras model that gives one number a step is used as it is."""

    gives = frozenset({"value"})

    def __init__(self, trunk: Any = None) -> None:
        super().__init__(trunk)

    def named_parts(self) -> dict[str, Any]:
        return self._layers_named(value="_value")

    def _build_head(self) -> None:
        self._value = self._value_heads(1, "value")

    def _finish(self) -> None:
        super()._finish()
        self._drop_unused("_value")

    def _head(self, features: tf.Tensor, mask: Any, trade_off: TradeOff) -> Prediction:
        if (
            isinstance(self.trunk, ExternalTrunk)
            and features.shape[1:].num_elements() == self.heads.count
        ):
            return Prediction(value=tf.reshape(features, [-1, self.heads.count]))
        return Prediction(value=self._value(features))


@configurable
class ActionValueNetwork(StateValueNetwork):
    """Q(s, a), with the action as an input. A user's model is called on (observation, action)."""

    gives = frozenset({"action_value"})
    takes_action = True

    def __init__(self, trunk: Any = None) -> None:
        super().__init__(trunk)


@configurable
class QTableNetwork(Network):
    """Q of every discrete action, from a linear output. It acts by softmax or argmax over Q.

    A vector action gets a row of values for each component: Q(s, a) is the mean of the chosen
    entries, and V(s) the mean of the rows' largest allowed ones.

    Args:
      trunk: a `Trunk`, a TF-Agents network or a Keras model.
      dueling: Q = V + A - mean(A), with the mean over all of a component's values
        (Wang et al., 2016).
      trunk_gives_q: the trunk's output is Q itself. By default true of the stock Q networks.
        It may give an output for each component of the action, or for each action of a nest.
      ordered: as in `PolicyNetwork`, for Q.
    """

    gives, can_point = frozenset({"distribution", "value", "action_value", "table"}), True

    def __init__(
        self,
        trunk: Any = None,
        dueling: bool = False,
        trunk_gives_q: bool | None = None,
        ordered: bool = True,
    ) -> None:
        super().__init__(Trunk(activation="relu", orthogonal=False) if trunk is None else trunk)
        is_stock = isinstance(trunk, q_network.QNetwork | q_rnn_network.QRnnNetwork)
        self._trunk_gives_q = is_stock if trunk_gives_q is None else trunk_gives_q
        require(
            not (dueling and self._trunk_gives_q),
            "dueling needs features, but this trunk gives Q values: use a Trunk, or drop dueling.",
        )
        self._dueling, self._is_ordered = dueling, ordered

    def named_parts(self) -> dict[str, Any]:
        return self._layers_named(q="_q", value="_value", smooth="_smooth")

    def _build_head(self) -> None:
        self.layout.require_discrete("A Q table", "use ppo, sac, td3 or ddpg")
        if self.trunk.gives_entities:
            self._q = self._pointer(self.heads.count, "q", 0.5)
        elif not self._trunk_gives_q:
            self._q = self._value_heads(self.layout.in_range.size, "q")
            if self._is_ordered and (basis := smooth_basis(self.layout)) is not None:
                self._smooth = SmoothTerm(basis, self.heads.count)
        if self._dueling:
            self._value = self._value_heads(1, "value")

    def _joined(self, parts: Parts) -> tf.Tensor:
        """Q values, [N, heads, all values], with the components' values one after another."""
        if not self._trunk_gives_q:
            return parts.joined()
        spec, outputs = self.layout.spec, tf.nest.flatten(parts.nest)
        if isinstance(parts.nest, Mapping) and isinstance(spec, Mapping):
            require(
                set(parts.nest) == set(spec),
                f"The Q model's outputs are {sorted(parts.nest)}; the actions are {sorted(spec)}.",
            )
        sizes = [output.shape[1:].num_elements() for output in outputs]
        by_component = self.layout.counts.tolist()
        by_action = [int(masks.choice_counts(leaf).sum()) for leaf in tf.nest.flatten(spec)]
        require(
            sizes
            in ([self.heads.count * n for n in counts] for counts in (by_component, by_action)),
            f"The Q model's outputs have the sizes {sizes}, but the action's components have "
            f"{by_component} values, in that order.",
        )
        shaped = [
            tf.reshape(x, [-1, self.heads.count, n // self.heads.count])
            for x, n in zip(outputs, sizes)
        ]
        return tf.concat(shaped, -1)

    def _head(self, features: tf.Tensor, mask: Any, trade_off: TradeOff) -> Prediction:
        in_range = self.layout.in_range
        q = features if self._trunk_gives_q else self._q(features)
        if hasattr(self, "_smooth"):
            q = self._smooth(encoding.flatten(features), q)
        if (
            q.shape[1:].num_elements()
            == self.heads.count * in_range.sum()
            < self.heads.count * in_range.size
        ):
            columns = np.cumsum(in_range) - 1  # The surplus ones are masked.
            q = tf.gather(tf.reshape(q, [-1, self.heads.count, in_range.sum()]), columns, axis=2)
        require(
            q.shape[1:].num_elements() == self.heads.count * in_range.size,
            f"The Q network gives {q.shape[1:]} values a step; the actions need {in_range.shape}.",
        )
        table = tf.reshape(q, [-1, self.heads.count, *in_range.shape])
        if self._dueling:
            shares = (in_range / in_range.sum(-1, keepdims=True)).astype("float32")
            if self.trunk.gives_entities and tf.is_tensor(mask):  # Absent ones must not count.
                allowed = tf.cast(mask, tf.float32)[:, tf.newaxis]
                shares = allowed / tf.maximum(tf.reduce_sum(allowed, -1, keepdims=True), 1.0)
            table -= tf.reduce_sum(table * shares, -1, keepdims=True)
            table += tf.reshape(self._value(features), [-1, self.heads.count, 1, 1])
        if self.heads.count == 1:
            choices = Categorical.masked(tf.squeeze(table, 1), mask)
        else:
            choices = Categorical.masked(
                self.heads.utility(tf.transpose(table, [0, 2, 3, 1]), trade_off), mask
            )
        if self.heads.act_apart:
            best = tf.reduce_max(per_head(table, mask).logits, -1)
        else:
            best = pick(table, choices.mode()[:, tf.newaxis])
        return Prediction(ActionDistribution(choices), tf.reduce_mean(best, -1), table)


def per_head(table: tf.Tensor, mask: Any) -> Categorical:
    """Each head's own preferences, from a table [..., H, C, n] and a mask [..., C, n]."""
    return Categorical.masked(table, tf.expand_dims(mask, -3) if tf.is_tensor(mask) else ())


@configurable
class Temperature(tf.Module):
    """A learned positive number, such as the weight of entropy in SAC."""

    gives = frozenset({"temperature"})

    def __init__(self, initial: float = 1.0) -> None:
        super().__init__()
        require(initial > 0, f"Temperature.initial must be positive, not {initial}.")
        self.log_value = tf.Variable(math.log(initial), name="log_temperature")
        self.weights = [self.log_value]

    def named_parts(self) -> dict[str, Any]:
        return {"log_value": self.log_value}
