import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfa_ext import InputError, returns

# Time-major inputs, with the results that rlax 0.1.9 gives for them in float64.
CASES = list(map(json.loads, (Path(__file__).parent / "data/returns.jsonl").open()))
R = [[1.0, 2.0, 3.0]]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["function"])
def test_agrees_with_rlax_in_every_mode(case):
    function = getattr(returns, case["function"])
    names = ["vs", "pg_advantage"] if function is returns.vtrace else list(case["expected"])
    expected = np.ravel([case["expected"][name] for name in names])
    for dtype, tolerance in ((np.float64, 1e-9), (np.float32, 1e-4)):
        arrays = {k: np.array(v, dtype) for k, v in case["inputs"].items() if isinstance(v, list)}

        def call(arrays):
            return function(**{**case["inputs"], **arrays}, axis=0)

        unknown = {k: tf.TensorSpec([None] * v.ndim, dtype) for k, v in arrays.items()}
        for mode in (
            call,
            tf.function(call, autograph=False, jit_compile=True),
            tf.function(call, [unknown], autograph=False),
        ):
            result = np.ravel(mode(arrays))
            assert result.dtype == dtype
            assert_allclose(result, expected, tolerance, tolerance)


def n_step(r, v, d, t, n):
    """The definition, read forwards. `v` has the bootstrap as its last entry."""
    n = min(n, len(r) - t)
    total = sum(np.prod(d[t : t + k], 0) * r[t + k] for k in range(n))
    return total + np.prod(d[t : t + n], 0) * v[t + n]


def mixture(r, v, d, t, trace):
    left = len(r) - t
    shorter = sum((1 - trace) * trace ** (n - 1) * n_step(r, v, d, t, n) for n in range(1, left))
    return shorter + trace ** (left - 1) * n_step(r, v, d, t, left)


def random_steps(seed):
    random = np.random.default_rng(seed)
    shape = (random.choice([1, 5, 20]), *random.integers(1, 4, seed % 3))
    discount = random.uniform(0.5, 1, shape) * (random.random(shape) > 0.15)
    return random.normal(size=shape), random.normal(size=(shape[0] + 1, *shape[1:])), discount


@pytest.mark.parametrize("seed", range(12))
def test_any_rank_and_axis_matches_the_definitions(seed):
    r, v, d = random_steps(seed)
    axis, times = seed % (2 * r.ndim) - r.ndim, range(len(r))
    reward, value, discount = (np.moveaxis(x, 0, axis) for x in (r, v[:-1], d))

    def compute():
        return [
            returns.discounted_return(reward, discount, v[-1], axis),
            returns.n_step_return(reward, value, v[-1], discount, 3, axis),
            returns.n_step_return(reward, value, v[-1], discount, 18, axis),
            returns.lambda_return(reward, value, v[-1], discount, 0.7, axis),
            returns.gae(reward, value, v[-1], discount, 0.7, axis) + value,
        ]

    expected = [[n_step(r, v, d, t, n) for t in times] for n in (len(r), 3, 18)]
    expected += [[mixture(r, v, d, t, 0.7) for t in times]] * 2
    for results in (compute(), tf.function(compute, autograph=False)()):
        assert_allclose([np.moveaxis(x.numpy(), axis, 0) for x in results], expected, atol=1e-9)


def test_on_policy_vtrace_and_retrace_are_lambda_returns():
    r, v, d = random_steps(4)
    expected, ones = returns.lambda_return(r, v[:-1], v[-1], d, 0.8, 0), np.ones_like(r)
    assert_allclose(returns.vtrace(r, v[:-1], v[-1], d, ones, 0.8, 1, 1, 0)[0], expected)
    assert_allclose(returns.retrace(r, v[:-1], v[:-1], v[-1], d, ones, 0.8, 0), expected)


@pytest.mark.parametrize(
    ("discount", "expected"), [(1, [[6, 5, 3]]), ([[0.5, 0, 0.5]], [[2, 2, 3]])]
)
def test_worked_examples(discount, expected):
    assert returns.discounted_return(R, discount, None, 1).numpy().tolist() == expected
    in_graph = tf.function(lambda d: returns.discounted_return(np.array(R), d, None, -1))
    assert in_graph(tf.constant(discount)).numpy().tolist() == expected


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda r, v, **k: returns.discounted_return(r, 1, v[-1], 0, **k),
        lambda r, v, **k: returns.lambda_return(r, v, v[-1], 0.9, 0.8, 0, **k),
        lambda r, v, **k: returns.fixed_step_return(r, v, 0.9, 2, 0, **k),
        lambda r, v, **k: returns.n_step_return(r, v, v[-1], 0.9, 17, 0, **k),
        lambda r, v, **k: returns.gae(r, v, v[-1], 0.9, 0.8, 0, **k),
        lambda r, v, **k: returns.vtrace(r, v, v[-1], 0.9, [0.7] * 18, 0.8, 1, 1, 0, **k)[1],
        lambda r, v, **k: returns.retrace(r, v, v, v[-1], 0.9, [0.7] * 18, 0.8, 0, **k),
    ],
)
def test_gradients_flow_only_on_request(function, compiled):
    point, direction = np.random.default_rng(0).normal(size=(2, 2, 18))

    def gradient(x, **options):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(function(x[0], x[1], **options))
        return tape.gradient(total, x, unconnected_gradients="zero")

    gradient = tf.function(gradient, autograph=False, jit_compile=True) if compiled else gradient
    assert not gradient(tf.constant(point)).numpy().any()
    # Every function is linear in rewards and values, so a finite difference is exact.
    change = np.sum(function(*(point + direction)) - function(*point))
    assert_allclose(np.sum(gradient(tf.constant(point), stop_gradient=False) * direction), change)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: returns.discounted_return(np.ones((3, 3)), [1, 1, 1], None, 1), "give a scalar"),
        (lambda: returns.fixed_step_return(R, R, 0.9, 5, 1), "5.*3"),
        (lambda: returns.fixed_step_return(R, [[1.0]], 0.9, 1, 1), r"\(1, 1\).*\(1, 3\)"),
        (lambda: returns.discounted_return(R, 0.9, [1, 2], 1), "bootstrap"),
        (lambda: returns.discounted_return(R, 0.9, None, 2), "axis 2"),
    ],
)
def test_shapes_that_do_not_fit_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
