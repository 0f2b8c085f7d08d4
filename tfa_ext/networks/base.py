"""What every network of an agent has in common."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfa_ext import _seeds
from tfa_ext._errors import require
from tfa_ext._tensors import Nest, dimensions, reshape_outer, unwrapped
from tfa_ext.distributions import ActionLayout, Packed
from tfa_ext.networks import dropout, encoding, keras_models
from tfa_ext.networks.external import ExternalTrunk, Parts
from tfa_ext.networks.steps import Mode, Steps
from tfa_ext.networks.trunks import BaseTrunk, Trunk, initializer, merge_outer
from tfa_ext.scalarizers import Goal, Scalarizer
from tfa_ext.schedules import Schedule

_Self = TypeVar("_Self", bound="Network")
_ACTING = Mode()


class Prediction(NamedTuple):
    """What a network says of each step; () where it has nothing to say.

    H is the number of value heads: one for each reward, or for each member of an ensemble.
    """

    distribution: Any = ()  # ActionDistribution
    value: Any = ()  # [..., H]
    table: Any = ()  # [..., H, C, n]: Q of each value of each discrete component


class Network(tf.Module):
    """A trunk and a head. A subclass implements `_build_head` and `_head`.

    Attributes:
      gives: which of "distribution", "value" and "action_value" objectives may ask of it.
      takes_action: whether the trunk also reads an action.
      has_losses: whether its Keras layers have regularizers, or add losses.
    """

    gives: frozenset[str] = frozenset()
    takes_action = False
    has_losses = False

    def __init__(self, trunk: Any = None) -> None:
        super().__init__()
        trunk = Trunk() if trunk is None else trunk
        self.trunk: BaseTrunk = trunk if isinstance(trunk, BaseTrunk) else ExternalTrunk(trunk)
        self.is_built = False
        # Behind a function, so that the scalarizer's variables are not among this network's.
        self.scalarizer: Callable[[], Scalarizer | None] = lambda: None

    @property
    def state_spec(self) -> Nest:
        return unwrapped(self.trunk.state_spec)

    def build(
        self, observation_spec: Nest, layout: ActionLayout, seed: int, heads: int = 1
    ) -> None:
        """Creates the weights, for `heads` values per step."""
        require(not self.is_built, f"This {type(self).__name__} is in use: make a new one.")
        self.layout, self.heads, self._seed = layout, heads, seed
        self.trunk.build(observation_spec, layout, seed)
        self.dropout_layers = dropout.find_layers(self.trunk)
        self._build_head()
        self(*self.example(observation_spec))
        self.trunk.finish()
        if isinstance(self.trunk, ExternalTrunk):  # Only traced, so that no moving mean moves.
            mode = Mode(training=True, losses={})
            call = tf.function(
                lambda: self(*self.example(observation_spec), mode)[1], autograph=False
            )
            call.get_concrete_function()
            self.has_losses = bool(mode.losses)
        self.is_built = True

    def example(self, observation_spec: Nest) -> tuple[Steps, Nest]:
        """A batch of two all-zero steps, and a state for it."""
        observation, state, action = tensor_spec.zero_spec_nest(
            (unwrapped(observation_spec), self.state_spec, unwrapped(self.layout.spec)), [2]
        )
        return Steps(observation, (), tf.ones([2], tf.bool), self.layout.pack(action)), state

    def __call__(
        self,
        steps: Steps,
        state: Nest,
        mode: Mode = _ACTING,
        action: Packed | None = None,
        noise: dropout.Noise | None = None,
        rate: Any = None,
    ) -> tuple[Prediction, Nest]:
        """Returns the prediction and the state after each step, in the outer shape of `steps`.

        Args:
          steps: [B] or [B, T].
          state: [B, ...], before the first step.
          mode: see `Mode`.
          action: for a network that takes one; the action in `steps` by default.
          noise, rate: dropout is off without `noise`. `rate` replaces the layers' own.
        """
        if self.takes_action and action is None:
            action = steps.action
        with dropout.driven(self.dropout_layers, noise, rate):
            features, after = self.trunk(steps, state, mode, action)
        features = self._joined(features) if isinstance(features, Parts) else features
        prediction = self._head(features, *merge_outer((steps.mask, steps.goal), steps))
        if steps.is_first.shape.rank == 2:
            prediction = reshape_outer(prediction, 1, dimensions(steps.is_first))
        return prediction, after

    def utility(self, values: tf.Tensor, goal: Goal) -> tf.Tensor:
        """Reduces the last axis, that of the value heads."""
        scalarizer = self.scalarizer()
        return scalarizer(values, goal) if scalarizer else tf.reduce_mean(values, -1)

    def copy(self: _Self) -> _Self:
        """An unbuilt network of the same design, such as a target network."""
        require(not self.is_built, "Copy a network before an agent or a policy builds it.")
        return copy.deepcopy(self, {id(self.trunk): self.trunk.copy()})

    @property
    def weights(self) -> list[tf.Variable]:
        """Every variable, trainable or not, in an order that copies share."""
        counters = {id(part.counter) for part in self.submodules if isinstance(part, Schedule)}
        return [variable for variable in self.variables if id(variable) not in counters]

    @property
    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        return keras_models.without_frozen(super().trainable_variables, self)

    def describe(self) -> str:
        total, trained = (
            sum(weight.shape.num_elements() for weight in weights)
            for weights in (self.weights, self.trainable_variables)
        )
        share = "" if trained == total else f", of which {trained:,} are trained"
        return f"{self.trunk.describe()}; {total:,} weights{share}"

    def _joined(self, parts: Parts) -> tf.Tensor:
        """The features of a model that has several outputs."""
        return parts.joined()

    def _build_head(self) -> None:
        raise NotImplementedError

    def _head(self, features: Any, mask: Any, goal: Goal) -> Prediction:
        """Maps the trunk's output for N steps, with their mask and goal, to a prediction."""
        raise NotImplementedError

    def _linear(self, size: int, purpose: str, gain: float = 1.0) -> tf.keras.layers.Layer:
        seed = _seeds.derive(self._seed, purpose)
        start = initializer(self.trunk.orthogonal, gain, seed)
        return _Linear(size, kernel_initializer=start, name=purpose)

    def _value_heads(self, size: int, purpose: str) -> tf.keras.layers.Layer:
        """`size` outputs for each head. All start alike, as the head for a scalar reward would."""
        start = initializer(self.trunk.orthogonal, 1.0, _seeds.derive(self._seed, purpose))

        def repeated(shape: Any, dtype: Any = None) -> tf.Tensor:
            return tf.tile(start([shape[0], size], dtype), [1, self.heads])

        return _Linear(size * self.heads, kernel_initializer=repeated, name=purpose)


class _Linear(tf.keras.layers.Dense):
    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return super().__call__(encoding.flatten(features))
