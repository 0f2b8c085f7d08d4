"""What moves the Lagrange multipliers of a `ConstrainedUtility`."""

from typing import Any

import tensorflow as tf

from tfa_ext._core.tensors import Nest
from tfa_ext.estimators import Estimates
from tfa_ext.networks.outputs import Outputs
from tfa_ext.objectives.base import Objective


class Slack(Objective):
    """raw multiplier * slack of the return, at the first step of each episode."""

    needs = "multipliers"

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        constraints = outputs.network()
        slack = constraints.slack(estimates.unscaled)
        # A multiplier that is as good as 0 stays put, so that it can come back at once.
        slack = tf.where((constraints.raw < -6) & (slack > 0), 0.0, slack)
        return tf.where(
            outputs.batch.steps.is_first, tf.reduce_sum(constraints.raw * slack, -1), 0.0
        )

    def metrics(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> dict[str, Any]:
        return {str(i): x for i, x in enumerate(tf.unstack(outputs.network().multipliers()))}
