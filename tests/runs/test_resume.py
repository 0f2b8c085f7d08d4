import errno
import functools
import os
import pickle

import gin
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from tests.helpers import linear, logged_rows, slow
from tests.train.test_trainer import contents, small_agent, trainer
from tfa_ext import InputError, presets, schedules
from tfa_ext.environments import CompiledCartPole, load
from tfa_ext.networks import Trunk
from tfa_ext.replay import PrioritizedMemory
from tfa_ext.train import Trainer, UpdateSchedule


class Crash(Exception):
    pass


def crash_after(steps):
    def callback(row):
        if row["env_steps"] > steps:
            raise Crash

    return callback


def thompson(folder, **options):
    network = Trunk((8,), hidden_dropout=schedules.Linear(0.5, 0.1, 400))
    return Trainer(
        folder,
        functools.partial(load, "Taxi-v3", batch_size=2),
        functools.partial(presets.thompson_dqn, network=network, period=5, target_period=7),
        lambda agent: UpdateSchedule(agent, PrioritizedMemory(150), batch_size=8, start=60),
        **{"steps": 400, "progress": False, "eval_episodes": 2, **options},
    )


def recurrent(folder, **options):
    networks = {"network": linear(cell="gru", cell_size=4), "baseline": linear()}
    agent = functools.partial(presets.a2c, scale_rewards=True, **networks)
    return trainer(folder, "Pendulum-v1", agent, **options)


def fused(folder, **options):
    return trainer(
        folder, CompiledCartPole, functools.partial(small_agent, jit_compile=True), **options
    )


def final_state(made):
    made.run()
    clocks = ("wall_seconds", "steps_per_second")
    rows = [
        {k: x for k, x in row.items() if k not in clocks} for row in logged_rows(made.folder.path)
    ]
    return rows, {name: variable.numpy() for name, variable in made.agent.named_variables().items()}


@pytest.mark.parametrize("make", [thompson, slow(recurrent), slow(fused)])
def test_a_resumed_run_ends_exactly_like_an_unbroken_one(make, tmp_path, monkeypatch):
    monkeypatch.setattr("tfa_ext.train.runner._LARGEST_SAVING_SHARE", 1e9)
    monkeypatch.setattr("tfa_ext.runs.folder.RunFolder.export", lambda *_: None)
    rows, variables = final_state(make(tmp_path / "whole"))
    with pytest.raises(Crash):
        make(tmp_path / "broken", checkpoint_seconds=0, callbacks=[crash_after(250)]).run()
    seen = []
    resumed = final_state(make(tmp_path / "broken", callbacks=[seen.append]))
    assert seen[0]["env_steps"] > 250 and resumed[0] == rows
    tf.nest.map_structure(assert_array_equal, resumed[1], variables)


def test_the_first_checkpoint_of_each_start_holds_its_own_row(tmp_path):
    for steps in (100, 200):  # The next checkpoint is seconds away, so each start gains one row.
        with pytest.raises(Crash):
            trainer(tmp_path / "broken", callbacks=[crash_after(steps)]).run()
    whole, broken = (final_state(trainer(tmp_path / name))[0] for name in ("whole", "broken"))
    assert broken == whole


def test_seeds_decide_a_run(tmp_path):
    a, b, c = (final_state(trainer(tmp_path / str(i), seed=s))[0] for i, s in enumerate((1, 1, 2)))
    assert a == b != c


@pytest.fixture
def finished(tmp_path):
    trainer(tmp_path, steps=100).run()
    return tmp_path


def test_a_damaged_checkpoint_falls_back_and_more_steps_go_on(finished, caplog):
    newest = max((finished / "checkpoints").iterdir())
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 1
    newest.write_bytes(content)
    assert trainer(finished, steps=200).run()["env_steps"] >= 200
    assert "damaged" in caplog.text
    assert [int(row["updates"]) for row in logged_rows(finished)] == list(range(1, 12))


def test_a_folder_that_is_not_this_runs_is_left_alone(finished):
    before = contents(finished)
    with pytest.raises(InputError, match="seed: 0 -> 1"):
        trainer(finished, seed=1).run()
    with pytest.raises(InputError, match=r"environment\.name: CartPole-v1 -> Acrobot-v1"):
        trainer(finished, "Acrobot-v1").run()
    with trainer(finished).folder.locked(), pytest.raises(InputError, match="Another process"):
        trainer(finished).run()
    gin.bind_parameter("UpdateSchedule.repeats", 2)
    with pytest.raises(InputError, match=r"UpdateSchedule.repeats: 1 -> 2"):
        trainer(finished).run()
    assert contents(finished) == before
    for path in (finished / "checkpoints").iterdir():
        path.unlink()
    with pytest.raises(InputError, match="no checkpoint"):
        trainer(finished).run()


def test_a_full_disk_leaves_the_checkpoints_whole(finished, monkeypatch):
    def fill_up(file, *_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(finished)
    monkeypatch.setattr(np, "save", fill_up)
    with pytest.raises(OSError, match=r"No space.*\d+\.ckpt"):
        trainer(finished, steps=200).run()
    assert contents(finished) == before


def test_an_environment_that_cannot_be_restored_says_so_once(tmp_path, caplog):
    for steps in (100, 200):
        trainer(tmp_path, "tests.toys:Numbered-v0", steps=steps).run()
    assert caplog.text.count("fresh episodes") == 1


@pytest.mark.parametrize(
    "task", ["Acrobot-v1", "mo_gymnasium:deep-sea-treasure-v0", "LunarLander-v3", "Hopper-v5"]
)
def test_tasks_go_on_from_a_saved_state(task):
    first, second = (load(task, batch_size=2, seed=seed) for seed in (0, 1))
    spec, random = first.action_spec(), np.random.default_rng(0)
    actions = (
        random.uniform(spec.minimum, spec.maximum, (330, 2, *spec.shape)).round().astype(spec.dtype)
    )
    first.reset()
    for action in actions[:300]:
        first.step(action)
    second.set_state(pickle.loads(pickle.dumps(first.get_state())))
    for action in actions[300:]:
        tf.nest.map_structure(assert_array_equal, first.step(action), second.step(action))
