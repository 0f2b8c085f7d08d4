"""The natural gradient, by conjugate gradients on Fisher-vector products."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfa_ext import schedules
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext.optimizers.base import Metrics, Optimizer, Problem, flatten, one_step, unflatten
from tfa_ext.schedules import Parameter


@configurable
class NaturalGradient(Optimizer):
    """Solves (F + damping I) x = -g, and steps along x until the predicted KL is `max_kl`.

    The step is x * sqrt(max_kl / q), with q = x'Fx / 2. If q is not positive and finite, nothing
    moves and the step counts as skipped. See Kakade (2002) and Schulman et al. (2015).
    """

    needs = frozenset({"loss", "kl", "fisher"})
    draws_rows = False

    def __init__(
        self, max_kl: Parameter = 0.01, iterations: int = 10, damping: float = 0.1
    ) -> None:
        super().__init__()
        require(iterations >= 1, f"NaturalGradient.iterations must be positive: {iterations}.")
        schedules.require_not_negative(max_kl, "NaturalGradient.max_kl")
        schedules.require_not_negative(damping, "NaturalGradient.damping")
        self._max_kl, self._iterations, self._damping = max_kl, iterations, damping

    def move(self, problem: Problem) -> Metrics:
        start, gradient = problem.read(), flatten(problem.gradients())

        def damped_product(x: tf.Tensor) -> tf.Tensor:
            return flatten(problem.fisher_product(unflatten(x, start))) + self._damping * x

        x, residual = _conjugate_gradient(damped_product, -gradient, self._iterations)
        # (F + damping I) x = -g - residual, which saves one more product.
        curvature = tf.reduce_sum(x * (-gradient - residual - self._damping * x)) / 2
        scale = tf.sqrt(schedules.value(self._max_kl) / curvature)
        is_sound = (curvature > 0) & tf.math.is_finite(scale * tf.reduce_sum(x))
        problem.place(start, unflatten(x, start), tf.where(is_sound, scale, 0.0))
        return one_step(is_sound, tf.norm(gradient))


def _conjugate_gradient(
    product: Callable[[tf.Tensor], tf.Tensor], target: tf.Tensor, iterations: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns x with product(x) near `target`, and the residual. Stops where curvature ends."""
    tolerance = 1e-10 * tf.reduce_sum(target**2)

    def improve(x: Any, residual: Any, direction: Any, squared: Any) -> tuple[Any, ...]:
        image = product(direction)
        bend = tf.reduce_sum(direction * image)
        length = tf.where(bend > 0, squared / bend, 0.0)
        residual = residual - length * image
        remaining = tf.where(bend > 0, tf.reduce_sum(residual**2), 0.0)
        turned = residual + direction * remaining / squared
        return x + length * direction, residual, turned, remaining

    first = (tf.zeros_like(target), target, target, tf.reduce_sum(target**2))
    x, residual, _, _ = tf.while_loop(
        lambda *state: state[-1] > tolerance, improve, first, maximum_iterations=iterations
    )
    return x, residual
