"""What `planet` and `dreamer` score: `python -m benchmarks.world_models [PATTERN]`.

A run is scored at its first length, and then extended to the next. It can be resumed.
"""

import argparse
import functools
import json
import re
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks import commands
from benchmarks.scores import BANDIT, RECALL

PENDULUM, DRAWN = "Pendulum-v1", "benchmarks.tasks:DrawnPendulum-v1"


class Study(NamedTuple):
    config: str
    task: str
    lengths: tuple[int, ...]  # In the task's own steps.
    seeds: int = 3
    repeat: int = 1

    @property
    def name(self):
        return "_".join(re.findall(r"\w+", f"{Path(self.config).stem} {self.task.split(':')[-1]}"))

    def measure(self, folder, length, seed):
        flags = f"{self.config} --env={self.task} --gin_param=Trainer.eval_episodes=1"
        commands.output_of(commands.train(flags, folder, length // self.repeat, seed))
        play = [sys.executable, "-m", "benchmarks.play", folder / "policy", self.task, self.repeat]
        seconds = json.loads((folder / "result.json").read_text())["wall_seconds"]
        return {"score": json.loads(commands.output_of(play)), "seconds": seconds}


STUDIES = [
    Study("planet.gin", PENDULUM, (3_000, 10_000)),
    Study("dreamer.gin", PENDULUM, (5_000, 20_000)),
    Study("sac.gin", PENDULUM, (3_000, 5_000, 10_000)),
    Study("droq.gin", PENDULUM, (1_000,)),
    *(Study("dreamer.gin", task, (20_000,)) for task in (BANDIT, RECALL)),
    Study("dreamer_cartpole_swingup.gin", "dm_control/cartpole-swingup", (60_000, 100_000), 1, 4),
    Study("dreamer_cup_catch.gin", "dm_control/ball_in_cup-catch", (40_000, 100_000), 1, 4),
    Study("benchmarks/dreamer_images.gin", DRAWN, (100_000,), 1, 2),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="keeps the rows that it matches")
    parser.add_argument("--root_dir", type=Path, default=Path("runs/world_models"))
    flags = parser.parse_args()
    print("| Config | Task | Steps | Median | Each seed | Seconds |\n|---|---|---|---|---|---|")
    for study in (each for each in STUDIES if re.search(flags.pattern, each.name)):
        for length in study.lengths:
            runs = []
            for seed in range(study.seeds):
                folder = flags.root_dir / study.name / str(seed)
                measure = functools.partial(study.measure, folder, length, seed)
                runs.append(commands.cached(folder / f"score_{length}.json", measure))
            score, seconds = (statistics.median(run[key] for run in runs) for key in runs[0])
            each = ", ".join(f"{run['score']:.3g}" for run in runs)
            print(
                f"| `{study.config}` | {study.task.split(':')[-1]} | {length:,} | {score:.3g} |",
                f"{each} | {seconds:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
