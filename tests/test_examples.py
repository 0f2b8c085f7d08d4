import json
import re

import pytest

from tests.helpers import ROOT, run

EXAMPLES = ROOT / "examples"


def figures(script, *arguments):
    """What an example prints as `name: number`."""
    out, _ = run(EXAMPLES / script, *arguments)
    return {name: float(x) for name, x in re.findall(r"^(.+): (\S+)$", out, re.MULTILINE)}


def test_stock_drivers():
    printed = figures("stock_drivers.py")
    assert 15 < printed["random, DynamicStepDriver"] < 30
    assert printed["random, PyDriver"] < 50 and printed["ppo, PyDriver"] > 150


def test_an_own_binary_stops_early_and_its_export_plays(tmp_path):
    flags = ["--root_dir", tmp_path, "--gin_file", EXAMPLES / "own_binary.gin"]
    assert figures("own_binary.py", *flags)["return"] >= 475
    assert json.loads((tmp_path / "result.json").read_text())["env_steps"] < 100_000
    assert figures("load_export.py", tmp_path / "policy")["return"] > 300


@pytest.mark.parametrize(
    ("script", "least"),
    [
        ("new_algorithm", 150),
        ("own_objective", 150),
        ("pretraining", 100),
        ("compiled_environment", 0.9),
    ],
)
def test_scripts_learn(script, least, tmp_path):
    assert figures(f"{script}.py", tmp_path)["return"] > least


@pytest.mark.parametrize(
    ("config", "flags", "least"),
    [
        ("new_algorithm", [], 150),
        ("classic_dropout", ["--env", "tests.toys:MaskedBandit-v0", "--steps", 8000], 0.99),
    ],
)
def test_gin_files_learn(config, flags, least, tmp_path):
    _, error = run(
        "-m",
        "tfa_ext",
        "train",
        "--gin_file",
        EXAMPLES / f"{config}.gin",
        "--root_dir",
        tmp_path,
        *flags,
    )
    assert "warning" not in error
    assert json.loads((tmp_path / "result.json").read_text())["eval_return_mean"] > least


def test_the_constrained_example_finds_its_optimum(tmp_path):
    printed = figures("constrained.py", tmp_path)
    assert printed == pytest.approx({"distance": 7, "energy": 4.9}, rel=0.05)
