"""The unit in which an agent learns its values, so that the rewards' own does not matter."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.networks.preprocessing import RunningMoments

_LARGEST_SHARE = 0.1


class ReturnScale(RunningMoments):
    """The root mean square of the returns so far, for each objective.

    It is at least a tenth of the largest return, or a first reward that comes late would be
    enormous. SimbaV2 (Lee et al., 2025) has such a bound. Until there is a reward, it is 1.

    With a `tolerance` above 1, the first estimate stands, and moves only to stay within that factor
    of the later ones. A target network lags, so a drifting unit would act as another discount.
    """

    def __init__(self, is_scaled: np.ndarray, return_size: float, tolerance: float) -> None:
        super().__init__([count := len(is_scaled)])
        self._is_scaled, self._return_size, self._tolerance = is_scaled, return_size, tolerance
        self._largest: Any = ()
        self._held: Any = ()
        if not self._is_absolute:
            self._largest = tf.Variable(tf.zeros([count]), trainable=False, name="largest")
            if tolerance > 1:
                self._held = tf.Variable(tf.ones([count]), trainable=False, name="held")

    def named_parts(self) -> dict[str, Any]:
        return {**super().named_parts(), "largest": self._largest, "held": self._held}

    def update(self, values: tf.Tensor, weights: tf.Tensor) -> None:
        super().update(values, weights)
        if self._is_absolute:
            return
        slack = tf.where(self._largest > 0, self._tolerance, 1.0)
        largest = tf.reduce_max(tf.abs(values) * weights[:, tf.newaxis], 0)
        self._largest.assign(tf.maximum(self._largest, largest))
        if self._tolerance > 1:
            size = self._estimate()
            self._held.assign(tf.clip_by_value(self._held, size / slack, size * slack))

    def __call__(self) -> tf.Tensor:
        """What each objective's rewards are divided by."""
        return tf.where(self._is_scaled, self.size() / self._return_size, 1.0)

    def size(self) -> tf.Tensor:
        if self._is_absolute:
            return self.root_mean_square()
        return self._held if self._tolerance > 1 else self._estimate()

    def _estimate(self) -> tf.Tensor:
        size = tf.maximum(self.root_mean_square(), _LARGEST_SHARE * self._largest)
        return tf.where(self._largest > 0, size, 1.0)
