"""What `deep_thompson_dqn.gin` scores: `python -m benchmarks.deep_thompson`. It can be resumed."""

import argparse
import functools
import json
import re
import shutil
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import gin
import numpy as np

from tfa_ext.cli import startup
from tfa_ext.config.reader import Config

FILE = "deep_thompson_dqn.gin"


class Sea(NamedTuple):
    size: int
    episodes: int
    stochastic: bool = False

    def __str__(self):
        return f"{'Stochastic ' * self.stochastic}Deep Sea {self.size}, {self.episodes:,} episodes"

    def measure(self, folder, seed, bindings):
        """The episodes until the greedy policy first found the treasure, if the export does too."""
        import tensorflow as tf

        from benchmarks import tasks
        from tfa_ext.train import Trainer

        Config([FILE], [f"STEPS = {self.size * self.episodes}", *bindings]).apply()
        calm, rows = functools.partial(tasks.DeepSea, self.size, seed), []
        options = {"eval_environment": calm, "eval_interval": 50 * self.size, "eval_episodes": 1}
        options |= {"seed": seed, "callbacks": [rows.append], "progress": False}
        Trainer(folder, functools.partial(calm, self.stochastic), **options).run()

        policy, sea = tf.saved_model.load(str(folder / "policy")), calm()
        seen = sea.reset()[0]
        for _ in range(self.size):
            seen, reward, *_ = sea.step(int(policy.act(observation=seen[np.newaxis])[0]))
        solved = [row["env_steps"] for row in rows if row.get("eval_return_mean", 0) > 0.5]
        return solved[0] // self.size if reward > 0.5 else np.inf


class Control(NamedTuple):
    task: str
    binding: str = ""

    def __str__(self):
        return f"{self.task}, 100,000 steps" + f", `{self.binding}`" * bool(self.binding)

    def measure(self, folder, seed, bindings):
        from benchmarks import play
        from tfa_ext.train import Trainer

        Config([FILE], [*filter(None, [self.binding]), *bindings]).apply()
        Trainer(folder, self.task, seed=seed, eval_interval=0, progress=False).run()
        return play.play(str(folder / "policy"), self.task).mean()


ROWS = [
    Sea(20, 2000),
    Sea(30, 3000),
    Sea(10, 5000, stochastic=True),
    Control("CartPole-v1"),
    Control("MountainCar-v0", "PriorDropoutQNetwork.prior_scale = 0.03"),
]


def measured(root, row, seed, bindings):
    folder = root / "_".join(re.findall(r"\w+", f"{row} {seed}"))
    record = folder.with_suffix(".json")
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        gin.clear_config()
        record.write_text(json.dumps(float(row.measure(folder, seed, bindings))))
        shutil.rmtree(folder)
    return json.loads(record.read_text())


def step_seconds(folder, preset):
    """On CartPole, with the file's schedule and a 64-64 trunk, once all is compiled."""
    from tfa_ext import networks, presets
    from tfa_ext.train import Trainer

    gin.clear_config()
    Config([FILE], ["STEPS = 20000"]).apply()
    agent = functools.partial(
        getattr(presets, preset),
        network=networks.Trunk((64, 64), "relu", orthogonal=False, layer_norm=True),
        preprocessing=networks.Preprocessing(normalize=True),
    )
    times = []
    options = {"eval_interval": 0, "log_interval": 1000, "progress": False}
    callbacks = [lambda _: times.append(time.perf_counter())]
    shutil.rmtree(folder, ignore_errors=True)
    Trainer(folder, "CartPole-v1", agent, callbacks=callbacks, **options).run()
    return statistics.median(np.diff(times)) / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="keeps the rows that it matches")
    parser.add_argument("--root_dir", type=Path, default=Path("runs/deep_thompson"))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--gin_bindings", action="append", default=[])
    flags = parser.parse_args()
    flags.root_dir.mkdir(parents=True, exist_ok=True)
    startup.load_library()
    print("| Task | Median | Each seed |\n|---|---|---|")
    for row in (row for row in ROWS if re.search(flags.pattern, str(row))):
        figures = [measured(flags.root_dir, row, s, flags.gin_bindings) for s in flags.seeds]
        shown = [f"{x:.0f}".replace("inf", "no") for x in (statistics.median(figures), *figures)]
        print(f"| {row} | {shown[0]} | {', '.join(shown[1:])} |", flush=True)
    if re.search(flags.pattern, "time"):
        for preset in ("dqn", "deep_thompson_dqn"):
            print(f"{preset}: {step_seconds(flags.root_dir / preset, preset) * 1e6:.0f} µs a step")


if __name__ == "__main__":
    main()
