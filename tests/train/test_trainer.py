import functools
import json

import gin
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import suite_gym, tf_py_environment
from tf_agents.metrics import py_metrics, tf_metrics
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy

from tests import toys
from tests.helpers import contents, linear, logged_rows, set_weights, sgd
from tfa_ext import InputError
from tfa_ext._core.intervals import half_interval
from tfa_ext.agents import ModularAgent
from tfa_ext.environments import CompiledCartPole, load
from tfa_ext.evaluation.evaluator import Evaluator
from tfa_ext.objectives import PolicyGradient
from tfa_ext.runs.metrics_file import MetricsFile
from tfa_ext.train import Trainer, UpdateSchedule


def small_agent(time_step_spec, action_spec, seed, rate=0.1, jit_compile=False):
    options = {"network": linear(), "objective": PolicyGradient(), "optimizer": sgd(rate)}
    return ModularAgent(time_step_spec, action_spec, seed=seed, jit_compile=jit_compile, **options)


def trainer(folder, environment="CartPole-v1", agent=small_agent, **options):
    schedule = functools.partial(UpdateSchedule, batch_size=20)
    options = {"steps": 400, "progress": False, "eval_episodes": 2, **options}
    return Trainer(folder, environment, agent, schedule, **options)


def test_the_run_folder_agrees_with_stock_metrics_and_a_second_run_changes_nothing(tmp_path):
    returns, steps = py_metrics.AverageReturnMetric("mean", 1000, 3), tf_metrics.EnvironmentSteps()
    three = functools.partial(load, "CartPole-v1", batch_size=3)
    result = trainer(
        tmp_path, three, metrics=[returns, steps], log_interval=400, eval_interval=0
    ).run()
    (row,) = logged_rows(tmp_path)
    assert float(row["episode_return"]) == pytest.approx(float(row["metrics/mean"]))
    assert row["episode_length"] == row["episode_return"]
    assert int(row["env_steps"]) == float(row["metrics/EnvironmentSteps"]) == result["env_steps"]
    assert (result["updates"], result["eval_episodes"], result["format_version"]) == (7, 3, 3)
    assert result == json.loads((tmp_path / "result.json").read_text())
    (loss,) = EventAccumulator(str(tmp_path)).Reload().Scalars("policy/loss")
    assert (loss.step, loss.value) == (result["env_steps"], np.float32(row["policy/loss"]))
    before = contents(tmp_path)
    assert trainer(tmp_path, three).run() == result
    assert contents(tmp_path) == before


def test_histograms_go_to_tensorboard_alone(tmp_path):
    logs = MetricsFile(tmp_path)
    logs.add({"env_steps": 3, "weights": np.float32([-1, 2, 2])})
    logs.flush()
    logs.close()
    (event,) = EventAccumulator(str(tmp_path)).Reload().Tensors("weights")
    buckets = tf.make_ndarray(event.tensor_proto)  # Each has a left edge, a right edge and a count.
    assert (event.step, buckets[0, 0], buckets[-1, 1]) == (3, -1, 2)
    assert (buckets[0, 2], buckets[-1, 2]) == (1, 2)
    assert "weights" not in logged_rows(tmp_path)[0]


def test_observers_get_the_rows_that_a_stock_driver_gives(tmp_path):
    ours, theirs = [], []
    frozen = functools.partial(small_agent, rate=0.0)
    made = trainer(
        tmp_path, load("CartPole-v1", batch_size=2, seed=5), frozen, observers=[ours.append]
    )
    for variable in made.agent.networks["policy"].trainable_variables:
        variable.assign(1e12 * variable)  # Sampling is now as good as greedy.
    made.run()
    twin = load("CartPole-v1", batch_size=2, seed=5)
    policy = PyTFEagerPolicy(made.agent.policy, use_tf_function=True, batch_time_steps=False)
    PyDriver(twin, policy, [theirs.append], max_steps=400).run(twin.reset())
    tf.nest.map_structure(assert_array_equal, ours[: len(theirs)], theirs)


