"""What moves the Lagrange multipliers of a `ConstrainedUtility`, where no `Trainer` does."""

from typing import Any

import tensorflow as tf

from tfa_ext._core.tensors import Nest
from tfa_ext.estimators import Estimates, Estimator
from tfa_ext.networks.outputs import Outputs
from tfa_ext.objectives.base import Objective
from tfa_ext.scalarizers.constrained import HIGHEST, LOWEST


class Slack(Objective):
    """log(multiplier) * the step's share of the limit's slack. Only the multipliers get gradients.

    Over an episode, the shares add up to its undiscounted slack. On-policy they come from the
    rewards, and so are the exploring policy's. A replay's rewards are of earlier policies, so there
    V(s) - discount * V(s') of the `estimator`'s bootstrap stands in, with no V(s') at a true end.
    """

    needs, needs_returns, needs_sequences = "multipliers", False, True

    def __init__(self, estimator: Estimator) -> None:
        super().__init__()
        self._estimator = estimator

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        utility = outputs.network()
        if utility.is_calibrated:
            return tf.reduce_sum(0 * utility.raw) * estimates.weights
        is_first = tf.cast(outputs.batch.steps.is_first, tf.float32)[..., tf.newaxis]
        slack = utility.signals(self._rewards(outputs))[..., 1:] - is_first * utility.offsets
        slack = tf.stop_gradient(slack / utility.sizes()[1:])
        mean = tf.reduce_sum(slack * estimates.weights[..., tf.newaxis], [0, 1])
        is_spent = tf.where(mean > 0, utility.raw <= LOWEST, utility.raw >= HIGHEST)
        return tf.reduce_sum(utility.raw * tf.where(is_spent, 0.0, slack), -1)

    def _rewards(self, outputs: Outputs) -> Any:
        estimator, batch = self._estimator, outputs.batch
        if not (estimator.window and estimator.bootstrap):
            return outputs.scalarizer.to_heads(batch.reward)
        values = estimator.bootstrap.evaluate(outputs.with_final_row()) * estimator.reward_scale()
        return values[:, :-1] - estimator.gamma() * batch.discount[..., tf.newaxis] * values[:, 1:]
