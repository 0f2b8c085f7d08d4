"""`tfa-ext sweep` and `tfa-ext compare`, as commands."""

import csv
import json
import shutil
import signal
import time

import numpy as np
import optuna
import pytest
import scipy.stats
from optuna.storages.journal import JournalFileBackend, JournalStorage

from tests.helpers import STORED, logged_rows, run, start, wait_for_rows
from tfa_ext import InputError
from tfa_ext.cli import comparison
from tfa_ext.tuning.space import Dimension

SWEEP = ("-m", "tfa_ext", "sweep", "--gin_file=ppo.gin", "--gin_param=Trunk.hidden=[16]")
SWEEP += ("--gin_param=ModularAgent.jit_compile=False", "--jobs=2")
CRASHES = """
import os, gymnasium
from tests.toys import MaskedBandit
class Crashes(MaskedBandit):
    def __init__(self, how):
        if how == "raises":
            raise RuntimeError("no licence")
        if how == "dies":
            os.abort()
gymnasium.register("Crashes-v0", Crashes)
"""


def trials(storage, name="sweep"):
    return optuna.load_study(study_name=name, storage=storage).trials


@pytest.mark.slow
def test_a_sweep_prunes_survives_a_kill_and_gives_a_config_that_solves_the_task(tmp_path):
    folder = tmp_path / "sweep"
    command = (*SWEEP, "--env=tests.toys:MaskedBandit-v0", "--steps=8000", "--trials=8")
    command += ("--vary=rate/Linear.start=log(1e-8, 0.1)", "--root_dir", folder)
    process = start(*command)
    while not (folder / "trial_002/seed_0/metrics.csv").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    process.send_signal(signal.SIGKILL)
    process.communicate()  # It returns once the children, which hold the pipes, are gone too.
    assert not (folder / "best.gin").exists()

    out, error = run(*command)
    found = trials(JournalStorage(JournalFileBackend(str(folder / "study.log"))))
    assert not error and len(found) == 8
    assert {trial.state.name for trial in found} == {"COMPLETE", "PRUNED"}
    for trial in found:
        own = folder / f"trial_{trial.number:03d}/seed_0"
        result = json.loads((own / "result.json").read_text())
        assert str(trial.params["rate/Linear.start"]) in (own / "config.gin").read_text()
        assert (result["stop_reason"] == "pruned") <= (trial.state.name == "PRUNED")
        assert trial.state.name == "PRUNED" or trial.value == result["eval_return_mean"]
    summary = json.loads((folder / "sweep.json").read_text())
    assert summary["fresh_seeds"] != [0] and "best.gin" in out

    run("-m", "tfa_ext", "train", "--gin_file", folder / "best.gin", "--root_dir", tmp_path / "run")
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert result["eval_return_mean"] == 1 and result["env_steps"] >= 6000
    assert "differs in" in run(*command, "--gin_param=ppo.epochs=3", succeeds=False)[1]


@pytest.mark.slow
def test_crashed_trials_are_recorded_in_a_shared_storage(tmp_path):
    (tmp_path / "crashes.py").write_text(CRASHES)
    storage = f"sqlite:///{tmp_path}/shared.db"
    choices = ", ".join(repr({"how": how}) for how in ("raises", "dies", "works"))
    command = (*SWEEP, "--env=crashes:Crashes-v0", "--steps=1000", "--root_dir=study")
    command += (f"--vary=load_environment.env_kwargs=[{choices}]", f"--storage={storage}")
    run(*command, "--trials=5", cwd=tmp_path)
    endings = {
        (trial.state.name, trial.user_attrs.get("error")) for trial in trials(storage, "study")
    }
    assert endings == {
        ("COMPLETE", None),
        ("FAIL", "RuntimeError: no licence"),
        ("FAIL", "Its process ended with SIGABRT."),
    }
    assert "works" in (tmp_path / "study/best.gin").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sweep", "train"])
def test_seeds_alone_are_the_runs_that_train_gives(name, tmp_path):
    flags = ("--env=CartPole-v1", "--steps=2000", "--gin_param=Trainer.eval_interval=0")
    out, _ = run(
        *SWEEP[:2], name, *SWEEP[3:], *flags, "--seeds=2", "--root_dir", tmp_path / "seeds"
    )
    run(*SWEEP[:2], "train", *SWEEP[3:-1], *flags, "--seed=1", "--root_dir", tmp_path / "one")
    first, second, alone = (
        np.load(tmp_path / name / "weights/best.npz")
        for name in ("seeds/seed_0", "seeds/seed_1", "one")
    )
    variables = set(alone) - {"about/settings"}
    assert all((second[name] == alone[name]).all() for name in variables)
    assert not all((first[name] == alone[name]).all() for name in variables) and "seed_*" in out


def test_a_binding_that_nothing_uses_ends_the_sweep(tmp_path):
    flags = ("--env=CartPole-v1", "--vary=dqn.discount=[0.9, 0.99]", "--root_dir", tmp_path)
    assert "Nothing uses dqn.discount" in run(*SWEEP, *flags, succeeds=False)[1]


