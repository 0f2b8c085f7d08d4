"""tfa_ext beside its peers, on the same work: `python -m benchmarks.speed [WORK ...]`.

The peers are installed into an environment of their own. Contestants take turns on one core.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import commands
from benchmarks.peers.timing import WARM_UP_SHARE

NO_VELOCITY = "--env=benchmarks.tasks:CartPoleNoVelocity-v1"
GROUPED = "--gin_param=UpdateSchedule.frequency=16 --gin_param=UpdateSchedule.repeats=4"
PONG, SOON = "--env=ALE/Pong-v5", "--gin_param=UpdateSchedule.start=200"
SB3, CONTRIB, SBX = (f"baselines3 {name}" for name in ("stable_baselines3", "sb3_contrib", "sbx"))
# Steps, our config and flags, and the peers' scripts.
WORK = {
    "ppo": (60_000, "bench_ppo", [SB3, SBX, "stock_agents"]),
    "trpo": (50_000, "bench_trpo", [CONTRIB]),
    "dqn": (8_000, "bench_dqn", [SB3, SBX, "stock_agents"]),
    "dqn_grouped": (8_000, f"bench_dqn {GROUPED}", [SBX]),
    "compiled": (500_000, "bench_ppo_compiled", ["compiled_jax"]),
    "solved": (100_000, "ppo_cartpole", [SB3]),
    "sac": (1_000, "benchmarks/published_sac.gin", [SB3]),
    "lstm": (5_000, f"ppo_lstm_cartpole {NO_VELOCITY}", [CONTRIB]),
    "minatar": (15_000, "benchmarks/minatar.gin", [SB3]),
    "pong_dqn": (2_400, f"dqn_atari {PONG} {SOON}", [SB3]),
    "pong_ppo": (6_144, f"ppo_atari {PONG}", [SB3]),
    "tictactoe": (
        60_000,
        "self_play_tictactoe",
        [f"masked_self_play {x}" for x in ("opponent", "alone")],
    ),
}


def timed(command):
    """Returns the last line of output, the seconds from start to exit, and the peak megabytes."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, status
        (errors if status else out).seek(0)
        if status:
            sys.exit(errors.read())
        return out.readlines()[-1], {"seconds": seconds, "megabytes": usage.ru_maxrss / 1024}


def ours(flags, steps, seed):
    with tempfile.TemporaryDirectory() as folder:
        _, cost = timed(commands.train(flags, folder, steps, seed))
        rows = list(csv.DictReader(Path(folder, "metrics.csv").read_text().splitlines()))
    first = next(row for row in rows if int(row["env_steps"]) >= steps * WARM_UP_SHARE)
    done, seconds = (float(rows[-1][k]) - float(first[k]) for k in ("env_steps", "wall_seconds"))
    return {
        "steps_per_second": done / seconds,
        "return": float(rows[-1]["eval_return_mean"]),
        **cost,
    }


def theirs(folder, peer, work, steps, seed):
    script, *library = peer.split()
    python = sys.executable if script == "stock_agents" else folder / "bin/python"
    line, cost = timed([python, "-m", f"benchmarks.peers.{script}", *library, work, steps, seed])
    return {**json.loads(line), **cost}


def report(work, results):
    medians = {
        name: {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        for name, runs in results.items()
    }
    for name, median in medians.items():
        ratio = medians["tfa_ext"]["steps_per_second"] / median["steps_per_second"]
        if work == "solved":  # Start-up counts here.
            ratio = median["seconds"] / medians["tfa_ext"]["seconds"]
        lead = "" if name == "tfa_ext" else f"{ratio:.2f}x"
        print(
            f"| {work} | {name.split()[-1]} | {median['steps_per_second']:,.0f} | {lead} |",
            f"{median['seconds']:.1f} | {median['megabytes']:,.0f} | {median['return']:.0f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=[*WORK, "returns", "scaling"])
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--runs", type=int, default=3)
    flags = parser.parse_args()
    commands.install_peers(flags.peers)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    print("| Work | Library | Steps/s | Our lead | Seconds in all | Peak MB | Return |")
    print("|---" * 7 + "|")
    for work in (name for name in flags.work if name in WORK):
        steps, config, peers = WORK[work]
        results = {name: [] for name in ("tfa_ext", *peers)}
        for seed in range(flags.runs):
            results["tfa_ext"].append(ours(config, steps, seed))
            for peer in peers:
                results[peer].append(theirs(flags.peers, peer, work, steps, seed))
        report(work, results)
    for name in (name for name in flags.work if name not in WORK):
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)


if __name__ == "__main__":
    main()
