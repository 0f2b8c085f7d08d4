"""Whole runs with actors: real processes, real servers and real signals."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, logged_rows, run, start, wait_for_rows

pytest.importorskip("reverb")
BANDIT = ("--env", "tests.toys:MaskedBandit-v0")


def train(folder, config, steps, *flags):
    flags = ("--gin_file", config, "--steps", steps, "--root_dir", folder, *flags)
    return ("-m", "tfa_ext", "train", *flags)


def roles(folder):
    """The processes that work on `folder`, as (role, process id)."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = path.read_text().split("\0")
        except OSError:
            continue
        if f"--root_dir={folder}" in words:
            found.append((words[3], int(path.parent.name)))
    return sorted(found)


def score(folder):
    return json.loads((folder / "result.json").read_text())["eval_return_mean"]


def test_on_policy_batches_are_fresh_and_a_killed_actor_is_replaced(tmp_path):
    process = start(*train(tmp_path, "a2c", 8000, "--actors", 2, *BANDIT))
    wait_for_rows(process, tmp_path, 5)
    found = roles(tmp_path)
    assert [name for name, _ in found] == ["actor", "actor", "learner", "server"]
    os.kill(found[0][1], signal.SIGKILL)
    _, error = process.communicate(timeout=200)
    assert process.returncode == 0 and "being replaced" in error, error
    assert {row["policy_lag"] for row in logged_rows(tmp_path)} - {""} == {"0.0"}
    assert score(tmp_path) > 0.95 and not roles(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "config"), [("server", "dqn"), ("learner", "thompson_dqn"), ("Ctrl-C", "dqn")]
)
def test_a_run_that_is_cut_off_goes_on_with_its_replay(victim, config, tmp_path):
    flags = ("--gin_file", "prioritized", "--gin_param=Trainer.checkpoint_seconds=0", "--actors", 2)
    command = train(tmp_path, config, 5000, *flags, *BANDIT)
    process = start(*command)
    wait_for_rows(process, tmp_path, 40)
    if victim == "Ctrl-C":
        process.send_signal(signal.SIGINT)
    else:
        os.kill(dict(roles(tmp_path))[victim], signal.SIGKILL)
    _, error = process.communicate(timeout=5 if victim == "Ctrl-C" else 30)
    assert process.returncode and "Traceback" not in error and not roles(tmp_path)
    assert "resumes from the last checkpoint" in error or "stopped answering" in error
    assert "damaged" not in run(*command)[1]
    rows = logged_rows(tmp_path)
    # Each step makes one item, so a replay that had started afresh would fall behind.
    assert all(int(row["table_size"]) >= int(row["env_steps"]) - 10 for row in rows)
    assert abs(int(rows[-1]["updates"]) - (int(rows[-1]["env_steps"]) - 1000) / 4) < 8
    assert score(tmp_path) > 0.95


@pytest.mark.slow
def test_bad_input_in_an_actor_ends_the_run_with_its_message(tmp_path):
    _, error = run(
        *train(tmp_path, "impala", 9000, "--actors", 1, "--env", "tests.toys:Faulty-v0"),
        succeeds=False,
    )
    assert "reward or discount is NaN" in error and "Traceback" not in error and not roles(tmp_path)


@pytest.fixture
def hosts():
    """Three network namespaces: the first is joined to each of the others by a veth pair."""
    names = [f"tfa{os.getpid()}{letter}" for letter in "abc"]

    def ip(*words):
        return subprocess.run(["ip", *words], capture_output=True).returncode == 0

    try:
        if not all(
            ip("netns", "add", name) and ip("-n", name, "link", "set", "lo", "up") for name in names
        ):
            pytest.skip("Making network namespaces needs root.")
        for i, name in enumerate(names[1:]):
            assert ip(*f"-n {names[0]} link add to{i} type veth peer up0 netns {name}".split())
            for host, link, end in ((names[0], f"to{i}", 1), (name, "up0", 2)):
                assert ip("-n", host, "address", "add", f"10.77.{i}.{end}/24", "dev", link)
                assert ip("-n", host, "link", "set", link, "up")
        yield names
    finally:
        for name in names:
            ip("netns", "delete", name)


@pytest.mark.slow
def test_roles_train_together_from_separate_hosts(hosts, tmp_path):
    def launch(host, role, *flags):
        command = ["ip", "netns", "exec", host, sys.executable, "-m", "tfa_ext", role, *flags]
        command += BANDIT
        command += ["--gin_file=impala", "--steps=20000", f"--root_dir={tmp_path / role}"]
        command += ["--gin_param=ReverbStore.wait_seconds=60"]
        return subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True)

    processes = [launch(hosts[0], "server", "--port=8008", "--allow_network")]
    for i, role in enumerate(("learner", "actor")):
        processes.append(
            launch(hosts[i + 1], role, f"--replay_buffer_server_address=10.77.{i}.1:8008")
        )
    try:
        for process in reversed(processes):
            _, error = process.communicate(timeout=200)
            assert process.returncode == 0, error
    finally:
        for process in processes:
            process.kill()
    assert score(tmp_path / "learner") > 0.95


@pytest.mark.slow
def test_reverb_is_not_needed_until_it_is_asked_for(tmp_path):
    script = "import sys; sys.modules['reverb'] = None; from tfa_ext.cli import main; main()"
    command = ("-c", script, *train(tmp_path, "dqn", 50, *BANDIT)[2:])
    run(*command)
    assert "needs Reverb" in run(*command, "--gin_file", "reverb", succeeds=False)[1]
