"""Learning by self-play, how it is judged, and what is deployed."""

import functools
import json
import re
import runpy

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.trajectories import time_step as ts

from benchmarks import games as measures
from examples.own_games import RockPaperScissors, TakeAway
from tests.helpers import (
    ROOT,
    SCALAR,
    choices,
    experience,
    first_steps,
    frequencies,
    linear,
    logged_rows,
    predict,
    run,
    set_weights,
    slow,
)
from tests.runs.test_resume import Crash, crash_after, final_state
from tests.toy_games import Heist, takes_best, takes_one
from tfa_ext import InputError, presets
from tfa_ext.acting.reading import Untranslatable
from tfa_ext.config.reader import Config
from tfa_ext.environments import split_mask
from tfa_ext.games import SelfPlay, Strength, load_game
from tfa_ext.games.exploitability import Exploitability
from tfa_ext.games.pool import Pool
from tfa_ext.games.table import advance
from tfa_ext.policies import MaskedRandomPolicy
from tfa_ext.train import Trainer, UpdateSchedule, export_policy, load_run

TAKE_AWAY = "examples.own_games:TakeAway"


def specs_of(environment):
    return environment.time_step_spec(), environment.action_spec()


def random_policy(environment):
    splitter = {"observation_and_action_constraint_splitter": split_mask}
    return MaskedRandomPolicy(*specs_of(environment), **splitter)


def perfect_agent(environment):
    agent = presets.ppo(*specs_of(environment), network=linear(), baseline=linear())
    heaps = np.arange(25)
    best = takes_best(heaps, heaps[:, np.newaxis] >= TakeAway.TAKES)
    set_weights(agent.networks["policy"], 50 * np.eye(3)[best])
    return agent


def test_results_by_seat_are_those_of_the_games_theory():
    """Of the 24 heaps, the first player wins 17 against perfect play."""
    environment = load_game(TakeAway, seed=0)
    strength = Strength(perfect_agent(environment).policy, 100, [takes_best, "mcts:2"])
    returns = strength(environment, 600).returns
    found = strength.metrics
    assert_allclose(found["wins/takes_best/first"], 17 / 24, atol=0.07)
    assert_allclose(found["losses/takes_best/second"], 17 / 24, atol=0.07)
    assert found["draws/takes_best/first"] == 0 and found["wins/mcts:2/first"] > 0.85
    assert len(returns) == 1200 and found["points"] == pytest.approx((returns.mean() + 1) / 2)
    low, high = re.search(r"interval (\S+)% to (\S+)%", strength.summary()).groups()
    assert_allclose(float(high) - float(low), 2 * 1.96 * 50 / 600**0.5, 0.01)
    assert strength.score_of(found) == found["points"]


@pytest.mark.parametrize("game", ["tic_tac_toe", "pettingzoo.classic.tictactoe_v3:raw_env"])
def test_search_beats_random_play(game):
    environment = load_game(game, seed=0)
    strength = Strength(random_policy(environment), 100, ["MCTS:40"], most_states=9)
    strength(environment, 20)
    assert strength.metrics["points"] < 0.2


def test_exploitability_matches_known_values():
    environment = load_game("kuhn_poker", seed=0)
    agent = presets.nash_ppo(*specs_of(environment), network=linear())
    set_weights(agent.networks["policy"], np.zeros((11, 2)))
    strength = Strength(agent.policy, 100)
    strength(environment, 2)
    assert strength.score_of(strength.metrics) == pytest.approx(-11 / 24)  # Uniform play.
    tree = Exploitability.of(environment.setting.example.game, 100)
    bets = {"1pb": 1 / 3, "2pb": 1, "0p": 1 / 3, "2p": 1, "1b": 1 / 3, "2b": 1}  # Kuhn (1950).
    chances = [[1 - bets.get(name, 0), bets.get(name, 0)] for name in tree._names]
    assert tree.of_chances(np.array(chances)) == pytest.approx(0, abs=1e-9)
    greedy = Strength(agent.greedy_policy, 100)
    greedy(environment, 2)
    assert greedy.metrics["exploitability"] == pytest.approx(1)  # Who always passes, always folds.


