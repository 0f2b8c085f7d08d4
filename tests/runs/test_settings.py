"""A run keeps the settings that it began with, and says which one a user has changed."""

import functools
import inspect
import json
import shutil

import gin
import gymnasium
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from tests.helpers import command, linear, refused, stored_run
from tests.train.test_trainer import trainer
from tfa_ext import presets, schedules
from tfa_ext._core.descriptions import describe
from tfa_ext.config import shipped
from tfa_ext.environments import load
from tfa_ext.networks import Trunk
from tfa_ext.presets import q_learning
from tfa_ext.train import Trainer, UpdateSchedule

SHORT = {"progress": False, "eval_interval": 0, "eval_episodes": 1, "log_interval": 10**6}


@pytest.fixture(autouse=True)
def without_xla(clean_gin):
    gin.bind_parameter("ModularAgent.jit_compile", False)


def change_default(monkeypatch, configurable, name, value):
    """As a later release would, in the signature."""
    parameter = inspect.signature(configurable).parameters[name]
    monkeypatch.setattr(parameter, "_default", value)


def change_shipped_files(monkeypatch, folder, old, new):
    monkeypatch.setattr(shipped, "FOLDER", shutil.copytree(shipped.FOLDER, folder / "shipped"))
    for path in shipped.FOLDER.iterdir():
        path.write_text(path.read_text().replace(old, new))


def dqn(folder, steps):
    return Trainer(folder, "CartPole-v1", presets.dqn, steps=steps, **SHORT)


def test_new_defaults_leave_a_stored_run_unmoved(tmp_path, monkeypatch):
    dqn(tmp_path / "a", 1050).run()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (usual := dqn(tmp_path / "a", 1150)).run()

    change_default(monkeypatch, presets.dqn, "discount", 0.5)
    change_shipped_files(monkeypatch, tmp_path, "dqn.horizon = 'auto'", "dqn.horizon = 2")
    monkeypatch.setattr(q_learning, "Trunk", lambda _, *x, **y: Trunk((4,), *x, **y))
    (later := dqn(tmp_path / "b", 1150)).run()
    for name, variable in usual.agent.named_variables().items():
        assert_array_equal(later.agent.named_variables()[name], variable, name)
    stored = json.loads((tmp_path / "b/settings.json").read_text())["parts"]
    assert (stored["agent.discount"], stored["agent/Trunk.hidden"]) == (0.99, [128, 128])

    fresh = dqn(tmp_path / "c", 1150).agent  # A new run takes all three.
    assert fresh.needs.window == later.agent.needs.window - 1
    assert "[4]" in fresh.describe_networks()["policy"]
    assert describe(fresh)[".discount"] == 0.5


def test_a_run_of_format_2_keeps_its_defaults_and_its_shipped_file(tmp_path, monkeypatch):
    folder = stored_run("2/sac", tmp_path)
    change_default(monkeypatch, presets.sac, "discount", 0.5)
    change_shipped_files(monkeypatch, tmp_path, "repeats = 4", "repeats = 2")
    changes = "sac.learning_rate=0.003", "Trunk.hidden=[32, 32]", "UniformMemory.capacity=3000"
    changes += "Trainer.eval_episodes=8", "Trainer.eval_interval=6000", "Trainer.log_interval=2400"
    flags = ["--gin_file=sac.gin", "--env=Pendulum-v1", *(f"--gin_param={x}" for x in changes)]
    command("train", *flags, "--steps=12010", "--root_dir", folder)
    stored = json.loads((folder / "settings.json").read_text())["parts"]
    assert (stored["agent.discount"], stored["schedule.repeats"]) == (0.99, 4)


def test_what_is_known_of_a_gymnasium_function_is_compared(tmp_path):
    def run(gravity):
        make = functools.partial(gymnasium.make, "Pendulum-v1", g=gravity)
        trainer(tmp_path, make, steps=20, eval_interval=0).run()

    run(4.0)
    with refused(r"environment/kwargs.g: 4.0 -> 9.0", tmp_path):
        run(9.0)


def own(folder, steps=60, discount=0.9, hidden=(), rate=1e-3, batch_size=16, height=4.0):
    environment = load("Pendulum-v1", env_kwargs={"g": height}, seed=0)
    agent = presets.ppo(
        environment.time_step_spec(),
        environment.action_spec(),
        network=Trunk(hidden),
        baseline=linear(),
        discount=discount,
        clip=schedules.Linear(0.2, 0.1, steps),
        optimizer=tf.keras.optimizers.legacy.SGD(rate),
        epochs=1,
    )
    schedule = functools.partial(UpdateSchedule, batch_size=batch_size)
    return Trainer(folder, environment, agent, schedule, steps=steps, **SHORT)


def test_a_setting_that_changes_in_python_is_named(tmp_path):
    own(tmp_path).run()
    for change, message in (
        ({"discount": 0.8}, r"agent.discount: 0.9 -> 0.8$"),
        ({"hidden": (4,)}, r"agent.network.hidden: \[\] -> \[4\]$"),
        ({"rate": 0.1}, r"agent.optimizer.learning_rate: 0.001 -> 0.1$"),
        ({"batch_size": 8}, r"schedule.batch_size: 16 -> 8$"),
        ({"height": 9.0}, r"environment.env_kwargs.g: 4.0 -> 9.0$"),
    ):
        with refused(message, tmp_path):
            own(tmp_path, **change).run()
    (tmp_path / "settings.json").write_text("mine")
    assert own(tmp_path, steps=100).run()["env_steps"] >= 100  # Its schedule grows with it.
    assert (tmp_path / "settings.json").read_text() == "mine"
