"""The tuned files beside published scores: `python -m benchmarks.published [PATTERN]`.

It can be resumed, and writes its table to `table.md` in the runs' folder.
"""

import argparse
import re
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import commands
from benchmarks.scores import recorded_score, score

# Mean returns from the benchmark of RL Baselines3 Zoo (DLR-RM, MIT licence, commit 22e3ff2).
PUBLISHED = {
    "cartpole": {"ppo": 500.0, "a2c": 500.0, "trpo": 500.0, "dqn": 500.0},
    "acrobot": {"ppo": -73.5, "a2c": -83.4, "trpo": -83.1, "dqn": -76.6},
    "mountaincar": {"ppo": -110.4, "a2c": -111.3, "trpo": -107.3, "dqn": -100.8},
    "pendulum": {
        **{"ppo": -172.2, "a2c": -163.0, "trpo": -174.6},
        **{"ddpg": -152.1, "td3": -151.9, "sac": -157.0},
    },
    "lunarlander": {"ppo": 242.1, "a2c": 155.8, "trpo": 133.2, "dqn": 154.4},
    "lunarlandercontinuous": {"ppo": 270.9, "trpo": 262.4},
    "halfcheetah": {"ppo": 5819.1},
    "hopper": {"ppo": 2410.4},
}
CLASSIC_CONTROL = "cartpole", "acrobot", "mountaincar", "pendulum"
CELLS = [
    (f"{preset}_{task}", figure, range(5 if task in CLASSIC_CONTROL else 3))
    for task, figures in PUBLISHED.items()
    for preset, figure in figures.items()
]
TOLERANCE = 0.1


def row(root, name, published, seeds):
    scores = [recorded_score(root / name / str(seed)) for seed in seeds]
    start = f"| `{name}.gin` | {commands.task_and_steps(name)[1]:,} | {published:.1f} |"
    if None in scores:
        return f"{start} not run | | |"
    median = statistics.median(scores)
    shortfall = (published - median) / abs(published)
    verdict = f"misses by {shortfall:.0%}" if shortfall > TOLERANCE else ""
    return f"{start} {median:.1f} | {', '.join(f'{x:.0f}' for x in scores)} | {verdict} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="runs only the files it matches")
    parser.add_argument("--root_dir", type=Path, default=Path("runs/published"))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    flags = parser.parse_args()

    def run(name, seed):
        score(flags.root_dir / name / str(seed), name, *commands.task_and_steps(name), seed)

    wanted = [
        (name, s) for name, _, seeds in CELLS for s in seeds if re.search(flags.pattern, name)
    ]
    with ThreadPoolExecutor(flags.jobs) as pool:
        list(pool.map(lambda pair: run(*pair), wanted))
    lines = ["| Config | Steps | Published | Our median | Each seed | |", "|---" * 6 + "|"]
    table = "\n".join([*lines, *(row(flags.root_dir, *cell) for cell in CELLS)])
    flags.root_dir.mkdir(parents=True, exist_ok=True)
    (flags.root_dir / "table.md").write_text(table + "\n")
    print(table)


if __name__ == "__main__":
    main()
