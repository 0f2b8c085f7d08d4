"""Small networks of (observation, action), which judge a policy apart from its own networks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.tensors import Nest, reshape_outer
from tfa_ext._runtime import compilers
from tfa_ext.distributions import ActionLayout, Packed
from tfa_ext.networks import encoding
from tfa_ext.optimizers.adam import FlatAdam

_WIDTH, _RATE, _STEPS_PER_CALL, _BYTES_PER_CALL = 64, 3e-3, 50, 2**26


class Features:
    """Categories and choices one-hot; magnitudes and float actions standardised by `examples`."""

    def __init__(self, observation_spec: Nest, layout: ActionLayout, examples: Nest) -> None:
        self._specs, self._layout = tf.nest.flatten(observation_spec), layout
        observation, action = examples
        self._moments = [
            _moments(leaf) if encoding.is_magnitude(spec) else None
            for leaf, spec in zip(tf.nest.flatten(observation), self._specs)
        ]
        self._action_moments = _moments(action.reals) if layout.has_reals else None
        self.size = self(*tf.nest.map_structure(lambda x: tf.constant(x[:1]), examples)).shape[1]

    def __call__(self, observation: Nest, action: Packed) -> tf.Tensor:
        """[N, size]."""
        parts = [
            _standardized(leaf, moments) if moments else encoding.as_vector(leaf, spec)
            for leaf, spec, moments in zip(tf.nest.flatten(observation), self._specs, self._moments)
        ]
        if self._layout.has_choices:
            parts.append(encoding.flatten(tf.one_hot(action.choices, self._layout.width)))
        if self._action_moments:
            parts.append(_standardized(action.reals, self._action_moments))
        return tf.concat(parts, -1)

    def of_members(self, observation: Nest, action: Packed, outer: Any) -> tf.Tensor:
        """From [*outer, ...] to [*outer, size]."""
        flat = self(*reshape_outer((observation, action), len(outer), [-1]))
        return tf.reshape(flat, [*outer, self.size])


class Ensemble:
    """`members` networks side by side, each with two normalised ReLU layers.

    `loss` maps a batch to a scalar. `fit` starts afresh each time, but compiles only once.
    """

    width = _WIDTH

    def __init__(
        self, members: int, inputs: int, outputs: int, loss: Callable[[Any], tf.Tensor]
    ) -> None:
        sizes = [inputs, _WIDTH, _WIDTH, outputs]
        self._kernels = [tf.Variable(tf.zeros([members, *x])) for x in zip(sizes, sizes[1:])]
        self._biases = [tf.Variable(tf.zeros([members, 1, size])) for size in sizes[1:]]
        self._adam, self._loss = FlatAdam(self._kernels + self._biases), loss
        compilers.start_xla_quietly()
        self._train = tf.function(self._steps, autograph=False, jit_compile=True)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """[members, B, inputs] to [members, B, outputs]."""
        return self.hidden(features) @ self._kernels[-1] + self._biases[-1]

    def hidden(self, features: tf.Tensor) -> tf.Tensor:
        """What the last layer reads, [members, B, width]."""
        for kernel, bias in zip(self._kernels[:-1], self._biases):
            features = features @ kernel + bias
            size = tf.reduce_mean(tf.square(features), -1, keepdims=True)
            features = tf.nn.relu(features * tf.math.rsqrt(size + 1e-6))
        return features

    def fit(self, draw: Callable[[int], Any], steps: int, random: np.random.Generator) -> None:
        """`draw(n)` gives n batches, stacked. The rate of Adam falls linearly to 0."""
        for variable in (*self._adam.variables, *self._biases, self._kernels[-1]):
            variable.assign(tf.zeros_like(variable))
        for kernel, bias in zip(self._kernels[:-1], self._biases):
            for variable in (kernel, bias):
                bound = max(kernel.shape[1], 1) ** -0.5
                variable.assign(random.uniform(-bound, bound, variable.shape).astype("float32"))
        size = sum(leaf.nbytes for leaf in tf.nest.flatten(draw(1)))
        count = int(np.clip(_BYTES_PER_CALL // size, 1, _STEPS_PER_CALL))
        rates = np.linspace(_RATE, 0, -(-steps // count) * count, False, dtype=np.float32)
        for each in rates.reshape(-1, count):
            self._train(draw(count), each)

    def _steps(self, batches: Nest, rates: tf.Tensor) -> None:
        variables = self._kernels + self._biases

        def step(i: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                loss = self._loss(tf.nest.map_structure(lambda x: tf.gather(x, i), batches))
            self._adam.apply(zip(tape.gradient(loss, variables), variables), rates[i])
            return [i + 1]

        tf.while_loop(lambda i: i < rates.shape[0], step, [0], parallel_iterations=1)


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    flat = np.reshape(values, (len(values), -1)).astype(np.float64)
    return flat.mean(0).astype("float32"), np.where(flat.std(0) > 0, flat.std(0), 1).astype(
        "float32"
    )


def _standardized(values: tf.Tensor, moments: tuple[np.ndarray, np.ndarray]) -> tf.Tensor:
    flat = tf.reshape(tf.cast(values, tf.float32), [-1, len(moments[0])])
    return tf.clip_by_value((flat - moments[0]) / moments[1], -10.0, 10.0)
