import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.helpers import sgd
from tfa_ext import InputError
from tfa_ext import optimizers as o

TARGET = np.float32([1, -2, 0.5])
FISHER = np.float32([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])


def keras(name, rate):
    return lambda: o.Gradient(getattr(tf.keras.optimizers, name)(rate), max_norm=1.0)


BASES = {
    "adam": lambda: o.Gradient(learning_rate=0.05),
    "natural": lambda: o.NaturalGradient(0.005),
    "evolution": lambda: o.Evolution(0.1, 8),
    "synchronization": lambda: o.Synchronization(rate=0.1),
}
KERAS = {
    name: keras(name, 10.0 if name == "Adadelta" else 0.05)
    for name in ("SGD", "Adam", "RMSprop", "Adagrad", "Adadelta", "Adamax", "Nadam", "Ftrl")
}
WRAPPERS = {
    "looped": lambda make: o.MultiStep(make(), 2),
    "unrolled": lambda make: o.MultiStep(make(), 2, unroll=True),
    "subsample": lambda make: o.Subsample(make(), 0.5),
    "minibatches": lambda make: o.Minibatches(make(), 2, 3),
    "clip": lambda make: o.ClipStep(make(), 0.05),
    "line_search": lambda make: o.LineSearch(make()),
    "trust_region": lambda make: o.LineSearch(make(), max_kl=20.0),
    "double_check": lambda make: o.DoubleCheck(make()),
    "kl_stop": lambda make: o.KlStop(make(), 20.0),
    "sequence": lambda make: o.InSequence([o.MultiStep(make(), 2), make()]),
}
EVERY = {
    **BASES,
    **KERAS,
    **{
        f"{outer}({inner})": lambda wrap=wrap, make=make: wrap(make)
        for outer, wrap in WRAPPERS.items()
        for inner, make in BASES.items()
    },
}


def quadratic(fisher=FISHER):
    """|x - row|^2 / 2 over eight rows near TARGET, with x in two variables and a KL from x = 0."""
    variables = [tf.Variable([0.0, 0.0]), tf.Variable([0.0])]
    rows = TARGET + np.linspace(-0.1, 0.1, 8, dtype=np.float32)[:, np.newaxis]

    def loss(arguments, seed):
        return (
            tf.reduce_mean(tf.reduce_sum((tf.concat(variables, 0) - arguments["rows"]) ** 2, 1)) / 2
        )

    def kl(arguments):
        x = tf.concat(variables, 0)
        return tf.reduce_sum(x * tf.linalg.matvec(fisher, x)) / 2

    sources = [tf.Variable(TARGET[:2]), tf.Variable(TARGET[2:])]
    return o.Problem(variables, loss, {"rows": tf.constant(rows)}, kl_fn=kl, sources=sources)


def position(problem):
    return np.concatenate(problem.read())


def stepped(optimizer, problem):
    optimizer.build(problem.variables)
    deltas, metrics = tf.function(lambda: optimizer.step(problem), autograph=False)()
    return np.concatenate(deltas), metrics


@pytest.mark.parametrize("name", EVERY)
def test_contract(name):
    problem, optimizer = quadratic(), EVERY[name]()
    optimizer.build(problem.variables)
    rows, first = problem.arguments["rows"], problem.loss()

    @tf.function(autograph=False)
    def step(seed):
        return optimizer.step(dataclasses.replace(problem, seed=seed))[0]

    for i in range(30):
        before = position(problem)
        assert_allclose(
            np.concatenate(step(tf.constant([i, 7]))), position(problem) - before, atol=1e-6
        )
    assert problem.loss() < 0.8 * first
    assert list(problem.arguments) == ["rows"] and problem.arguments["rows"] is rows
    assert step.experimental_get_tracing_count() == 1


def test_the_default_adam_equals_keras_adam():
    ours = o.MultiStep(o.Gradient(learning_rate=0.1), 20)
    theirs = o.MultiStep(tf.keras.optimizers.legacy.Adam(0.1, epsilon=1e-5), 20)
    assert_allclose(stepped(ours, quadratic())[0], stepped(theirs, quadratic())[0], 1e-5)


