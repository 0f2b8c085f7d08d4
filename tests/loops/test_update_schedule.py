import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy

from tests.helpers import column, experience, first_steps, linear, make_agent, predict, sgd
from tfa_ext import InputError
from tfa_ext.environments import load
from tfa_ext.estimators import Estimator
from tfa_ext.networks import Preprocessing
from tfa_ext.objectives import Imitation, StateValue
from tfa_ext.replay import RecentMemory, UniformMemory
from tfa_ext.train import UpdateSchedule


def valuing(**options):
    options = {"optimizer": sgd(0.25), "estimator": Estimator(1.0), "summaries": (), **options}
    return make_agent(network=linear(), objective=StateValue(), **options)


def updates_at(schedule, copies=1):
    """The counters at each update, over six episodes of three steps."""
    window, found = experience([1] * 23, ends=dict.fromkeys(range(2, 24, 4), 0), copies=copies), []
    for t in range(24):
        schedule(tf.nest.map_structure(lambda x, t=t: x[:, t], window))
        if schedule.counts().updates > len(found):
            found.append(getattr(schedule.counts(), schedule.unit))
    return found


@pytest.mark.parametrize(
    ("options", "copies", "expected"),
    [
        ({"unit": "episodes", "batch_size": 2}, 1, [2, 4, 6]),
        ({"unit": "episodes", "batch_size": 2, "frequency": 1, "start": 4}, 1, [4, 5, 6]),
        ({"unit": "episodes", "batch_size": 2, "memory": UniformMemory}, 1, [2, 4, 6]),
        ({"unit": "timesteps", "batch_size": 6, "frequency": 0.5}, 1, [6, 9, 12, 15, 18]),
        ({"unit": "timesteps", "batch_size": 4, "frequency": 10}, 3, [12, 24, 36, 48]),
        ({"unit": "timesteps", "batch_size": 4, "frequency": "never"}, 1, []),
    ],
)
def test_when_updates_fall(options, copies, expected):
    options = {**options, "memory": options.get("memory", RecentMemory)()}
    assert updates_at(UpdateSchedule(valuing(), **options), copies) == expected


def test_experience_never_trains_and_update_always_does():
    agent = valuing(preprocessing=Preprocessing(lambda x: x / 50, lambda r: 3 * r))
    schedule = UpdateSchedule(agent, UniformMemory(), "episodes", batch_size=1, frequency="never")
    with pytest.raises(InputError, match="too little"):
        schedule.update()
    episode = tf.nest.map_structure(lambda x: x[0], experience([2], column(50, 0), ends={0: 0}))
    assert schedule.experience(episode) == (0, 0, 0)
    assert [schedule.update() for _ in range(25)][-1] == (0, 0, 25)
    assert_allclose(predict(agent, "policy", column(1)).value, 6, 1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": np.float32([[1, 2, 3]])}, "reward"),
        ({"reward": np.float32([[np.nan, 0]])}, "reward.*NaN"),
        ({"action": np.float32([[0.5, 1]])}, "action as float32"),
        ({"observation": {"x": np.ones((1, 2, 1))}}, "structure"),
    ],
)
def test_experience_is_checked(change, message):
    with pytest.raises(InputError, match=message):
        UpdateSchedule(valuing()).experience(experience([1])._replace(**change))


def test_separate_recordings_never_join():
    schedule = UpdateSchedule(valuing(), UniformMemory(), "episodes", batch_size=2)
    schedule.experience(experience([1, 1]))
    schedule.experience(experience([100, 100], ends={1: 0}))
    rewards = schedule.memory.sample(2, 20, None).rows["reward"]
    assert set(rewards.sum(-1).ravel()) == {2, 200}


@pytest.mark.parametrize("driver", ["graph", "python"])
def test_pretraining_goes_on_online_under_stock_drivers(driver):
    environment = load("tests.toys:TimeLimitTrap-v0", batch_size=2, seed=0)
    specs = (
        TFPyEnvironment(environment).observation_spec(),
        TFPyEnvironment(environment).action_spec(),
    )
    agent = make_agent(*specs, network=linear(), objective=Imitation(), optimizer=sgd(2.0))
    schedule = UpdateSchedule(agent, batch_size=4)
    schedule.experience(experience([1] * 4, actions=np.ones(5, np.int64)))
    for _ in range(200):
        schedule.update()
    assert agent.policy.action(first_steps(column(1))).action == 1
    if driver == "graph":
        wrapped = TFPyEnvironment(environment)
        tf.function(
            DynamicStepDriver(wrapped, agent.collect_policy, [schedule], num_steps=14).run
        )()
    else:
        policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True, batch_time_steps=False)
        PyDriver(environment, policy, [schedule], max_steps=14).run(environment.reset())
    assert schedule.counts() == (14, 12, 203)
