"""The second core changes when weights arrive, by exactly one call, and nothing else."""

import functools

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import linear, slow
from tests.runs.test_resume import Crash, crash_after, final_state
from tfa_ext import InputError, presets, replay, schedules
from tfa_ext.environments import load
from tfa_ext.train import OverlappedLoop, Trainer, UpdateSchedule


def with_replay(agent, is_prioritized=False):
    memory = replay.PrioritizedMemory(150) if is_prioritized else None
    frequency = schedules.Linear(3, 9, 400) if is_prioritized else 4
    return UpdateSchedule(agent, memory, batch_size=8, frequency=frequency, start=40)


RUNS = {
    "dqn": (lambda: {"epsilon": schedules.Linear(1, 0, 300)}, presets.dqn, with_replay),
    "priorities": (dict, presets.dqn, functools.partial(with_replay, is_prioritized=True)),
    "ppo": (
        lambda: {"baseline": linear(), "epochs": 1},
        presets.ppo,
        functools.partial(UpdateSchedule, batch_size=10),
    ),
}


def trainer(folder, name, **options):
    own, preset, schedule = RUNS[name]
    agent = functools.partial(preset, network=linear(), learning_rate=0.05, **own())
    options = {"steps": 400, "progress": False, "eval_episodes": 2, **options}
    task = functools.partial(load, "CartPole-v1", batch_size=2)
    return Trainer(folder, task, agent, schedule, loop=OverlappedLoop, **options)


@pytest.mark.parametrize("name", ["priorities", slow("dqn"), slow("ppo")])
def test_cores_checkpoints_evaluations_and_a_crash_change_nothing(name, tmp_path, monkeypatch):
    monkeypatch.setattr("tfa_ext.train.runner._LARGEST_SAVING_SHARE", 1e9)
    monkeypatch.setattr("tfa_ext.runs.folder.RunFolder.export", lambda *_: None)
    monkeypatch.setattr("tfa_ext._core.limits.core_count", lambda: 2)
    rows, variables = final_state(trainer(tmp_path / "whole", name, eval_interval=0))
    monkeypatch.setattr("tfa_ext._core.limits.core_count", lambda: 1)
    options = {"checkpoint_seconds": 0, "callbacks": [crash_after(150)], "eval_interval": 70}
    with pytest.raises(Crash):
        trainer(tmp_path / "broken", name, **options).run()
    resumed = final_state(trainer(tmp_path / "broken", name, eval_interval=0))
    tf.nest.map_structure(np.testing.assert_array_equal, resumed[1], variables)
    assert resumed[0][-5:] == rows[-5:]
    assert sum(bool(row["policy/loss"]) for row in rows) > len(rows) / 2


def test_a_rollout_records_the_probabilities_of_the_weights_one_update_back():
    task = load("CartPole-v1", batch_size=2, seed=0)
    options = {"network": linear(), "baseline": linear(), "learning_rate": 0.1, "epochs": 1}
    agent = presets.ppo(task.time_step_spec(), task.action_spec(), seed=0, **options)
    schedule = UpdateSchedule(agent, batch_size=10)
    loop, versions = OverlappedLoop(task, schedule), []

    def assign(values):
        for variable, value in zip(agent.collect_policy.variables(), values):
            variable.assign(value)

    for i in range(5):
        versions.append([variable.numpy() for variable in agent.collect_policy.variables()])
        rows = schedule.collected.unpack(loop.iterate(False)[0].T.copy())
        loop.settle()
        present, matches = [x.numpy() for x in agent.collect_policy.variables()], []
        for version in versions:
            assign(version)
            probabilities = agent.preprocess_sequence(rows._replace(policy_info=())).policy_info
            matches.append(
                np.allclose(
                    *(x["log_probability"] for x in (probabilities, rows.policy_info)), atol=1e-5
                )
            )
        assign(present)
        assert np.flatnonzero(matches).tolist() == [max(i - 1, 0)]


def test_an_agent_without_ratios_is_refused(tmp_path):
    with pytest.raises(InputError, match="older weights"):
        Trainer(tmp_path, "CartPole-v1", presets.a2c, loop=OverlappedLoop).run()
