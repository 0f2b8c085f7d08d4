"""Learning from pixels, and what a Pong replay costs: `python -m benchmarks.pixels [STUDY ...]`."""

import argparse
import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import commands, scores
from tfa_ext.cli import startup
from tfa_ext.config.reader import Config
from tfa_ext.runs import results

DRIFT = "benchmarks.tasks:Drift-v0"
NOT_ATARI = ["load_environment.wrappers=[]", "load_environment.env_kwargs=None"]
# The DQN file's warm-up and exploration are for runs of millions of steps.
SHORT = ["UpdateSchedule.start=1000", "epsilon/Linear.steps=5000", "dqn.target_period=100"]
DRIFT_RUNS = {"dqn_atari": (20_000, SHORT), "ppo_atari": (120_000, [])}
REPLAY_STEPS = (100_000, 300_000)


def drift(root, seeds):
    for name, (steps, own) in DRIFT_RUNS.items():
        for frames in (4, 1):
            bindings = [*NOT_ATARI, *own, f"Preprocessing.frames={frames}"]
            config = " ".join([name, *(f"--gin_param={x}" for x in bindings)])
            found = [
                scores.score(root / f"{name}_{frames}_{x}", config, DRIFT, steps, x) for x in seeds
            ]
            _print_row(f"{name}.gin, {frames} frames", steps, found)


def minatar(root, seeds):
    for game in ("Breakout", "SpaceInvaders"):
        task, config = f"benchmarks.tasks:MinAtar{game}-v1", "benchmarks/ppo_minatar.gin"
        found = [scores.score(root / f"{game}_{x}", config, task, 2_000_000, x) for x in seeds]
        _print_row(game, 2_000_000, found)


def pong(root, seeds):
    """An hour of the PPO file, as it is."""
    folder = root / "pong"
    flags = "ppo_atari --env=ALE/Pong-v5 --gin_param=Trainer.max_seconds=3600"
    command = commands.train(f"{flags} --gin_param=Trainer.log_interval=20480", folder, 10**7)
    commands.output_of(command)
    commands.output_of([*command[:3], "plot", folder, "--output", root / "pong.png"])
    result = results.read_result(folder)
    print(f"Pong: {result['eval_return_mean']:.1f} after {result['env_steps']:,} steps.")


def replay(root, seeds):
    """Random play into the DQN file's replay. With few updates, it changes fastest."""

    def measure():
        command = [sys.executable, "-m", "benchmarks.pixels", "filling"]
        return json.loads(commands.output_of(command))

    (first, low), (second, high), share = commands.cached(root / "replay.json", measure)
    slope = (high - low) / (second - first)
    peak = low + slope * (10**6 - first)
    print(
        f"Peak memory: {low:.2f} GiB at {first:,} steps and {high:.2f} at {second:,}. A million "
        f"steps take {slope * 10**6:.2f}, and the process {peak:.2f}. Checkpoints: {share:.1%}."
    )


def filling(root, seeds):
    startup.load_library()
    from tfa_ext.train import Trainer

    class Timed(Trainer):
        saving = 0.0

        def _save(self):
            began, due = time.perf_counter(), super()._save()
            self.saving += time.perf_counter() - began
            return due

    peaks = []

    def note(row):
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        peaks.append((row["env_steps"], peak / 2**20))

    # Updates begin just before the first reading, and are rare, so their memory is counted.
    bindings = [
        f"UpdateSchedule.start = {REPLAY_STEPS[0] - 5000}",
        "UpdateSchedule.frequency = 4000",
    ]
    Config(["dqn_atari.gin"], bindings).apply()
    with tempfile.TemporaryDirectory() as folder:
        options = {"steps": REPLAY_STEPS[1], "log_interval": REPLAY_STEPS[0], "eval_interval": 0}
        run = Timed(folder, "ALE/Pong-v5", callbacks=[note], progress=False, **options)
        seconds = run.run()["wall_seconds"]
    print(json.dumps([peaks[0], peaks[-1], run.saving / seconds]))


def _print_row(name, steps, found):
    each = ", ".join(f"{x:.3g}" for x in found)
    print(f"| {name} | {steps:,} | {statistics.median(found):.3g} | {each} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=["drift", "minatar", "replay", "pong"])
    parser.add_argument("--root_dir", type=Path, default=Path("runs/pixels"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    flags = parser.parse_args()
    studies = {study.__name__: study for study in (drift, minatar, pong, replay, filling)}
    for name in flags.studies:
        studies[name](flags.root_dir, flags.seeds)


if __name__ == "__main__":
    main()
