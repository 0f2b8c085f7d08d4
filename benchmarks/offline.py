"""Scores of bc, iql and cql on logs, and iql beside d3rlpy's. Each result is kept as it comes."""

import argparse
import itertools
import json
import re
import tempfile
import zlib
from pathlib import Path

import gin
import numpy as np

from benchmarks.commands import cached, install, output_of
from tfa_ext.cli import startup
from tfa_ext.config.reader import Config
from tfa_ext.runs import results

EPISODES = 50
# Each has its task, its presets, its updates and its seeds.
STUDIES = {
    "maze": ("benchmarks.logs:Maze-v0", ("bc", "iql", "cql"), 20_000, (0, 1, 2)),
    "cartpole": ("CartPole-v1", ("bc", "iql", "cql"), 20_000, (0, 1, 2)),
    "pendulum": ("Pendulum-v1", ("bc", "iql", "d3rlpy"), 20_000, (0, 1, 2)),
    "hopper": ("Hopper-v5", ("bc", "iql"), 50_000, (0,)),
}


def logs_of(root, name, seed):
    from benchmarks import logs

    path = root / f"{name}_{seed}.npz"
    if not path.exists():
        np.savez(path, **logs.as_arrays(getattr(logs, name)(seed)))
    return path


def ours(path, task, preset, updates, seed, bindings):
    """The final policy's return, the length of its first episode, and updates per second."""
    from tfa_ext import data
    from tfa_ext.train import Trainer, record

    gin.clear_config()
    Config([f"{preset}.gin"], [f"STEPS = {updates}", *bindings]).apply()
    with tempfile.TemporaryDirectory() as folder:
        options = {"eval_interval": 0, "eval_episodes": EPISODES, "progress": False}
        trainer = Trainer(folder, task, data=path, seed=seed, **options)
        mean = trainer.run()["eval_return_mean"]
        record(task, played := Path(folder, "played.npz"), 1, trainer.agent)
        rates = results.read_metrics(Path(folder))["steps_per_second"]
        return {"return": mean, "length": data.load(played).steps, "rate": np.median(rates)}


def d3rlpy(folder, *arguments):
    install(folder, ["torch==2.13.0", "d3rlpy==2.8.1"])
    program = [folder / "bin/python", "-m", "benchmarks.peers.offline_iql", *arguments, EPISODES]
    return json.loads(output_of(program).splitlines()[-1])


def measured(flags, name, preset, seed):
    task, _, updates, _ = STUDIES[name]
    path, updates = logs_of(flags.root_dir, name, seed), flags.steps or updates
    changes = zlib.crc32(repr([updates, flags.gin_bindings]).encode())

    def measure():
        if preset == "d3rlpy":
            return d3rlpy(flags.peer_dir, path, task, updates, seed, flags.peer_width)
        return ours(path, task, preset, updates, seed, flags.gin_bindings)

    width = f"_{flags.peer_width}" * (preset == "d3rlpy")
    return cached(flags.root_dir / f"{name}_{preset}{width}_{seed}_{changes:x}.json", measure)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="keeps rows such as 'maze iql'")
    parser.add_argument("--root_dir", type=Path, default=Path("runs/offline"))
    parser.add_argument("--peer_dir", type=Path, default=Path("runs/d3rlpy"))
    parser.add_argument("--peer_width", type=int, default=128, help="of d3rlpy's layers")
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--gin_bindings", action="append", default=[])
    flags = parser.parse_args()
    flags.root_dir.mkdir(parents=True, exist_ok=True)
    startup.load_library()
    from tfa_ext import data

    print("| Logs | Their mean | Preset | Median | Each seed | Updates/s |\n" + "|---" * 6 + "|")
    rows = itertools.chain(*(itertools.product([k], x[1]) for k, x in STUDIES.items()))
    for name, preset in (row for row in rows if re.search(flags.pattern, " ".join(row))):
        seeds = flags.seeds or STUDIES[name][3]
        runs = [measured(flags, name, preset, seed) for seed in seeds]
        logged = np.mean(
            [data.load(logs_of(flags.root_dir, name, x)).returns().mean() for x in seeds]
        )
        key = "length" if name == "maze" else "return"
        each = ", ".join(f"{run[key]:.0f}" for run in runs)
        median, rate = (np.median([run[x] for run in runs]) for x in (key, "rate"))
        print(
            f"| {name} | {logged:.3g} | {preset} | {median:.0f} | {each} | {rate:.0f} |", flush=True
        )


if __name__ == "__main__":
    main()
