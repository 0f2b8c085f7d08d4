"""Outputs for discrete actions that may be quantities, so that neighbours share what they learn."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.distributions import ActionLayout

FEWEST_VALUES = 16


def smooth_basis(layout: ActionLayout) -> np.ndarray | None:
    """[K, C * n]: for each component of 16 values or more, tents of 3, 5, 9, ... knots.

    The finest have a knot for about every fourth value. It is None if there is no such component.
    """
    rows = []
    for component, count in enumerate(layout.counts):
        levels = range(1, int(np.log2(count / 4)) + 1) if count >= FEWEST_VALUES else ()
        for level in levels[:5]:
            places = np.linspace(0, 2**level, count)
            tents = np.zeros((2**level + 1, *layout.in_range.shape), np.float32)
            tents[:, component, :count] = 1 - np.abs(places - np.c_[: 2**level + 1])
            rows.append(tents.clip(0).reshape(len(tents), -1))
    return np.concatenate(rows) if rows else None


class SmoothTerm(tf.Module):
    """Adds to each action's own output a curve over the actions, which starts at zero.

    The own output can still learn a jump, or actions that have no order at all.
    """

    def __init__(self, basis: np.ndarray, heads: int) -> None:
        super().__init__()
        self._basis = basis
        self._knots = tf.keras.layers.Dense(heads * len(basis), kernel_initializer="zeros")

    @property
    def built(self) -> bool:
        return self._knots.built

    def named_parts(self) -> dict[str, Any]:
        return {"knots": self._knots}

    def __call__(self, features: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
        """`own` is [N, ...], with as many entries as heads * C * n."""
        curves = tf.matmul(tf.reshape(self._knots(features), [-1, len(self._basis)]), self._basis)
        return own + tf.reshape(curves, [-1, *own.shape[1:]])
