"""Units do not matter, and quantities are ordered."""

import functools

import gin
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from benchmarks.tasks import in_other_units
from tests.helpers import (
    choices,
    column,
    experience,
    first_steps,
    linear,
    make_agent,
    masked,
    predict,
    sgd,
    slow,
)
from tfa_ext import presets
from tfa_ext._core.descriptions import describe
from tfa_ext.estimators import Estimator
from tfa_ext.networks import Preprocessing, QTableNetwork
from tfa_ext.objectives import ActionValue
from tfa_ext.train import Trainer, load_run

QUIET = {"progress": False, "eval_interval": 0, "eval_episodes": 1}


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("dqn", "CartPole-v1"),
        ("sac", "Pendulum-v1"),
        *(slow(x, "CartPole-v1") for x in ("ppo", "thompson_dqn", "deep_thompson_dqn", "a2c")),
        *(slow(x, "CartPole-v1") for x in ("bootstrapped_dqn", "trpo", "impala")),
        *(slow(x, "Pendulum-v1") for x in ("td3", "ddpg")),
    ],
)
def test_the_unit_of_rewards_changes_only_the_unit_of_values(name, task, tmp_path):
    def values(factor):
        make = functools.partial(in_other_units, task, factor)
        trainer = Trainer(tmp_path / str(factor), make, getattr(presets, name), steps=1040, **QUIET)
        trainer.run()
        run, seen = load_run(trainer.root_dir, agent=trainer.agent), trainer.agent.time_step_spec
        seen = np.full([1, *seen.observation.shape], 0.1)
        if task == "Pendulum-v1":
            return run.q_values(observation=seen, action=[[0.5]]) / factor
        return run.values(observation=seen) / factor

    assert_allclose(values(2.0**-20), values(2.0**20), rtol=1e-3)


def test_a_setting_in_the_rewards_unit_turns_scaling_off(tmp_path):
    def is_scaled():
        agent = Trainer(tmp_path, "CartPole-v1", presets.dqn).agent
        return describe(agent)["/Estimator.scale_rewards"]

    assert is_scaled()
    gin.bind_parameter("dqn.temperature", 0.5)
    assert not is_scaled()


@pytest.mark.parametrize("size", [1e-7, 1e7])
def test_inputs_of_any_size_are_normalised_and_a_constant_one_stays_near_zero(size):
    preprocessing = Preprocessing(normalize=True)
    make_agent(
        tf.TensorSpec([2]),
        objective=ActionValue(),
        network=QTableNetwork(linear()),
        preprocessing=preprocessing,
    )
    seen = np.float32([[[1, 0.7], [3, 0.7]] * 50]) * np.float32(size)
    preprocessing.update(seen, tf.ones([1, 100]))
    normalised = preprocessing.steps(seen[0, :2], tf.ones([2], tf.int32)).observation
    assert_allclose(normalised[:, 0], [-1, 1], atol=1e-4)
    assert np.abs(normalised[:, 1]).max() < 0.2


@pytest.mark.parametrize("reward", [1e-4, 1e4])
def test_a_first_reward_that_comes_late_is_not_enormous(reward):
    estimator = Estimator(0.0, 1, scale_rewards=True)
    agent = make_agent(
        objective=ActionValue(), network=QTableNetwork(linear()), estimator=estimator
    )
    agent.train(experience([0.0], copies=100_000))
    agent.train(experience([reward]))
    assert_allclose(reward / estimator.reward_scale(), 30, rtol=1e-4)


@pytest.mark.parametrize("ordered", [True, False])
def test_neighbouring_quantities_share_what_they_learn(ordered):
    network = QTableNetwork(linear(), ordered=ordered)
    options = {"objective": ActionValue(), "estimator": Estimator(0.0, 1), "optimizer": sgd(0.05)}
    agent = make_agent(action=choices(300), network=network, **options)
    before = predict(agent, "policy", column(1)).table[0, 0, 0]
    agent.train(experience([100.0], actions=np.int32([75, 75])))
    change = (predict(agent, "policy", column(1)).table[0, 0, 0] - before).numpy()
    assert change.argmax() == 75 and change[300] == 0
    assert (change[76] > change[75] / 2) == ordered


def test_the_smooth_term_never_opens_a_masked_action():
    network = QTableNetwork(linear())
    options = {"objective": ActionValue(), "estimator": Estimator(0.0, 1), "optimizer": sgd(0.5)}
    agent = make_agent(masked([301]), choices(300), network=network, **options)
    seen = {"observation": column(1, 1), "action_mask": np.ones((2, 301), bool)}
    agent.train(experience([100.0], seen, np.int32([75, 75])))
    seen["action_mask"][0, 70:77] = False
    assert agent.policy.action(first_steps(seen)).action.numpy().tolist() == [77, 75]
