"""How strong self-play's exports are: `python -m benchmarks.games`. It can be resumed."""

import argparse
import functools
import json
import re
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gin
import numpy as np

from tfa_ext.cli import startup
from tfa_ext.config.reader import Config

GAMES = 1000


def wrong_positions(policy):
    """The heaps from which the take-away game can be won, and the policy's move does not."""
    from examples.own_games import TakeAway

    heaps, takes, is_won = np.arange(1, TakeAway.MOST + 1), TakeAway.TAKES, [False]
    for heap in heaps:
        is_won.append(any(not is_won[heap - take] for take in takes if take <= heap))
    moves = policy.act(observation=heaps, mask=heaps[:, np.newaxis] >= takes).numpy()
    return sum(is_won[heap] and is_won[heap - take] for heap, take in zip(heaps, takes[moves]))


def losing_lines(policy):
    """Of all the ways to play tic-tac-toe against the policy, from both seats, those that win."""
    from pettingzoo.classic import tictactoe_v3

    game = tictactoe_v3.env()

    def count(seat, moves):
        game.reset()
        for move in moves:
            game.step(move)
        seen, _, is_over, *_ = game.last()
        if is_over:
            return game.rewards[game.possible_agents[seat]] < 0
        board, mask = seen["observation"][np.newaxis], seen["action_mask"][np.newaxis] != 0
        is_own = len(moves) % 2 == seat
        tries = policy.act(observation=board, mask=mask).numpy() if is_own else np.flatnonzero(mask)
        return sum(count(seat, [*moves, move]) for move in tries.tolist())

    return count(0, []) + count(1, [])


def distance_from_equilibrium(policy):
    chances = policy.action_probabilities(observation=np.ones((1, 1), np.float32))[0]
    return np.abs(chances - np.array([1 / 3, 1 / 2, 1 / 6])).max()


def _view(state, observation):
    return {"observation": observation[np.newaxis], "mask": np.bool_([state.legal_actions_mask()])}


def _as_in_petting_zoo(state):
    """OpenSpiel has the opponent's plane first, and the bottom row first."""
    planes = np.int8(state.observation_tensor()).reshape(3, 6, 7)
    return _view(state, planes[[1, 0], ::-1].transpose(1, 2, 0))


def exploitability(name, policy):
    """By OpenSpiel's Python code, which training does not use."""
    import pyspiel
    from open_spiel.python.algorithms import exploitability
    from open_spiel.python.policy import TabularPolicy

    table = TabularPolicy(game := pyspiel.load_game(name))
    for row, state in zip(table.action_probability_array, table.states):
        seen = _view(state, np.float32(state.information_state_tensor()))
        row[:] = policy.action_probabilities(**seen)[0]
    return exploitability.exploitability(game, table)


def connect_four_wins(policy):
    """The shares of games won against random play, and against MCTS with 100 simulations."""
    import pyspiel

    game = pyspiel.load_game("connect_four(egocentric_obs_tensor=True)")
    playouts = pyspiel.RandomRolloutEvaluator(1, 0)
    search, wins = pyspiel.MCTSBot(game, playouts, 2.0, 100, 1000, True, 0, False), [0, 0]
    for number in range(GAMES):
        seat = number % 2
        for i, bot in enumerate([pyspiel.make_uniform_random_bot(1 - seat, number), search]):
            state = game.new_initial_state()
            while not state.is_terminal():
                if state.current_player() == seat:
                    state.apply_action(int(policy.act(**_as_in_petting_zoo(state))[0]))
                else:
                    state.apply_action(bot.step(state))
            wins[i] += state.returns()[seat] > 0
    return [count / GAMES for count in wins]


class Row(NamedTuple):
    title: str
    files: list[str]
    bindings: list[str]
    measure: Callable
    seeds: int = 3


def _own(game, steps):
    return [f"load_environment.name = 'examples.own_games:{game}'", f"STEPS = {steps}"]


ROWS = [
    *(
        Row(f"Take-away, {name}", [name, "self_play"], _own("TakeAway", 200_000), wrong_positions)
        for name in ("ppo", "dqn")
    ),
    Row("Tic-tac-toe", ["self_play_tictactoe"], [], losing_lines),
    Row(
        "Rock, paper, scissors",
        ["nash_ppo", "self_play"],
        _own("RockPaperScissors", 300_000),
        distance_from_equilibrium,
    ),
    Row("Kuhn poker", ["self_play_kuhn"], [], functools.partial(exploitability, "kuhn_poker")),
    Row("Leduc poker", ["self_play_leduc"], [], functools.partial(exploitability, "leduc_poker")),
    Row("Connect four", ["self_play_connect_four"], [], connect_four_wins, seeds=1),
]


def measured(root, row, seed, bindings):
    import tensorflow as tf

    from tfa_ext.runs import results
    from tfa_ext.train import Trainer

    folder = root / "_".join(re.findall(r"\w+", f"{row.title} {seed}"))
    record = folder.with_suffix(".json")
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        gin.clear_config()
        Config(row.files, [*row.bindings, *bindings]).apply()
        result = Trainer(folder, seed=seed, progress=False).run()
        figure = np.ravel(row.measure(tf.saved_model.load(str(folder / "policy")))).tolist()
        episodes = results.read_metrics(folder)["episodes"][-1]
        found = {"figure": figure, "seconds": result["wall_seconds"], "games": episodes / 2}
        record.write_text(json.dumps(found))
    return json.loads(record.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="keeps the rows that it matches")
    parser.add_argument("--root_dir", type=Path, default=Path("runs/games"))
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--gin_bindings", action="append", default=[])
    flags = parser.parse_args()
    flags.root_dir.mkdir(parents=True, exist_ok=True)
    startup.load_library()
    print("| Game | Median | Each seed | Seconds |\n|---|---|---|---|")
    for row in (row for row in ROWS if re.search(flags.pattern, row.title)):
        seeds = flags.seeds or range(row.seeds)
        runs = [measured(flags.root_dir, row, seed, flags.gin_bindings) for seed in seeds]
        figures = [run["figure"] for run in runs]
        shown = [" and ".join(f"{x:.3g}" for x in f) for f in (np.median(figures, 0), *figures)]
        seconds = statistics.median(run["seconds"] for run in runs)
        print(f"| {row.title} | {shown[0]} | {', '.join(shown[1:])} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
