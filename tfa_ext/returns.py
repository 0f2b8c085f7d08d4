"""Returns, advantages and off-policy targets along any axis of a tensor.

Index t along `axis` is the transition that leaves s_t and earns `reward[t]`. `value[t]` estimates
s_t, and `bootstrap` estimates s_T, the state after the last transition: it has the reward's shape
without the time axis, or is a scalar, or None for zero. `discount` is a scalar or has the reward's
rank. It multiplies everything from s_{t+1} on, so `discount[t] = 0` ends an episode at t, and
nothing behind it is read, not even a NaN.

Results have the reward's shape and float type; 16-bit floats are summed in float32. No gradient
flows unless `stop_gradient=False`.

The first three functions have the signatures of PlaNet's (Hafner et al., 2019). For the others, see
Schulman et al. (2016) on GAE, Espeholt et al. (2018) on V-trace and Munos et al. (2016) on Retrace.
"""

from collections.abc import Callable
from typing import Any

import tfa_ext._libraries  # noqa: F401

import numpy as np
import tensorflow as tf

from tfa_ext._core.errors import require
from tfa_ext._runtime import compilers

__all__ = [
    "discounted_return",
    "fixed_step_return",
    "gae",
    "lambda_return",
    "n_step_return",
    "retrace",
    "vtrace",
]

TensorLike = Any
_Solver = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]
_SHORTEST_COMPILED_SCAN = 16


def discounted_return(
    reward: TensorLike,
    discount: TensorLike,
    bootstrap: TensorLike,
    axis: int,
    stop_gradient: bool = True,
) -> tf.Tensor:
    """G_t = r_t + d_t G_{t+1}, with G_T = bootstrap."""
    steps = _Steps(reward, discount, axis, stop_gradient)
    return steps.run(lambda solve, r, d, last: solve(r, d, last), steps.final(bootstrap))


def lambda_return(
    reward: TensorLike,
    value: TensorLike,
    bootstrap: TensorLike,
    discount: TensorLike,
    lambda_: TensorLike,
    axis: int,
    stop_gradient: bool = True,
) -> tf.Tensor:
    """G_t = r_t + d_t ((1 - lambda) V_{t+1} + lambda G_{t+1}), with G_T = V_T = bootstrap."""

    def formula(solve: _Solver, r: Any, d: Any, v: Any, last: Any, trace: Any) -> tf.Tensor:
        return solve(r + _times(d * (1 - trace), _following(v, last)), d * trace, last)

    steps = _Steps(reward, discount, axis, stop_gradient)
    return steps.run(
        formula, steps.each(value, "value"), steps.final(bootstrap), steps.rate(lambda_, "lambda_")
    )


def fixed_step_return(
    reward: TensorLike,
    value: TensorLike,
    discount: TensorLike,
    steps: int,
    axis: int,
    stop_gradient: bool = True,
) -> tf.Tensor:
    """The return of exactly `steps` = n rewards, for the T - n times that have a value after them.

    G_t = sum_{k<n} (d_t ... d_{t+k-1}) r_{t+k} + (d_t ... d_{t+n-1}) V_{t+n}, for t < T - n.
    With `value=None` the last term is left out. The time axis of the result has length T - n.
    """
    series = _Steps(reward, discount, axis, stop_gradient)
    length = series.reward.shape[0]
    require(steps >= 1, f"steps must be at least 1, not {steps}.")
    if length is None:
        tf.debugging.assert_less_equal(
            steps, tf.shape(series.reward)[0], "steps exceeds the length of the reward"
        )
    else:
        require(steps <= length, f"steps is {steps}, but the reward has only {length} time steps.")
    values = tf.zeros_like(series.reward) if value is None else series.each(value, "value")

    def formula(_: _Solver, r: Any, d: Any, v: Any, last: Any) -> tf.Tensor:
        return _look_ahead(r, d, v, last, steps)[:-steps]

    return series.run(formula, values, series.final(None))


