"""Run by test_stock_composition in a process of its own, since it needs two virtual devices."""

import contextlib
import importlib.util
import sys
import tempfile

import numpy as np
import tensorflow as tf
from tf_agents.environments import suite_gym
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
from tf_agents.replay_buffers import reverb_replay_buffer, reverb_utils
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import tensor_spec
from tf_agents.train import actor, learner, triggers

from tests.helpers import weights_of
from tfa_ext import presets

CPU = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(CPU, [tf.config.LogicalDeviceConfiguration()] * 2)


def make(name, **options):
    environment = suite_gym.load("Pendulum-v1" if name in ("ddpg", "td3", "sac") else "CartPole-v1")
    specs = environment.time_step_spec(), environment.action_spec()
    return environment, getattr(presets, name)(*specs, seed=0, **options)


@contextlib.contextmanager
def stock_memory(spec, length):
    """An observer, and what makes a dataset of its rows: on a real server, if there is Reverb."""
    if not importlib.util.find_spec("reverb"):
        buffer = TFUniformReplayBuffer(spec, 1)
        yield (
            lambda row: buffer.add_batch(tf.nest.map_structure(lambda x: np.array([x]), row)),
            lambda: buffer.as_dataset(4, length),
        )
        return
    import reverb

    kinds = reverb.selectors.Uniform(), reverb.selectors.Fifo(), 100
    signature = tensor_spec.add_outer_dim(spec, length)
    table = reverb.Table("rows", *kinds, reverb.rate_limiters.MinSize(1), signature=signature)
    server = reverb.Server([table])
    buffer = reverb_replay_buffer.ReverbReplayBuffer(spec, "rows", length, local_server=server)
    observer = reverb_utils.ReverbTrajectorySequenceObserver(
        buffer.py_client, "rows", length, length - 1
    )
    yield observer, lambda: buffer.as_dataset(4, length)
    server.stop()


def under_the_stock_learner(name, strategy):
    """The stock actor, observer, buffer, learner, trigger and checkpointer."""
    with strategy.scope():
        environment, agent = make(name)
    with stock_memory(agent.collect_data_spec, agent.train_sequence_length or 9) as memory:
        learn(name, strategy, environment, agent, *memory)


def learn(name, strategy, environment, agent, observer, make_dataset):
    policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True)
    step = agent.train_step_counter
    actor.Actor(environment, policy, step, steps_per_run=40, observers=[observer]).run()
    getattr(observer, "flush", list)()
    before = weights_of(agent.networks["policy"])
    with tempfile.TemporaryDirectory() as folder:
        saver = triggers.PolicySavedModelTrigger(f"{folder}/policies", agent, step, interval=2)
        info = learner.Learner(
            folder,
            step,
            agent,
            make_dataset,
            triggers=[saver],
            checkpoint_interval=1,
            summary_interval=1,
            strategy=strategy,
        ).run(2)
        tf.saved_model.load(f"{folder}/policies/greedy_policy")
    assert step.numpy() == 2 and (weights_of(agent.networks["policy"]) != before).any()
    if name == "ppo":  # What the replicas report adds up to the whole: 10 epochs of 4 minibatches.
        assert info.extra.metrics["policy/steps"] == 40


def equals_one_device(name, strategy):
    full_batch = {"ppo": {"minibatches": 1, "epochs": 3}, "trpo": {"baseline_minibatches": 1}}
    options = full_batch.get(name, {})
    _, alone = make(name, **options)
    with strategy.scope():
        _, mirrored = make(name, **options)
    random, rows = np.random.default_rng(0), alone.train_sequence_length or 6

    def draw(spec):
        values = random.normal(3, 5, (8, rows, *spec.shape))
        return tf.cast(values if spec.dtype.is_floating else values > 3, spec.dtype)

    batch = tf.nest.map_structure(draw, alone.collect_data_spec)
    # The replicas get unequal numbers of valid steps.
    batch = batch._replace(
        step_type=tf.constant([[2] + [1] * (rows - 1)] + [[1] * rows] * 7),
        discount=tf.ones([8, rows]),
    )
    halves = strategy.experimental_distribute_values_from_function(
        lambda context: tf.nest.map_structure(
            lambda x: tf.split(x, 2)[context.replica_id_in_sync_group], batch
        )
    )
    train = tf.function(
        lambda: strategy.reduce("sum", strategy.run(mirrored.train, [halves]).loss, None)
    )
    for _ in range(2):
        np.testing.assert_allclose(train(), alone.train(batch).loss, 1e-3)
    for key, variable in mirrored.named_variables().items():
        assert len(variable.values) == 2
        for copy in variable.values:
            np.testing.assert_allclose(copy, alone.named_variables()[key], 1e-3, 2e-5, err_msg=key)


if __name__ == "__main__":
    check, devices, *names = sys.argv[1:]
    for name in names:
        mirror = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        globals()[check](name, mirror if devices == "2" else tf.distribute.get_strategy())
        print(name)