@pytest.mark.parametrize("is_numpy", [True, False])
def test_a_past_self_plays_as_it_did_and_leaves_the_present_alone(is_numpy, monkeypatch):
    def refuse(*_):
        raise Untranslatable

    if not is_numpy:
        monkeypatch.setattr("tfa_ext.games.pool.NumpyActor", refuse)
    environment = load_game(RockPaperScissors, seed=0)
    agent, setting = presets.ppo(*specs_of(environment), network=linear()), environment.setting
    pool = Pool(agent, setting, 1, 1, 2, np.random.default_rng(0))
    for action in range(3):
        set_weights(agent.networks["policy"], np.zeros((1, 3)), 50 * np.eye(3)[action])
        pool.add(action)
    table = setting.table(0)
    table.begin(0, pool.members[::-1])
    advance([table]), advance([table])
    assert table.moves == [2, 1] and table.totals == [2, -2]
    assert agent.policy.action(first_steps(tf.ones([1, 1]))).action == 2
    for game in range(4000):
        pool.rate(pool.members[0], float(game % 4 > 0))
    assert pool.rating == pytest.approx(400 * np.log10(3), abs=4)


def test_the_magnet_pulls_by_the_kl_and_follows_at_its_rate():
    networks = {"network": linear(), "baseline": linear()}
    options = {
        "magnet_weight": 1.0,
        "magnet_rate": 0.25,
        "entropy_weight": 0.0,
    }
    agent = presets.nash_ppo(ts.time_step_spec(SCALAR), choices(1), **networks, **options)
    agent.jit_compile, data = False, experience([0.0] * 8)
    set_weights(agent.networks["policy"], [[0, 0]], np.log([0.5, 0.5]))
    set_weights(agent.networks["magnet"], [[0, 0]], np.log([0.8, 0.2]))
    set_weights(agent.networks["baseline"], [[0]])
    assert_allclose(agent.loss(data).loss, 0.5 * np.log(0.5 / 0.8) + 0.5 * np.log(0.5 / 0.2), 1e-5)
    agent.train(data)
    own, magnet = (
        predict(agent, x, tf.zeros([1, 1])).distribution.choices.logits
        for x in ("policy", "magnet")
    )
    assert own[0, 0, 0] > own[0, 0, 1]
    assert_allclose(magnet[0, 0], 0.75 * np.log([0.8, 0.2]) + 0.25 * own[0, 0], 1e-5)


def test_a_mixed_strategy_is_deployed_by_sampling_and_can_be_an_opponent(tmp_path):
    environment, chances = load_game(RockPaperScissors, seed=0), np.array([0.7, 0.1, 0.2])
    agent = presets.nash_ppo(*specs_of(environment), network=linear())
    set_weights(agent.networks["policy"], np.zeros((1, 3)), np.log(chances))
    export_policy(agent, tmp_path), export_policy(agent, tmp_path, environment, ["tflite"])
    ones, exports = np.ones((9000, 1), "f4"), [tf.saved_model.load(str(tmp_path)) for _ in "ab"]
    small = tf.lite.Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner()
    draws = [*(x.act(observation=ones) for x in exports), small(observation=ones)["action"]]
    for drawn in draws:
        assert_allclose(frequencies(drawn, 3), chances, atol=0.025)
    assert (draws[0] != draws[1]).numpy().any()  # A restart must not repeat them.

    strength = Strength(agent.greedy_policy, 9, [tmp_path])
    returns = [strength(environment, 1000).returns for _ in "ab"]
    assert_array_equal(*returns)
    assert_allclose([np.mean(returns[0] == x) for x in (0, -1, 3)], chances, atol=0.05)
    with pytest.raises(InputError, match=r"other observations than (first|second)"):
        other = load_game(TakeAway, seed=0)
        Strength(random_policy(other), 9, [tmp_path])(other, 9)


def trainer(folder, game, agent, schedule, self_play, seats=8, teams=None, **options):
    environment = functools.partial(load_game, game, batch_size=seats, teams=teams)
    schedule = functools.partial(UpdateSchedule, **schedule)
    options = {"loop": self_play, "evaluator": Strength, "progress": False, **options}
    return Trainer(folder, environment, agent, schedule, **options)


def recurrent_poker(folder, **options):
    networks = {"network": linear(cell="gru", cell_size=4), "baseline": linear()}
    agent = functools.partial(presets.nash_ppo, **networks, epochs=1)
    self_play = SelfPlay(0.4, [("random", 0.2)], pool_size=2, pool_interval=60)
    return trainer(folder, "leduc_poker", agent, {"batch_size": 6}, self_play, steps=600, **options)


def replayed_heaps(folder, **options):
    agent = functools.partial(presets.dqn, network=linear())
    self_play, schedule = SelfPlay(0.4, [(takes_one, 0.2)], 2, 60), {"batch_size": 8, "start": 99}
    return trainer(folder, TakeAway, agent, schedule, self_play, steps=600, **options)


