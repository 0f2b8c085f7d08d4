"""Regret against TF-Agents' Thompson agents: `python -m benchmarks.bandits`. It can be resumed."""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np

from benchmarks import tasks
from benchmarks.exploration import SEEDS, TUNING_SEED, interval
from tfa_ext.cli import startup
from tfa_ext.config.reader import Config

TASKS = {"linear": tasks.ContextualBandit, "quadratic": tasks.QuadraticBandit}
# The stock agents get the schedule of thompson_bandit.gin.
STEPS, FREQUENCY, REPEATS, BATCH = 10_000, 16, 8, 64


def thompson_bandit(bandit, prior_scale, seed, folder):
    from tfa_ext.train import Trainer

    Config(["thompson_bandit.gin"], [f"PriorDropoutQNetwork.prior_scale = {prior_scale}"]).apply()
    options = {"eval_environment": type(bandit), "eval_interval": 0, "progress": False}
    Trainer(folder, bandit, seed=seed, **options).run()


def stock_linear(bandit, alpha, seed, folder):
    from tf_agents.bandits.agents import linear_thompson_sampling_agent as stock

    agent = stock.LinearThompsonSamplingAgent(*_specs(), alpha=alpha, add_bias=True)
    _play(agent, bandit, seed, lambda steps: [np.arange(steps - FREQUENCY, steps)])


def stock_dropout(bandit, rate, seed, folder):
    import tensorflow as tf
    from tf_agents.bandits.agents import dropout_thompson_sampling_agent as stock

    tf.keras.utils.set_random_seed(seed)
    adam, random = tf.keras.optimizers.legacy.Adam(1e-3), np.random.default_rng(seed)
    agent = stock.DropoutThompsonSamplingAgent(*_specs(), adam, rate, (64, 64))
    _play(agent, bandit, seed, lambda steps: random.integers(steps, size=(REPEATS, BATCH)))


# Each method has one knob, and gets three tries of it on a seed that is then put aside.
KNOBS = {
    thompson_bandit: (0.3, 1.0, 3.0),
    stock_linear: (0.3, 1.0, 3.0),
    stock_dropout: (0.02, 0.1, 0.3),
}


def _specs():
    from tf_agents.specs import BoundedTensorSpec, TensorSpec
    from tf_agents.trajectories import time_step

    return time_step.time_step_spec(TensorSpec([8])), BoundedTensorSpec([], np.int32, 0, 7)


def _play(agent, bandit, seed, batches):
    """`batches` gives the numbers of the steps to train on, for each update that is due."""
    import tensorflow as tf
    from tf_agents.trajectories import time_step, trajectory

    act = tf.function(lambda seen: agent.collect_policy.action(time_step.restart(seen, 1)).action)
    info = agent.collect_policy.info_spec

    @tf.function
    def train(seen, action, reward):
        blank = tf.nest.map_structure(lambda x: tf.zeros([*action.shape, *x.shape], x.dtype), info)
        agent.train(trajectory.single_step(seen, action, blank, reward, tf.zeros_like(reward)))

    tf.random.set_seed(seed)
    seen, action, reward = np.zeros((STEPS, 8), "f4"), np.zeros(STEPS, "i4"), np.zeros(STEPS, "f4")
    for t in range(STEPS):
        seen[t] = bandit.reset(seed=None if t else seed)[0]
        action[t] = act(seen[t : t + 1]).numpy().item()
        reward[t] = bandit.step(action[t])[1]
        for rows in batches(t + 1) if (t + 1) % FREQUENCY == 0 else ():
            train(*(x[rows, np.newaxis] for x in (seen, action, reward)))


def regret(root, task, method, knob, seed):
    folder = root / f"{task}_{method.__name__}_{knob}_{seed}"
    record = folder.with_name(f"{folder.name}.json")
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        method(bandit := TASKS[task](), knob, seed, folder)
        record.write_text(json.dumps(bandit.regret))
    return json.loads(record.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root_dir", type=Path, default=Path("runs/bandits"))
    root = parser.parse_args().root_dir
    root.mkdir(parents=True, exist_ok=True)
    startup.load_library()
    print("| Task |", " | ".join(x.__name__ for x in KNOBS), "|\n|---|---|---|---|")
    for task in TASKS:
        cells = []
        for method, knobs in KNOBS.items():
            knob = knobs[np.argmin([regret(root, task, method, k, TUNING_SEED) for k in knobs])]
            figures = np.array([regret(root, task, method, knob, seed) for seed in SEEDS])
            cells.append(f"{figures.mean():.0f} ± {interval(figures):.0f} ({knob})")
        print(f"| {task} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
