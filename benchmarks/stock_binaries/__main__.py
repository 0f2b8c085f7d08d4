"""Runs TF-Agents' own binaries, and prints a line of JSON for each.

python -m benchmarks.stock_binaries FOLDER ppo dqn_rnn --swap driver --check
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import tensorflow as tf
from tf_agents.system import system_multiprocessing

from benchmarks.stock_binaries.checks import final_return, restores, saved_policy_agrees
from benchmarks.stock_binaries.runs import CheckedRun, Run
from benchmarks.stock_binaries.settings import BINARIES


def main(options):
    for name in options.names:
        length = BINARIES[name].short if options.short else BINARIES[name].full
        kind = CheckedRun if options.check else Run
        run = kind(name, options.folder / name, options.swap, length, options.seed)
        result = {
            "name": name,
            "seconds": run.seconds.tolist(),
            "train_seconds": np.sum(run.train_seconds, 0).tolist(),
            "later_train_seconds": np.sum(run.train_seconds[1:], 0).tolist(),
            "updates": int(run.agent.train_step_counter),
            "uses_numpy": [driver.uses_numpy for driver in run.drivers],
            "return": final_return(run),
        }
        if options.check:
            result["saved_policy_agrees"] = saved_policy_agrees(run)
            result["restores"] = restores(name, run, length, options.seed)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=list(BINARIES))
    parser.add_argument("--swap", choices=["nothing", "agent", "driver"], default="agent")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--short", action="store_true", help="Too short to learn.")
    parser.add_argument("--check", action="store_true", help="Also restore, and load the policy.")
    os.environ.setdefault("MUJOCO_GL", "disable")  # Two binaries import dm_control.
    tf.get_logger().setLevel("ERROR")
    system_multiprocessing.enable_interactive_mode()
    main(parser.parse_args())