@pytest.mark.parametrize("make", [replayed_heaps, slow(recurrent_poker)])
def test_a_resumed_run_ends_exactly_like_an_unbroken_one(make, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("tfa_ext.train.runner._LARGEST_SAVING_SHARE", 1e9)
    monkeypatch.setattr("tfa_ext.runs.folder.RunFolder.export", lambda *_: None)
    rows, variables = final_state(make(tmp_path / "whole"))
    with pytest.raises(Crash):
        make(tmp_path / "broken", checkpoint_seconds=0, callbacks=[crash_after(350)]).run()
    seen = []
    resumed = final_state(make(tmp_path / "broken", callbacks=[seen.append]))
    assert seen[0]["env_steps"] > 350 and resumed[0] == rows and float(rows[-1]["rating"])
    tf.nest.map_structure(assert_array_equal, resumed[1], variables)
    assert "fresh" not in caplog.text


@pytest.mark.slow
def test_a_team_learns_to_agree(tmp_path):
    agent = functools.partial(presets.ppo, learning_rate=3e-3, clip=0.2, entropy_weight=0.0)
    teams = [["thief_0", "thief_1"]]
    made = trainer(tmp_path, Heist, agent, {"batch_size": 32}, SelfPlay(), 8, teams, steps=2000)
    assert made.run()["wins/random/thief_0+thief_1"] == 1
    returns = [float(row["episode_return"]) for row in logged_rows(tmp_path)]
    assert returns[0] < 0 and returns[-1] > 0.8


@pytest.mark.slow
def test_a_users_whole_path(tmp_path, monkeypatch, capsys):
    folder, files = tmp_path / "run", ["--gin_file", "ppo.gin", "--gin_file", "self_play.gin"]
    flags = ["--env", TAKE_AWAY, "--steps", 60_000, "--root_dir", folder]
    flags += ["--gin_bindings", "UpdateSchedule.batch_size = 32"]
    assert "warning" not in run("-m", "tfa_ext", "train", *files, *flags)[1]
    policy = tf.saved_model.load(str(folder / "policy"))
    assert measures.wrong_positions(policy) == 0
    rows = logged_rows(folder)
    assert float(rows[-1]["rating"]) > 50 and float(rows[-1]["wins/random/second"]) > 0.8
    best = max(reversed([x for x in rows if x["points"]]), key=lambda row: float(row["points"]))
    assert json.loads((folder / "result.json").read_text())["best_env_steps"] == int(
        best["env_steps"]
    )
    assert load_run(folder).act([4], [[1, 1, 1]]) == 2

    flags = ["--root_dir", folder, "--opponent", folder, "--episodes", 400]
    out = run("-m", "tfa_ext", "evaluate", *flags)[0]
    assert 43 < float(re.search(r"(\S+)% of the points in 400 games", out)[1]) < 57
    assert 125 < int(re.search(r"As first: wins (\d+)", out)[1]) < 160

    answers = iter(["seven", *"0" * 12])
    monkeypatch.setattr("builtins.input", lambda _: next(answers))
    monkeypatch.setattr("sys.argv", ["", str(folder / "best"), TAKE_AWAY, "--seed", "0"])
    runpy.run_path(str(ROOT / "examples/play_in_terminal.py"), run_name="__main__")
    out = capsys.readouterr().out
    assert "not allowed" in out and out.endswith("Your return is -1.\n")


def late_distance_from_equilibrium(folder, *bindings):
    """At a constant rate, so that a falling one does not do the magnet's work."""
    usual = ["load_environment.name = 'examples.own_games:RockPaperScissors'", "STEPS = 250000"]
    usual += ["SelfPlay.pool = 0.0", "rate/Linear.end = 4e-4", "nash_ppo.entropy_weight = 0.0"]
    Config(["nash_ppo.gin", "self_play.gin"], [*usual, *bindings]).apply()
    distances = []

    def watch(row):
        chances = made.agent.policy.distribution(first_steps(tf.ones([1, 1]))).action
        distances.append(np.abs(chances.probs_parameter()[0] - [1 / 3, 1 / 2, 1 / 6]).max())

    made = Trainer(folder, callbacks=[watch], progress=False)
    made.run()
    return np.mean(distances[-30:])


@pytest.mark.slow
def test_the_magnet_damps_the_circles_of_self_play(tmp_path):
    near = late_distance_from_equilibrium(tmp_path / "with")
    far = late_distance_from_equilibrium(tmp_path / "without", "nash_ppo.magnet_weight = 0.0")
    assert near < min(0.06, far / 4)
