"""Random exploration: sampling at a temperature, epsilon, and noise on actions or weights."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext import schedules
from tfa_ext._core import seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest, dimensions
from tfa_ext.distributions import ActionDistribution, Categorical, Packed
from tfa_ext.distributions.families import pick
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

PerAction = Parameter | dict | list | tuple


@configurable
class SamplingPolicy(NetworkPolicy):
    """Samples from a network's distribution, which for a Q network is the softmax of Q.

    The first three options take one value, or a nest with a value for each action. They do not
    change the log-probabilities that training uses.

    Args:
      temperature: divides logits and multiplies deviations; 0 is greedy.
      epsilon: the probability that each discrete component is replaced by a uniform allowed value.
      action_noise: the deviation of noise added to floats, in units of half their range.
      weight_noise: the deviation of noise added to the trainable weights for one call.
      longest_repeat: above 1, a value that epsilon picks is held for n steps or more with
        probability 1 / n, up to this many, while it stays allowed. That reaches far-off states much
        sooner.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        network: Any,
        temperature: PerAction = 1.0,
        epsilon: PerAction = 0.0,
        action_noise: PerAction = 0.0,
        weight_noise: Parameter = 0.0,
        longest_repeat: int = 1,
        observation_and_action_constraint_splitter: Callable[[Any], Any] | None = None,
        seed: int | None = None,
        context: AgentContext | None = None,
    ) -> None:
        require(longest_repeat >= 1, f"longest_repeat must be at least 1, not {longest_repeat}.")
        require(longest_repeat == 1 or epsilon != 0, "longest_repeat needs an epsilon.")
        self._longest_repeat = longest_repeat
        splitter = observation_and_action_constraint_splitter
        super().__init__(
            time_step_spec, action_spec, as_q_network(network), splitter, seed, context
        )
        options = {"temperature": temperature, "epsilon": epsilon, "action_noise": action_noise}
        for name, option in options.items():
            leaves = tf.nest.flatten(option)
            require(
                not tf.nest.is_nested(option) or len(leaves) == len(self._layout.names),
                f"{name} needs one value, or one for each of the actions {self._layout.names}.",
            )
            require(all(callable(x) or x >= 0 for x in leaves), f"{name} cannot be negative.")
        for leaf in tf.nest.flatten(epsilon):
            # A schedule may pass 1 or 0, where it means "always" or "never".
            schedules.require_fraction(0.0 if callable(leaf) else leaf, "epsilon")
        for leaf in tf.nest.flatten(temperature):
            schedules.require_not_negative(leaf, "temperature")
        require(
            self._layout.has_choices or epsilon == 0,
            "epsilon acts on discrete actions, and there are none: use action_noise.",
        )
        require(
            self._layout.has_reals or action_noise == 0,
            "action_noise acts on float actions, and there are none: use epsilon.",
        )
        self._temperature, self._epsilon = temperature, epsilon
        self._action_noise, self._weight_noise = action_noise, weight_noise
        self.samples_plainly = (temperature, epsilon, action_noise, weight_noise) == (1, 0, 0, 0)

    def _exploration_spec(self) -> Nest:
        spec = tf.TensorSpec(self._layout.counts.shape, tf.int32)
        return {"value": spec, "left": spec} if self._longest_repeat > 1 else ()

    def _choose(self, steps: Steps, state: Mapping[str, Nest], seed: Any) -> Choice:
        distribution, after = self._predict(steps, state.get(POLICY, ()), seeding.fold(seed, 0))
        sample, held = self._explore(distribution, steps, state, seed)
        return Choice(distribution, sample, {POLICY: after, EXPLORATION: held})

    def _explore(
        self, distribution: ActionDistribution, steps: Steps, state: Mapping[str, Nest], seed: Any
    ) -> tuple[Packed, Nest]:
        """The sample, and the state of any values that are being held."""
        seeds = {i: seeding.fold(seed, i) for i in range(1, 5)}
        if self._temperature == 0:
            choices, reals = distribution.mode()
        else:
            choices, reals = distribution.sample(seeds[1], self._spread(self._temperature))
        held: Nest = ()
        if self._epsilon != 0:
            coins = seeding.uniform(dimensions(choices), seeds[2])
            explores = coins < self._spread(self._epsilon).choices
            uniform = distribution.choices.any_allowed(seeds[3])
            if self._longest_repeat > 1:
                held = self._hold(
                    steps, state[EXPLORATION], explores, uniform, seeding.fold(seed, 5)
                )
                explores, uniform = held["left"] > 0, held["value"]
            choices = tf.where(explores, uniform, choices)
        if self._action_noise != 0:
            scale = self._spread(self._action_noise).reals * self._layout.center_and_radius()[1]
            noise = scale * seeding.normal(dimensions(reals), seeds[4])
            reals = distribution.reals.to_sample(distribution.reals.to_action(reals) + noise)
        return Packed(choices, reals), held

    def _hold(self, steps: Steps, held: Nest, starts: Any, fresh: Any, seed: Any) -> Nest:
        """`left` counts the steps, this one included, for which a component plays `value`."""
        goes_on = (held["left"] > 1) & ~steps.is_first[:, tf.newaxis]
        if tf.is_tensor(steps.mask):
            goes_on &= pick(tf.cast(steps.mask, tf.float32), held["value"]) > 0
        probability = tf.maximum(
            seeding.uniform(dimensions(fresh), seed), 1 / (self._longest_repeat + 0.5)
        )
        length = tf.where(starts, tf.cast(1 / probability, tf.int32), 0)
        return {
            "value": tf.where(goes_on, held["value"], fresh),
            "left": tf.where(goes_on, held["left"] - 1, length),
        }

    def _describe(self, steps: Steps, state: Mapping[str, Nest], choice: Choice) -> Nest:
        """Discrete parts include temperature and a fresh epsilon; real parts include neither."""
        choices = choice.distribution.choices
        if choices and (self._temperature != 1 or self._epsilon != 0):
            temperature, epsilon = (
                tf.reshape(self._spread(option).choices, [-1, 1])
                for option in (self._temperature, self._epsilon)
            )
            gaps = choices.logits - tf.reduce_max(choices.logits, -1, keepdims=True)
            soft = tf.nn.softmax(gaps / tf.maximum(temperature, 1e-6))
            best = tf.where(temperature > 0, soft, tf.one_hot(choices.mode(), self._layout.width))
            shares = (1 - epsilon) * best + epsilon * tf.nn.softmax(choices.uniform().logits)
            choices = Categorical.masked(tf.math.log(shares), shares > 0)
        return choice.distribution._replace(choices=choices).to_tfp(self._layout)

    def _predict(self, steps: Steps, state: Nest, seed: Any) -> tuple[ActionDistribution, Nest]:
        shaken = self._network.trainable_variables if self._weight_noise != 0 else ()
        clean = [variable.read_value() for variable in shaken]
        for i, variable in enumerate(shaken):
            noise = seeding.normal(variable.shape, seeding.fold(seed, i))
            variable.assign(clean[i] + schedules.value(self._weight_noise) * noise)
        prediction, after = self._network(steps, state)
        for variable, value in zip(shaken, clean):
            variable.assign(value)
        return prediction.distribution, after

    def _spread(self, option: PerAction) -> Packed:
        if isinstance(option, float):
            return Packed(option, option)
        leaves = [schedules.value(leaf) for leaf in tf.nest.flatten(option)]
        return self._layout.spread(leaves if leaves[1:] else leaves * len(self._layout.names))
