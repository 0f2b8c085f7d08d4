import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.bandits.agents.greedy_reward_prediction_agent import GreedyRewardPredictionAgent
from tf_agents.bandits.environments import (
    bernoulli_py_environment,
    classification_environment,
    drifting_linear_environment,
    environment_utilities,
    piecewise_bernoulli_py_environment,
    stationary_stochastic_per_arm_py_environment,
    stationary_stochastic_py_environment,
    wheel_py_environment,
)
from tf_agents.bandits.networks.global_and_arm_feature_network import GlobalAndArmCommonTowerNetwork
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.networks.encoding_network import EncodingNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step as ts

from tests.helpers import SCALAR, choices, experience, first_steps, frequencies, logged_rows, masked
from tests.policies.test_thompson import ROWS, THREE, shares, tiny
from tfa_ext import InputError, presets
from tfa_ext.acting import make_actor
from tfa_ext.environments.adapters import as_batched
from tfa_ext.networks import PriorDropoutQNetwork, Trunk
from tfa_ext.policies import DropoutThompsonPolicy
from tfa_ext.train import Trainer, UpdateSchedule, load_run


@pytest.mark.parametrize("floor", [0.0, 0.3])
def test_recorded_probabilities_match_an_enumeration_and_the_frequencies(floor):
    allowed = np.array([True, False, True])
    policy = tiny(masked([3], observation=THREE), emit_log_probability=True, floor=floor)
    steps = first_steps(
        {"observation": tf.ones([ROWS, 3]), "action_mask": np.tile(allowed, [ROWS, 1])}
    )
    step = tf.function(policy.action)(steps)
    right = (1 - floor) * shares(0.3, allowed) + floor * allowed / 2
    assert_allclose(np.exp(step.info["log_probability"]), right[step.action], 1e-5)
    assert_allclose(frequencies(step.action, 3), right, atol=0.01)
    assert_allclose(policy.distribution(steps).action.probs_parameter()[0], right, atol=1e-6)


def test_estimated_probabilities_weigh_logs_without_bias():
    """With 4 draws of 8 masks and a floor, the mean of [a] / probability is 1 for each action."""
    policy = tiny(emit_log_probability=True, draws=4, floor=0.3)
    step = policy.action(first_steps(tf.ones([ROWS, 3])))
    probabilities = np.exp(step.info["log_probability"])
    assert len(np.unique(probabilities.round(4))) == 5
    assert_allclose(np.bincount(step.action, 1 / probabilities) / ROWS, 1, 0.04)


def test_the_probability_of_a_vector_action_is_joint_and_a_trainers_actor_gives_it():
    network, spec = PriorDropoutQNetwork(Trunk((8,))), ts.time_step_spec(SCALAR)
    policy = DropoutThompsonPolicy(
        spec, choices(2, shape=[2]), network, seed=0, emit_log_probability=True, floor=0.1
    )
    actor = make_actor(policy, ROWS, np.random.default_rng(0))
    assert type(actor).__name__ == "NumpyActor"
    action, log_probability = actor(list(map(np.array, first_steps(tf.ones([ROWS, 1])))))
    joint = action @ [3, 1]
    assert_allclose(np.exp(log_probability), frequencies(joint, 9)[joint], atol=0.01)


def test_probabilities_that_would_be_wrong_are_refused():
    with pytest.raises(InputError, match="held draw"):
        tiny(period="episode", emit_log_probability=True)
    agent = presets.thompson_bandit(
        ts.time_step_spec(SCALAR), choices(1), emit_log_probability=True
    )
    with pytest.raises(InputError, match="warmup='collect'"):
        UpdateSchedule(agent, warmup="random")
    schedule = UpdateSchedule(agent)
    assert schedule.warmup == "collect"
    schedule.experience(experience([1.0], ends={0: 0.0}))  # Logs without probabilities still load.


def per_arm_bandit(batch_size=8):
    """An arm pays its first feature. Of 5 places, 2 to 5 hold an arm."""
    return stationary_stochastic_per_arm_py_environment.StationaryStochasticPerArmPyEnvironment(
        lambda: np.random.normal(size=1).astype("f4"),
        lambda: np.random.uniform(-1, 1, 2).astype("f4"),
        5,
        environment_utilities.LinearNormalReward([0.0, 1.0, 0.0], 0.1),
        lambda: int(np.random.randint(2, 6)),
        batch_size,
    )


