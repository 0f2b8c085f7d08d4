"""What a `WorldModel` learns from real windows: the terms of PlaNet's evidence lower bound.

The loss of a step is that of the row which it leads to, so an episode's final observation and its
last reward count. An episode's first step also answers for its own row. See Hafner et al. (2019).
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest, dimensions, reshape_outer
from tfa_ext.distributions import Packed
from tfa_ext.estimators import Estimates
from tfa_ext.networks.dynamics import LATENT
from tfa_ext.networks.outputs import Outputs
from tfa_ext.objectives.base import Objective

_MEASURED_STEPS = (1, 5, 15)


class _OfWorldModel(Objective):
    needs = "posterior"
    needs_returns = False
    needs_sequences = True
    needs_final_observations = True


@configurable
class ObservationPrediction(_OfWorldModel):
    """-log p(observation, mask | latent), summed over their entries.

    It logs `observation_error/K` and `reward_error/K` for K of 1, 5 and 15: the root mean square
    errors after imagining that many of the recorded actions, within an episode and a window.
    """

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        model, whole = outputs.network(), outputs.with_final_row()
        steps, latent = whole.batch.steps, reshape_outer(whole.extra(LATENT), 2, [-1])
        targets = model.decoder.targets(model.task_part(steps.observation), rank=2)
        loss = model.decoder.loss(latent, targets)
        if tf.is_tensor(steps.mask):
            allowed = tf.cast(reshape_outer(steps.mask, 2, [-1]), tf.float32)
            logits = model.outcome(latent).mask_logits
            loss += tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(allowed, logits), [1, 2])
        return _by_step(tf.reshape(loss, dimensions(steps.is_first)), outputs)

    def metrics(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> dict[str, Any]:
        depths = [depth for depth in _MEASURED_STEPS if depth <= estimates.weights.shape[1]]
        squares, counts = _open_loop_errors(outputs, estimates.weights, depths[-1])
        errors = tf.where(
            counts[:, tf.newaxis] > 0, tf.sqrt(squares / counts[:, tf.newaxis]), np.nan
        )
        return {
            f"{name}_error/{depth}": errors[depth - 1, i]
            for depth in depths
            for i, name in enumerate(("observation", "reward"))
        }


@configurable
class RewardPrediction(_OfWorldModel):
    """Half the squared error of the reward, in units of its running root mean square.

    The parts of a vector reward each have their own unit, and their losses are summed.
    """

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        error = _outcomes(outputs).reward - outputs.batch.reward / outputs.network().reward_scale()
        return tf.reduce_sum(tf.square(error), -1) / 2


@configurable
class EndPrediction(_OfWorldModel):
    """The cross-entropy to the step's discount, which is 0 at a true end, not at a time limit."""

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        logits = _outcomes(outputs).discount_logit
        return tf.nn.sigmoid_cross_entropy_with_logits(outputs.batch.discount, logits)


@configurable
class LatentKl(_OfWorldModel):
    """KL(sg q || p) + posterior_weight * max(free_nats, KL(q || sg p)), where sg stops gradients.

    So the prior p learns to predict the posterior q, which is only lightly drawn towards it
    (Hafner et al., 2023). With a weight of 1 and no free nats, gradients are those of KL(q || p).
    """

    def __init__(self, posterior_weight: float = 0.1, free_nats: float = 1.0) -> None:
        super().__init__()
        require(min(posterior_weight, free_nats) >= 0, "LatentKl's options cannot be negative.")
        self._posterior_weight, self._free_nats = posterior_weight, free_nats

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        q, p = map(outputs.with_final_row().extra, ("posterior", "prior"))
        fixed_q, fixed_p = tf.nest.map_structure(tf.stop_gradient, (q, p))
        drawing = tf.maximum(tf.reduce_sum(q.kl(fixed_p), -1), self._free_nats)
        loss = tf.reduce_sum(fixed_q.kl(p), -1) + self._posterior_weight * drawing
        return _by_step(loss, outputs)


def _by_step(by_row: tf.Tensor, outputs: Outputs) -> tf.Tensor:
    """[B, T + 1] -> [B, T]."""
    return by_row[:, 1:] + tf.where(outputs.batch.steps.is_first, by_row[:, :-1], 0.0)


def _outcomes(outputs: Outputs) -> Any:
    """What the model makes of each step, once it has seen where that led, [B, T, ...]."""
    latent = outputs.with_final_row().extra(LATENT)[:, 1:]
    outcome = outputs.network().outcome(reshape_outer(latent, 2, [-1]))
    return reshape_outer(outcome, 1, dimensions(latent)[:2])


def _open_loop_errors(outputs: Outputs, weights: tf.Tensor, depth: int) -> tuple[Any, Any]:
    """Imagines on from every step. For each depth: sums of both squared errors, and their count."""
    model, batch, length = outputs.network(), outputs.batch, weights.shape[1]
    seen = model.decoder.targets(model.task_part(batch.next_steps.observation), rank=2)
    seen = reshape_outer(tf.concat(seen, -1), 1, dimensions(weights))

    def advance(carried: tuple[Any, ...], ahead: tf.Tensor) -> tuple[Any, ...]:
        def later(series: tf.Tensor) -> tf.Tensor:
            return reshape_outer(tf.roll(series, -ahead, 1), 2, [-1])

        latent, valid = carried[:2]
        in_window = tf.cast(tf.range(length) >= ahead, tf.float32)
        valid *= later(weights * in_window)
        action: Packed = tf.nest.map_structure(later, batch.steps.action)
        step = model.imagine(latent, action)
        expected = tf.concat(model.decoder.means(step.latent), -1)
        errors = expected - later(seen), step.reward - later(batch.reward)
        sums = [tf.reduce_sum(tf.reduce_mean(tf.square(x), -1) * valid) for x in errors]
        return step.latent, valid, tf.stack(sums), tf.reduce_sum(valid)

    latent = reshape_outer(outputs.with_final_row().extra(LATENT)[:, :-1], 2, [-1])
    start = latent, tf.reshape(weights, [-1]), tf.zeros([2]), tf.zeros([])
    return tf.scan(advance, tf.range(depth), start)[2:]
