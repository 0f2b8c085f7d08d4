"""Optimizers that need no curvature: gradient steps, evolution and copying."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfa_ext import _stack, schedules
from tfa_ext._core import seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext.optimizers.adam import FlatAdam
from tfa_ext.optimizers.base import Metrics, Optimizer, Problem, dot, one_step, unflatten
from tfa_ext.schedules import Count, Parameter, Schedule

_KERAS = (tf.keras.optimizers.Optimizer, tf.keras.optimizers.legacy.Optimizer)
_V1 = tf.compat.v1.train.Optimizer


@configurable
class Gradient(Optimizer):
    """One step of a Keras optimizer.

    A step whose gradient is not finite, or whose rate has fallen below 0, is skipped and counted.

    Args:
      optimizer: any Keras optimizer, new or legacy, or one from `tf.compat.v1.train`. By default,
        Adam with epsilon 1e-5.
      learning_rate: replaces the optimizer's own at every step. The default Adam has 3e-4.
      max_norm: scales the gradient down to this global norm.
    """

    draws_rows = False

    def __init__(
        self,
        optimizer: Any = None,
        learning_rate: Parameter | None = None,
        max_norm: Parameter | None = None,
    ) -> None:
        super().__init__()
        _stack.require_keras_2(optimizer, learning_rate)
        require(
            optimizer is None or isinstance(optimizer, (*_KERAS, _V1)),
            f"Expected an optimizer, but got {optimizer!r}. In gin, write it as @Name().",
        )
        require(
            learning_rate is None or not isinstance(optimizer, _V1),
            "A tf.compat.v1 optimizer keeps its own rate: give it there, and drop learning_rate.",
        )
        self._keras = optimizer
        for name, given in (("learning_rate", learning_rate), ("max_norm", max_norm)):
            schedules.require_not_negative(given, name)
        require(
            not isinstance(learning_rate, tf.keras.optimizers.schedules.LearningRateSchedule),
            "Wrap a Keras schedule in Schedule(curve, unit), or give it to the Keras optimizer.",
        )
        self._learning_rate, self._max_norm = learning_rate, max_norm
        self._is_built = False
        if learning_rate is None and isinstance(own := self._keras_rate(), tf.Variable | float):
            schedules.require_not_negative(float(own), "learning_rate")

    def named_parts(self) -> dict[str, Any]:
        state = {"slots": getattr(self, "_state", ()), "adam": getattr(self, "_adam", ())}
        return {**state, "learning_rate": self._learning_rate, "max_norm": self._max_norm}

    def rate_schedule(self) -> Schedule | None:
        """The schedule that the rate follows, if any. A Keras one counts the optimizer's steps."""
        rate = self._keras_rate() if self._learning_rate is None else self._learning_rate
        if isinstance(rate, tf.keras.optimizers.schedules.LearningRateSchedule):
            schedule = Schedule(rate, "updates", False, False, 1.0, self._keras.iterations)
            schedule.label = type(rate).__name__
            return schedule
        return rate if isinstance(rate, Schedule) else None

    def build(self, variables: Sequence[tf.Variable]) -> None:
        require(not self._is_built, "An optimizer serves one stage: make a second one.")
        self._is_built = True
        if self._keras is None:
            self._adam = FlatAdam(variables)
            return

        def trace() -> None:
            self._apply_keras([tf.zeros(x.shape, x.dtype) for x in variables], variables)

        if isinstance(self._learning_rate, float):
            self._keras.learning_rate = self._learning_rate
        if isinstance(self._keras, tf.keras.optimizers.Optimizer):
            self._keras.build(list(variables))
        else:  # A legacy optimizer has no `build`; its state appears when a step is first traced.
            tf.function(trace, autograph=False).get_concrete_function()
        # For `tf.Module.variables`. A checkpoint finds them as slots, and refuses a second path.
        self._state = self._no_dependency(_state_of(self._keras, variables))

    def move(self, problem: Problem) -> Metrics:
        gradients = problem.gradients()
        norm = tf.sqrt(dot(gradients, gradients))
        if self._max_norm is not None:
            scale = tf.minimum(schedules.value(self._max_norm) / (norm + 1e-12), 1.0)
            gradients = [gradient * tf.cast(scale, gradient.dtype) for gradient in gradients]
        rate = schedules.value(3e-4 if self._learning_rate is None else self._learning_rate)

        def apply() -> None:
            if self._keras is None:
                return self._adam.apply(zip(gradients, problem.variables), rate)
            if callable(self._learning_rate):
                self._keras.learning_rate.assign(rate)
            self._apply_keras(gradients, problem.variables)

        is_sound = tf.math.is_finite(norm)
        is_sound = is_sound & (rate >= 0) if tf.is_tensor(rate) else is_sound
        tf.cond(is_sound, apply, lambda: None)
        return one_step(is_sound, norm)

    def _keras_rate(self) -> Any:
        """As it was given. The public property of a new-style optimizer hides a schedule."""
        if isinstance(self._keras, tf.keras.optimizers.legacy.Optimizer):
            return self._keras._hyper.get("learning_rate")
        return getattr(self._keras, "_learning_rate", None)

    def _apply_keras(
        self, gradients: Sequence[tf.Tensor], variables: Sequence[tf.Variable]
    ) -> None:
        def apply() -> None:  # The gradients are already summed over any replicas.
            pairs = list(zip(gradients, variables))
            if isinstance(self._keras, _V1):  # It cannot be told not to sum them again.
                count = tf.distribute.get_strategy().num_replicas_in_sync
                self._keras.apply_gradients([(g / count if count > 1 else g, x) for g, x in pairs])
            else:
                self._keras.apply_gradients(pairs, experimental_aggregate_gradients=False)

        if tf.distribute.in_cross_replica_context():
            tf.distribute.get_strategy().run(apply)
        else:
            apply()


