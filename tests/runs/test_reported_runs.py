"""A run is what it reports: its weights, its spaces, its logs and its better checkpoint."""

import functools
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose

from tests.helpers import STORED, command, contents, linear, refused, set_weights, stored_run
from tests.toys import Toy
from tests.train.test_trainer import trainer
from tfa_ext import InputError, networks, presets
from tfa_ext.environments import load
from tfa_ext.train import Callback, Trainer, UpdateSchedule

SMALL = ("--gin_param=Trunk.hidden=[8]", "--gin_param=ModularAgent.jit_compile=False")


class Choice(Toy):
    """Pays its action."""

    def pay(self, action):
        return float(action), True


class Spoils(Callback):
    """The policy is right until the first evaluation, and wrong from then on."""

    def on_start(self, run):
        is_new = not run.schedule.clock.counts["updates"]
        set_weights(run.agent.networks["policy"], 0.0, [0, 50] if is_new else [50, 0])

    def on_evaluation(self, run, returns):
        set_weights(run.agent.networks["policy"], 0.0, [50, 0])


def spoiled(folder, steps=400):
    return trainer(folder, Choice, callbacks=[Spoils()], eval_interval=100, steps=steps)


def test_the_better_checkpoint_is_chosen_on_fresh_episodes(tmp_path):
    assert spoiled(tmp_path).run()["eval_return_mean"] == 0
    opened = spoiled(tmp_path)
    assert "the best scored 1, and the last scored 0" in opened.restore_better()
    assert opened.evaluate(2).mean() == 1


def test_the_commands_say_which_checkpoint_they_take(tmp_path):
    assert "Using the" in command("evaluate", "--root_dir", stored_run("2/trpo_gauges", tmp_path))


def test_the_only_copy_of_the_best_policy_is_kept(tmp_path):
    spoiled(tmp_path).run()
    path, before = tmp_path / "weights/best.npz", contents(tmp_path / "best")
    path.write_bytes(path.read_bytes()[:300])
    assert spoiled(tmp_path, 600).run()["eval_return_mean"] == 0
    assert contents(tmp_path / "best") == before


def test_missing_newest_weights_are_refused(tmp_path):
    folder = stored_run("2/trpo_gauges", tmp_path)
    (folder / "weights/000000003072.npz").unlink()
    for words in (["evaluate"], ["export", "--output", tmp_path / "served"]):
        with refused("are missing", tmp_path):
            command(*words, "--root_dir", folder)


def test_grown_logs_are_judged_without_the_training_rows_and_not_resumed(tmp_path, monkeypatch):
    logs, folder = shutil.copy(STORED / "2/offers.csv", tmp_path), tmp_path / "run"
    flags = ("train", "--gin_file=bc", "--data", logs, "--steps=5", "--root_dir", folder, *SMALL)
    command(*flags, "--gin_param=Trainer.eval_interval=0")
    header, *rows = Path(logs).read_text().splitlines()
    Path(logs).write_text("\n".join([header, *sorted([*rows, *["1,1,1,1,0.5"] * 7])]))
    monkeypatch.setattr(
        "tfa_ext.data.estimate_return", lambda *_, held_out, seed: held_out.episodes
    )
    assert command("evaluate", "--root_dir", folder, "--data", logs).split()[-1] == str(30 + 7)
    monkeypatch.undo()
    (folder / "data.json").unlink()
    with refused("trained on other logs", folder):
        command(*flags, "--gin_param=Trainer.eval_interval=0")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["dqn", "--data", STORED / "2/offers.csv"], "use iql.gin"),
        (["sac", "--data", STORED / "2/offers.csv"], "use iql.gin"),
        (["bc", "--env=CartPole-v1"], "clone its own play"),
        (["ppo", "--env=CartPole-v1", "--init_from=nosuch"], "There is no run folder 'nosuch'"),
    ],
)
def test_a_run_that_could_not_learn_rightly_is_refused(words, message, tmp_path):
    with refused(message, tmp_path):
        command("train", "--root_dir", tmp_path / "run", *SMALL, "--gin_file", *words)


def test_other_spaces_are_named(tmp_path):
    trainer(tmp_path, steps=40, eval_interval=0).run()
    with pytest.raises(InputError, match=r"(?s)other spaces.*observation"):
        trainer(tmp_path, "Acrobot-v1").restore()


def test_patience_starts_when_learning_does(tmp_path):
    agent = functools.partial(presets.dqn, network=linear(), learning_rate=0.05)
    schedule = functools.partial(UpdateSchedule, batch_size=16, start=1000)
    options = {"steps": 4000, "patience": 3, "progress": False}
    result = Trainer(tmp_path, Choice, agent, schedule, **options).run()
    assert result["env_steps"] >= 1600 and result["eval_return_mean"] == 1


def test_an_export_says_how_often_to_repeat_its_action(tmp_path):
    repeated = functools.partial(load, "CartPole-v1", action_repeat=3)
    trainer(tmp_path, repeated, steps=40, eval_interval=0).run()
    export = tf.saved_model.load(str(tmp_path / "policy"))
    served = export.signatures["serving_default"](observation=tf.zeros([1, 4]))
    assert int(export.action_repeat) == 3 == np.ravel(served["action_repeat"])[0]


class Gauges(Toy):
    MEANS = {"battery": -7.0, "pressure": 1000.0, "tilt": 0.5}  # noqa: RUF012

    def __init__(self, keys):
        self.observation_space = spaces.Dict({x: spaces.Box(-np.inf, np.inf, (1,)) for x in keys})

    def see(self):
        return {x: np.float32([self.MEANS[x]]) for x in self.observation_space}, {}

    def pay(self, action):
        return 0.0, True


def test_normalisation_is_carried_over_by_key(tmp_path, caplog):
    def agent(time_step_spec, action_spec, seed):
        own = networks.Preprocessing(normalize=True)
        return presets.ppo(time_step_spec, action_spec, seed=seed, preprocessing=own, epochs=1)

    class Means(Callback):
        def on_start(self, run):
            named = run.agent.named_variables().items()
            raise Seen([x.numpy().item() for k, x in named if re.match("preproc.*mean", k)])

    trainer(tmp_path / "a", lambda: Gauges(["pressure", "tilt"]), agent, steps=40).run()
    options = {"init_from": tmp_path / "a", "init_what_fits": True, "callbacks": [Means()]}
    with pytest.raises(Seen) as seen:
        trainer(tmp_path / "b", lambda: Gauges(Gauges.MEANS), agent, **options).run()
    assert_allclose(seen.value.args[0], [0, 1000, 0.5], rtol=1e-3)
    assert "battery" in caplog.text


class Seen(Exception):
    pass
