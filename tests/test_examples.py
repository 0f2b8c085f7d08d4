import json
import re
import runpy

import pytest

from tests.helpers import ROOT, run, slow
from tfa_ext.config.reader import Config
from tfa_ext.train import Trainer

EXAMPLES = ROOT / "examples"
BANDIT = ["load_environment.name = 'tests.toys:MaskedBandit-v0'", "STEPS = 8000"]


def metrics(out):
    """What an example prints as `name: number`."""
    return {name: float(x) for name, x in re.findall(r"^(.+): (\S+)$", out, re.MULTILINE)}


@pytest.fixture
def printed_by(tmp_path, monkeypatch, capsys):
    def execute(script):
        monkeypatch.setattr("sys.argv", [script, str(tmp_path)])
        runpy.run_path(str(EXAMPLES / f"{script}.py"), run_name="__main__")
        return metrics(capsys.readouterr().out)

    return execute


def test_stock_drivers(printed_by):
    printed = printed_by("stock_drivers")
    assert 15 < printed["random, DynamicStepDriver"] < 30
    assert printed["random, PyDriver"] < 50 and printed["ppo, PyDriver"] > 150


@pytest.mark.slow
def test_an_own_binary_stops_early_and_its_export_plays(tmp_path):
    flags = ["--root_dir", tmp_path, "--gin_file", EXAMPLES / "own_binary.gin"]
    assert metrics(run(EXAMPLES / "own_binary.py", *flags)[0])["return"] >= 475
    assert json.loads((tmp_path / "result.json").read_text())["env_steps"] < 100_000
    assert metrics(run(EXAMPLES / "load_export.py", tmp_path / "policy")[0])["return"] > 300


@pytest.mark.parametrize(
    ("script", "least"),
    [
        ("new_algorithm", 150),
        ("own_objective", 150),
        slow("pretraining", 100),
        slow("compiled_environment", 0.9),
    ],
)
def test_scripts_learn(script, least, printed_by):
    assert printed_by(script)["return"] > least


@pytest.mark.parametrize(
    ("config", "bindings", "least"),
    [("new_algorithm", [], 150), slow("classic_dropout", BANDIT, 0.99)],
)
def test_gin_files_learn(config, bindings, least, tmp_path, caplog):
    Config([str(EXAMPLES / f"{config}.gin")], bindings).apply()
    assert Trainer(tmp_path).run()["eval_return_mean"] > least
    assert "Nothing used" not in caplog.text


@pytest.mark.slow
def test_the_constrained_example_finds_its_optimum(printed_by):
    assert printed_by("constrained") == pytest.approx({"distance": 7, "energy": 4.9}, rel=0.05)
