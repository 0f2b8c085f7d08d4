"""What the Reverb observer, a server and a learner can take: `python -m benchmarks.actors`."""

import csv
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import commands
from tfa_ext.cli import startup

LENGTH = 128
WAITING = (
    "impala --env=benchmarks.tasks:WaitingCartPole-v1 --gin_param=load_environment.batch_size=1"
)
RUNS = [
    (WAITING, 1, 2_000),
    (WAITING, 8, 24_000),
    ("impala --env=CartPole-v1", 2, 150_000),
    ("dqn --gin_file=prioritized --env=CartPole-v1", 2, 12_000),
]
ROLES = ("server", "learner", "actor")


def observers():
    startup.load_library()
    import reverb
    import tensorflow as tf
    from tf_agents.drivers.py_driver import PyDriver
    from tf_agents.policies.random_py_policy import RandomPyPolicy
    from tf_agents.replay_buffers.reverb_utils import ReverbTrajectorySequenceObserver
    from tf_agents.specs import tensor_spec

    from tfa_ext import environments
    from tfa_ext.replay import ReverbObserver

    def recorded(width):
        cartpoles, rows = environments.load("CartPole-v1", batch_size=width, seed=0), []
        policy = RandomPyPolicy(cartpoles.time_step_spec(), cartpoles.action_spec())
        driver = PyDriver(cartpoles, policy, [rows.append], max_steps=20 * LENGTH * width)
        driver.run(cartpoles.reset())
        return tensor_spec.from_spec(policy.trajectory_spec), rows

    def rate(observer, rows):
        began = time.perf_counter()
        for row in rows:
            observer(row)
        observer.flush()
        return len(rows) * np.size(rows[0].reward) / (time.perf_counter() - began)

    spec, rows = recorded(1)
    signature = tensor_spec.add_outer_dim(spec, LENGTH)
    server = reverb.Server([reverb.Table.queue("rows", 100_000, signature=signature)])
    address = f"127.0.0.1:{server.port}"
    stock = ReverbTrajectorySequenceObserver(reverb.Client(address), "rows", LENGTH, LENGTH - 1)
    rows = [tf.nest.map_structure(lambda x: x[0], row) for row in rows]
    theirs = np.median([rate(stock, rows) for _ in range(3)])
    print("| Observer | Environments | Steps/s | Lead |\n|---|---|---|---|")
    print(f"| Stock | 1 | {theirs:,.0f} | |")
    for width in (1, 8, 64):
        rows = recorded(width)[1]
        ours = np.median(
            [rate(ReverbObserver(address, "rows", spec, LENGTH), rows) for _ in range(3)]
        )
        print(f"| Ours | {width} | {ours:,.0f} | {ours / theirs:.0f}x |")
    server.stop()


def core_seconds(supervisor):
    """What each kind of role has used so far."""
    used = dict.fromkeys(ROLES, 0.0)
    for pid in Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split():
        role = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[3]
        ticks = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
        used[role] += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return [used[role] for role in ROLES]


def rates(flags, actors, steps):
    """Steps for each second, and for each core-second of each role, late in a run."""
    with tempfile.TemporaryDirectory() as folder:
        command = commands.train(f"{flags} --actors={actors}", folder, steps)
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        log = Path(folder, "metrics.csv")
        marks = []
        for share in (0.4, 0.9):
            done = 0
            while done < share * steps:
                assert process.poll() is None, f"This failed: {' '.join(command)}"
                time.sleep(0.02)
                rows = list(csv.DictReader(log.read_text().splitlines())) if log.exists() else []
                done = int(rows[-1]["env_steps"]) if rows else 0
            marks.append([done, time.perf_counter(), *core_seconds(process.pid)])
        process.terminate()
        process.wait()
    done, *seconds = np.diff(marks, axis=0)[0]
    return done / np.array(seconds)


def main():
    observers()
    print("\n| Run | Actors | Steps/s | Server | Learner | Actor |\n" + "|---" * 6 + "|")
    for flags, actors, steps in RUNS:
        figures = " | ".join(f"{rate:,.0f}" for rate in rates(flags, actors, steps))
        print(f"| `{flags}` | {actors} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
