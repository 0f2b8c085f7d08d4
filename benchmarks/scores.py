"""What the shipped files score: `python -m benchmarks.scores [PATTERN]`. It can be resumed.

Each run is the ordinary command. Its export then plays 50 episodes in a process of its own.
"""

import argparse
import json
import re
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks import commands

BANDIT, TRAP, LARGE, MIXED, RECALL = (
    f"tests.toys:{name}-v0"
    for name in ("MaskedBandit", "TimeLimitTrap", "LargeObservations", "MixedActions", "Recall")
)
NO_VELOCITY = "benchmarks.tasks:CartPoleNoVelocity-v1"
BITS = "benchmarks.tasks:BitFlipping15-v0"


class Cell(NamedTuple):
    files: str
    task: str
    steps: int
    flags: str = ""

    @property
    def name(self):
        return "_".join(re.findall(r"\w+", f"{self.files} {self.flags} {self.task.split(':')[-1]}"))

    def score(self, root, seed):
        config = f"{' --gin_file='.join(self.files.split())} {self.flags}"
        return score(root / self.name / str(seed), config, self.task, self.steps, seed)


CELLS = [
    Cell("ppo_taxi", "Taxi-v3", 300_000),
    Cell("ppo", "Acrobot-v1", 300_000),
    *(Cell("ppo", task, 60_000) for task in (BANDIT, TRAP, LARGE, MIXED)),
    Cell("trpo", "CartPole-v1", 100_000),
    *(Cell("trpo", task, 100_000) for task in (BANDIT, MIXED)),
    Cell("a2c", "CartPole-v1", 500_000),
    Cell("a2c", TRAP, 100_000),
    Cell("vpg", "CartPole-v1", 500_000),
    Cell("es", "CartPole-v1", 1_000_000),
    *(Cell(name, NO_VELOCITY, 300_000) for name in ("ppo_lstm", "ppo")),
    Cell("ppo_lstm", RECALL, 100_000),
    *(Cell(name, "CartPole-v1", 100_000) for name in ("dqn", "thompson_dqn")),
    *(Cell(name, task, 30_000) for name in ("dqn", "thompson_dqn") for task in (BANDIT, TRAP)),
    *(Cell(name, "Pendulum-v1", 20_000) for name in ("sac", "td3", "ddpg")),
    Cell("rainbow", "LunarLander-v3", 200_000),
    *(Cell(name, task, 30_000) for name in ("rainbow", "sac") for task in (BANDIT, TRAP)),
    Cell("sac", "CartPole-v1", 100_000),
    *(Cell(name, BITS, 100_000) for name in ("dqn hindsight", "dqn")),
    Cell("impala", "CartPole-v1", 500_000, "--actors=2"),
    Cell("dqn reverb", "CartPole-v1", 100_000),
    Cell("ppo reverb", "Acrobot-v1", 300_000),
]


def recorded_score(folder):
    record = folder / "score.json"
    return json.loads(record.read_text()) if record.exists() else None


def score(folder, config, task, steps, seed):
    if recorded_score(folder) is None:
        commands.output_of(commands.train(f"{config} --env={task}", folder, steps, seed))
        play = [sys.executable, "-m", "benchmarks.play", folder / "policy", task]
        (folder / "score.json").write_text(commands.output_of(play))
    return recorded_score(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="keeps the rows that it matches")
    parser.add_argument("--root_dir", type=Path, default=Path("runs/scores"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    flags = parser.parse_args()
    cells = [cell for cell in CELLS if re.search(flags.pattern, cell.name)]
    print("| Config | Task | Steps | Median | Each seed |\n|---|---|---|---|---|")
    with ThreadPoolExecutor(flags.jobs) as pool:
        runs = [
            [pool.submit(c.score, flags.root_dir, s) for s in range(flags.seeds)] for c in cells
        ]
        for cell, futures in zip(cells, runs):
            scores = [future.result() for future in futures]
            config = " ".join([*(f"{name}.gin" for name in cell.files.split()), cell.flags]).strip()
            print(
                f"| `{config}` | {cell.task.split(':')[-1]} | {cell.steps:,} |",
                f"{statistics.median(scores):.4g} | {', '.join(f'{x:.4g}' for x in scores)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
