"""Against real Reverb servers, which these tests start and stop."""

import functools
import socket

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.policies.random_py_policy import RandomPyPolicy
from tf_agents.replay_buffers.reverb_replay_buffer import ReverbReplayBuffer
from tf_agents.specs import tensor_spec

from tests.helpers import (
    LAST,
    MID,
    SCALAR,
    choices,
    experience,
    frequencies,
    linear,
    make_agent,
    sgd,
)
from tests.replay.test_replay import require_unmixed
from tests.runs.test_resume import final_state
from tests.train.test_trainer import small_agent
from tfa_ext import InputError
from tfa_ext.environments import load
from tfa_ext.estimators import Estimator
from tfa_ext.objectives import StateValue
from tfa_ext.policies import MaskedRandomPolicy
from tfa_ext.replay import PrioritizedMemory, ReverbObserver, ReverbStore, UniformMemory
from tfa_ext.train import Trainer, UpdateSchedule

reverb = pytest.importorskip("reverb")
SPEC = make_agent(SCALAR, choices(1), objective=StateValue()).collect_data_spec


@pytest.fixture
def serve():
    servers = []

    def start(spec, length, size=1000):
        signature = tensor_spec.add_outer_dim(spec, length)
        servers.append(reverb.Server([reverb.Table.queue("rows", size, signature=signature)]))
        return f"127.0.0.1:{servers[-1].port}"

    yield start
    for server in servers:
        server.stop()


def drained(address):
    client = reverb.Client(address)
    size = client.server_info(5)["rows"].current_size
    items = client.sample("rows", size, emit_timesteps=False, unpack_as_table_signature=True)
    return tf.nest.map_structure(lambda *leaves: np.stack(leaves), *(item.data for item in items))


@pytest.mark.parametrize("driver", ["graph", "python"])
def test_numbered_transitions_arrive_exactly_once_and_unmixed(driver, serve):
    environment = load("tests.toys:Numbered-v0", batch_size=4, seed=0)
    wrapped = TFPyEnvironment(environment)
    policy = MaskedRandomPolicy(wrapped.time_step_spec(), wrapped.action_spec())
    address = serve(policy.trajectory_spec, 6)
    observer = ReverbObserver(address, "rows", policy.trajectory_spec, 6)
    if driver == "graph":
        tf.function(DynamicStepDriver(wrapped, policy, [observer], num_steps=333).run)()
    else:
        random = RandomPyPolicy(environment.time_step_spec(), environment.action_spec())
        PyDriver(environment, random, [observer], max_steps=333).run(environment.reset())
    observer.close()
    items = drained(address)
    require_unmixed(items._asdict())
    is_step = items.step_type[:, :-1] != LAST
    numbers, paid = items.observation[:, :-1, 0][is_step], items.reward[:, :-1][is_step]
    now = environment.current_time_step()
    for (number, clock), step_type in zip(now.observation, now.step_type):
        # The newest row serves only as a final observation, unless its episode has ended.
        assert_array_equal(paid[numbers == number], np.arange(1, clock + (step_type != MID)))


def feed(observer, window):
    for t in range(window.step_type.shape[1]):
        observer(tf.nest.map_structure(lambda x, t=t: x[:, t], window))


def test_four_environments_and_three_rows_make_eight_items_for_the_stock_buffer(serve):
    address, window = serve(SPEC, 2), experience([1, 2], copies=4)
    window.observation[:] = np.arange(4)[:, None, None]
    feed(observer := ReverbObserver(address, "rows", SPEC, 2), window)
    observer.flush()
    buffer = ReverbReplayBuffer(SPEC, "rows", 2, address)
    assert buffer.num_frames() == 8
    assert sorted(drained(address).observation[..., 0].tolist()) == [[i // 2] * 2 for i in range(8)]
    feed(observer, experience([1] * 50, copies=4))
    observer.flush()
    assert next(iter(buffer.as_dataset(2, 2)))[0].reward.shape == [2, 2]


def test_a_full_table_holds_the_writer_back_and_wrong_rows_are_refused(serve):
    address = serve(SPEC, 2, size=3)
    with pytest.raises(InputError, match=r"signature.*5"):
        ReverbObserver(address, "rows", SPEC, 5)
    with pytest.raises(InputError, match="observation"):
        feed(ReverbObserver(address, "rows", SPEC, 2), experience([1], np.ones((2, 3), np.float32)))
    with pytest.raises(InputError, match="'rows' holds 3 items"):
        feed(ReverbObserver(address, "rows", SPEC, 2, timeout_seconds=0.5), experience([1] * 9))


def replaying(memory, folder=None, **store):
    estimator = Estimator(0.0, 1, trained_steps=1)
    agent = make_agent(
        network=linear(), objective=StateValue(), optimizer=sgd(0.0), estimator=estimator
    )
    schedule = UpdateSchedule(agent, memory, batch_size=50, store=ReverbStore(**store))
    schedule.memory.open(folder)
    return schedule


def test_an_empty_table_is_an_error_and_a_checkpoint_keeps_its_items(tmp_path, caplog):
    schedule = replaying(UniformMemory(), tmp_path)
    with pytest.raises(InputError, match=r"'replay_\w+' holds 0 items, and needs 1"):
        schedule.update()
    schedule.experience(experience(range(10)))
    state = schedule.get_state()
    schedule.memory.close()
    with pytest.raises(InputError, match="max_size"):
        replaying(UniformMemory(77), tmp_path)
    memory = replaying(UniformMemory(), tmp_path).memory
    memory.set_state(state["memory"])
    assert memory.metrics()["table_size"] == 10 and "damaged" not in caplog.text
    assert set(memory.sample(200, 1, None).rows["reward"][0, :, 0]) == set(range(10))
    memory.close()


def test_errors_become_the_tables_priorities():
    schedule = replaying(PrioritizedMemory(alpha=0.5, beta=1.0))
    for variable in schedule.agent.networks["policy"].trainable_variables:
        variable.assign(0 * variable)
    schedule.experience(experience([1, 4, 16]))
    schedule.update()
    sample = schedule.memory.sample(4000, 1, None)
    rewards = sample.rows["reward"][..., 0].astype(int)
    assert_allclose(frequencies(rewards, 17)[[1, 4, 16]], np.array([1, 2, 4]) / 7, atol=0.03)
    assert_allclose(sample.weights, rewards**-0.5, 1e-2)
    schedule.memory.close()


@pytest.mark.slow
def test_on_policy_data_passes_through_the_queue_unchanged(tmp_path):
    def weights(name, **store):
        schedule = functools.partial(UpdateSchedule, unit="episodes", batch_size=2, **store)
        options = {"steps": 300, "progress": False, "eval_episodes": 1}
        return final_state(
            Trainer(tmp_path / name, "CartPole-v1", small_agent, schedule, **options)
        )[1]

    tf.nest.map_structure(
        assert_array_equal, weights("local"), weights("queue", store=ReverbStore())
    )


def test_a_taken_port_an_absent_server_and_anothers_tables_are_named(serve):
    with socket.create_server(("127.0.0.1", 0)) as held:
        port = held.getsockname()[1]
        with pytest.raises(InputError, match=f"Port {port} cannot be used"):
            replaying(UniformMemory(), port=port)
        with pytest.raises(InputError, match="No Reverb server answers"):
            replaying(UniformMemory(), address=f"127.0.0.1:{port}", wait_seconds=1)
    with pytest.raises(InputError, match=r"\['rows'\].*another run"):
        replaying(UniformMemory(), address=serve(SPEC, 2))
