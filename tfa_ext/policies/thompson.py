"""Thompson sampling with dropout: act greedily for one plausible Q function at a time."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext import schedules
from tfa_ext._core import arm_features, seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.limits import MOST_COPIES, require_within
from tfa_ext._core.tensors import Nest, dimensions, unwrapped, where_rows
from tfa_ext.distributions import ActionDistribution, Categorical, Packed
from tfa_ext.networks.draws import Draws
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
    other layer act as in evaluation. `distribution()` gives the probability that each action wins.
    See Gal and Ghahramani (2016), Dropout as a Bayesian Approximation.

    Args:
      q_network: a `PriorDropoutQNetwork`, a `QTableNetwork`, a stock `QNetwork` with
        `dropout_layer_params`, or a model that gives Q values and has `Dropout` layers.
      period: how many steps a draw lasts, or "episode". Every episode starts with a new draw.
      rate: replaces the layers' own rates when acting; may be a schedule.
      draws: how many masks stand behind probabilities and statistics. These are exact if the
        network has no more masks than that, and are otherwise estimated from so many fresh draws.
      emit_q_statistics: report `q_mean` and `q_std` over the masks in the policy info, each
        [B, n] for a scalar action and [B, components, n] otherwise.
      emit_log_probability: report `log_probability`, [B], of the whole action that was taken.
        An estimate counts the draw that acted among the `draws`. So it is the true probability of
        that action given those draws, and never 0.
      floor: the share of steps that take a uniform allowed action, so that each of n has a
        probability of at least floor / n. Logs can judge only policies whose actions had a
        probability above 0.
      accepts_per_arm_features: observations have TF-Agents' `per_arm` entry. All arms of a step
        then share its draw. Those from `num_actions` on are never taken.
      info_spec: a stock bandit agent's `policy.info_spec`. The info then has that form, with its
        `chosen_arm_features` and `log_probability` filled in, and zeros elsewhere.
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
        *,
        emit_log_probability: bool = False,
        floor: Parameter = 0.0,
        accepts_per_arm_features: bool = False,
        info_spec: Any = (),
    ) -> None:
        require(period == "episode" or period >= 1, f"period must be at least 1, not {period}.")
        require_within("draws", draws, 1, MOST_COPIES)
        require(not isinstance(rate, float) or 0 < rate < 1, f"rate must be in (0, 1), not {rate}.")
        schedules.require_fraction(floor, "floor")
        self._form = unwrapped(info_spec)
        require(
            self._form == () or (hasattr(self._form, "_fields") and context is None),
            "info_spec is for a stock bandit agent: give its policy.info_spec.",
        )
        require(not (self._form and emit_q_statistics), "info_spec has no place for Q statistics.")
        self.records_probabilities = emit_log_probability or bool(self._in_form("log_probability"))
        require(
            period == 1 or not self.records_probabilities,
            "Under a held draw, an action's probability depends on the steps before: set period to "
            "1.",
        )
        network = as_q_network(q_network)
        require("action_value" in network.gives, "DropoutThompsonPolicy needs a Q network.")
        self._period, self._rate, self._count, self._floor = period, rate, draws, floor
        self._emit_q_statistics, self._per_arm = emit_q_statistics, accepts_per_arm_features
        splitter = observation_and_action_constraint_splitter
        require(
            accepts_per_arm_features or not self._in_form("chosen_arm_features"),
            "This info_spec has chosen_arm_features: set accepts_per_arm_features.",
        )
        super().__init__(time_step_spec, action_spec, network, splitter, seed, context)
        if accepts_per_arm_features:
            arm_features.spec_of_one(
                self.time_step_spec.observation, self.action_spec
            )  # It checks them.
        require(
            not (network.heads.scalarizer and emit_q_statistics),
            "Q statistics need a scalar reward.",
        )
        require(
            any(rate or layer.rate for layer in network.dropout_layers),
            "The Q network has no dropout, so this policy would be greedy: give it some, with "
            "Trunk(hidden_dropout=0.1) or QNetwork(dropout_layer_params=...).",
        )

    def _in_form(self, name: str) -> list[Any]:
        return tf.nest.flatten(getattr(self._form, name, ()))

    def _exploration_spec(self) -> Nest:
        spec = self._context.preprocessing.output_spec
        self._draws = Draws(self._network, spec, self._count, self._rate, self._per_arm)
        if self._period == 1:
            return ()
        return {"age": tf.TensorSpec([], tf.int32), "noise": dict(self._draws.specs)}

    def _report_spec(self) -> dict[str, tf.TensorSpec]:
        shape = self._layout.in_range.shape
        spec = tf.TensorSpec(shape[1:] if shape[0] == 1 else shape)
        specs = {"q_mean": spec, "q_std": spec} if self._emit_q_statistics else {}
        return specs | (
            {"log_probability": tf.TensorSpec([])} if self.records_probabilities else {}
        )

    def _arranged(self, info: Nest, rows: Any = None) -> Nest:
        if not self._form:
            return info
        form = unwrapped(self._form)
        blank = form if rows is None else tensor_spec.zero_spec_nest(form, [rows])
        return blank._replace(**dict(info))

    def _choose(self, steps: Steps, state: Mapping[str, Nest], seed: Any) -> Choice:
        memory = state.get(POLICY, ())
        held: Any = ()
        draw = self._draws.fresh(dimensions(steps.is_first)[0], seed)
        if self._period != 1:
            held = self._hold(state[EXPLORATION], steps.is_first, draw)
            draw = held["noise"]
        noise = self._draws.noise(draw)
        prediction, after = self._network(steps, memory, noise=noise, rate=self._rate)
        choices, info = prediction.distribution.choices, {}
        winner = taken = choices.mode()
        if self._floor != 0:
            coins = seeding.uniform([dimensions(winner)[0], 1], seeding.fold(seed, -4))
            uniform = choices.any_allowed(seeding.fold(seed, -5))
            taken = tf.where(coins < schedules.value(self._floor), uniform, winner)
        if self._emit_q_statistics:
            statistics = self._draws.statistics(steps, memory, seeding.fold(seed, -2))
            for name, x in zip(("q_mean", "q_std"), statistics):
                info[name] = x[:, 0] if x.shape[1] == 1 else x
        if self.records_probabilities:
            winners, probabilities = self._winners(steps, memory, seeding.fold(seed, -6))
            if not self._draws.is_exact:
                winners = tf.concat([winner[tf.newaxis], winners[1:]], 0)
            wins = tf.cast(tf.reduce_all(tf.equal(winners, taken), -1), tf.float32)
            share = tf.reduce_sum(wins * probabilities[:, tf.newaxis], 0)
            uniform = tf.exp(tf.reduce_sum(choices.uniform().log_prob(taken), -1))
            info["log_probability"] = tf.math.log(tf.minimum(self._floored(share, uniform), 1.0))
        if self._in_form("chosen_arm_features"):
            info["chosen_arm_features"] = arm_features.chosen(steps.observation, taken[:, 0])
        after = {POLICY: after, EXPLORATION: held}
        return Choice(prediction.distribution, Packed(taken), after, info)

    def _describe(self, steps: Steps, state: Mapping[str, Nest], choice: Choice) -> Nest:
        winners, probabilities = self._winners(steps, state.get(POLICY, ()), self._seed(None))
        wins = tf.one_hot(winners, self._layout.width) * tf.reshape(probabilities, [-1, 1, 1, 1])
        uniform = tf.nn.softmax(choice.distribution.choices.uniform().logits)
        shares = self._floored(tf.reduce_sum(wins, 0), uniform)
        choices = Categorical.masked(tf.math.log(shares), shares > 0)
        return ActionDistribution(choices).to_tfp(self._layout)

    def _winners(self, steps: Steps, state: Nest, seed: Any) -> tuple[tf.Tensor, Any]:
        """The best allowed action under each mask, [K, B, C], and the masks' probabilities, [K]."""
        q, probabilities = self._draws.q_values(steps, state, seed)
        return Categorical.masked(q, steps.mask).mode(), probabilities

    def _floored(self, share: tf.Tensor, uniform: tf.Tensor) -> tf.Tensor:
        floor = schedules.value(self._floor)
        return (1 - floor) * share + floor * uniform

    def _hold(self, held: Nest, is_first: tf.Tensor, fresh: Nest) -> Any:
        """Keeps each row's draw until it is due. `age` is the number of steps it has served."""
        is_due = is_first | tf.equal(held["age"], 0)
        age = tf.where(is_due, 0, held["age"]) + 1
        return {
            "age": age if self._period == "episode" else age % self._period,
            "noise": where_rows(is_due, fresh, unwrapped(held["noise"])),
        }
