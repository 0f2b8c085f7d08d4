"""Users' own models, through both ways of acting. No random op is replaced here."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from tf_agents.trajectories import time_step as ts

from tests.helpers import first_steps, floats
from tfa_ext import InputError
from tfa_ext.acting import make_actor, numpy_ops
from tfa_ext.acting.actors import NumpyActor
from tfa_ext.networks import PolicyNetwork
from tfa_ext.policies import SamplingPolicy

L = tf.keras.layers
ROWS = 25


def acting(layers, shape, scale=1.0, seed=0):
    """Returns the actor, after checking that its float actions are the policy's, twice over."""
    random = np.random.default_rng(seed)
    network = PolicyNetwork(tf.keras.Sequential([*layers, L.Flatten()]))
    spec = ts.time_step_spec(tf.TensorSpec(shape))
    policy = SamplingPolicy(spec, floats(-np.inf, np.inf, [3]), network, temperature=0.0)
    actor = make_actor(policy, ROWS, random)
    for variable in network.trainable_variables:  # Biases that start at 0 would hide mistakes.
        variable.assign(random.normal(0, 0.3, variable.shape))
    actor.refresh()
    for _ in range(2):
        steps = first_steps(np.float32(scale * random.normal(size=(ROWS, *shape))))
        expected = tf.function(policy.action, autograph=False)(steps).action
        assert np.ptp(expected, 0).min() > 0
        ours = actor([x.numpy() for x in steps])[0]
        assert_allclose(ours, expected, atol=2e-4 * max(np.abs(expected).max(), 1))
    return actor


def fixed_features(x):
    return tf.sin(x @ tf.random.stateless_normal([4, 8], [1, 2]))


def hashed(x):
    return x + tf.random.stateless_normal([4], tf.cast(100 * x[0, :2], tf.int32))


def in_groups(x):
    return tf.nn.conv2d(x, np.linspace(-1, 1, 72, dtype="f").reshape(3, 3, 2, 4), 1, "VALID")


def in_doubles(x):
    noise = tf.random.stateless_uniform([4], [1, 2], dtype=tf.float64)
    return tf.cast(tf.cast(x, tf.float64) * noise, tf.float32)


CASES = {
    "channels first": (lambda: L.Conv2D(6, 3, data_format="channels_first"), (8, 8, 8), False),
    "channels first, wide": (
        lambda: L.Conv2D(6, 3, data_format="channels_first"),
        (4, 20, 20),
        False,
    ),
    "groups": (lambda: L.Conv2D(4, 3, groups=2), (6, 6, 4), False),
    "groups, by the op": (lambda: L.Lambda(in_groups), (6, 6, 4), False),
    "dilation": (lambda: L.Conv2D(4, 2, dilation_rate=2), (6, 6, 4), False),
    "strides": (lambda: L.Conv2D(4, (2, 3), (2, 1)), (6, 7, 4), True),
    "fixed features": (lambda: L.Lambda(fixed_features), (4,), True),
    "seeded by the observation": (lambda: L.Lambda(hashed), (4,), False),
    "fixed doubles": (lambda: L.Lambda(in_doubles), (4,), False),
    "floor division": (lambda: L.Lambda(lambda x: tf.floor(4 * x) // 0.1), (4,), True),
    "log sigmoid": (lambda: L.Lambda(lambda x: tf.math.log(tf.sigmoid(18 * x))), (4,), True),
    "transposed": (lambda: L.Lambda(lambda x: tf.matmul(x, x, transpose_b=True)), (3, 3), False),
    "one-hot first": (
        lambda: L.Lambda(lambda x: tf.one_hot(tf.argmax(x, 1), 3, axis=1)),
        (3, 3),
        False,
    ),
    "half floats": (
        lambda: L.Lambda(lambda x: tf.cast(tf.cast(x, "half") ** 2, "float")),
        (4,),
        False,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_acting_is_the_policy(case):
    layer, shape, is_fast = CASES[case]
    assert isinstance(acting([layer()], shape), NumpyActor) == is_fast


def random_layers(random, shape):
    def one_of(*options):
        return options[random.integers(len(options))]

    def activation():
        return one_of(None, "relu", "tanh", "sigmoid", "elu", "selu", "softplus", "swish", "gelu")

    def convolution():
        options = one_of({"strides": one_of(1, 2, (1, 2))}, {}, {"dilation_rate": 2})
        options |= one_of({}, {}, {"padding": "same"}, {"groups": 2}, {"use_bias": False})
        if not options.keys() & {"groups", "dilation_rate"}:
            options |= one_of({}, {"data_format": "channels_first"})
        return L.Conv2D(4, one_of(1, 2, (2, 3)), activation=activation(), **options)

    def dense():
        return L.Dense(one_of(3, 6), activation(), one_of(True, False))

    by_rank = {
        1: [dense, lambda: L.RepeatVector(2)],
        2: [dense, lambda: L.Conv1D(3, 2, one_of(1, 2)), lambda: L.Permute((2, 1))],
        3: [convolution, convolution, convolution, lambda: L.MaxPool2D(2)],
    }
    anywhere = [
        dense,
        lambda: L.LayerNormalization(one_of(-1, 1), center=one_of(True, False)),
        lambda: L.BatchNormalization(one_of(-1, 1)),
        lambda: L.Softmax(one_of(-1, 1)),
        lambda: L.LeakyReLU(one_of(0.1, 2.0)),
        lambda: L.ReLU(one_of(None, 1.0), one_of(0.0, 0.2), one_of(0.0, 0.1)),
        lambda: L.Dropout(0.5),
        lambda: L.Lambda(lambda x: x[:, ::-1] + tf.reduce_max(x, 1, keepdims=True)),
        L.PReLU,
    ]
    return [one_of(*by_rank[len(shape)])(), one_of(*anywhere)()]


def test_random_models_act_as_their_policies():
    fast = 0
    for seed in range(24):
        random = np.random.default_rng(seed)
        shape = [(5,), (6, 3), (7, 6, 4)][seed % 3]
        fast += isinstance(acting(random_layers(random, shape), shape, 3.0, seed), NumpyActor)
    assert 8 <= fast < 24  # Both ways were taken.


def test_a_wrong_translation_is_caught_before_the_first_step(monkeypatch, caplog):
    monkeypatch.setitem(numpy_ops._PLAIN, "Tanh", lambda x: np.clip(x, -1, 1))
    assert not isinstance(acting([L.Dense(3, "tanh")], (4,)), NumpyActor)
    assert "other results from NumPy for Tanh" in caplog.text


def test_a_negative_index_is_an_error_as_in_tensorflow():
    look_up = L.Lambda(
        lambda x: tf.gather([1.0, 2.0], tf.cast(x > 0, "int32") - tf.cast(x < -99, "int32"))
    )
    actor = acting([look_up], (4,))
    with pytest.raises(InputError, match="table of 2 entries"):
        actor([x.numpy() for x in first_steps(tf.fill([ROWS, 4], -100.0))])