@configurable
class Evolution(Optimizer):
    """Moves by the mean of sign(L(x) - L(x + e)) * e over `samples` draws e ~ N(0, scale^2).

    It takes no gradients, so the loss need not have any.
    """

    draws_rows = False

    def __init__(self, scale: Parameter = 0.01, samples: int = 1) -> None:
        super().__init__()
        require(samples >= 1, f"Evolution.samples must be at least 1, not {samples}.")
        self._scale, self._samples = scale, samples

    def move(self, problem: Problem) -> Metrics:
        start, loss, scale = problem.read(), problem.loss(), schedules.value(self._scale)
        size = sum(x.shape.num_elements() for x in start)

        def probe(i: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            noise = seeding.normal([size], problem.reseeded(i).seed)
            problem.place(start, unflatten(noise, start), scale)
            gain = loss - problem.loss()
            return i + 1, total + tf.where(tf.math.is_nan(gain), 0.0, tf.sign(gain)) * noise

        first = (tf.constant(0), tf.zeros([size]))
        _, total = tf.while_loop(lambda i, _: i < self._samples, probe, first)
        problem.place(start, unflatten(total, start), scale / self._samples)
        return one_step(tf.math.is_finite(loss))


@configurable
class Synchronization(Optimizer):
    """Moves by rate * (source - variable) on the first call and every `period` calls after it."""

    needs = frozenset({"sources"})
    draws_rows = False

    def __init__(self, period: Count = 1, rate: Parameter = 1.0) -> None:
        super().__init__()
        require(callable(period) or period >= 1, f"period must be at least 1, not {period}.")
        schedules.require_fraction(rate, "Synchronization.rate")
        self._period, self._rate = period, rate

    def build(self, variables: Sequence[tf.Variable]) -> None:
        self._wait = tf.Variable(0, trainable=False, dtype=tf.int64, name="wait")

    def named_parts(self) -> dict[str, Any]:
        return {"wait": self._wait}

    def move(self, problem: Problem) -> Metrics:
        sources = list(problem.sources or ())
        require_matching(problem.variables, sources)

        def mix(target: tf.Variable, source: tf.Variable) -> tf.Tensor:
            if self._rate == 1 or not target.dtype.is_floating:
                return source.read_value()
            return target + tf.cast(schedules.value(self._rate), target.dtype) * (source - target)

        def copy() -> None:
            for target, source in zip(problem.variables, sources):
                target.assign(mix(target, source), read_value=False)

        if self._period == 1:
            copy()
            return Metrics(1.0)
        is_due = self._wait <= 0
        tf.cond(is_due, copy, lambda: None)
        period = tf.cast(schedules.count(self._period), tf.int64)
        self._wait.assign(tf.where(is_due, period, self._wait) - 1)
        return Metrics(tf.cast(is_due, tf.float32))


def require_matching(targets: Sequence[tf.Variable], sources: Sequence[tf.Variable]) -> None:
    shapes = [[tuple(variable.shape) for variable in side] for side in (targets, sources)]
    require(
        shapes[0] == shapes[1],
        f"A target's weights, {shapes[0]}, do not match its source's, {shapes[1]}: "
        "make the target with network.copy().",
    )
    require(
        not {v.ref() for v in targets} & {v.ref() for v in sources},
        "A target shares weights with its source: give it a network of its own.",
    )


def _state_of(optimizer: Any, variables: Sequence[tf.Variable]) -> list[tf.Variable]:
    """A v1 optimizer sorts its own by name, and Keras numbers names throughout a process."""
    state = list(optimizer.variables())
    if not isinstance(optimizer, _V1):
        return state
    slots = [optimizer.get_slot(x, name) for x in variables for name in optimizer.get_slot_names()]
    places = {id(slot): i for i, slot in enumerate(slots)}
    return sorted(state, key=lambda x: places.get(id(x), -1))


def as_optimizer(given: Any, max_norm: Parameter | None = None) -> Optimizer:
    """Lets a bare Keras optimizer, clipped to `max_norm`, stand where one of ours is asked for."""
    return given if isinstance(given, Optimizer) else Gradient(given, None, max_norm)
