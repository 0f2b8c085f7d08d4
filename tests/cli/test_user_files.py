"""A user's files are never lost, and a run claims no more than it did."""

import csv
import functools
import json
import resource
import shutil
import signal

import gin
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.trajectories import time_step as ts

from tests import toys
from tests.helpers import ROOT, SCALAR, choices, linear, sgd
from tests.train.test_trainer import contents, small_agent, trainer
from tfa_ext import InputError, presets, schedules
from tfa_ext.agents import ModularAgent
from tfa_ext.config.reader import Config
from tfa_ext.objectives import PolicyGradient
from tfa_ext.optimizers import Gradient
from tfa_ext.runs.metrics_file import MetricsFile
from tfa_ext.scalarizers import LinearUtility
from tfa_ext.train import Trainer, UpdateSchedule, export_policy

STORED = ROOT / "tests/data/runs/1"


@pytest.fixture(scope="module")
def agent():
    return small_agent(ts.time_step_spec(SCALAR), choices(1), 0)


def a_strangers_model(folder):
    module = tf.Module()
    module.weights = [tf.Variable(1.0)]
    module.act = tf.function(lambda x: x * module.weights[0], [tf.TensorSpec([])])
    tf.saved_model.save(module, str(folder))


@pytest.mark.parametrize(
    ("is_ours", "more"),
    [
        (False, []),
        (False, ["notes.txt", "data/x.csv"]),
        (True, ["notes.txt"]),
        (True, ["variables/notes.txt"]),
        (True, ["assets/words.txt"]),
    ],
)
def test_an_export_replaces_nothing_but_one_of_ours(is_ours, more, agent, tmp_path):
    folder = tmp_path / "served"
    shutil.copytree(STORED / "ppo/policy", folder) if is_ours else a_strangers_model(folder)
    for path in map(folder.joinpath, more):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="something other"):
        export_policy(agent, folder)
    assert contents(tmp_path) == before


def test_a_released_export_is_replaced_even_through_a_link(agent, tmp_path):
    shutil.copytree(STORED / "ppo_lstm/policy", tmp_path / "served")
    (tmp_path / "link").symlink_to(tmp_path / "served")
    export_policy(agent, tmp_path / "link")
    assert not hasattr(tf.saved_model.load(str(tmp_path / "served")), "initial_state")


def test_a_run_keeps_what_a_user_put_in_its_folder(tmp_path):
    trainer(tmp_path, steps=40).run()
    kept = shutil.copy(
        max((tmp_path / "checkpoints").iterdir()), tmp_path / "checkpoints/0_good.ckpt"
    )
    (tmp_path / "policy/notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"notes\.txt"):
        trainer(tmp_path, steps=100).run()
    assert contents(tmp_path) == before
    (tmp_path / "policy/notes.txt").unlink()
    assert trainer(tmp_path, steps=100).run()["env_steps"] >= 100 and kept.exists()


@pytest.mark.parametrize("name", ["hidden=[64]", "back\\slash"])
def test_a_folder_that_tensorflow_cannot_load_from_is_refused(name, agent, tmp_path):
    for write in (lambda path: trainer(path).run(), functools.partial(export_policy, agent)):
        with pytest.raises(InputError, match="pattern"):
            write(tmp_path / name / "0")
    assert not list(tmp_path.iterdir())


def test_a_stored_run_in_such_a_folder_opens_and_says_how_to_load_it(tmp_path, caplog):
    folder = shutil.copytree(STORED / "ppo", tmp_path / "hidden=[16]")
    Config([str(folder / "config.gin")], ["STEPS = 31000"]).apply()
    result = Trainer(folder, progress=False).run()
    assert result["env_steps"] >= 31000 and "copy it elsewhere" in caplog.text
    before = contents(folder)
    assert Trainer(folder, progress=False).run() == result and contents(folder) == before
    copy = shutil.copytree(folder / "policy", tmp_path / "copy")
    assert tf.saved_model.load(str(copy)).act(observation=np.zeros((3, 4), "f")).shape == [3]


def test_the_same_command_writes_again_whatever_a_finished_run_has_lost(tmp_path, caplog):
    folder = tmp_path / "what?*"
    result, before = trainer(folder, steps=100).run(), contents(folder)
    expected = tf.saved_model.load(str(folder / "policy")).weights[0].numpy()
    weights, log = folder / "policy/variables/variables.data-00000-of-00001", folder / "metrics.csv"
    for damage in (
        lambda: shutil.rmtree(folder / "policy"),
        lambda: weights.write_bytes(weights.read_bytes()[::-1]),
        lambda: (folder / "policy/saved_model.pb").write_bytes(b"half"),
        lambda: log.write_bytes(before[log][:200]),
        lambda: [path.unlink() for path in (log, folder / "config.gin", *folder.glob("events*"))],
    ):
        damage()
        assert trainer(folder, steps=100).run() == result
        assert (tf.saved_model.load(str(folder / "policy")).weights[0] == expected).numpy().all()
        assert all(x.read_bytes() == before[x] for x in (log, folder / "config.gin"))
        assert len(list(folder.glob("events*"))) == 1
    assert not [record for record in caplog.records if record.name == "tfa_ext"]
    log.write_text("my own table")
    trainer(folder, steps=100).run()
    assert "metrics.csv' is damaged or edited" in caplog.text and log.read_text() == "my own table"


@pytest.mark.parametrize("is_keras", [False, True])
def test_a_rate_that_has_fallen_to_zero_is_named(is_keras, tmp_path, caplog):
    with gin.config_scope("rate"):
        falling = schedules.Linear(0.1, 0.0, 100)
    keras = sgd(tf.keras.optimizers.schedules.PolynomialDecay(0.1, 3, 0.0))
    optimizer = keras if is_keras else Gradient(None, falling)
    agent = functools.partial(ModularAgent, network=linear(), objective=PolicyGradient())
    first = trainer(tmp_path / "0", agent=functools.partial(agent, optimizer=optimizer), steps=100)
    first.run()
    assert "learning rate" not in caplog.text
    trainer(tmp_path / "1", agent=first.agent, steps=40).run()
    assert f"the schedule {'PolynomialDecay' if is_keras else 'rate/Linear'}, is 0" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 700, "unit": "timesteps"}, "start is 700 timesteps, but the run ends after 60"),
        ({"batch_size": 5000}, "batch_size is 5000 rows of 1 steps, but the run ends after 60"),
        ({"batch_size": 900, "unit": "episodes"}, "batch_size is 900 episodes"),
        ({"batch_size": 40, "unit": "episodes"}, "before a batch of 40 episodes"),
    ],
)
def test_a_run_without_an_update_says_so_once(options, message, tmp_path, caplog):
    schedule = functools.partial(UpdateSchedule, **options)
    result = Trainer(tmp_path, "CartPole-v1", small_agent, schedule, steps=60, progress=False).run()
    assert result["updates"] == 0 and message in caplog.text and len(caplog.records) == 1