@pytest.mark.parametrize("inner", BASES)
def test_looped_and_unrolled_agree(inner):
    both = [o.MultiStep(o.Subsample(BASES[inner](), 0.5), 3, unroll) for unroll in (False, True)]
    assert_allclose(*(stepped(optimizer, quadratic())[0] for optimizer in both), 1e-6)


def test_the_natural_gradient_matches_an_explicit_solve():
    problem = quadratic()
    x = np.linalg.solve(FISHER + 0.1 * np.eye(3), TARGET)
    delta, _ = stepped(o.NaturalGradient(0.01, damping=0.1), problem)
    assert_allclose(delta, x * np.sqrt(0.01 / (x @ FISHER @ x / 2)), 1e-4)
    assert_allclose(problem.kl(), 0.01, 1e-4)


@pytest.mark.parametrize("scale", [0, -1, np.nan])
def test_the_natural_gradient_skips_without_curvature(scale):
    delta, metrics = stepped(o.NaturalGradient(), quadratic(FISHER * scale))
    assert not delta.any() and metrics.skipped == 1


def test_a_gradient_that_is_not_finite_is_skipped():
    problem = dataclasses.replace(quadratic(), arguments={"rows": tf.fill([8, 3], np.nan)})
    delta, metrics = stepped(o.Gradient(), problem)
    assert not delta.any() and metrics.skipped == 1


def test_the_line_search_reports_what_it_moved():
    b = tf.Variable([0.0])
    problem = o.Problem([b], lambda *_: tf.reduce_sum((b - 1) ** 2) / 2)
    delta, _ = stepped(o.LineSearch(sgd(3.0), factor=0.5), problem)
    assert delta == b.numpy() == 0.75  # The scales give 3, 1.5, 0.75 and 0.375.


def test_a_trust_region_holds_or_undoes_the_step():
    problem = quadratic()
    stepped(o.LineSearch(sgd(1.0), max_kl=0.5), problem)
    assert 0.5 * 0.8**2 < problem.kl() <= 0.5
    delta, metrics = stepped(o.LineSearch(sgd(1.0), iterations=2, max_kl=1e-3), quadratic())
    assert not delta.any() and metrics.skipped == 1


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (lambda: o.Gradient(sgd(1.0), max_norm=1.0), TARGET / np.linalg.norm(TARGET)),
        (lambda: o.ClipStep(sgd(2.0), 1.0), TARGET / np.linalg.norm(TARGET)),
        (lambda: o.ClipStep(sgd(1.0), 1.0, "norm"), [5**-0.5, -2 * 5**-0.5, 0.5]),
        (lambda: o.ClipStep(sgd(1.0), 0.75, "value"), [0.75, -0.75, 0.5]),
        (lambda: o.DoubleCheck(sgd(2.5)), 0 * TARGET),
        (lambda: o.InSequence([sgd(0.5), sgd(0.5)]), 0.75 * TARGET),
        (lambda: o.MultiStep(o.KlStop(sgd(0.5), 1.0), 9), 0.75 * TARGET),
        (lambda: o.MultiStep(o.Synchronization(3, 0.5), 4), 0.75 * TARGET),
        (lambda: o.Subsample(sgd(1.0), rows=8), TARGET),
    ],
)
def test_known_steps(optimizer, expected):
    assert_allclose(stepped(optimizer(), quadratic())[0], expected, atol=1e-5)


def test_each_epoch_visits_each_row_once():
    counts = tf.Variable(tf.zeros([12]))
    problem = o.Problem(
        [counts], lambda rows, _: -tf.reduce_sum(tf.gather(counts, rows)), tf.range(12)
    )
    delta, metrics = stepped(o.Minibatches(sgd(1.0), epochs=3, count=4), problem)
    assert delta.tolist() == [3] * 12 and metrics.steps == 12


def test_a_problem_that_lacks_a_need_is_refused():
    with pytest.raises(InputError, match="kl"):
        o.MultiStep(o.NaturalGradient(), 2).step(dataclasses.replace(quadratic(), kl_fn=None))
