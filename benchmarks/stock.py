"""Stock binaries with their own agent, with ours, and with our agent and driver, on one core.

    python -m benchmarks.stock [dqn ppo ...] [--core 1]

Each run is a process of its own, and the three kinds take turns. Results are kept in the folder,
so a stopped study resumes. `stock_binaries` has the settings.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import cached, output_of

SWAPS = ("nothing", "agent", "driver")


def measure(name, swap, seed, core):
    with tempfile.TemporaryDirectory() as folder:
        command = ["taskset", "-c", core, sys.executable, "-m", "benchmarks.stock_binaries"]
        output = output_of([*command, folder, name, f"--swap={swap}", f"--seed={seed}"])
    return json.loads(output.splitlines()[-1])


def medians(results):
    """CPU seconds, which other work on the machine disturbs less than it does the wall clock."""
    keys = "train_seconds", "later_train_seconds", "seconds"
    return [statistics.median(result[key][1] for result in results) for key in keys]


def report(name, results):
    for swap in SWAPS:
        returns = ", ".join(f"{result['return']:.0f}" for result in results[swap])
        times = (
            f"{seconds:.1f}" + ("" if swap == "nothing" else f" ({stock / seconds:.2f}x)")
            for seconds, stock in zip(medians(results[swap]), medians(results["nothing"]))
        )
        print(f"| {name} | {swap} | {returns} | {' | '.join(times)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["reinforce", "ppo", "dqn", "sac"])
    parser.add_argument("--folder", type=Path, default=Path("runs/stock"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--core", default="0")
    options = parser.parse_args()
    print("| Binary | Swapped | Returns | In train, s | After its first call, s | In all, s |")
    print("|---|---|---|---|---|---|")
    for name in options.names:
        results = {swap: [] for swap in SWAPS}
        for seed in range(options.seeds):
            for swap in SWAPS:
                record = options.folder / f"{name}_{swap}_{seed}.json"
                arguments = name, swap, seed, options.core
                results[swap].append(cached(record, lambda given=arguments: measure(*given)))
        report(name, results)


if __name__ == "__main__":
    main()