def n_step_return(
    reward: TensorLike,
    value: TensorLike,
    bootstrap: TensorLike,
    discount: TensorLike,
    n: int,
    axis: int,
    stop_gradient: bool = True,
) -> tf.Tensor:
    """The return of m = min(n, T - t) rewards, then the value of the state reached.

    G_t = sum_{k<m} (d_t ... d_{t+k-1}) r_{t+k} + (d_t ... d_{t+m-1}) V_{t+m}, V_T = bootstrap.
    """
    require(n >= 1, f"n must be at least 1, not {n}.")
    steps = _Steps(reward, discount, axis, stop_gradient)
    return steps.run(
        lambda _, r, d, v, last: _look_ahead(r, d, v, last, n),
        steps.each(value, "value"),
        steps.final(bootstrap),
    )


def gae(
    reward: TensorLike,
    value: TensorLike,
    bootstrap: TensorLike,
    discount: TensorLike,
    lambda_: TensorLike,
    axis: int,
    stop_gradient: bool = True,
) -> tf.Tensor:
    """Generalised advantages, not normalised.

    A_t = r_t + d_t V_{t+1} - V_t + d_t lambda A_{t+1}, with A_T = 0 and V_T = bootstrap.
    """

    def formula(solve: _Solver, r: Any, d: Any, v: Any, last: Any, trace: Any) -> tf.Tensor:
        return solve(r + _times(d, _following(v, last)) - v, d * trace, tf.zeros_like(last))

    steps = _Steps(reward, discount, axis, stop_gradient)
    return steps.run(
        formula, steps.each(value, "value"), steps.final(bootstrap), steps.rate(lambda_, "lambda_")
    )


def vtrace(
    reward: TensorLike,
    value: TensorLike,
    bootstrap: TensorLike,
    discount: TensorLike,
    rho: TensorLike,
    lambda_: TensorLike,
    clip_rho: TensorLike,
    clip_pg_rho: TensorLike,
    axis: int,
    stop_gradient: bool = True,
) -> tuple[tf.Tensor, tf.Tensor]:
    """V-trace value targets and policy-gradient advantages, `(vs, pg_advantage)`.

    `rho[t]` is the ratio pi(a_t|s_t) / mu(a_t|s_t), not its log. With c_t = lambda min(1, rho_t):

        vs_t = V_t + min(clip_rho, rho_t) (r_t + d_t V_{t+1} - V_t) + d_t c_t (vs_{t+1} - V_{t+1})
        pg_t = min(clip_pg_rho, rho_t) (r_t + d_t (lambda vs_{t+1} + (1 - lambda) V_{t+1}) - V_t)

    and vs_T = V_T = bootstrap. With lambda = 1 the advantage is that of IMPALA.
    """

    def formula(solve: _Solver, r: Any, d: Any, v: Any, last: Any, *rest: Any) -> tuple[Any, Any]:
        ratio, trace, value_cap, policy_cap = rest
        next_v = _following(v, last)
        error = tf.minimum(value_cap, ratio) * (r + _times(d, next_v) - v)
        vs = v + solve(error, d * trace * tf.minimum(ratio, 1.0), tf.zeros_like(last))
        mixed = _times(trace, _following(vs, last)) + _times(1 - trace, next_v)
        return vs, tf.minimum(policy_cap, ratio) * (r + _times(d, mixed) - v)

    steps = _Steps(reward, discount, axis, stop_gradient)
    return steps.run(
        formula,
        steps.each(value, "value"),
        steps.final(bootstrap),
        steps.each(rho, "rho"),
        steps.rate(lambda_, "lambda_"),
        steps.rate(clip_rho, "clip_rho"),
        steps.rate(clip_pg_rho, "clip_pg_rho"),
    )


