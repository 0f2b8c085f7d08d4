"""Thompson sampling with dropout: act greedily for one plausible Q function at a time."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext import _seeds
from tfa_ext._configurable import configurable
from tfa_ext._errors import require
from tfa_ext._limits import MOST_COPIES, require_within
from tfa_ext._tensors import Nest, dimensions, reshape_outer, unwrapped, where_rows
from tfa_ext.distributions import ActionDistribution, Categorical, Packed
from tfa_ext.networks import dropout
from tfa_ext.networks.base import Prediction
from tfa_ext.networks.steps import Steps
from tfa_ext.policies.base import (
    EXPLORATION,
    POLICY,
    AgentContext,
    Choice,
    NetworkPolicy,
    as_q_network,
)
from tfa_ext.schedules import Parameter


@configurable
class DropoutThompsonPolicy(NetworkPolicy):
    """The best allowed action under one dropout draw of the Q network.

    Each batch row has its own draw. Only dropout is switched on: batch normalisation and every
    other layer act as in evaluation. `distribution()` gives the share of `draws` that each action
    wins. See Gal and Ghahramani (2016), Dropout as a Bayesian Approximation.

    Args:
      q_network: a `QTableNetwork`, a stock `QNetwork` with `dropout_layer_params`, or a Keras model
        that gives Q values and has `Dropout` layers.
      period: how many steps a draw lasts, or "episode". Every episode starts with a new draw.
      rate: replaces the layers' own rates when acting; may be a schedule.
      draws: the number of fresh draws behind `distribution()` and the statistics.
      emit_q_statistics: report `q_mean` and `q_std` over those draws in the policy info, each
        [B, n] for a scalar action and [B, components, n] otherwise.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: Any,
        period: int | Literal["episode"] = 1,
        rate: Parameter | None = None,
        draws: int = 100,
        emit_q_statistics: bool = False,
        observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
        seed: int | None = None,
        context: AgentContext | None = None,
    ) -> None:
        require(period == "episode" or period >= 1, f"period must be at least 1, not {period}.")
        require_within("draws", draws, 1, MOST_COPIES)
        require(not isinstance(rate, float) or 0 < rate < 1, f"rate must be in (0, 1), not {rate}.")
        network = as_q_network(q_network)
        require("action_value" in network.gives, "DropoutThompsonPolicy needs a Q network.")
        self._period, self._rate, self._draws = period, rate, draws
        self._emit_q_statistics = emit_q_statistics
        splitter = observation_and_action_constraint_splitter
        super().__init__(time_step_spec, action_spec, network, splitter, seed, context)
        require(
            not (network.heads.scalarizer and emit_q_statistics),
            "Q statistics need a scalar reward.",
        )
        require(
            any(rate or layer.rate for layer in network.dropout_layers),
            "The Q network has no dropout, so this policy would be greedy: give it some, with "
            "Trunk(hidden_dropout=0.1) or QNetwork(dropout_layer_params=...).",
        )

    def _exploration_spec(self) -> Nest:
        if self._period == 1:
            return ()
        specs = {}

        def measure(index: int, inputs: tf.Tensor) -> tf.Tensor:
            specs[str(index)] = tf.TensorSpec(inputs.shape[1:])
            return tf.ones_like(inputs)

        example = self._network.example(self._context.preprocessing.output_spec)
        self._network(*example, noise=measure, rate=0.0)
        return {"age": tf.TensorSpec([], tf.int32), "noise": specs}

    def _report_spec(self) -> dict[str, tf.TensorSpec]:
        shape = self._layout.in_range.shape
        spec = tf.TensorSpec(shape[1:] if shape[0] == 1 else shape)
        return {"q_mean": spec, "q_std": spec} if self._emit_q_statistics else {}

    def _choose(self, steps: Steps, state: Mapping[str, Nest], seed: Any) -> Choice:
        noise = dropout.fresh_noise(seed)
        held: Nest = ()
        if self._period != 1:
            held = self._hold(state[EXPLORATION], steps.is_first, noise)
            noise = lambda index, _: held["noise"][str(index)]  # noqa: E731
        prediction, after = self._network(
            steps, state.get(POLICY, ()), noise=noise, rate=self._rate
        )
        info = {}
        if self._emit_q_statistics:
            table = tf.reduce_mean(self._many(steps, state, _seeds.fold(seed, -2)).table, 2)
            table = table[:, :, 0] if table.shape[2] == 1 else table
            info = {"q_mean": tf.reduce_mean(table, 0), "q_std": tf.math.reduce_std(table, 0)}
        distribution = prediction.distribution
        return Choice(distribution, distribution.mode(), {POLICY: after, EXPLORATION: held}, info)

    def _describe(self, steps: Steps, state: Mapping[str, Nest], choice: Choice) -> Nest:
        winners: Packed = self._many(steps, state, self._seed(None)).distribution.mode()
        shares = tf.reduce_mean(tf.one_hot(winners.choices, self._layout.width), 0)
        choices = Categorical.masked(tf.math.log(shares), shares > 0)
        return ActionDistribution(choices).to_tfp(self._layout)

    def _hold(self, held: Nest, is_first: tf.Tensor, fresh: dropout.Noise) -> Nest:
        """Keeps each row's draw until it is due. `age` is the number of steps it has served."""
        is_due = is_first | tf.equal(held["age"], 0)
        drawn = {key: fresh(int(key), old) for key, old in held["noise"].items()}
        age = tf.where(is_due, 0, held["age"]) + 1
        return {
            "age": age if self._period == "episode" else age % self._period,
            "noise": where_rows(is_due, drawn, unwrapped(held["noise"])),
        }

    def _many(self, steps: Steps, state: Mapping[str, Nest], seed: tf.Tensor) -> Prediction:
        """The prediction under each of the draws, [draws, B, ...]."""
        copies, memory = tf.nest.map_structure(
            lambda x: tf.tile(x, [self._draws] + [1] * (x.shape.rank - 1)),
            (steps, state.get(POLICY, ())),
        )
        prediction, _ = self._network(
            copies, memory, noise=dropout.fresh_noise(seed), rate=self._rate
        )
        return reshape_outer(prediction, 1, [self._draws, *dimensions(steps.is_first)])
