"""TF-Agents' own agents, all in `tf.function`. The arguments are a work, steps and a seed.

Its PPO takes 4 full-batch steps, not 16 minibatch ones, and its CartPole comes from Gym 0.23.
"""

import sys

import tensorflow as tf
from tf_agents.agents.dqn import dqn_agent
from tf_agents.agents.ppo import ppo_clip_agent
from tf_agents.drivers import dynamic_step_driver
from tf_agents.environments import batched_py_environment, suite_gym, tf_py_environment
from tf_agents.eval import metric_utils
from tf_agents.metrics import tf_metrics
from tf_agents.networks import actor_distribution_network, q_network, value_network
from tf_agents.replay_buffers import tf_uniform_replay_buffer

from benchmarks.peers.timing import Clock


def cartpoles(count):
    tasks = [suite_gym.load("CartPole-v1") for _ in range(count)]
    batch = batched_py_environment.BatchedPyEnvironment(tasks, multithreading=False)
    return tf_py_environment.TFPyEnvironment(batch)


def collector(environment, agent, capacity, steps):
    agent.initialize()
    replay = tf_uniform_replay_buffer.TFUniformReplayBuffer(
        agent.collect_data_spec, environment.batch_size, capacity
    )
    observers = [replay.add_batch]
    return replay, dynamic_step_driver.DynamicStepDriver(
        environment, agent.collect_policy, observers, num_steps=steps
    )


def ppo():
    environment, layers = cartpoles(8), {"fc_layer_params": (64, 64), "activation_fn": tf.tanh}
    observations, actions = environment.observation_spec(), environment.action_spec()
    agent = ppo_clip_agent.PPOClipAgent(
        environment.time_step_spec(),
        actions,
        tf.keras.optimizers.legacy.Adam(1e-3),
        actor_distribution_network.ActorDistributionNetwork(observations, actions, **layers),
        value_network.ValueNetwork(observations, **layers),
        importance_ratio_clipping=0.2,
        num_epochs=4,
        use_gae=True,
        gradient_clipping=0.5,
    )
    replay, driver = collector(environment, agent, 256, 1024)

    def iterate():
        driver.run()
        agent.train(replay.gather_all())
        replay.clear()

    return agent, tf.function(iterate), 1024


def dqn():
    environment = cartpoles(1)
    actions = environment.action_spec()
    agent = dqn_agent.DdqnAgent(
        environment.time_step_spec(),
        actions,
        q_network.QNetwork(environment.observation_spec(), actions, fc_layer_params=(64, 64)),
        tf.keras.optimizers.legacy.Adam(1e-3),
        epsilon_greedy=0.05,
        target_update_period=125,
        gamma=0.99,
    )
    replay, driver = collector(environment, agent, 100_000, 4)
    batches = iter(replay.as_dataset(64, 2).prefetch(1))

    def iterate():
        driver.run()
        agent.train(next(batches)[0])

    warm_up = tf.function(driver.run)
    for _ in range(250):
        warm_up()
    return agent, tf.function(iterate), 4


def main(work, steps, seed):
    tf.keras.utils.set_random_seed(seed)
    (agent, iterate, size), clock = {"ppo": ppo, "dqn": dqn}[work](), Clock(steps)
    for done in range(size, steps + size, size):
        iterate()
        clock.tick(done)
    metric = tf_metrics.AverageReturnMetric()
    clock.report(metric_utils.eager_compute([metric], cartpoles(1), agent.policy, 10)[metric.name])


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
