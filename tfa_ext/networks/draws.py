"""A Q network under many dropout masks: all of them if they are few, and else a sample."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext import schedules
from tfa_ext._core import seeding
from tfa_ext._core.tensors import Nest, dimensions, reshape_outer
from tfa_ext.distributions import Categorical
from tfa_ext.networks import dropout
from tfa_ext.networks.base import Network
from tfa_ext.networks.steps import Steps


class Draws:
    """A *draw* is uniform noise for each dropout layer, by its number. Units under the rate drop.

    Args:
      count: the most masks to evaluate for one step.
      rate: replaces the layers' own.
      per_arm: all arms of a step share a mask, so that a draw is one function of an arm's features.

    Attributes:
      specs: of one step's draw.
      is_exact: whether there are at most `count` masks, so that all are evaluated.
    """

    def __init__(
        self, network: Network, spec: Nest, count: int, rate: Any = None, per_arm: bool = False
    ) -> None:
        self._network, self._count, self._rate = network, count, rate
        self.specs, self._copies = dict[str, tf.TensorSpec](), dict[str, int]()

        def measure(index: int, inputs: tf.Tensor) -> tf.Tensor:
            rows, *shape = inputs.shape  # Of two steps, each of which may have become many rows.
            shape = shape[-1:] if per_arm else shape if rows == 2 else [rows // 2, *shape]
            self.specs[str(index)] = tf.TensorSpec(shape)
            self._copies[str(index)] = inputs.shape.num_elements() // (2 * math.prod(shape))
            return tf.ones_like(inputs)

        network(*network.example(spec), noise=measure, rate=0.0)
        self._sizes = {key: spec.shape.num_elements() for key, spec in self.specs.items()}
        self.is_exact = sum(self._sizes.values()) <= math.log2(count)

    def fresh(self, rows: Any, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        return {
            key: seeding.uniform([rows, *spec.shape], seeding.fold(seed, int(key)))
            for key, spec in self.specs.items()
        }

    def noise(self, draw: Mapping[str, tf.Tensor]) -> dropout.Noise:
        def for_layer(index: int, inputs: tf.Tensor) -> tf.Tensor:
            values, copies = draw[str(index)], self._copies[str(index)]
            if copies > 1:
                values = tf.tile(values[:, tf.newaxis], [1, copies, 1])
            is_shaped = copies == 1 and values.shape.rank == inputs.shape.rank
            return values if is_shaped else tf.reshape(values, dimensions(inputs))

        return for_layer

    def q_values(self, steps: Steps, state: Nest, seed: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """Q under each of K masks, [K, B, C, n], allowed or not, and their probabilities, [K]."""
        rows = dimensions(steps.is_first)[0]
        if self.is_exact:
            draw, probabilities = self._listed(rows)
        else:
            probabilities = np.full(self._count, 1 / self._count, np.float32)
            draw = self.fresh(self._count * rows, seed)
        copies, memory = tf.nest.map_structure(
            lambda x: tf.tile(x, [probabilities.shape[0]] + [1] * (x.shape.rank - 1)),
            (steps._replace(mask=()), state),
        )
        prediction, _ = self._network(copies, memory, noise=self.noise(draw), rate=self._rate)
        q = reshape_outer(prediction.distribution.choices.logits, 1, [probabilities.shape[0], rows])
        return q, probabilities

    def statistics(self, steps: Steps, state: Nest, seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return mean_and_spread(*self.q_values(steps, state, seed), steps.mask)

    def _listed(self, rows: Any) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        kept = np.array(list(itertools.product((0, 1), repeat=sum(self._sizes.values()))), "f4")
        parts = np.split(kept, np.cumsum(list(self._sizes.values()))[:-1], 1)
        draw, probabilities = {}, tf.ones(len(kept))
        for (key, spec), part in zip(self.specs.items(), parts):
            own = self._network.dropout_layers[int(key)].rate
            rate = tf.cast(schedules.value(own if self._rate is None else self._rate), tf.float32)
            probabilities *= (1 - rate) ** part.sum(1) * rate ** (1 - part).sum(1)
            draw[key] = tf.reshape(tf.tile(part, [1, rows]), [-1, *spec.shape])
        return draw, probabilities


def mean_and_spread(q: tf.Tensor, probabilities: Any, mask: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean and standard deviation, each [B, C, n], of K weighted tables [K, B, C, n].

    Data fixes only the mean of Q over an action's C components. So the deviation is that of the
    whole action's Q, with the other components at their best allowed values.
    """
    shares = tf.reshape(probabilities, [-1, 1, 1, 1])
    mean = tf.reduce_sum(shares * q, 0)
    errors = q - mean
    if q.shape[2] > 1:
        is_best = tf.one_hot(Categorical.masked(mean, mask).mode(), q.shape[3])
        of_best = tf.reduce_sum(errors * is_best, 3, keepdims=True)
        errors = (errors - of_best + tf.reduce_sum(of_best, 2, keepdims=True)) / q.shape[2]
    return mean, tf.sqrt(tf.reduce_sum(shares * tf.square(errors), 0))