def retrace(
    reward: TensorLike,
    q: TensorLike,
    value: TensorLike,
    bootstrap: TensorLike,
    discount: TensorLike,
    rho: TensorLike,
    lambda_: TensorLike,
    axis: int,
    stop_gradient: bool = True,
) -> tf.Tensor:
    """Retrace regression targets for Q(s_t, a_t).

    `q[t]` is Q of the action taken, `value[t]` the expectation of Q under pi, and `rho[t]` the
    ratio pi(a_t|s_t) / mu(a_t|s_t). With c_t = lambda min(1, rho_t), c_T = 0 and V_T = bootstrap:

        G_t = r_t + d_t (V_{t+1} + c_{t+1} (G_{t+1} - q_{t+1}))
    """

    def formula(solve: _Solver, r: Any, d: Any, v: Any, last: Any, *rest: Any) -> tf.Tensor:
        taken, ratio, trace = rest
        zero = tf.zeros_like(last)
        carry = _times(d, _following(trace * tf.minimum(ratio, 1.0), zero))
        offset = r + _times(d, _following(v, last)) - _times(carry, _following(taken, zero))
        return solve(offset, carry, zero)

    steps = _Steps(reward, discount, axis, stop_gradient)
    return steps.run(
        formula,
        steps.each(value, "value"),
        steps.final(bootstrap),
        steps.each(q, "q"),
        steps.each(rho, "rho"),
        steps.rate(lambda_, "lambda_"),
    )


class _Steps:
    """Checks arguments against the reward, and runs a formula on them with time first."""

    def __init__(self, reward: Any, discount: Any, axis: int, stop_gradient: bool) -> None:
        reward = tf.convert_to_tensor(reward)
        self._result_dtype = reward.dtype if reward.dtype.is_floating else tf.float32
        self._dtype = tf.float64 if reward.dtype == tf.float64 else tf.float32
        self._shape, self._stop_gradient = reward.shape, stop_gradient
        rank = reward.shape.rank
        require(rank is not None, "The reward's rank must be known; its sizes need not be.")
        require(-rank <= axis < rank, f"axis {axis} is outside a reward of shape {reward.shape}.")
        self._axis = axis % rank
        self.reward = self._time_first(self._float(reward))
        self._discount = self.rate(discount, "discount")

    def each(self, given: Any, name: str) -> tf.Tensor:
        """An argument with one entry for each reward."""
        return self._time_first(self._shaped(self._float(given), self._shape, name))

    def rate(self, given: Any, name: str) -> tf.Tensor:
        """A scalar, or an argument of the reward's rank whose sizes match or are 1."""
        tensor = self._float(given)
        if tensor.shape.rank == 0:
            return tensor
        fits = tensor.shape.rank == self._shape.rank and all(
            size in (1, None, wanted) or wanted is None
            for size, wanted in zip(tensor.shape, self._shape)
        )
        require(
            fits,
            f"{name} has shape {tensor.shape}: give a scalar, or an array with the rank of the "
            f"reward, whose shape is {self._shape}.",
        )
        return self._time_first(tensor)

    def final(self, given: Any) -> tf.Tensor:
        """The value after the last step, without a time axis."""
        tensor = self._float(0.0 if given is None else given)
        if tensor.shape.rank == 0:
            return tensor + tf.reduce_sum(tf.zeros_like(self.reward[:1]), 0)
        return self._shaped(tensor, self.reward.shape[1:], "bootstrap", time_first=True)

    def run(self, formula: Callable[..., Any], *arguments: tf.Tensor) -> Any:
        # A scan under XLA is fastest, but compiles once per shape, so it is for fixed graphs.
        shape = self.reward.shape
        fixed = shape.is_fully_defined() and not (tf.executing_eagerly() or compilers.are_spared())
        scan = fixed and self._stop_gradient and shape[0] >= _SHORTEST_COMPILED_SCAN

        def evaluate(*tensors: tf.Tensor) -> Any:
            return formula(_solve_by_scan if scan else _solve_by_doubling, *tensors)

        call = tf.function(evaluate, jit_compile=True, autograph=False) if scan else evaluate
        return tf.nest.map_structure(
            lambda result: tf.cast(self._time_back(result), self._result_dtype),
            call(self.reward, self._discount, *arguments),
        )

    def _float(self, given: Any) -> tf.Tensor:
        tensor = tf.cast(given if tf.is_tensor(given) else np.asarray(given), self._dtype)
        return tf.stop_gradient(tensor) if self._stop_gradient else tensor

    def _shaped(
        self, tensor: tf.Tensor, shape: tf.TensorShape, name: str, time_first: bool = False
    ) -> tf.Tensor:
        problem = f"{name} has shape {tensor.shape}, but a reward of {self._shape} needs {shape}."
        require(tensor.shape.is_compatible_with(shape), problem)
        if not (shape.is_fully_defined() and tensor.shape.is_fully_defined()):
            reward = self.reward if time_first else self._time_back(self.reward)
            tf.debugging.assert_equal(
                tf.shape(tensor), tf.shape(reward)[int(time_first) :], problem
            )
        return tf.ensure_shape(tensor, shape)

    def _order(self) -> list[int]:
        return [self._axis, *(i for i in range(self._shape.rank) if i != self._axis)]

    def _time_first(self, tensor: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tensor, self._order()) if self._axis else tensor

    def _time_back(self, tensor: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tensor, np.argsort(self._order())) if self._axis else tensor


