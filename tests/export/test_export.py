import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.trajectories import time_step as ts

from tests.helpers import (
    SCALAR,
    choices,
    column,
    experience,
    first_steps,
    floats,
    masked,
    set_weights,
)
from tfa_ext import InputError, presets
from tfa_ext.environments import load
from tfa_ext.networks import Preprocessing, Trunk
from tfa_ext.train import export_policy


def randomized(agent, scale=1.0):
    random = np.random.default_rng(0)
    for variable in agent.networks["policy"].trainable_variables:
        variable.assign(random.normal(0, scale, variable.shape))
    return agent


def exported(agent, folder):
    export_policy(randomized(agent), folder / "policy", formats=())
    return tf.saved_model.load(str(folder / "policy"))


def lite(folder):
    model = tf.lite.TFLiteConverter.from_saved_model(str(folder / "policy")).convert()
    return tf.lite.Interpreter(model_content=model).get_signature_runner()


def test_preprocessing_and_normalisation_are_inside(tmp_path):
    preprocessing = Preprocessing(tf.math.log, normalize=True)
    options = {
        "network": Trunk((4,)),
        "epochs": 1,
        "minibatches": 1,
        "preprocessing": preprocessing,
    }
    agent = presets.ppo(ts.time_step_spec(SCALAR), floats(-np.inf, np.inf), **options)
    agent.train(experience([0, 0], column(100, 300, 1), column(0, 0, 0)))
    policy, seen = exported(agent, tmp_path), column(150, 200, 250)
    expected = agent.policy.action(first_steps(seen)).action
    assert np.ptp(expected) > 0.1
    assert_allclose(policy.act(observation=seen), expected, 1e-5)
    assert_allclose(lite(tmp_path)(observation=seen)["action"], expected, 1e-3)


def test_actions_have_the_environments_structure_and_bounds(tmp_path):
    environment = load("tests.toys:MixedActions-v0", batch_size=20, seed=0)
    agent = presets.ppo(environment.time_step_spec(), environment.action_spec())
    seen, levels = environment.reset().observation, set()
    for bias in (-100.0, 100.0):
        set_weights(agent.networks["policy"], 0.0, bias)
        export_policy(agent, tmp_path / "policy")
        policy = tf.saved_model.load(str(tmp_path / "policy"))
        action = policy.act(observation=seen)
        environment.step({key: part.numpy() for key, part in action.items()})
        levels |= set(action["level"].numpy().ravel())
    assert action["parts"].dtype == tf.int64 and levels == {2, 5}


def test_a_mask_may_come_beside_a_dict_observation_or_inside_it(tmp_path):
    spec = {"x": SCALAR, "action_mask": tf.TensorSpec([3], tf.int8)}
    policy = exported(presets.dqn(ts.time_step_spec(spec), choices(1, -1)), tmp_path)
    x, mask = column(1, 1, 1), np.eye(3, dtype=bool)
    whole = {"x": x, "action_mask": mask.astype(np.int8)}
    for call in (
        {"observation": {"x": x}, "mask": mask},
        {"observation": whole, "mask": mask},
        {"observation": whole},
    ):
        assert_array_equal(policy.act(**call), [-1, 0, 1])


def test_state_and_mask_together(tmp_path):
    network = Trunk((8,), cell="lstm", cell_size=4, previous_action=True, hidden_dropout=0.5)
    agent = presets.thompson_dqn(ts.time_step_spec(masked([4])), choices(3), network=network)
    policy, small, random = exported(agent, tmp_path), lite(tmp_path), np.random.default_rng(0)
    for size in (np.int64(9), np.int32(9), tf.constant(9), tf.constant(9, tf.int64)):
        assert_array_equal(policy.initial_state(size), policy.initial_state(9))
    ours, theirs = policy.initial_state(batch_size=9), agent.policy.get_initial_state(9)
    for t in range(5):
        inputs = {
            "observation": column(*random.normal(size=9)),
            "mask": np.stack([np.arange(4) != t] * 9),
        }
        from_lite = small(**inputs, state=ours.numpy())
        action, ours = policy.act(**inputs, state=ours)
        seen = {"observation": inputs["observation"], "action_mask": inputs["mask"]}
        expected, theirs, _ = agent.policy.action(first_steps(seen, min(t, 1)), theirs)
        assert_array_equal([action, from_lite["action"]], [expected] * 2)
        assert_allclose(from_lite["state"], ours, atol=1e-4)


def test_only_an_export_is_ever_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="something other"):
        export_policy(presets.ppo(ts.time_step_spec(SCALAR), choices(1)), tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"