@pytest.mark.parametrize(
    "make",
    [
        lambda: suite_gym.load("CartPole-v1"),
        lambda: tf_py_environment.TFPyEnvironment(suite_gym.load("CartPole-v1")),
        lambda: gymnasium.make("CartPole-v1"),
        lambda: gymnasium.make_vec("CartPole-v1", 2),
        lambda: CompiledCartPole(2),
    ],
)
def test_users_own_environments(make, tmp_path):
    """Pushing towards where the pole falls balances it for all 500 steps. Chance scores 22."""
    made = trainer(tmp_path, make(), functools.partial(small_agent, rate=0.0), log_interval=400)
    set_weights(made.agent.networks["policy"], 1e4 * np.outer([0.1, 0.3, 3, 1], [-1, 1]))
    result = made.run()
    assert result["updates"] >= 10 and result["eval_return_mean"] == 500
    assert [row["episodes"] for row in logged_rows(tmp_path)] == ["0"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("reward", "reward.*NaN"), ("observation", "observation is NaN"), ("mask", "allows nothing")],
)
def test_a_fault_stops_the_run_and_spoils_nothing(fault, message, tmp_path):
    made = trainer(tmp_path, lambda: toys.Faulty(fault, 105), eval_interval=0)
    with pytest.raises(InputError, match=message):
        made.run()
    assert all(np.isfinite(v.numpy()).all() for v in made.agent.named_variables().values())
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["000000000019.ckpt"]
    assert not (tmp_path / "result.json").exists()


def test_evaluation_favours_no_length_and_reports_its_cap(caplog):
    class Lasting(toys.Toy):
        def __init__(self, length):
            self.length = length

        def pay(self, action):
            return 1.0, self.age + 1 == self.length

    lengths = [1, 10, 1000]
    environment = load(lambda: Lasting(lengths.pop(0)), batch_size=3)
    agent = small_agent(environment.time_step_spec(), environment.action_spec(), 0)
    returns, capped = Evaluator(agent.policy, step_cap=300)(environment, episodes=5)
    assert (returns.tolist(), capped) == ([1, 10, 300] * 2, 2)
    assert "cut off at 300" in caplog.text


def test_the_interval_matches_a_t_table():
    assert half_interval(np.arange(5.0)) == pytest.approx(2.776 * 0.5**0.5, 1e-3)
    assert half_interval(np.float64([0, 2])) == pytest.approx(12.706, 1e-3)
    many = np.arange(10_000.0)
    assert half_interval(many) == pytest.approx(1.960 * many.std() / 100, 1e-3)


def test_a_binding_that_nothing_used_is_named(tmp_path, caplog):
    gin.parse_config(
        "ppo.epochs = 3\nbatch = 5\nUpdateSchedule.repeats = 1\ntypo/Trunk.cell = 'gru'"
    )
    trainer(tmp_path)
    assert [record.args[0] for record in caplog.records] == [
        "batch",
        "ppo.epochs",
        "typo/Trunk.cell",
    ]


@pytest.mark.parametrize(
    ("steps", "asked", "uses_xla"), [(900, None, False), (9000, None, True), (900, True, True)]
)
def test_only_a_brief_run_leaves_xla_out(steps, asked, uses_xla, tmp_path, monkeypatch):
    class Traced(Exception):
        pass

    def note(function, specs, jit_compile):
        raise Traced(jit_compile)

    monkeypatch.setattr("tfa_ext.loops.updates.DirectCall", note)
    agent = functools.partial(small_agent, jit_compile=asked)
    schedule = functools.partial(UpdateSchedule, batch_size=4)
    with pytest.raises(Traced, match=str(uses_xla)):
        Trainer(tmp_path, "CartPole-v1", agent, schedule, steps=steps, progress=False).run()
