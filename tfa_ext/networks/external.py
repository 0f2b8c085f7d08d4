"""Lets a TF-Agents network or a Keras model stand where a trunk does."""

import copy
from typing import Any

import tensorflow as tf
from tf_agents.networks import network

from tfa_ext._errors import require
from tfa_ext._tensors import Nest
from tfa_ext.distributions import ActionLayout, Packed
from tfa_ext.networks.steps import Mode, Steps, unroll
from tfa_ext.networks.trunks import BaseTrunk, merge_outer


class ExternalTrunk(BaseTrunk):
    """Calls `model` on preprocessed observations, or as a critic on (observation, action)."""

    def __init__(self, model: tf.keras.layers.Layer) -> None:
        super().__init__()
        require(
            isinstance(model, tf.keras.layers.Layer),
            f"A trunk must be a Trunk, a TF-Agents network or a Keras model, not {model!r}.",
        )
        self.model = model
        self._is_stock = isinstance(model, network.Network)
        self.state_spec = model.state_spec if self._is_stock else ()

    def build(self, observation_spec: Nest, layout: ActionLayout, seed: int) -> None:
        self._layout = layout
        if self._is_stock and not self.model.built and self.model.input_tensor_spec is not None:
            self.model.create_variables()  # As a stock agent that shares the model expects.

    def __call__(
        self, steps: Steps, state: Nest, mode: Mode, action: Packed | None = None
    ) -> tuple[Any, Nest]:
        inputs = steps.observation
        inputs = inputs if action is None else (inputs, self._layout.unpack(action))
        inputs = merge_outer(inputs, steps)
        if not self._is_stock:
            return self.model(inputs, training=mode.training), ()

        def step(inputs: Nest, state: Nest) -> tuple[Any, Nest]:
            # Resets are made outside, so the network is told that every step is a middle one.
            step_type = tf.ones(tf.shape(tf.nest.flatten(inputs)[0])[:1], tf.int32)
            output, after = self.model(
                inputs, step_type=step_type, network_state=state, training=mode.training
            )
            return _as_tensors(output), tf.nest.pack_sequence_as(state, tf.nest.flatten(after))

        if not tf.nest.flatten(self.state_spec):
            return step(inputs, ())[0], ()
        return unroll(step, inputs, steps.is_first, state, mode.burn_in)

    def copy(self) -> "ExternalTrunk":
        if self._is_stock:
            # Network.copy() reuses any layers that the constructor was given.
            return ExternalTrunk(self.model.copy(**_own_layers(self.model)))
        is_functional = getattr(self.model, "inputs", None) is not None
        if is_functional or isinstance(self.model, tf.keras.Sequential):
            return ExternalTrunk(tf.keras.models.clone_model(self.model))
        return ExternalTrunk(copy.deepcopy(self.model))


def _own_layers(model: network.Network) -> dict[str, Any]:
    def fresh(entry: Any) -> Any:
        is_layer = isinstance(entry, tf.keras.layers.Layer)
        return type(entry).from_config(entry.get_config()) if is_layer else entry

    given = getattr(model, "_saved_kwargs", {})
    names = [name for name in ("preprocessing_layers", "preprocessing_combiner") if name in given]
    return {name: tf.nest.map_structure(fresh, given[name]) for name in names}


def _as_tensors(output: Any) -> Any:
    """Replaces the distributions of a stock actor by their parameters, one dict per action."""

    def parameters(leaf: Any) -> Any:
        if tf.is_tensor(leaf):
            return leaf
        if hasattr(leaf, "logits_parameter"):
            return {"logits": leaf.logits_parameter()}
        require(
            type(leaf).__name__ in ("Normal", "MultivariateNormalDiag"),
            f"An actor network must give Categorical or Normal distributions, not {leaf.name}. "
            "Give a network that returns features, and choose the head with `real_head`.",
        )
        return {"mean": leaf.mean(), "log_std": tf.math.log(leaf.stddev())}

    return output if tf.is_tensor(output) else [parameters(x) for x in tf.nest.flatten(output)]
