"""Predicts any nest of observations from a world model's latent state."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext._core.tensors import Nest, reshape_outer
from tfa_ext.networks import encoding

_NOISE_PACE = 10.0  # Adam moves a weight by about its rate, which is too slow for a log deviation.


class Decoder(tf.Module):
    """Categories get a softmax. All else gets a normal, whose deviation is learned.

    Each leaf of the observation is a vector here, as `encoding.as_vector` makes it: [N, size].
    The pixels of an image share one deviation.

    Args:
      layers: gives the dense layers that lead to an output of the given size.
      least_noise: the floor of the deviations.
    """

    def __init__(
        self, spec: Nest, layers: Callable[[int], Sequence[Any]], least_noise: float
    ) -> None:
        super().__init__()
        self.specs, self._least_noise = tuple(tf.nest.flatten(spec)), least_noise
        self._counts = tuple(map(encoding.category_count, self.specs))
        self._sizes = [x.shape.num_elements() * (n or 1) for x, n in zip(self.specs, self._counts)]
        self._layers = list(layers(sum(self._sizes)))
        self._noise = {
            str(i): tf.Variable(tf.zeros([1 if encoding.image_axes(leaf) else size]), name="noise")
            for i, (leaf, size) in enumerate(zip(self.specs, self._sizes))
            if not self._counts[i]
        }

    def named_parts(self) -> dict[str, Any]:
        return {"dense": self._layers, "noise": self._noise}

    def targets(self, observation: Nest, rank: int = 1) -> list[tf.Tensor]:
        """The leaves as vectors. The first `rank` axes become one."""
        leaves = reshape_outer(tf.nest.flatten(observation), rank, [-1])
        return [encoding.as_vector(leaf, spec) for leaf, spec in zip(leaves, self.specs)]

    def means(self, latent: tf.Tensor) -> list[tf.Tensor]:
        """What `targets` is expected to give."""
        return [
            tf.exp(self._log_probabilities(output, count)) if count else output
            for output, count in zip(self._outputs(latent), self._counts)
        ]

    def loss(self, latent: tf.Tensor, targets: Sequence[tf.Tensor]) -> tf.Tensor:
        """[N]: -log p(observation | latent), summed over all entries, less a constant."""
        losses = []
        for i, (output, target) in enumerate(zip(self._outputs(latent), targets)):
            if count := self._counts[i]:
                losses.append(-target * self._log_probabilities(output, count))
                continue
            noise = self._least_noise + tf.exp(_NOISE_PACE * self._noise[str(i)])
            misses = tf.square((output - target) / noise) / 2
            losses.append(misses + tf.math.log(noise / self._least_noise))
        return tf.add_n([tf.reduce_sum(loss, -1) for loss in losses])

    def _outputs(self, latent: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(through(self._layers, latent), list(self._sizes), -1)

    def _log_probabilities(self, logits: tf.Tensor, count: int) -> tf.Tensor:
        by_entry = tf.nn.log_softmax(tf.reshape(logits, [-1, count]))
        return tf.reshape(by_entry, [-1, logits.shape[-1]])


def through(layers: Sequence[Any], features: tf.Tensor) -> tf.Tensor:
    for layer in layers:
        features = layer(features)
    return features