def test_serves_a_stock_per_arm_agent_in_a_graph():
    tf.keras.utils.set_random_seed(0)
    environment = TFPyEnvironment(per_arm_bandit(32))
    specs = environment.time_step_spec(), environment.action_spec()
    seen = specs[0].observation
    network = GlobalAndArmCommonTowerNetwork(
        {**seen, "per_arm": tf.TensorSpec([2])},
        EncodingNetwork(seen["global"], fc_layer_params=[2]),
        EncodingNetwork(tf.TensorSpec([2]), fc_layer_params=[16], dropout_layer_params=[0.2]),
        QNetwork(tf.TensorSpec([18]), BoundedTensorSpec((), tf.int32, 0, 0), fc_layer_params=[16]),
    )
    agent = GreedyRewardPredictionAgent(
        *specs, network, tf.keras.optimizers.legacy.Adam(0.02), accepts_per_arm_features=True
    )
    policy = DropoutThompsonPolicy(
        *specs, network, accepts_per_arm_features=True, info_spec=agent.policy.info_spec, draws=8
    )
    buffer = TFUniformReplayBuffer(policy.trajectory_spec, 32, 2)
    driver = DynamicStepDriver(environment, policy, [buffer.add_batch], num_steps=64)

    @tf.function
    def iterate():
        driver.run()
        rows = buffer.gather_all()
        agent.train(rows)
        return rows

    seen = [iterate() for _ in range(60)]
    rows = tf.nest.map_structure(lambda *x: np.concatenate(x).reshape(-1, *x[0].shape[2:]), *seen)
    assert (rows.action < rows.observation["num_actions"]).all()
    taken = rows.observation["per_arm"][np.arange(len(rows.action)), rows.action]
    assert_array_equal(rows.policy_info.chosen_arm_features, taken)
    assert rows.reward[-640:].mean() > 0.45  # The best is 0.525, and a random arm's 0.

    twins = {"global": tf.zeros([64, 1]), "per_arm": tf.ones([64, 5, 2])}
    step = policy.action(first_steps({**twins, "num_actions": tf.fill([64], np.int64(5))}))
    assert_array_equal(step.action, 0)  # One draw rates equal arms equally.


def test_the_preset_learns_arms_by_their_features_and_logs_regret(tmp_path):
    agent = functools.partial(presets.thompson_bandit, floor=0.0, emit_log_probability=True)
    rows = []
    schedule = functools.partial(UpdateSchedule, batch_size=32, frequency=8, repeats=4, start=8)
    options = {"steps": 1200, "log_interval": 200, "eval_interval": 0, "eval_episodes": 400}
    trainer = Trainer(tmp_path, per_arm_bandit, agent, schedule, observers=[rows.append], **options)
    result = trainer.run()
    regrets = [float(row["regret"]) for row in logged_rows(tmp_path)]
    assert regrets[0] > 0.06 and abs(regrets[-1]) < 0.03 and abs(result["eval_regret"]) < 0.03
    assert all((row.action < row.observation["num_actions"]).all() for row in rows)
    sixteenths = np.exp(rows[0].policy_info["log_probability"]) * 16
    assert_allclose(sixteenths, sixteenths.round().clip(1), atol=1e-3)

    arms = np.float32([[[0.5, 0], [-0.5, 0], [0, 0], [0, 0], [0, 0]]])
    given = {"global": np.zeros((1, 1), "f4"), "per_arm": arms, "num_actions": np.int64([2])}
    exported = tf.saved_model.load(str(tmp_path / "policy"))
    for source in (exported, load_run(tmp_path, agent=trainer.agent)):
        found = source.q_statistics(observation=given)
        assert_allclose(found["mean"][0], [0.5, -0.5, *[-np.inf] * 3], atol=0.12)


def linear():
    rewards = environment_utilities.linear_reward_fn_generator([[1.0], [3.0]], 0.0)
    contexts = itertools.cycle(np.float32([[[1]], [[3]]])).__next__
    return stationary_stochastic_py_environment.StationaryStochasticPyEnvironment(contexts, rewards)


def classification():
    dataset = tf.data.Dataset.from_tensor_slices((tf.eye(2), [0, 1]))
    rewards = tfp.distributions.Independent(tfp.distributions.Deterministic([[1.0, 0], [2, 7]]), 2)
    return classification_environment.ClassificationBanditEnvironment(dataset, rewards, 1)


def drifting(added=0.0):
    def fixed(value):
        return tfp.distributions.Deterministic(tf.constant(value))

    parts = [[[1.0, 0.0]], [[1.0, 4.0], [0.0, 0.0]], 0.0, [added, added]]
    return drifting_linear_environment.DriftingLinearEnvironment(*map(fixed, parts))


def piecewise():
    means = np.float32([[1, 0], [0, 1]])
    return piecewise_bernoulli_py_environment.PiecewiseBernoulliPyEnvironment(
        means, itertools.repeat(1)
    )


@pytest.mark.parametrize(
    ("make", "regrets"),
    [
        (linear, {2, 6}),
        (classification, {0, 5}),
        (drifting, {3}),
        (lambda: drifting(added=5.0), {3}),
        (piecewise, {0, 1}),
        (lambda: bernoulli_py_environment.BernoulliPyEnvironment([0.0, 1.0]), {1}),
        (
            lambda: wheel_py_environment.WheelPyEnvironment(0.7, [2, *[1] * 4], [0] * 5, 9, 0),
            {0, 7},
        ),
    ],
)
def test_the_regret_of_the_first_arm_in_stock_bandits(make, regrets):
    np.random.seed(0)
    environment = as_batched(make(), 0)
    environment.reset()
    environment.take_endings()
    for _ in range(24):
        environment.step(np.zeros(1, np.int32))
    found = {round(info["regret"], 4) for _, info in environment.take_endings()}
    assert found == regrets
