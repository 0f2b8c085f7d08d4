"""PPO and the masked random policy under TF-Agents' own drivers, with no Trainer."""

import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.metrics import py_metrics, tf_metrics
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

from tfa_ext import environments, presets
from tfa_ext.policies import MaskedRandomPolicy

environment = TFPyEnvironment(environments.load("CartPole-v1", batch_size=8, seed=0))
specs = environment.time_step_spec(), environment.action_spec()
agent = presets.ppo(*specs, learning_rate=1e-3, seed=0)
random_policy = MaskedRandomPolicy(*specs, seed=0)

# In a graph: collect a rollout, train on it, and throw it away.
rollout = TFUniformReplayBuffer(agent.collect_data_spec, batch_size=8, max_length=128)
driver = DynamicStepDriver(environment, agent.collect_policy, [rollout.add_batch], num_steps=1024)
collect = tf.function(driver.run)
for _ in range(12):
    collect()
    agent.train(rollout.gather_all())
    rollout.clear()

metric = tf_metrics.AverageReturnMetric(batch_size=8, buffer_size=100)
tf.function(DynamicStepDriver(environment, random_policy, [metric], num_steps=2000).run)()
print(f"random, DynamicStepDriver: {metric.result():.0f}")

# From Python: play both policies.
for name, policy in (("random", random_policy), ("ppo", agent.policy)):
    cartpole, metric = environments.load("CartPole-v1", seed=1), py_metrics.AverageReturnMetric()
    actor = PyTFEagerPolicy(policy, use_tf_function=True, batch_time_steps=False)
    PyDriver(cartpole, actor, [metric], max_episodes=2).run(cartpole.reset())
    print(f"{name}, PyDriver: {metric.result():.0f}")
