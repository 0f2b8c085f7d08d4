"""Seconds and memory that `data.load` takes for each format, each time in a fresh process."""

import argparse
import json
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.commands import output_of

EPISODE, OBSERVATIONS = 200, 8
FORMATS = ("logs.npz", "logs.csv", "interleaved.csv", "logs.parquet", "minari", "logs.tfrecord")


def arrays(rows):
    """Episodes of 200 steps with 8 floats, a choice, a reward, two flags and a probability."""
    random, is_last = np.random.default_rng(0), np.arange(rows) % EPISODE == EPISODE - 1
    return {
        "observations": random.standard_normal((rows, OBSERVATIONS), np.float32),
        "actions": random.integers(4, size=rows),
        "rewards": random.standard_normal(rows, np.float32),
        "action_probabilities": np.float32(random.uniform(0.1, 1, rows)),
        "terminals": is_last,
        "timeouts": np.zeros(rows, bool),
    }


def write(path, rows):
    from tfa_ext import data
    from tfa_ext.data import dataset, files, tables

    logs = arrays(rows)
    if path.suffix == ".npz":
        return np.savez(path, **logs)
    if path.suffix in (".csv", ".parquet"):
        roles = ("observation", "action", "reward", "probability", "terminated", "truncated")
        fields = dict(zip(("episode", "step"), divmod(np.arange(rows), EPISODE)))
        fields |= dict(zip(roles, logs.values()))
        order = np.argsort(fields["step"], kind="stable") if "inter" in path.name else slice(None)
        with path.open("wb") as file:
            return tables.write({k: x[order] for k, x in fields.items()}, file, path.suffix)
    # Writing is slow in these, and TFRecord files can be joined end to end.
    copies = rows // 10**5 if path.suffix else 1
    logs = arrays(rows // copies)
    logs["next_observations"] = np.roll(logs["observations"], -1, 0)
    files.write(dataset.Spans(data.load(logs)).recording, path)
    if copies > 1:
        once = path.read_bytes()
        with path.open("ab") as file:
            file.writelines([once] * (copies - 1))
    return None


def measure(path):
    """Memory is the rise of the resident peak over what the imported libraries hold."""
    from tfa_ext import data
    from tfa_ext.data import tables  # noqa: F401

    def status(name):
        return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")
    before, began = status("VmRSS"), time.perf_counter()
    loaded = data.load(path)
    seconds = time.perf_counter() - began
    print(json.dumps([seconds, status("VmHWM") - before, loaded.steps]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**6, 10**7])
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.measure:
        return measure(flags.measure)
    row_bytes = sum(x.nbytes for x in arrays(1).values())
    print(f"A row is {row_bytes} bytes as arrays.\n| File | Rows | Seconds | Memory over that |")
    for name in flags.formats:
        for rows in flags.rows:
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, name), rows)
                command = [sys.executable, "-m", "benchmarks.loading", "--measure", path]
                seconds, memory, steps = json.loads(output_of(command))
            assert steps == rows
            print(
                f"| {name} | {rows:,} | {seconds:.1f} | {memory / rows / row_bytes:.1f} |",
                flush=True,
            )
    return None


if __name__ == "__main__":
    main()
