"""Wrappers that run another optimizer several times, or on part of the batch."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext import schedules
from tfa_ext._core import seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.limits import require_within
from tfa_ext.optimizers.base import Metrics, Optimizer, Problem
from tfa_ext.optimizers.direct import as_optimizer
from tfa_ext.schedules import Count, Parameter

_MOST_UNROLLED = 4096


class Wrapper(Optimizer):
    """An optimizer around another, which may be a bare Keras optimizer."""

    def __init__(self, optimizer: Any, also_needs: Sequence[str] = ()) -> None:
        super().__init__()
        self.inner = as_optimizer(optimizer)
        self.needs = self.inner.needs | frozenset(also_needs)
        self.draws_rows = self.inner.draws_rows

    def build(self, variables: Sequence[tf.Variable]) -> None:
        self.inner.build(variables)

    def named_parts(self) -> dict[str, Any]:
        return {"": self.inner}


@configurable
class MultiStep(Wrapper):
    """Takes `steps` inner steps on the same batch. Unrolling changes no result."""

    def __init__(self, optimizer: Any, steps: Count, unroll: bool = False) -> None:
        super().__init__(optimizer)
        require(callable(steps) or steps >= 1, f"MultiStep.steps must be positive, not {steps}.")
        require(not (unroll and callable(steps)), "unroll needs a fixed number of steps.")
        if unroll and not callable(steps):
            require_within("An unrolled MultiStep's steps", steps, 1, _MOST_UNROLLED)
        self._steps, self._unroll = steps, unroll

    def move(self, problem: Problem) -> Metrics:
        def once(i: Any) -> Metrics:
            return self.inner.move(problem.reseeded(i))

        steps = schedules.count(self._steps)
        if not self._unroll:
            return _repeat(once, steps)
        total = Metrics()
        for i in range(steps):
            total = _unless_halted(total, once, i)
        return total


@configurable
class Minibatches(Wrapper):
    """For each of `epochs`, shuffles the rows into `count` equal minibatches and steps on each.

    If `count` does not divide the rows, a few are used twice. The rows of a recurrent agent are
    whole sequences, and a batch with fewer rows than `count` goes one row at a time.
    """

    def __init__(self, optimizer: Any, epochs: Count = 1, count: int = 4) -> None:
        super().__init__(optimizer)
        require(callable(epochs) or epochs >= 1, f"epochs must be at least 1, not {epochs}.")
        require(count >= 1, f"The number of minibatches must be at least 1, not {count}.")
        self._epochs, self._count = epochs, count
        self.draws_rows |= count > 1

    def move(self, problem: Problem) -> Metrics:
        size, epochs = problem.size, schedules.count(self._epochs)
        if self._count == 1:
            return _repeat(lambda i: self.inner.move(problem.reseeded(i)), epochs)
        count = min(self._count, size) if isinstance(size, int) else tf.minimum(self._count, size)
        rows_each = (size + count - 1) // count

        def epoch(i: tf.Tensor) -> Metrics:
            this = problem.reseeded(i)
            order = seeding.permutations(1, size, this.seed)[0]
            table = tf.reshape(
                tf.concat([order, order], 0)[: count * rows_each], [count, rows_each]
            )
            return _repeat(lambda j: self.inner.move(this.subset(table[j]).reseeded(j)), count)

        return _repeat(epoch, epochs)


@configurable
class Subsample(Wrapper):
    """Steps on rows drawn afresh with replacement: a `fraction` of the batch, or `rows` of it.

    At least one row is drawn. If the number reaches the batch's, the batch is used as it is.
    """

    def __init__(
        self, optimizer: Any, fraction: Parameter | None = None, rows: int | None = None
    ) -> None:
        super().__init__(optimizer)
        require((fraction is None) != (rows is None), "Subsample needs one of fraction and rows.")
        require(
            not callable(fraction),
            "Subsample.fraction sets a shape, so it cannot be a schedule: give a number.",
        )
        schedules.require_not_negative(fraction or rows, "Subsample's share")
        self._fraction, self._rows, self.draws_rows = fraction, rows, True

    def move(self, problem: Problem) -> Metrics:
        size = problem.size
        require(isinstance(size, int), "Subsample needs a fixed batch size: drop the remainder.")
        rows = max(1, self._rows or int(self._fraction * size))
        if rows >= size:
            return self.inner.move(problem)
        drawn = tf.random.stateless_uniform([rows], problem.seed, 0, size, tf.int32, alg="philox")
        return self.inner.move(problem.subset(drawn).reseeded(0))


@configurable
class InSequence(Optimizer):
    """Runs each of `optimizers` from where the one before it ended."""

    def __init__(self, optimizers: Sequence[Any]) -> None:
        super().__init__()
        require(optimizers, "InSequence needs at least one optimizer.")
        self._optimizers = [as_optimizer(optimizer) for optimizer in optimizers]
        self.needs = frozenset().union(*(optimizer.needs for optimizer in self._optimizers))
        self.draws_rows = any(optimizer.draws_rows for optimizer in self._optimizers)

    def build(self, variables: Sequence[tf.Variable]) -> None:
        for optimizer in self._optimizers:
            optimizer.build(variables)

    def named_parts(self) -> dict[str, Any]:
        return {"optimizers": self._optimizers}

    def move(self, problem: Problem) -> Metrics:
        total = Metrics()
        for i, optimizer in enumerate(self._optimizers):
            total = total.plus(optimizer.move(problem.reseeded(i)))
        return total


def _repeat(once: Callable[[tf.Tensor], Metrics], times: Any) -> Metrics:
    if isinstance(times, int) and times == 1:
        return once(0)
    return tf.while_loop(
        lambda i, total: (i < times) & (total.halted <= 0),
        lambda i, total: (i + 1, total.plus(once(i))),
        (tf.constant(0), Metrics().as_tensors()),
    )[1]


def _unless_halted(total: Metrics, once: Callable[[int], Metrics], i: int) -> Metrics:
    if not tf.is_tensor(total.halted):
        return total.plus(once(i))
    return tf.cond(total.halted > 0, total.as_tensors, lambda: total.plus(once(i)).as_tensors())