def _times(factor: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """The product, which is 0 wherever `factor` is, whatever `value` holds."""
    return tf.math.multiply_no_nan(value, factor)


def _following(series: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
    return tf.concat([series, last[tf.newaxis]], 0)[1:]


def _look_ahead(r: tf.Tensor, d: tf.Tensor, v: tf.Tensor, last: tf.Tensor, n: int) -> tf.Tensor:
    def extend(returns: tf.Tensor) -> list[tf.Tensor]:
        return [tf.ensure_shape(r + _times(d, _following(returns, last)), v.shape)]

    rounds = n if r.shape[0] is None else min(n, r.shape[0])
    if rounds > _SHORTEST_COMPILED_SCAN:
        return tf.while_loop(lambda _: True, extend, [v], maximum_iterations=rounds)[0]
    for _ in range(rounds):
        (v,) = extend(v)
    return v


def _solve_by_scan(offset: tf.Tensor, factor: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
    """Solves x_t = offset_t + factor_t x_{t+1}, x_T = last, a step at a time."""
    terms = (offset, tf.broadcast_to(factor, offset.shape))
    return tf.scan(lambda x, term: term[0] + _times(term[1], x), terms, last, reverse=True)


def _solve_by_doubling(offset: tf.Tensor, factor: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
    """Solves the same recurrence in log2(T) rounds, each of which doubles the span summed."""
    total = tf.concat([offset, last[tf.newaxis]], 0)
    factor = tf.concat([factor + tf.zeros_like(offset), tf.zeros_like(last)[tf.newaxis]], 0)
    size = tf.shape(total)[0] if total.shape[0] is None else total.shape[0]

    def double(span: Any, total: tf.Tensor, factor: tf.Tensor) -> tuple[Any, Any, Any]:
        ahead = tf.minimum(tf.range(size) + span, size - 1)
        summed = total + _times(factor, tf.gather(total, ahead))
        kept = _times(factor, tf.gather(factor, ahead))
        return 2 * span, tf.ensure_shape(summed, total.shape), tf.ensure_shape(kept, factor.shape)

    state: Any = (1, total, factor)
    if isinstance(size, int) and not compilers.are_spared():  # A loop is quicker to trace.
        while state[0] < size:
            state = double(*state)
    else:
        state = tf.while_loop(lambda span, *_: span < size, double, state, maximum_iterations=31)
    return state[1][:-1]
