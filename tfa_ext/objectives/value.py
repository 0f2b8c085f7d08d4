"""Regression on returns, and weight decay."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.evidence import Evidence
from tfa_ext._core.tensors import Nest, unique, weighted_mean
from tfa_ext.estimators import Estimates
from tfa_ext.networks.outputs import Outputs, require_network
from tfa_ext.objectives.base import Objective


class Regression(Objective):
    """d^2 / 2 for the error d, or beyond |d| = `huber`, huber * (|d| - huber / 2).

    The target is always the return, never the advantage. Losses are averaged over value heads.
    """

    def __init__(self, huber: float | None = None) -> None:
        super().__init__()
        require(huber is None or huber > 0, f"huber must be positive or None, not {huber}.")
        self._huber = huber

    def prediction(self, outputs: Outputs) -> tf.Tensor:
        raise NotImplementedError

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        error = self.prediction(outputs) - estimates.returns
        if self._huber is None:
            return outputs.average(tf.square(error)) / 2
        near = tf.minimum(tf.abs(error), self._huber)
        return outputs.average(near * (tf.abs(error) - near / 2))

    def errors(self, outputs: Outputs, estimates: Estimates) -> tf.Tensor:
        return outputs.average(tf.abs(self.prediction(outputs) - estimates.returns))

    def metrics(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> dict[str, Any]:
        def variance(values: tf.Tensor) -> tf.Tensor:
            values = outputs.average(values)
            centered = values - weighted_mean(values, estimates.weights)
            return weighted_mean(tf.square(centered), estimates.weights)

        left, whole = variance(estimates.returns - self.prediction(outputs)), variance(estimates[0])
        return {"explained_variance": tf.math.divide_no_nan(whole - left, whole)}

    def causes(self, evidence: Evidence) -> Iterable[str]:
        shares = evidence.column(f"{evidence.stage}/explained_variance")
        if (
            shares.size
            and len(set(evidence.column("episode_return"))) != 1
            and np.median(shares[len(shares) // 2 :]) < 0.03
        ):
            yield (
                "The critic explains next to nothing of the returns, so the observation may lack "
                "what decides them. Add that, or try memory: ppo_lstm.gin or Preprocessing.frames. "
                f"If the observation is complete, try {evidence.lower_rate}."
            )


@configurable
class StateValue(Regression):
    """Fits V(s) to the return, with a squared loss or, given `huber`, a Huber loss."""

    needs = "value"

    def __init__(self, huber: float | None = None) -> None:
        super().__init__(huber)

    def prediction(self, outputs: Outputs) -> tf.Tensor:
        return outputs.value()


@configurable
class ActionValue(Regression):
    """Fits Q(s, a) to the return. Any dropout is on, with a fresh draw for each sample."""

    needs = "action_value"

    def __init__(self, huber: float | None = None) -> None:
        super().__init__(huber)

    def prediction(self, outputs: Outputs) -> tf.Tensor:
        return outputs.action_value()


@configurable
class QuantileValue(ActionValue):
    """Fits the quantiles q_i of a `QuantileQNetwork` to the returns G_j, one for each head.

    The loss is the mean over i and j of 2 |level_i - [G_j < q_i]| * rho(G_j - q_i). rho(d) is |d|,
    whose minimum is at the true quantiles. With `huber` it is the Huber loss over `huber`, which
    is smoother, and draws quantiles that are closer than `huber` together (Dabney et al., 2018).
    """

    def __init__(self, huber: float | None = None) -> None:
        super().__init__(huber)

    def check(self, networks: Mapping[str, Any], subject: str) -> None:
        require_network(networks, subject, "quantiles", self)

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        errors = estimates.returns[..., tf.newaxis, :] - self.prediction(outputs)[..., tf.newaxis]
        levels, sizes = outputs.network().heads.levels[:, tf.newaxis], tf.abs(errors)
        if self._huber is not None:
            near = tf.minimum(sizes, self._huber)
            sizes = near * (sizes - near / 2) / self._huber
        return 2 * tf.reduce_mean(tf.where(errors < 0, 1 - levels, levels) * sizes, [-2, -1])

    def errors(self, outputs: Outputs, estimates: Estimates) -> tf.Tensor:
        """That of the mean, as noise that no one can predict is no reason to replay a step."""
        return tf.abs(outputs.average(self.prediction(outputs) - estimates.returns))


@configurable
class L2(Objective):
    """The sum of squares of the trunk weights that its stage trains. Heads are exempt."""

    needs_returns = False
    is_regularizer = True

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        trunks = [getattr(outputs.network(name), "trunk", None) for name in outputs.trained]
        weights = unique([w for trunk in trunks if trunk for w in trunk.trainable_variables])
        squares = [tf.reduce_sum(tf.square(tf.cast(w, tf.float32))) for w in weights]
        return sum(squares) * tf.ones_like(estimates.weights)


class ModelLosses(Objective):
    """What the Keras layers of a stage's networks add by regularizers and `add_loss`."""

    needs_returns = False
    is_regularizer = True

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        return outputs.model_losses() * tf.ones_like(estimates.weights)
