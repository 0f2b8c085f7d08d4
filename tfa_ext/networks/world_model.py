"""A recurrent state-space model of an environment."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfa_ext._core import seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.limits import require_layer
from tfa_ext._core.tensors import Nest, dimensions, unwrapped
from tfa_ext.distributions import ActionDistribution, ActionLayout, Gaussian, Packed
from tfa_ext.networks import encoding
from tfa_ext.networks.base import Network, Prediction
from tfa_ext.networks.decoding import Decoder, through
from tfa_ext.networks.dynamics import LATENT, Dynamics, Imagined
from tfa_ext.networks.heads import Heads
from tfa_ext.networks.preprocessing import RunningMoments, beside
from tfa_ext.networks.steps import Mode, Steps, unroll
from tfa_ext.networks.trunks import Trunk, merge_outer
from tfa_ext.scalarizers.base import TradeOff, blank_trade_off

_ACTIVATION, _LEAST_DEVIATION = "swish", 0.01


class Outcome(NamedTuple):
    """What a latent says of the step that led to it."""

    reward: tf.Tensor  # [N, K], in units of `reward_scale`.
    discount_logit: tf.Tensor  # [N]
    mask_logits: Any  # [N, C, n], or () without discrete actions.


@configurable
class WorldModel(Dynamics):
    """The recurrent state-space model of PlaNet (Hafner et al., 2019).

    Its latent state joins a memory h_t = GRU(h_{t-1}, z_{t-1}, a_{t-1}) and a normal code z_t. The
    posterior q(z_t | h_t, o_t) reads the observation and any mask, and the prior p(z_t | h_t)
    does without. The latent predicts the observation, the mask, and the reward and discount of the
    step that led to it. With a vector reward, it predicts each part.

    The state is zero at each episode's start, and at the start of each training window, so it is
    not recorded. In training the code is drawn, and in acting it is the mean.

    Args:
      trunk: encodes observations: a `Trunk`, a TF-Agents network or a Keras model, without state.
      memory_size, code_size: of h and z.
      hidden_size: of all its other layers. Images too are decoded by dense layers, so keep them
        small.
      least_noise: each entry of an observation is taken to have at least this much noise. That caps
        how much its error can weigh.
    """

    gives = Dynamics.gives | {"posterior", "prior"}
    records_state = False

    def __init__(
        self,
        trunk: Any = None,
        memory_size: int = 64,
        code_size: int = 16,
        hidden_size: int = 64,
        least_noise: float = 0.05,
    ) -> None:
        sizes = {"memory_size": memory_size, "code_size": code_size, "hidden_size": hidden_size}
        for name, size in {**sizes, "least_noise": least_noise}.items():
            require(size > 0, f"WorldModel.{name} must be positive, not {size}.")
        require_layer((max(memory_size, hidden_size), 3 * memory_size))
        super().__init__(Trunk((hidden_size,), _ACTIVATION) if trunk is None else trunk)
        self._sizes, self._hidden_size = (memory_size, code_size), hidden_size
        self._least_noise = least_noise
        self._readers: list[Network] = []

    def attach(self, actor: Network, *others: Network) -> None:
        """Gives it networks whose observation is its latent, before it is built.

        It builds them, and acts by `actor`. A stage that moves the model does not move them, and
        no gradient passes from them to it.
        """
        require(not (self.is_built or self._readers), "This WorldModel is in use: make a new one.")
        require("distribution" in actor.gives, f"A {type(actor).__name__} cannot be the actor.")
        self._readers = [actor, *others]

    @property
    def state_spec(self) -> Nest:
        sizes = {"latent": sum(self._sizes), "action": encoding.action_size(self.layout)}
        return {name: tf.TensorSpec([size]) for name, size in sizes.items()}

    @property
    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        theirs = {id(weight) for reader in self._readers for weight in reader.weights}
        return tuple(x for x in super().trainable_variables if id(x) not in theirs)

    def named_parts(self) -> dict[str, Any]:
        return self._layers_named(
            decoder="decoder",
            input="_input",
            cell="_cell",
            prior="_prior",
            posterior="_posterior",
            outcome="_outcome",
            reward_moments="_reward_moments",
            readers="_readers",
        )

    def describe(self) -> str:
        memory, code = self._sizes
        return (
            f"a world model with a memory of {memory} and a code of {code}, on {super().describe()}"
        )

    def example(self, observation_spec: Nest) -> tuple[Steps, Nest]:
        steps, state = super().example(observation_spec)
        return steps._replace(trade_off=blank_trade_off(self.heads.scalarizer, [2])), state

    def remember(self, state: Nest, action: Packed) -> Nest:
        return {**state, "action": encoding.action_vector(action, self.layout)}

    def observe_rewards(self, reward: tf.Tensor, weights: tf.Tensor) -> None:
        self._reward_moments.update(reward, weights)

    def reward_scale(self) -> tf.Tensor:
        """[K]: the root mean square of the rewards so far, or 1 while they have all been 0."""
        square = self._reward_moments.variance + tf.square(self._reward_moments.mean)
        return tf.where(square > 0, tf.sqrt(square), 1.0)

    def task_part(self, observation: Nest) -> Nest:
        """Without what a scalarizer puts beside it, which is no part of the environment."""
        return observation[0] if self._trade_off_specs() else observation

    def outcome(self, latent: tf.Tensor) -> Outcome:
        sizes, shape = [self.heads.count, 1, self.layout.in_range.size], self.layout.in_range.shape
        reward, discount, mask = tf.split(through(self._outcome, latent), sizes, -1)
        mask = tf.reshape(mask, [-1, *shape]) if self.layout.has_choices else ()
        return Outcome(reward, discount[:, 0], mask)

    def imagine(self, latent: tf.Tensor, action: Packed, seed: Any = None) -> Imagined:
        """One step by the prior, [N, ...]. With a `seed` the code is a draw, and else its mean.

        Gradients pass from the result to `latent` and to float actions.
        """
        memory = self._advanced(latent, encoding.action_vector(action, self.layout))
        prior = _normal(through(self._prior, memory))
        latent = tf.concat([memory, prior.mean if seed is None else prior.sample(seed)], -1)
        reward, discount_logit, mask = self.outcome(latent)
        if tf.is_tensor(mask):
            logits = tf.where(self.layout.in_range, mask, -np.inf)
            mask = logits >= tf.minimum(tf.reduce_max(logits, -1, keepdims=True), 0.0)
        return Imagined(latent, reward * self.reward_scale(), tf.sigmoid(discount_logit), mask)

    def reading(self, latent: tf.Tensor, mask: Any, trade_off: TradeOff) -> Steps:
        """What the attached networks get."""
        scalarizer, is_first = self.heads.scalarizer, tf.zeros(dimensions(latent)[:-1], tf.bool)
        seen = beside(
            tf.stop_gradient(latent), scalarizer.features(trade_off) if scalarizer else []
        )
        return Steps(seen, mask, is_first, trade_off=trade_off)

    def policy_at(self, latent: tf.Tensor, mask: Any, trade_off: TradeOff) -> ActionDistribution:
        if not self._readers:
            return self._indifferent(dimensions(latent)[0], mask)
        return self._readers[0](self.reading(latent, mask, trade_off), ())[0].distribution

    def build(
        self, observation_spec: Nest, layout: ActionLayout, seed: int, rewards: Heads | None = None
    ) -> None:
        self.heads = rewards or Heads()
        require(
            not (self.heads.scalarizer and self.heads.scalarizer.limits),
            "A world model's windows do not give the returns that constraints need: use ppo.",
        )
        spec = beside(tf.TensorSpec([sum(self._sizes)]), self._trade_off_specs())
        for i, reader in enumerate(self._readers):
            reader.build(spec, layout, seeding.derive(seed, f"reader {i}"), rewards)
            require(not reader.state_spec, "The latent is the memory: drop the networks' cells.")
        super().build(observation_spec, layout, seed, rewards)

    def _trade_off_specs(self) -> list[tf.TensorSpec]:
        return self.heads.scalarizer.feature_specs() if self.heads.scalarizer else []

    def _build_trunk(self, observation_spec: Nest) -> None:
        super()._build_trunk(self.task_part(observation_spec))
        require(
            not tf.nest.flatten(unwrapped(self.trunk.state_spec)),
            "A WorldModel has its own memory: give it a trunk without a cell or previous_action.",
        )

    def _build_head(self) -> None:
        (memory, code), outcomes = self._sizes, self.heads.count + 1 + self.layout.in_range.size
        self._input = self._dense("input", 1)
        self._cell = tf.keras.layers.GRUCell(
            memory,
            kernel_initializer=tf.keras.initializers.GlorotUniform(self._seed_for("kernel")),
            recurrent_initializer=tf.keras.initializers.Orthogonal(seed=self._seed_for("cell")),
        )
        self._prior = self._dense("prior", 1, 2 * code)
        self._posterior = self._dense("posterior", 1, 2 * code)
        self._outcome = self._dense("outcome", 2, outcomes, gain=0.01)
        self._reward_moments = RunningMoments([self.heads.count])
        self.decoder = Decoder(
            self.task_part(self.observation_spec),
            lambda size: self._dense("decoder", 1, size),
            self._least_noise,
        )

    def _finish(self) -> None:
        super()._finish()
        latent = tf.zeros([1, sum(self._sizes)])
        self.outcome(latent)
        self.decoder.means(latent)

    def _seed_for(self, purpose: str) -> int:
        return seeding.derive(self._seed, purpose)

    def _dense(self, purpose: str, depth: int, size: int = 0, gain: float = 1.0) -> list[Any]:
        """`depth` hidden layers, and then any linear output of that `size`."""
        layers = [self._linear(self._hidden_size, f"{purpose}_{i}", 2**0.5) for i in range(depth)]
        for layer in layers:
            layer.activation = tf.keras.activations.get(_ACTIVATION)
        return layers + ([self._linear(size, purpose, gain)] if size else [])

    def _advanced(self, latent: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """h_t, from the latent and the action before."""
        memory, code = tf.split(latent, list(self._sizes), -1)
        return self._cell(through(self._input, tf.concat([code, action], -1)), [memory])[0]

    def _features(self, steps: Steps, state: Nest, mode: Mode, action: Any) -> tuple[Any, Nest]:
        """The latents and posteriors of the N steps."""
        bare = steps._replace(observation=self.task_part(steps.observation))
        seen = encoding.flatten(super()._features(bare, (), mode, None)[0])
        rows, layout = dimensions(seen)[0], self.layout
        if layout.has_choices:
            mask = merge_outer(steps.mask, steps) if tf.is_tensor(steps.mask) else layout.in_range
            allowed = tf.broadcast_to(tf.cast(mask, tf.float32), [rows, *layout.in_range.shape])
            seen = tf.concat([seen, encoding.flatten(allowed)], -1)
        state = state or {
            name: tf.zeros([dimensions(steps.is_first)[0], *spec.shape])
            for name, spec in self.state_spec.items()
        }
        inputs = {"seen": seen}
        if steps.is_first.shape.rank == 2:  # In acting, `remember` adds the action.
            inputs["action"] = encoding.action_vector(merge_outer(steps.action, steps), layout)
        if mode.update_seed is not None:
            inputs["noise"] = seeding.normal(
                [rows, self._sizes[1]], seeding.fold(mode.update_seed, -11)
            )
        return unroll(self._filter, inputs, steps.is_first, dict(state), mode.burn_in)

    def _filter(self, inputs: dict[str, tf.Tensor], state: Nest) -> tuple[Nest, Nest]:
        memory = self._advanced(state["latent"], state["action"])
        posterior = through(self._posterior, tf.concat([memory, inputs["seen"]], -1))
        code, log_std = _normal(posterior)
        if "noise" in inputs:
            code += tf.exp(log_std) * inputs["noise"]
        latent = tf.concat([memory, code], -1)
        after = {"latent": latent, "action": inputs.get("action", state["action"])}
        return (latent, posterior), after

    def _head(self, features: Any, mask: Any, trade_off: TradeOff) -> Prediction:
        latent, posterior = features
        prior = through(self._prior, latent[:, : self._sizes[0]])
        extras = {LATENT: latent, "posterior": _normal(posterior), "prior": _normal(prior)}
        return Prediction(self.policy_at(latent, mask, trade_off), extras=extras)


def _normal(parameters: tf.Tensor) -> Gaussian:
    mean, spread = tf.split(parameters, 2, -1)
    return Gaussian(mean, tf.math.log(_LEAST_DEVIATION + tf.sigmoid(spread)))
