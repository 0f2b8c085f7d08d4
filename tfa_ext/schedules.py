"""Numbers that change as training goes on.

Wherever a `Parameter` is asked for, a number, a `Schedule`, or any function without arguments that
returns a scalar tensor will do. A schedule is a pure function of one counter, read inside the
graph, so nothing is retraced when it moves and it has no state of its own to save.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import tfa_ext._libraries  # noqa: F401

import gin
import tensorflow as tf

from tfa_ext._core import seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.limits import MOST_ROWS

__all__ = ["Linear", "LinearCosine", "OrnsteinUhlenbeck", "RandomDraw", "Schedule"]

Parameter = float | Callable[[], Any]
Count = int | Callable[[], Any]
Unit = Literal["timesteps", "episodes", "updates"]


def value(parameter: Parameter) -> Any:
    """The present value: a Python number for a constant, else a float32 tensor."""
    return tf.cast(parameter(), tf.float32) if callable(parameter) else parameter


def count(parameter: Count) -> Any:
    """The present value of a whole-number parameter, truncated."""
    return tf.cast(parameter(), tf.int32) if callable(parameter) else parameter


def known_values(parameter: Parameter | None) -> list[float]:
    """What is known before training: a number itself, or where a schedule starts and ends."""
    if isinstance(parameter, Schedule):
        with tf.init_scope():
            counts = parameter.known_counts if tf.executing_eagerly() else ()
            return [float(parameter.at(n)) for n in counts]
    return [] if parameter is None or callable(parameter) else [parameter]


def require_fraction(parameter: Parameter, name: str) -> None:
    for each in known_values(parameter):
        require(0 <= each <= 1, f"{name} must be in [0, 1]: {each:g}.")


def require_not_negative(parameter: Parameter | None, name: str) -> None:
    for each in known_values(parameter):
        require(each >= 0, f"{name} cannot be negative, but is {each:g}.")


@configurable
class Schedule(tf.Module):
    """`curve(n)` for the counter n, such as a Keras learning-rate schedule.

    Args:
      curve: maps a float32 count to a scalar.
      unit: which of the agent's counters to read.
      increasing, inverse, scale: applied in this order, they take 1 - x, 1 / x and scale * x.
      counter: a variable to read instead, for use without a `ModularAgent`.
    """

    def __init__(
        self,
        curve: Callable[[Any], Any],
        unit: Unit = "timesteps",
        increasing: bool = False,
        inverse: bool = False,
        scale: float = 1.0,
        counter: Any = None,
    ) -> None:
        super().__init__()
        self.unit = unit
        self._curve, self._increasing = curve, increasing
        self._inverse, self._scale = inverse, scale
        self.counter, self.is_attached = counter, False
        self.label = "/".join([*gin.current_scope()[-1:], type(self).__name__])
        is_random = isinstance(curve, RandomDraw | OrnsteinUhlenbeck)
        self.known_counts: tuple[int, ...] = () if is_random else (0,)

    def __call__(self) -> tf.Tensor:
        require(
            self.counter is not None,
            "This schedule belongs to no ModularAgent: give it a variable to follow as `counter`.",
        )
        return self.at(self.counter)

    def named_parts(self) -> dict[str, Any]:
        return {"counter": self.counter, "curve": self._curve}

    def at(self, count: Any) -> tf.Tensor:
        result = tf.cast(self._curve(tf.cast(count, tf.float32)), tf.float32)
        result = 1 - result if self._increasing else result
        return self._scale * (1 / result if self._inverse else result)

    def __deepcopy__(self, memo: Any) -> "Schedule":
        # A copied network must follow the same counter as its original.
        return self


@configurable
class Linear(Schedule):
    """Goes from `start` to `end` in `steps` units, and stays there."""

    def __init__(
        self, start: float, end: float, steps: int, unit: Unit = "timesteps", counter: Any = None
    ) -> None:
        require(steps > 0, f"Linear.steps must be positive, not {steps}.")
        curve = tf.keras.optimizers.schedules.PolynomialDecay(start, steps, end)
        super().__init__(curve, unit, counter=counter)
        self.known_counts = (0, steps)


@configurable
class LinearCosine:
    """The curve start * ((alpha + 1 - z + noise) * (1 + cos(2 pi periods z)) / 2 + beta).

    z = min(n / steps, 1). The noise is normal, with variance `variance / (1 + n) ** decay`.
    """

    def __init__(
        self,
        start: float,
        steps: int,
        periods: float = 0.5,
        alpha: float = 0.0,
        beta: float = 0.001,
        variance: float = 0.0,
        decay: float = 0.55,
        seed: int | None = None,
    ) -> None:
        require(steps > 0, f"LinearCosine.steps must be positive, not {steps}.")
        require(variance >= 0, f"LinearCosine.variance cannot be {variance}.")
        self._start, self._steps, self._periods = start, steps, periods
        self._alpha, self._beta, self._variance, self._decay = alpha, beta, variance, decay
        self._seed = seeding.resolve(seed)

    def __call__(self, n: tf.Tensor) -> tf.Tensor:
        z = tf.minimum(n / self._steps, 1.0)
        spread = tf.sqrt(self._variance / (1 + n) ** self._decay)
        linear = self._alpha + 1 - z + spread * seeding.normal([], _seed_at(self._seed, n))
        cosine = (1 + tf.cos(2 * math.pi * self._periods * z)) / 2
        return self._start * (linear * cosine + self._beta)


@configurable
class RandomDraw:
    """A curve with a fresh draw at each count: uniform on [a, b), or normal with mean a, std b."""

    def __init__(
        self, kind: Literal["uniform", "normal"], a: float, b: float, seed: int | None = None
    ) -> None:
        self._kind, self._a, self._b, self._seed = kind, a, b, seeding.resolve(seed)

    def __call__(self, n: tf.Tensor) -> tf.Tensor:
        seed = _seed_at(self._seed, n)
        if self._kind == "normal":
            return self._a + self._b * seeding.normal([], seed)
        return self._a + (self._b - self._a) * seeding.uniform([], seed)


@configurable
class OrnsteinUhlenbeck:
    """The curve x_{n+1} = x_n + theta (mean - x_n) + sigma N(0, 1), with x_0 = mean."""

    def __init__(
        self, theta: float = 0.15, sigma: float = 0.3, mean: float = 0.0, seed: int | None = None
    ) -> None:
        require(0 < theta < 1, f"OrnsteinUhlenbeck.theta must be between 0 and 1, not {theta}.")
        self._theta, self._sigma, self._mean = theta, sigma, mean
        self._seed = seeding.resolve(seed)
        # Shocks older than this are below float32 precision, so x_n needs no carried state.
        self._memory = math.ceil(math.log(1e-7) / math.log1p(-theta))
        require(self._memory <= MOST_ROWS, f"OrnsteinUhlenbeck.theta is too small: {theta}.")

    def __call__(self, n: tf.Tensor) -> tf.Tensor:
        size, now = self._memory, tf.cast(n, tf.int32)
        block = now // size
        shocks = [seeding.normal([size], _seed_at(self._seed, block + i)) for i in (-1, 0)]
        times = (block - 1) * size + tf.range(2 * size)
        fading = (1 - self._theta) ** tf.cast(tf.maximum(now - 1 - times, 0), tf.float32)
        weights = tf.where((times >= 0) & (times < now), fading, 0.0)
        return self._mean + self._sigma * tf.reduce_sum(weights * tf.concat(shocks, 0))


def _seed_at(seed: int, n: tf.Tensor) -> tf.Tensor:
    return seeding.fold(seeding.as_pair(seed), tf.cast(n, tf.int32))
