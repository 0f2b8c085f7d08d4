"""The distribution of a whole action: independent discrete and real components."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfa_ext._core import seeding
from tfa_ext._core.tensors import Nest, dimensions
from tfa_ext.distributions.layout import ActionLayout, Packed

_UNIT_TEMPERATURE = Packed(1.0, 1.0)


class ActionDistribution(NamedTuple):
    """A `Categorical` over the choices and one of the real families; a missing part is ().

    `log_prob`, `entropy` and `kl` are sums over all components.
    """

    choices: Any = ()
    reals: Any = ()

    def mode(self) -> Packed:
        return self.each(lambda part: part.mode())

    def sample(self, seed: tf.Tensor, temperature: Packed = _UNIT_TEMPERATURE) -> Packed:
        seeds = Packed(seeding.fold(seed, 0), seeding.fold(seed, 1))
        return self.each(lambda part, *args: part.sample(*args), seeds, temperature)

    def to_action(self, sample: Packed) -> Packed:
        return sample._replace(reals=self.reals.to_action(sample.reals)) if self.reals else sample

    def to_sample(self, action: Packed) -> Packed:
        return action._replace(reals=self.reals.to_sample(action.reals)) if self.reals else action

    def log_prob(self, sample: Packed) -> tf.Tensor:
        return _total(self.each(lambda part, x: part.log_prob(x), sample))

    def entropy(self) -> tf.Tensor:
        return _total(self.each(lambda part: part.entropy()))

    def kl(self, other: "ActionDistribution") -> tf.Tensor:
        """KL(self || other)."""
        return _total(self.each(lambda part, theirs: part.kl(theirs), other))

    def each(self, function: Callable[..., Any], *others: Any) -> Packed:
        """Applies `function` to each part that exists, with the matching part of `others`."""
        return Packed(*(function(*parts) if parts[0] else () for parts in zip(self, *others)))

    def to_tfp(self, layout: ActionLayout) -> Nest:
        """Stock TFP distributions in the structure of the action spec, one value per component."""
        specs = tf.nest.flatten(layout.spec)
        logits = layout.split(Packed(choices=self.choices and self.choices.logits), axis=-2)
        reals = [layout.split(Packed(reals=tensor)) for tensor in tf.nest.flatten(self.reals)]
        leaves = []
        for i, spec in enumerate(specs):
            if spec.dtype.is_floating:
                parts = [tf.reshape(p[i], [*dimensions(p[i])[:-1], *spec.shape]) for p in reals]
                parts = [tf.cast(part, spec.dtype) for part in parts]
                leaves.append(tf.nest.pack_sequence_as(self.reals, parts).to_tfp())
            else:
                shape = [*dimensions(logits[i])[:-2], *spec.shape, layout.width]
                leaves.append(discrete_tfp(spec, tf.reshape(logits[i], shape)))
        return tf.nest.pack_sequence_as(layout.spec, leaves)


def discrete_tfp(spec: tf.TensorSpec, logits: tf.Tensor) -> tfp.distributions.Distribution:
    """A stock distribution over the values of `spec`, from logits [..., *spec.shape, n]."""
    if spec.dtype == tf.bool:
        return tfp.distributions.Bernoulli(logits=logits[..., 1] - logits[..., 0], dtype=tf.bool)
    if not spec.minimum.any():
        return tfp.distributions.Categorical(logits, dtype=spec.dtype)
    # Components may start at different values, so each gets its own place in one common range.
    width, lowest = logits.shape[-1], np.broadcast_to(spec.minimum, spec.shape)
    outcomes = np.arange(lowest.min(), lowest.max() + width)
    columns = outcomes - lowest[..., np.newaxis]
    if outcomes.size > width:
        places = columns[..., np.newaxis] == np.arange(width)
        logits = tf.reduce_max(tf.where(places, logits[..., tf.newaxis, :], -np.inf), -1)
    return tfp.distributions.FiniteDiscrete(tf.constant(outcomes, spec.dtype), logits=logits)


def _total(per_component: Packed) -> tf.Tensor:
    return tf.add_n([tf.reduce_sum(part, -1) for part in tf.nest.flatten(per_component)])
