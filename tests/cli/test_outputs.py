"""A command replaces only an earlier output of its own kind, and says what it could not write."""

import os
import resource

import pytest
from PIL import Image

from tests.helpers import STORED, command, contents, refused, run, start, stored_run
from tests.tuning.test_sweeps import write_run
from tfa_ext import InputError


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs.csv").write_text("run,seeds,action\r\n1,2,3\r\n")
    Image.new("RGB", (2, 2)).save("fig.png")
    stored_run("2/ppo_lstm", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compare run --csv logs.csv", "is no table of runs"),
        ("compare run --csv run/metrics.csv", "belongs to the run"),
        ("compare run --csv .", "is a folder"),
        ("evaluate --root_dir run --gif run/weights/best.npz", "belongs to the run"),
        ("evaluate --root_dir run --gif logs.csv", "is no animation"),
        ("export --root_dir run --checkpoint best --output run/policy", "belongs to the run"),
        ("plot run --output fig", "'fig.png' exists"),
        ("record --env CartPole-v1 --output run/checkpoints/a.csv", "belongs to the run"),
    ],
)
def test_a_file_of_another_kind_is_kept(words, message, folder):
    with refused(message, folder):
        command(*words.split())


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("compare run --csv table.csv", "table.csv"),
        ("plot run --output new", "new.png"),
        ("plot run --output new.svg", "new.svg"),
        ("plot run --output new.pdf", "new.pdf"),
        ("plot run --output new.jpg", "new.jpg"),
    ],
)
def test_an_earlier_output_is_replaced(words, name, folder):
    command(*words.split())
    first = (folder / name).stat().st_ino
    assert "plot" not in words or name in command(*words.split())
    assert "plot" in words or command(*words.split())
    assert (folder / name).stat().st_ino != first


def test_a_run_from_logs_keeps_a_users_data_json(folder):
    (folder / "data.json").write_text('{"mine": 1}')
    with refused("data.json' exists", folder):
        command("train", "--gin_file=cql", "--data", STORED / "2/offers.csv", "--root_dir=.")


def test_a_failed_checkpoint_gets_its_message_alone(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    flags = ("--gin_file=ppo", "--env=CartPole-v1", "--steps=10", "--root_dir", tmp_path)
    flags += ("--gin_param=ModularAgent.jit_compile=False", "--gin_param=Trainer.progress=False")
    _, error = start("-m", "tfa_ext", "train", *flags, preexec_fn=limit).communicate()
    assert error.count("\n") == 1 and "File too large" in error


def test_a_folder_whose_name_is_latin_1_is_compared_and_drawn(folder):
    os.rename("run", b"caf\xe9")
    assert "caf" in run("-m", "tfa_ext", "compare", ".", "--csv=table.csv", cwd=folder)[0]
    assert "Wrote" in command("plot", ".")
    before = contents(folder)
    with pytest.raises(InputError, match="not UTF-8"):
        command("train", "--gin_file=ppo", "--env=CartPole-v1", "--root_dir", os.fsdecode(b"\xe9"))
    assert contents(folder) == before


@pytest.mark.filterwarnings("error")
def test_two_hundred_settings_are_drawn(tmp_path):
    for i in range(200):
        write_run(tmp_path / f"run_{i}", 1.0, f"ppo.epochs = {i}")
    command("plot", tmp_path, "--metric=env_steps", "--output", tmp_path / "curves.png")
    with Image.open(tmp_path / "curves.png") as picture:
        assert picture.size == (770, 440)
