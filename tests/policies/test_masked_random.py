import math
import unittest

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from tf_agents.policies import random_tf_policy, random_tf_policy_test
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tests.helpers import LAST, SCALAR, choices, first_steps, floats, frequencies
from tfa_ext import InputError
from tfa_ext.policies import MaskedRandomPolicy


def with_mask(mask, action=None, rows=4000, **options):
    """A policy whose observation is its mask, and a batch of steps that have `mask`."""
    spec = tf.nest.map_structure(tf.TensorSpec.from_tensor, mask)
    policy = MaskedRandomPolicy(
        ts.time_step_spec(spec),
        action or choices(2),
        observation_and_action_constraint_splitter=lambda x: (x, x),
        **{"emit_log_probability": True, "seed": 0, **options},
    )
    return policy, first_steps(tf.nest.map_structure(lambda x: np.stack([x] * rows), mask))


def test_passes_the_tests_of_the_stock_policy(monkeypatch):
    monkeypatch.setattr(random_tf_policy, "RandomTFPolicy", MaskedRandomPolicy)
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromModule(random_tf_policy_test).run(result)
    assert result.testsRun - len(result.skipped) == 28
    assert not result.errors + result.failures


@pytest.mark.parametrize("compiled", [False, True])
def test_draws_uniformly_among_the_allowed_from_any_lowest_action(compiled):
    policy, steps = with_mask(tf.constant([1, 0, 1, 1]), choices(1, -2))
    step = (tf.function(policy.action, jit_compile=True) if compiled else policy.action)(steps)
    assert_allclose(frequencies(step.action + 2, 4), [1 / 3, 0, 1 / 3, 1 / 3], rtol=0.08)
    assert_allclose(step.info.log_probability, -math.log(3), rtol=1e-6)
    distribution = policy.distribution(steps).action
    assert_allclose([distribution.prob(a)[0] for a in range(-2, 2)], [1 / 3, 0, 1 / 3, 1 / 3], 1e-6)


def test_seeds_decide_the_draws():
    (a, steps), (b, _), (c, _) = (with_mask(tf.constant([1, 1, 0]), seed=s) for s in (1, 1, 2))
    first = a.action(steps).action.numpy()
    assert (first == b.action(steps).action).numpy().all()
    assert (first != c.action(steps).action).numpy().any()
    assert (first != a.action(steps).action).numpy().any()
    given = a.action(steps, seed=7).action.numpy()
    assert (given == c.action(steps, seed=7).action).numpy().all()
    assert (given != a.action(steps, seed=8).action).numpy().any()


@pytest.mark.parametrize("dynamic", [bool, np.int32, np.float32])
@pytest.mark.parametrize("fixed", [bool, np.int64, np.float64])
def test_masks_of_any_dtypes_apply_together(dynamic, fixed):
    mask = tf.constant(np.array([0, 1, 1], dynamic))
    policy, steps = with_mask(mask, stationary_mask=np.array([1, 1, 0], fixed))
    assert set(policy.action(steps).action.numpy()) == {1}


def test_per_arm_features_obey_all_three_constraints():
    features = {"global": SCALAR, "per_arm": tf.TensorSpec([4, 2]), "num_actions": choices(4)}
    spec = ts.time_step_spec((features, tf.TensorSpec([4], tf.int32)))
    policy = MaskedRandomPolicy(
        spec,
        choices(3),
        accepts_per_arm_features=True,
        stationary_mask=[0, 1, 1, 1],
        observation_and_action_constraint_splitter=lambda x: x,
    )
    seen = {**tensor_spec.zero_spec_nest(features, [200]), "num_actions": tf.fill([200], 3)}
    assert set(
        policy.action(first_steps((seen, np.int32([[1, 0, 1, 1]] * 200)))).action.numpy()
    ) == {2}
    spec = ts.time_step_spec(features)
    alone = MaskedRandomPolicy(
        spec, choices(3), accepts_per_arm_features=True, stationary_mask=[1, 0, 0, 0]
    )
    assert set(alone.action(first_steps(seen)).action.numpy()) == {0}


def test_an_empty_row_is_named_unless_the_episode_is_over():
    policy, _ = with_mask(tf.constant([1, 1, 1]))
    masks = np.int32([[1, 0, 0], [1, 1, 0], [0, 0, 0]])
    with pytest.raises(InputError, match=r"allows nothing.*row: 2"):
        policy.action(first_steps(masks))
    with pytest.raises(tf.errors.InvalidArgumentError, match="allows nothing"):
        tf.function(policy.action)(first_steps(masks))
    assert policy.action(first_steps(masks, LAST)).action[2] in (0, 1, 2)


@pytest.mark.parametrize(
    ("mask", "action", "message"),
    [([1, 1, 1, 1], choices(2), r"\(4,\).*\(3,\)"), ([1, 1], floats(0, 1, ()), "float action")],
)
def test_a_mask_that_does_not_fit_is_refused(mask, action, message):
    with pytest.raises(InputError, match=message):
        policy, steps = with_mask(tf.constant(mask), action)
        policy.action(steps)


@pytest.mark.parametrize("outer", [(), (3,), (3, 5)])
def test_any_outer_shape(outer):
    spec = ts.time_step_spec(SCALAR)
    policy = MaskedRandomPolicy(spec, choices(2), stationary_mask=[0, 0, 1])
    action = policy.action(tensor_spec.zero_spec_nest(spec, outer or None)).action.numpy()
    assert action.shape == outer
    assert np.all(action == 2)


def test_vector_and_dict_actions():
    rows = tf.constant([[1, 0, 1], [0, 1, 0]])
    spec = {"pair": choices(2, shape=[2]), "force": floats(1, 5)}
    policy, steps = with_mask({"pair": rows}, spec)
    step = policy.action(steps)
    assert set(map(tuple, step.action["pair"].numpy())) == {(0, 1), (2, 1)}
    assert_allclose(np.quantile(step.action["force"], [0, 0.5, 1]), [1, 3, 5], atol=0.1)
    assert_allclose(step.info.log_probability["pair"], -0.6931, atol=1e-4)
    assert_allclose(step.info.log_probability["force"], -math.log(4), atol=1e-6)


def test_sparse_observations():
    spec = ts.time_step_spec(
        {"words": tf.SparseTensorSpec([9]), "mask": tf.TensorSpec([3], tf.int32)}
    )
    policy = MaskedRandomPolicy(
        spec,
        choices(2),
        observation_and_action_constraint_splitter=lambda x: (x["words"], x["mask"]),
    )
    seen = {
        "words": tf.SparseTensor([[1, 4]], [1.0], [2, 9]),
        "mask": tf.constant([[0, 1, 0], [0, 0, 1]]),
    }
    steps = first_steps(np.zeros(2))._replace(observation=seen)
    assert policy.action(steps).action.numpy().tolist() == [1, 2]
