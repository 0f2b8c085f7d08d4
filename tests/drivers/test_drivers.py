"""Our drivers, held to the stock ones."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import batched_py_environment, suite_gym
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.metrics import tf_metrics
from tf_agents.networks import actor_distribution_network, sequential
from tf_agents.policies import actor_policy, epsilon_greedy_policy, ou_noise_policy, q_policy
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

from tests.helpers import frequencies, linear, slow
from tfa_ext import InputError, presets
from tfa_ext.drivers import EpisodeDriver, FastPyPolicy, StepDriver, rollouts


def environment(width=1, name="CartPole-v0"):
    tasks = [suite_gym.load(name) for _ in range(width)]
    for seed, task in enumerate(tasks):
        task.seed(seed)
    return TFPyEnvironment(batched_py_environment.BatchedPyEnvironment(tasks, False))


def specs(name="CartPole-v0"):
    task = environment(1, name)
    return task.time_step_spec(), task.action_spec()


def with_memory():
    return presets.dqn(*specs(), network=linear(cell="gru", cell_size=3), seed=0).policy


def stock_q(bias=None):
    start = {"kernel_initializer": tf.keras.initializers.GlorotUniform(0)}
    if bias:
        start = {"kernel_initializer": "zeros", "bias_initializer": tf.constant_initializer(bias)}
    step, action = specs()
    network = sequential.Sequential([tf.keras.layers.Dense(2, **start)], step.observation)
    return q_policy.QPolicy(step, action, network)


def after_two_runs(kind, policy, width, count):
    """All that the driver and its observers hold. The buffer is too small for one run."""
    task, total = environment(width), tf.Variable(0.0)
    buffer = TFUniformReplayBuffer(policy.trajectory_spec, width, 13)
    means = tf_metrics.AverageReturnMetric, tf_metrics.AverageEpisodeLengthMetric
    metrics = [metric(batch_size=width, buffer_size=3) for metric in means]
    metrics += [tf_metrics.EnvironmentSteps(), tf_metrics.NumberOfEpisodes()]
    metrics += [tf_metrics.MaxReturnMetric(batch_size=width)]  # It is called row by row.

    def in_order(transition):
        return total.assign(0.9 * total + tf.reduce_sum(transition[2].observation))

    driver = kind(task, policy, [buffer.add_batch, *metrics], [in_order], count)
    assert getattr(driver, "uses_numpy", True)
    run = tf.function(driver.run, autograph=False)
    end = run(*run(task.reset(), policy.get_initial_state(width)))
    held = [part.variables for part in metrics], buffer.variables(), total
    return tf.nest.flatten((end, held, task.current_time_step(), task.pyenv.current_time_step()))


@pytest.mark.parametrize(
    ("ours", "stock", "make", "width", "count"),
    [
        (StepDriver, DynamicStepDriver, with_memory, 3, 100),
        slow(EpisodeDriver, DynamicEpisodeDriver, with_memory, 3, 7),
        (EpisodeDriver, DynamicEpisodeDriver, lambda: GreedyPolicy(stock_q()), 1, 3),
        slow(StepDriver, DynamicStepDriver, lambda: GreedyPolicy(stock_q()), 1, 1),
    ],
)
def test_everything_is_left_as_by_the_stock_driver(ours, stock, make, width, count, monkeypatch):
    monkeypatch.setattr(rollouts, "_MOST_ROWS", 16)
    policy = make()
    results = [after_two_runs(kind, policy, width, count) for kind in (ours, stock)]
    for mine, theirs in zip(*results, strict=True):
        assert_allclose(mine, theirs, atol=1e-5)


def actions_of(policy, count, name="CartPole-v0", uses_numpy=True):
    buffer = TFUniformReplayBuffer(policy.trajectory_spec, 1, 2 * count)
    driver = StepDriver(environment(1, name), policy, [buffer.add_batch], num_steps=count)
    assert driver.uses_numpy == uses_numpy
    driver.run()
    return buffer.gather_all().action.numpy().ravel()


@pytest.mark.parametrize(
    ("make", "share"),
    [
        (lambda: RandomTFPolicy(*specs()), 0.5),
        (lambda: stock_q([0.0, np.log(3)]), 0.75),
        (lambda: epsilon_greedy_policy.EpsilonGreedyPolicy(stock_q([0.0, 1.0]), 0.2), 0.9),
    ],
)
def test_a_stock_policy_draws_with_its_own_probabilities(make, share):
    tf.random.set_seed(0)
    assert frequencies(actions_of(make(), 2000), 2)[1] == pytest.approx(share, abs=0.035)


def test_a_stock_normal_actor_draws_with_its_own_deviation():
    tf.random.set_seed(0)
    step, action = specs("Pendulum-v1")
    network = actor_distribution_network.ActorDistributionNetwork(step.observation, action, None)
    policy = actor_policy.ActorPolicy(step, action, network)
    for weight in network.weights:
        weight.assign(weight if "bias_layer" in weight.name else 0 * weight)
    assert actions_of(policy, 2000, "Pendulum-v1").std() == pytest.approx(0.35, rel=0.06)


def test_draws_follow_the_seed_of_the_agent_and_do_not_repeat():
    policies = [presets.vpg(*specs(), network=linear(), seed=x).collect_policy for x in (0, 0)]
    first, twin, later = (actions_of(policy, 60)[:60] for policy in (*policies, policies[0]))
    assert_array_equal(first, twin)
    assert (first != later).any()


def test_a_policy_that_changes_variables_stays_in_tensorflow(caplog):
    step, action = specs("Pendulum-v1")
    network = sequential.Sequential([tf.keras.layers.Dense(1)])
    policy = ou_noise_policy.OUNoisePolicy(actor_policy.ActorPolicy(step, action, network))
    assert len(set(actions_of(policy, 5, "Pendulum-v1", uses_numpy=False))) > 1
    assert "stays in TensorFlow" in caplog.text


@pytest.mark.parametrize("read", [lambda x: x.numpy(), lambda x: 1.0 if x[0, 0] < 9 else 0.0])
def test_a_policy_that_only_runs_eagerly_stays_in_tensorflow(read, caplog):
    class Eager(RandomTFPolicy):
        def _action(self, time_step, policy_state, seed):
            read(time_step.observation)
            return super()._action(time_step, policy_state, seed)

    assert len(actions_of(Eager(*specs()), 3, uses_numpy=False)) == 3
    assert "cannot be traced" in caplog.text


def test_each_run_has_the_present_weights_and_keeps_to_maximum_iterations():
    policy, taken = stock_q([0.0, 1.0]), []
    driver = StepDriver(
        environment(), GreedyPolicy(policy), [lambda row: taken.append(row.action[0])]
    )
    driver.run()
    policy.variables()[1].assign([1.0, 0.0])
    driver.run()
    driver.run(maximum_iterations=0)
    assert_array_equal(taken, [1, 0])


def test_a_buffer_that_wants_other_info_is_explained():
    agent = presets.sac(*specs("Pendulum-v1"), network=linear(), critic=linear())
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, 1)
    random = RandomTFPolicy(*specs("Pendulum-v1"))
    with pytest.raises(InputError, match="record_info=False"):
        StepDriver(environment(1, "Pendulum-v1"), random, [buffer.add_batch]).run()


def test_the_python_policy_acts_as_the_stock_one():
    policy, task = with_memory(), suite_gym.load("CartPole-v0")
    both, step = (FastPyPolicy(policy), PyTFEagerPolicy(policy)), task.reset()
    states = [each.get_initial_state(1) for each in both]
    for _ in range(3):
        mine, theirs = (each.action(step, state) for each, state in zip(both, states))
        assert np.shape(mine.action) == ()
        tf.nest.map_structure(lambda a, b: assert_allclose(a, b, atol=1e-6), mine, theirs)
        step, states = task.step(mine.action), (mine.state, theirs.state)