def test_a_nan_in_evaluation_is_the_error_of_training(tmp_path):
    made = trainer(tmp_path, toys.Faulty, steps=40, eval_environment=lambda: toys.Faulty(after=3))
    with pytest.raises(InputError, match="reward or discount is NaN"):
        made.run()
    assert not (tmp_path / "result.json").exists()


def test_a_failed_write_names_its_file(agent, tmp_path):
    logs, usual = MetricsFile(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    logs.add({"env_steps": 1, **{f"h{i}": np.arange(99.0) for i in range(9)}})
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    errors = []
    for write in (logs.flush, lambda: export_policy(agent, tmp_path / "served")):
        resource.setrlimit(resource.RLIMIT_FSIZE, (400, usual[1]))  # As on a full disk.
        try:
            write()
        except Exception as error:
            errors.append(error)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    signal.signal(signal.SIGXFSZ, handler)
    for error, name in zip(errors, ("events.out", "served"), strict=True):
        assert isinstance(error, OSError) and "\n" not in str(error)
        assert str(tmp_path / name) in str(error) and "too large" in str(error)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_an_objectives_name_stays_text(tmp_path):
    names = ["cost\r", '=a,"b"\n']

    class Named(toys.Toy):
        reward_space = spaces.Dict(dict.fromkeys(names, spaces.Box(0, 1, ())))

        def pay(self, action):
            return dict.fromkeys(names, 1.0), True

    utility = LinearUtility([1.0, 1.0])
    agent = functools.partial(presets.vpg, scalarizer=utility, network=linear(), baseline=linear())
    trainer(tmp_path, Named, agent, steps=20).run()
    with (tmp_path / "metrics.csv").open(newline="") as file:
        *_, last = csv.DictReader(file)
    assert [last[f"eval_return_mean/{name}"] for name in names] == ["1.0", "1.0"]
    assert json.loads((tmp_path / "result.json").read_text())["objectives"] == sorted(names)


def test_config_gin_keeps_an_infinity_and_names_what_it_cannot(tmp_path, caplog):
    written = ["LIMIT = 1e999", "ClipStep.threshold = %LIMIT", "dqn.huber = 1e999"]
    Config([], [*written, "Front.reference_point = [-1e999, 0]"]).apply()
    gin.bind_parameter("Trunk.activation", lambda x: x)
    trainer(tmp_path, steps=20).run()
    assert "cannot hold the value of 'Trunk.activation'" in caplog.text
    gin.clear_config()
    Config([str(tmp_path / "config.gin")]).apply()
    assert gin.query_parameter("dqn.huber") == gin.query_parameter("%LIMIT") == np.inf
    assert gin.query_parameter("Front.reference_point") == [-np.inf, 0]
