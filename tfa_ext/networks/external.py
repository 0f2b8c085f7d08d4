"""Lets a TF-Agents network or a Keras model stand where a trunk does."""

from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.networks import network

from tfa_ext import _stack
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest, dimensions, unwrapped
from tfa_ext.distributions import ActionLayout, Packed
from tfa_ext.networks import encoding, keras_models, noise, stock_actors
from tfa_ext.networks.steps import Mode, Steps, unroll
from tfa_ext.networks.trunks import BaseTrunk, merge_outer


class Parts(NamedTuple):
    """The outputs of a model that has several, in the model's own structure."""

    nest: Nest

    def joined(self) -> tf.Tensor:
        return encoding.join(list(map(encoding.flatten, tf.nest.flatten(self.nest))))


class ExternalTrunk(BaseTrunk):
    """Calls `model` on preprocessed observations, or as a critic on (observation, action).

    It gives float32 features: one tensor, or `Parts` if the model has several outputs. Of a stock
    actor it gives a list with the parameters of each action's distribution.
    """

    def __init__(self, model: tf.keras.layers.Layer, original: Any = None) -> None:
        super().__init__()
        _stack.require_keras_2(model)
        require(
            isinstance(model, tf.keras.layers.Layer),
            f"A trunk must be a Trunk, a TF-Agents network or a Keras model, not {model!r}.",
        )
        noise.forget_masks(model)
        require(
            not any(
                isinstance(layer, tf.keras.layers.RNN) and layer.stateful
                for layer in keras_models.layers_in(model)
            ),
            "A layer with stateful=True would carry its state across episodes and batches: use "
            "Trunk(cell=...), or a TF-Agents network with a state_spec.",
        )
        self.model = model
        self._original = lambda: original  # Its variables must not count as this trunk's.
        self._is_stock = isinstance(model, network.Network)
        self.state_spec = model.state_spec if self._is_stock else ()

    def build(self, observation_spec: Nest, layout: ActionLayout, seed: int) -> None:
        self._layout, self._seed = layout, seed
        if self._is_stock and not self.model.built and self.model.input_tensor_spec is not None:
            self.model.create_variables()  # As a stock agent that shares the model expects.

    def finish(self) -> None:
        # Keras 2 would not see the weights of a Keras 3 layer inside the model.
        _stack.require_keras_2(*tf.train.TrackableView(self.model).descendants())
        if self._original() is not None:
            keras_models.take_frozen_parts(self.model, self._original())
            keras_models.redraw_shared_values(self.model, self._original(), self._seed)

    def __call__(
        self, steps: Steps, state: Nest, mode: Mode, action: Packed | None = None
    ) -> tuple[Any, Nest]:
        inputs = steps.observation
        inputs = inputs if action is None else (inputs, self._layout.unpack(action))
        inputs = merge_outer(inputs, steps)

        def step(inputs: Nest, state: Nest) -> tuple[Any, Nest]:
            size = dimensions(tf.nest.flatten(inputs)[0])[:1]
            with noise.seeded(self.model, mode.noise_seed):
                if self._is_stock:
                    # Resets are made outside, so it is told that every step is a middle one.
                    options = {"step_type": tf.ones(size, tf.int32), "network_state": state}
                    output, after = self.model(inputs, training=mode.training, **options)
                    state = tf.nest.pack_sequence_as(state, tf.nest.flatten(after))
                else:
                    output = keras_models.call(self.model, inputs, mode.training)
            losses = {} if mode.losses is None else keras_models.losses_by_layer(self.model)
            # They leave a recurrent loop as outputs do, with an entry for each row.
            return (_as_tensors(output), {k: tf.fill(size, x) for k, x in losses.items()}), state

        if tf.nest.flatten(self.state_spec):
            (output, losses), after = unroll(step, inputs, steps.is_first, state, mode.burn_in)
        else:
            (output, losses), after = step(inputs, ())
        for layer, loss in losses.items():
            mode.losses[layer] = tf.reduce_mean(loss)
        return output, after

    def copy(self) -> "ExternalTrunk":
        return ExternalTrunk(keras_models.same_design(self.model), self.model)

    def named_parts(self) -> dict[str, Any]:
        return {"": self.model}

    def describe(self) -> str:
        return f"a {type(self.model).__name__}"


def _as_tensors(output: Any) -> Any:
    """Replaces the distributions of a stock actor by their parameters, one dict per action."""
    leaves = tf.nest.flatten(output)
    if not all(map(tf.is_tensor, leaves)):
        return list(map(stock_actors.parameters_of, leaves))
    output = tf.nest.map_structure(lambda x: tf.cast(x, tf.float32), unwrapped(output))
    return Parts(output) if leaves[1:] else tf.nest.flatten(output)[0]
