"""Three lines of Python are the run that the preset's gin file gives."""

import functools

import gin
import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.helpers import STORED, command, linear, slow
from tests.train.test_trainer import small_agent
from tfa_ext import presets
from tfa_ext._core import descriptions
from tfa_ext.config.reader import Config
from tfa_ext.environments import load
from tfa_ext.replay import PrioritizedMemory
from tfa_ext.train import Trainer, UpdateSchedule, load_run

FLOATS, LOGS = ("sac", "td3", "ddpg"), ("bc", "iql", "cql")
QUIET = {"progress": False, "eval_interval": 0, "eval_episodes": 1}


def built_with(trainer):
    parts = {name: getattr(trainer, name) for name in ("agent", "schedule", "environment")}
    return descriptions.of_each(parts), trainer.folder.settings.planned_steps


def by_gin(folder, name, environment, steps, **options):
    gin.clear_config()
    Config([name], [f"load_environment.name = {environment!r}", f"STEPS = {steps}"]).apply()
    return Trainer(folder, seed=3, **options)


@pytest.mark.parametrize("name", presets.__all__)
def test_python_and_gin_give_the_same_settings(name, tmp_path):
    environment = "Pendulum-v1" if name in FLOATS else "CartPole-v1"
    options = {"data": STORED / "2/iql_logs.npz"} if name in LOGS else {}
    ours = Trainer(tmp_path, environment, getattr(presets, name), steps=5000, seed=3, **options)
    theirs = by_gin(tmp_path, name, environment, 5000, **options)
    assert built_with(ours) == built_with(theirs) and len(built_with(ours)[0]) > 40
    assert ours._scoring.episodes == theirs._scoring.episodes


@pytest.mark.parametrize(
    ("name", "environment", "updates"),
    [("ppo", "CartPole-v1", 2), ("dqn", "CartPole-v1", 28), slow("sac", "Pendulum-v1", 104)],
)
def test_python_and_gin_give_the_same_weights(name, environment, updates, tmp_path):
    ours = Trainer(tmp_path / "a", environment, getattr(presets, name), steps=1100, seed=3, **QUIET)
    assert ours.run()["updates"] == updates
    by_gin(tmp_path / "b", name, environment, 1100, **QUIET).run()
    gin.clear_config()
    first, second = (load_run(tmp_path / x).agent.named_variables() for x in "ab")
    for key in first:
        assert_array_equal(first[key], second[key], key)
    assert int(first["counters/updates"]) == updates
    flags = f"--gin_file={name}", f"--env={environment}", "--seed=3", "--steps=1100"
    flags += "--gin_param=Trainer.eval_interval=0", "--gin_param=Trainer.eval_episodes=1"
    assert "Results are in" in command("train", *flags, "--root_dir", tmp_path / "a")


def test_each_part_can_be_replaced(tmp_path):
    def parts(agent=presets.dqn, schedule=None, environment="CartPole-v1"):
        return built_with(Trainer(tmp_path, environment, agent, schedule))[0]

    changed = parts(functools.partial(presets.dqn, horizon=5))
    assert (changed["agent.horizon"], changed["agent.huber"]) == (5, None)
    changed = parts(schedule=functools.partial(UpdateSchedule, memory=PrioritizedMemory()))
    assert (changed["schedule.memory"], changed["schedule.repeats"]) == ("PrioritizedMemory", 4)
    changed = parts(schedule=functools.partial(UpdateSchedule, frequency=4))
    assert (changed["schedule.repeats"], changed["schedule.start"]) == (1, 0)
    assert parts(presets.ppo)["environment.batch_size"] == 8
    assert (
        parts(presets.ppo, environment=gymnasium.make("CartPole-v1"))["schedule.batch_size"] == 1024
    )


def test_an_own_agent_gets_the_schedule_of_its_kind_and_is_told(tmp_path, capsys):
    def wrapped(time_step_spec, action_spec):
        return presets.dqn(time_step_spec, action_spec, network=linear())

    schedule = Trainer(tmp_path, "CartPole-v1", wrapped).schedule
    assert (schedule.batch_size, schedule.frequency, schedule.repeats) == (64, 16, 4)
    result = Trainer(tmp_path, "CartPole-v1", small_agent, steps=200, eval_interval=0).run()
    assert result["updates"] == 2 and capsys.readouterr().err.startswith(
        "The schedule of ppo.gin: 1 update on a batch of 128 every 128 rows, with 1 environment.\n"
    )


def test_the_config_of_a_python_run_builds_it_again(tmp_path):
    environment = functools.partial(load, "CartPole-v1", batch_size=4)
    agent = functools.partial(presets.ppo, discount=np.float64(0.9))
    ours = Trainer(tmp_path, environment, agent, functools.partial(UpdateSchedule, batch_size=32))
    assert ours.folder.settings.planned_steps == 300_000
    Config([], [ours.folder._config]).apply()
    assert built_with(Trainer(tmp_path)) == built_with(ours)
