"""Wrappers that shorten, undo or prevent another optimizer's step.

They correct the variables only: inner state such as momentum keeps what the full step gave it.
"""

import math
from typing import Any, Literal

import tensorflow as tf

from tfa_ext import schedules
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext.optimizers.base import Metrics, Problem, dot
from tfa_ext.optimizers.loops import Wrapper
from tfa_ext.schedules import Parameter


@configurable
class ClipStep(Wrapper):
    """Limits the step, not the gradient: by its joint norm, each variable's norm, or each entry."""

    def __init__(
        self,
        optimizer: Any,
        threshold: Parameter,
        mode: Literal["global_norm", "norm", "value"] = "global_norm",
    ) -> None:
        super().__init__(optimizer)
        schedules.require_not_negative(threshold, "ClipStep.threshold")
        self._threshold, self._mode = threshold, mode

    def move(self, problem: Problem) -> Metrics:
        start = problem.read()
        metrics = self.inner.move(problem)
        deltas = [tf.cast(delta, tf.float32) for delta in problem.moved_since(start)]
        limit = schedules.value(self._threshold)
        if self._mode == "global_norm":
            deltas, _ = tf.clip_by_global_norm(deltas, limit)
        elif self._mode == "norm":
            deltas = [tf.clip_by_norm(delta, limit) for delta in deltas]
        else:
            deltas = [tf.clip_by_value(delta, -limit, limit) for delta in deltas]
        problem.place(start, [tf.cast(d, x.dtype) for d, x in zip(deltas, start)], 1.0)
        return metrics


@configurable
class LineSearch(Wrapper):
    """Shrinks the step by `factor`, at most `iterations` times, and keeps the best scale.

    The search ends at the first scale that is no better than an acceptable one before it. With
    `max_kl`, a scale is acceptable only if it lowers the loss within that KL divergence of the
    update's start; if none is, the step is undone and counted as skipped.
    """

    def __init__(
        self,
        optimizer: Any,
        iterations: int = 10,
        factor: float = 0.8,
        max_kl: Parameter | None = None,
    ) -> None:
        super().__init__(optimizer, ["loss"] if max_kl is None else ["loss", "kl"])
        require(0 < factor < 1, f"LineSearch.factor must be between 0 and 1, not {factor}.")
        schedules.require_not_negative(iterations, "LineSearch.iterations")
        schedules.require_not_negative(max_kl, "LineSearch.max_kl")
        self._iterations, self._factor, self._max_kl = iterations, factor, max_kl

    def move(self, problem: Problem) -> Metrics:
        start = problem.read()
        to_beat = tf.constant(math.inf) if self._max_kl is None else problem.loss()
        metrics = self.inner.move(problem)
        deltas = problem.moved_since(start)

        def attempt(scale: Any, best: Any, lowest: Any, _: Any) -> tuple[Any, ...]:
            problem.place(start, deltas, scale)
            loss = problem.loss()
            is_better = loss < lowest
            if self._max_kl is not None:
                is_better &= problem.kl() <= schedules.value(self._max_kl)
            kept = tf.where(is_better, scale, best), tf.where(is_better, loss, lowest)
            return scale * self._factor, *kept, is_better | (best <= 0)

        has_moved = dot(deltas, deltas) > 0
        _, best, _, _ = tf.while_loop(
            lambda *state: state[-1],
            attempt,
            (tf.constant(1.0), tf.constant(0.0), to_beat, has_moved),
            maximum_iterations=self._iterations + 1,
        )
        problem.place(start, deltas, best)
        return metrics.plus(Metrics(skipped=tf.cast(has_moved & (best <= 0), tf.float32)))


@configurable
class DoubleCheck(Wrapper):
    """Undoes the step unless the loss fell, and then counts it as skipped."""

    def __init__(self, optimizer: Any) -> None:
        super().__init__(optimizer, ["loss"])

    def move(self, problem: Problem) -> Metrics:
        start, before = problem.read(), problem.loss()
        metrics = self.inner.move(problem)
        fell = problem.loss() < before
        problem.write([tf.where(fell, new, old) for new, old in zip(problem.read(), start)])
        return metrics.plus(Metrics(skipped=tf.cast(~fell, tf.float32)))


@configurable
class KlStop(Wrapper):
    """Once the KL from the update's start passes `max_kl`, takes no step and ends outer loops.

    Put it inside them: `Minibatches(KlStop(Gradient(), 0.02), epochs=10)`.
    """

    def __init__(self, optimizer: Any, max_kl: Parameter) -> None:
        super().__init__(optimizer, ["kl"])
        schedules.require_not_negative(max_kl, "KlStop.max_kl")
        self._max_kl = max_kl

    def move(self, problem: Problem) -> Metrics:
        return tf.cond(
            problem.kl() <= schedules.value(self._max_kl),
            lambda: self.inner.move(problem).as_tensors(),
            Metrics(halted=1.0).as_tensors,
        )