@pytest.mark.parametrize(
    "text", ["a", "a.b=3", "a.b=[]", "a.b=log(0, 1)", "a.b=int(1.5, 3)", "a.b=uniform(2, 1)"]
)
def test_a_range_that_makes_no_sense_is_refused(text):
    with pytest.raises(InputError, match="--vary"):
        Dimension.parse(text)


def write_run(folder, score, *settings):
    folder.mkdir(parents=True)
    (folder / "metrics.csv").write_text("env_steps\n9\n")
    (folder / "config.gin").write_text("\n".join(["Trainer.agent = @ppo", *settings]))
    if score is not None:
        (folder / "result.json").write_text(json.dumps({"eval_return_mean": score, "env_steps": 9}))


def test_compare_groups_seeds_and_needs_no_tensorflow(tmp_path):
    for seed, score in enumerate([1.0, 2.0, 6.0, None]):
        write_run(tmp_path / f"a_{seed}", score, f"Trainer.seed = {seed}", "ppo.epochs = 4")
    write_run(tmp_path / "b", -7.5, "ppo.epochs = 5")
    command = ("-X", "importtime", "-m", "tfa_ext", "compare", ".", "--csv=table.csv")
    out, imports = run(*command, cwd=tmp_path)
    assert "tensorflow" not in imports and "ppo.epochs" in out and "Trainer" not in out
    first, second = csv.DictReader((tmp_path / "table.csv").read_text("utf-8-sig").splitlines())
    low, high = scipy.stats.t.interval(0.95, 2, 3, scipy.stats.sem([1, 2, 6]))
    assert float(first["interval"]) == pytest.approx((high - low) / 2, rel=1e-4)
    columns = "run", "ppo.epochs", "seeds", "unfinished", "return"
    assert [first[x] for x in columns] == ["a_*", "4", "3", "1", "3.0"]
    assert [second[x] for x in (*columns, "interval")] == ["b", "5", "1", "", "-7.5", ""]


def test_compare_gives_the_interquartile_mean_and_the_probability_of_improvement(tmp_path):
    for epochs, scores in enumerate([[1.0, 2.0, 4.0, 99.0], [0.0, 2.0, 3.0]]):
        for seed, score in enumerate(scores):
            settings = f"Trainer.seed = {seed}", f"ppo.epochs = {epochs}"
            write_run(tmp_path / f"{epochs}_{seed}", score, *settings)
    first, second = comparison.table([tmp_path])
    assert first["iqm"] == 3 and 1 <= first["iqm_low"] < 3 < first["iqm_high"] <= 99
    assert second["p_best"] == pytest.approx((1 + 1.5 + 3 + 3) / 12) and not first["p_best"]


def test_names_and_settings_stay_text_in_a_spreadsheet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "=1+1", 2.0, "Trainer.schedule = @UpdateSchedule", "A = -1")
    write_run(tmp_path / "-3", -1.0, "A = 'x,\"y'")
    comparison.write_csv(comparison.table(["."]), "table.csv")
    _, first, second = csv.reader((tmp_path / "table.csv").read_text("utf-8-sig").splitlines())
    assert first[:3] == ["'=1+1", "-1", "'@UpdateSchedule"]
    assert second[:2] == ["'-3", "'x,\"y'"] and "-1.0" in second


def test_a_copy_of_a_run_is_one_seed(tmp_path):
    for name in "ab":
        shutil.copytree(STORED / "2/ppo_lstm", tmp_path / name)
    (row,) = comparison.table([tmp_path])
    assert (row["seeds"], row["interval"]) == (1, "")


def test_a_sweeps_winner_and_pruned_trials_stand_apart(tmp_path):
    for name, score, epochs in (("trial_000", 3.0, 1), ("winner_0", 2.0, 1), ("trial_001", 9.0, 2)):
        seed = 1000 * ("winner" in name)
        settings = f"ppo.epochs = {epochs}", f"Trainer.seed = {seed}"
        write_run(tmp_path / f"{name}/seed_{seed}", score, *settings)
    result = {"eval_return_mean": 9.0, "env_steps": 9, "stop_reason": "pruned"}
    (tmp_path / "trial_001/seed_0/result.json").write_text(json.dumps(result))
    rows = [(row["sweep"], row["return"]) for row in comparison.table([tmp_path])]
    assert rows == [("trial", 3), ("winner, on fresh seeds", 2), ("pruned", 9)]


@pytest.mark.slow
def test_a_sweep_keeps_its_files_as_they_were_and_saves_on_sigterm(tmp_path):
    (own := tmp_path / "own.gin").write_text("ppo.epochs = 3")
    flags = ("--gin_file", own, "--env=CartPole-v1", "--steps=30000", "--seeds=2", "--jobs=1")
    flags += ("--gin_param=Trainer.checkpoint_seconds=9999", "--root_dir", tmp_path / "sweep")
    process, second = start(*SWEEP, *flags), tmp_path / "sweep/seed_1"
    wait_for_rows(process, tmp_path / "sweep/seed_0", 1)
    own.write_text("ppo.epochs = 4")
    wait_for_rows(process, second, 5)
    process.terminate()
    process.communicate()
    assert "ppo.epochs = 3" in (second / "config.gin").read_text()
    saved = max(int(path.stem) for path in (second / "checkpoints").glob("*.ckpt"))
    assert saved >= int(logged_rows(second)[-1]["env_steps"]) > 4000
