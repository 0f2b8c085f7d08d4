"""TF-Agents' own binaries, as installed, with our agent in place of theirs."""

import json

import pytest

from tests.helpers import run
from tfa_ext import _stack

# A random policy gets about 22 on CartPole, -1200 on Pendulum, and a regret of 38 from the bandit.
CARTPOLE, PENDULUM, BANDIT = 100, -700, -19
BOUNDS = {
    **dict.fromkeys(["dqn", "dqn_rnn", "ppo", "ppo_rnn", "reinforce"], CARTPOLE),
    **dict.fromkeys(["actor_dqn", "actor_dqn_rnn", "actor_ppo"], CARTPOLE),
    **dict.fromkeys(["ddpg", "ddpg_rnn", "sac", "sac_rnn", "actor_sac"], PENDULUM),
    **dict.fromkeys(["bandit_dqn", "bandit"], BANDIT),
}


def results_of(folder, *arguments):
    output, _ = run("-m", "benchmarks.stock_binaries", folder, *arguments, seconds=900)
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def test_dqn_ppo_and_sac_run_with_our_agent_and_driver(tmp_path):
    dqn, ppo, sac = results_of(tmp_path, "dqn", "ppo", "sac", "--short", "--swap=driver")
    assert dqn["updates"] == sac["updates"] == 20 and ppo["updates"] > 1
    assert dqn["uses_numpy"] + ppo["uses_numpy"] + sac["uses_numpy"] == [True] * 5


@pytest.mark.slow
@pytest.mark.timeout(1000)
@pytest.mark.parametrize("name", BOUNDS)
def test_a_binary_learns_restores_and_saves(name, tmp_path):
    if name.startswith("actor") and _stack.IS_CURRENT:
        pytest.skip("It needs Reverb.")
    (result,) = results_of(tmp_path, name, "--check")
    assert result["return"] > BOUNDS[name]
    assert result["restores"] and result["saved_policy_agrees"]


@pytest.mark.slow
@pytest.mark.skipif(_stack.IS_CURRENT, reason="It needs Reverb.")
def test_the_atari_binary_runs_restores_and_saves(tmp_path):
    (result,) = results_of(tmp_path, "actor_atari", "--check", "--swap=driver")
    assert result["updates"] == 20 and result["restores"] and result["saved_policy_agrees"]
