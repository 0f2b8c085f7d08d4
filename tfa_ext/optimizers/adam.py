"""The default optimizer."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext.optimizers.base import constrained, flatten, unflatten


class FlatAdam(tf.Module):
    """TensorFlow's Adam op on all weights as one vector (Kingma and Ba, 2015).

    Keras keeps two variables for each weight and five more. Every variable adds some microseconds
    to a compiled call, which for a small network is most of an update.
    """

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        super().__init__()
        size = sum(variable.shape.num_elements() for variable in variables)
        self._count = tf.Variable(0, trainable=False, dtype=tf.int64)
        self._mean, self._square, self._step = (
            tf.Variable(tf.zeros([size]), trainable=False) for _ in range(3)
        )

    def named_parts(self) -> dict[str, Any]:
        return {
            "count": self._count,
            "mean": self._mean,
            "square": self._square,
            "step": self._step,
        }

    def apply(self, pairs: Iterable[tuple[tf.Tensor, tf.Variable]], learning_rate: Any) -> None:
        gradients, variables = map(list, zip(*pairs))
        count = tf.cast(self._count.assign_add(1), tf.float32)
        self._step.assign(tf.zeros(self._step.shape), read_value=False)
        state = self._step, self._mean, self._square
        for step, mean, square in zip(*(getattr(x, "values", [x]) for x in state)):  # Each mirror.
            tf.raw_ops.ResourceApplyAdam(
                var=step.handle,
                m=mean.handle,
                v=square.handle,
                beta1_power=0.9**count,
                beta2_power=0.999**count,
                lr=learning_rate,
                beta1=0.9,
                beta2=0.999,
                epsilon=1e-5,
                grad=flatten(gradients),
            )
        for variable, step in zip(variables, unflatten(self._step, variables)):
            if variable.constraint:
                variable.assign(constrained(variable, variable + step), read_value=False)
            else:
                variable.assign_add(step, read_value=False)
