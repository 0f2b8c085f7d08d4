"""Regret against TF-Agents' Thompson agents: `python -m benchmarks.bandits`. It can be resumed."""

import argparse
import shutil
from pathlib import Path

import numpy as np

from benchmarks import tasks
from benchmarks.commands import cached
from benchmarks.exploration import SEEDS, TUNING_SEED, interval
from tfa_ext.cli import startup
from tfa_ext.config.reader import Config

TASKS = {"linear": tasks.ContextualBandit, "quadratic": tasks.QuadraticBandit}
# The stock agents get the updates of thompson_bandit.gin, and the dropout agent its falling rate.
STEPS, FREQUENCY, REPEATS, BATCH, RATE = 10_000, 16, 8, 64, 3e-3
FLOOR_STEPS = 1000


def thompson_bandit(bandit, prior_scale, seed, folder):
    from tfa_ext.train import Trainer

    Config(["thompson_bandit.gin"], [f"PriorDropoutQNetwork.prior_scale = {prior_scale}"]).apply()
    options = {"eval_environment": type(bandit), "eval_interval": 0, "progress": False}
    Trainer(folder, bandit, seed=seed, **options).run()


def stock_linear(bandit, alpha, seed, folder):
    from tf_agents.bandits.agents import linear_thompson_sampling_agent as stock

    agent = stock.LinearThompsonSamplingAgent(*_specs(), alpha=alpha, add_bias=True)
    _play(agent, bandit, seed, lambda steps: [np.arange(steps - FREQUENCY, steps)])


def stock_dropout(bandit, rate, seed, folder, floor_steps=0):
    import tensorflow as tf
    from tf_agents.bandits.agents import dropout_thompson_sampling_agent as stock

    tf.keras.utils.set_random_seed(seed)
    falling = tf.keras.optimizers.schedules.PolynomialDecay(RATE, STEPS // FREQUENCY * REPEATS, 0.0)
    adam, random = tf.keras.optimizers.legacy.Adam(falling), np.random.default_rng(seed)
    agent = stock.DropoutThompsonSamplingAgent(*_specs(), adam, rate, (64, 64))
    _play(
        agent,
        bandit,
        seed,
        lambda steps: random.integers(steps, size=(REPEATS, BATCH)),
        floor_steps,
    )


def stock_dropout_with_our_floor(bandit, rate, seed, folder):
    stock_dropout(bandit, rate, seed, folder, FLOOR_STEPS)


# Each method has one knob, and gets three tries of it on a seed that is then put aside.
KNOBS = {
    thompson_bandit: (0.1, 0.3, 1.0),
    stock_linear: (0.3, 1.0, 3.0),
    stock_dropout: (0.02, 0.1, 0.3),
    stock_dropout_with_our_floor: (0.02, 0.1, 0.3),
}


def _specs():
    from tf_agents.specs import BoundedTensorSpec, TensorSpec
    from tf_agents.trajectories import time_step

    return time_step.time_step_spec(TensorSpec([8])), BoundedTensorSpec([], np.int32, 0, 7)


def _play(agent, bandit, seed, batches, floor_steps=0):
    """`batches` gives the numbers of the steps to train on, for each update that is due."""
    import tensorflow as tf
    from tf_agents.trajectories import time_step, trajectory

    policy = agent.collect_policy
    act = tf.function(lambda seen: policy.action(time_step.restart(seen, FREQUENCY)).action)
    info = policy.info_spec

    @tf.function
    def train(seen, action, reward):
        blank = tf.nest.map_structure(lambda x: tf.zeros([*action.shape, *x.shape], x.dtype), info)
        agent.train(trajectory.single_step(seen, action, blank, reward, tf.zeros_like(reward)))

    # Nothing is learned between updates, so copies of the task play those steps side by side.
    tf.random.set_seed(seed)
    copies, random = [type(bandit)() for _ in range(FREQUENCY)], np.random.default_rng([seed, 1])
    seen, action, reward = np.zeros((STEPS, 8), "f4"), np.zeros(STEPS, "i4"), np.zeros(STEPS, "f4")
    for t in range(0, STEPS, FREQUENCY):
        now = slice(t, t + FREQUENCY)
        seen[now] = [x.reset(seed=seed * STEPS + t + i)[0] for i, x in enumerate(copies)]
        is_uniform = random.random(FREQUENCY) * floor_steps > t
        action[now] = np.where(is_uniform, random.integers(8, size=FREQUENCY), act(seen[now]))
        reward[now] = [x.step(taken)[1] for x, taken in zip(copies, action[now])]
        for rows in batches(now.stop):
            train(*(x[rows, np.newaxis] for x in (seen, action, reward)))
    bandit.regret = sum(x.regret for x in copies)


def regret(root, task, method, knob, seed):
    folder = root / f"{task}_{method.__name__}_{knob}_{seed}"

    def measure():
        shutil.rmtree(folder, ignore_errors=True)
        method(bandit := TASKS[task](), knob, seed, folder)
        return bandit.regret

    return cached(folder.with_name(f"{folder.name}.json"), measure)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root_dir", type=Path, default=Path("runs/bandits"))
    root = parser.parse_args().root_dir
    root.mkdir(parents=True, exist_ok=True)
    startup.load_library()
    print("| Task |", " | ".join(x.__name__ for x in KNOBS), "|\n" + "|---" * 5 + "|")
    for task in TASKS:
        cells = []
        for method, knobs in KNOBS.items():
            knob = knobs[np.argmin([regret(root, task, method, k, TUNING_SEED) for k in knobs])]
            figures = np.array([regret(root, task, method, knob, seed) for seed in SEEDS])
            cells.append(f"{figures.mean():.0f} ± {interval(figures):.0f} ({knob})")
        print(f"| {task} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
