import json
import signal
import time

import pytest
from PIL import Image

from tests.helpers import run, start
from tfa_ext import cli

TRAIN = ("-m", "tfa_ext", "train", "--gin_file")
OWN_TASK = """
import gymnasium
from tests.toys import MaskedBandit
gymnasium.register("Mine-v0", MaskedBandit)
"""


def test_help_loads_no_tensorflow():
    out, imports = run("-X", "importtime", "-m", "tfa_ext", "train", "--help")
    assert "--gin_param" in out and "tfa_ext.cli" in imports and "numpy" not in imports


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["PPO.gin"], "Did you mean 'ppo.gin'?"),
        (["ppo.gin", "--env", "CartPol-v1"], "Did you mean 'CartPole-v1'?"),
        (
            ["ppo_taxi", "--gin_param", "ppo.epochs='4'"],
            "ppo.epochs='4'\": ppo.epochs must be a whole",
        ),
        (["dqn", "--env", "Pendulum-v1"], "needs discrete actions"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(flags, message, tmp_path):
    out, error = run(*TRAIN, *flags, "--root_dir", tmp_path / "run", succeeds=False)
    assert message in error and error.count("\n") == 1
    assert not out and not (tmp_path / "run").exists()


def test_a_users_whole_path(tmp_path):
    (tmp_path / "my_task.py").write_text(OWN_TASK)
    folder = tmp_path / "my runs" / "0"
    command = (*TRAIN, "ppo.gin", "--env=my_task:Mine-v0", "--steps=1e4", "--root_dir", folder)
    process = start(*command, cwd=tmp_path)
    while process.poll() is None and not (folder / "metrics.csv").exists():
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert "Interrupted" in process.communicate()[1] and process.returncode == 130
    assert not (folder / "result.json").exists()

    out, error = run(*command, cwd=tmp_path)
    assert str(folder) in out
    heading, *bars = filter(None, error.splitlines())
    assert heading.startswith("Schedule: 1 update") and all("steps/s" in x for x in bars), error
    assert json.loads((folder / "result.json").read_text())["eval_return_mean"] == 1

    def tool(*flags):
        out, error = run("-m", "tfa_ext", *flags, cwd=tmp_path)
        assert "\n" not in error.strip()  # Matplotlib announces its first font cache.
        return out

    assert "1 ± 0 over 24 episodes" in tool("evaluate", "--root_dir", folder, "--episodes", 20)
    assert "agrees" in tool("export", "--root_dir", folder, "--output", "served")
    assert (tmp_path / "served/policy.tflite").read_bytes()[4:8] == b"TFL3"
    tool("plot", "my runs", "--output", "curves.png")
    assert (tmp_path / "curves.png").read_bytes()[1:4] == b"PNG"


@pytest.mark.slow
def test_evaluate_records_an_episode(tmp_path):
    run(*TRAIN, "ppo_cartpole", "--steps=200", "--root_dir", tmp_path)
    run("-m", "tfa_ext", "evaluate", "--root_dir", tmp_path, "--gif", tmp_path / "episode.gif")
    assert Image.open(tmp_path / "episode.gif").n_frames > 5


def test_configs_lists_files_and_defaults():
    assert "ppo_taxi.gin" in run("-m", "tfa_ext", "configs")[0]
    assert "ppo.epochs = 10" in run("-m", "tfa_ext", "configs", "ppo")[0]


@pytest.mark.parametrize(("text", "count"), [("100k", 10**5), ("10,000", 10**4), ("1.5M", 1.5e6)])
def test_counts_are_read_as_people_write_them(text, count):
    flags = ["train", "--gin_file=ppo", "--root_dir=run", "--steps", text]
    assert cli._parser().parse_args(flags).steps == count
