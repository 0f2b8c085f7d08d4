"""The real command, killed again and again, against a run that was left alone."""

import json
import random
import signal
import time

import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from tests.helpers import logged_rows, run, slow, start, wait_for_rows
from tfa_ext.runs.checkpoints import Checkpoints

RUNS = {
    "vpg": ("CartPole-v1", 20_000),
    "ppo": ("Taxi-v3", 50_000),
    "ppo_lstm": ("Acrobot-v1", 10_000),
    "thompson_dqn": ("LunarLander-v3", 6_000),
    "sac": ("Pendulum-v1", 2_000),
}


def command(config, folder):
    task, steps = RUNS[config]
    flags = ("--gin_file", config, "--env", task, "--steps", steps, "--root_dir", folder)
    settings = (
        "Trainer.checkpoint_seconds=0",
        "Trainer.eval_episodes=1",
        "Trainer.eval_interval=0",
    )
    return ("-m", "tfa_ext", "train", *flags, *(f"--gin_param={each}" for each in settings))


def outcome(folder):
    clocks = ("wall_seconds", "steps_per_second")
    rows = [*logged_rows(folder), json.loads((folder / "result.json").read_text())]
    rows = [{key: x for key, x in row.items() if key not in clocks} for row in rows]
    return rows, Checkpoints(folder).load()["variables"]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("config", "kills"), [("vpg", 1), *(slow(x, 5) for x in list(RUNS)[1:])])
def test_a_run_that_is_killed_at_random_moments_ends_bit_for_bit_the_same(config, kills, tmp_path):
    whole, broken, chance = tmp_path / "whole", tmp_path / "broken", random.Random(config)
    run(*command(config, whole))
    for rows in sorted(chance.sample(range(1, len(logged_rows(whole))), kills)):
        process = start(*command(config, broken))
        wait_for_rows(process, broken, rows)
        time.sleep(chance.uniform(0, 0.05))
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    assert "warning" not in run(*command(config, broken))[1]
    (rows, variables), expected = outcome(broken), outcome(whole)
    assert rows == expected[0]
    tf.nest.map_structure(assert_array_equal, variables, expected[1])


@pytest.mark.slow
def test_sigterm_saves_the_newest_step(tmp_path):
    process = start(*command("ppo", tmp_path), "--gin_param=Trainer.checkpoint_seconds=1000")
    wait_for_rows(process, tmp_path, 10)
    process.terminate()
    process.communicate()
    assert process.returncode == -signal.SIGTERM
    saved = Checkpoints(tmp_path).load()
    assert len(saved["rows"]) == len(logged_rows(tmp_path)) >= 10
