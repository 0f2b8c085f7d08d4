"""Six ways to explore on one Double DQN: `python -m benchmarks.exploration`. It can be resumed."""

import argparse
import functools
import itertools
import json
import multiprocessing
import shutil
import time
from pathlib import Path

import numpy as np

from tfa_ext.cli import startup

# Each method has one knob, and gets three tries of it on a seed that is then put aside.
KNOBS = {
    "epsilon-greedy": (0.02, 0.1, 0.3),
    "softmax": (0.03, 0.3, 3.0),
    "dropout per step": (0.02, 0.1, 0.3),
    "dropout per episode": (0.02, 0.1, 0.3),
    "dropout on a prior": (0.3, 3.0, 10.0),
    "ensemble": (0.3, 3.0, 10.0),
}
SEEDS, TUNING_SEED = range(5), 100
SEA_SIZES, SEA_EPISODES_PER_SIZE = (6, 10, 20), 500
# Steps, and what is reported. Deep Sea is tuned once, at its middle size.
TASKS = {
    "bandit": (5_000, "regret"),
    **{f"Deep Sea {n}": (SEA_EPISODES_PER_SIZE * n * n, "episodes to solve") for n in SEA_SIZES},
    "CartPole-v1": (40_000, "return"),
    "MountainCar-v0": (100_000, "return"),
}
T_FOR_FIVE_SEEDS = 2.776


def make_agent(method, knob, is_control, steps):
    from tfa_ext import networks, presets, schedules

    shared = {
        "learning_rate": schedules.Linear(1e-3, 0.0, steps) if is_control else 1e-3,
        "horizon": 3 if is_control else 1,
        "huber": None,
        "target_period": 125 if is_control else 25,
        "preprocessing": networks.Preprocessing(normalize=is_control),
    }
    if method == "ensemble":
        network = networks.EnsembleQNetwork(prior_scale=knob)
        return functools.partial(presets.bootstrapped_dqn, network=network, **shared)
    if method == "dropout on a prior":
        trunk = networks.Trunk((64, 64), "relu", orthogonal=False)
        shared["network"] = networks.PriorDropoutQNetwork(trunk, prior_scale=knob)
        return functools.partial(presets.deep_thompson_dqn, retrace=None, **shared)
    rate = knob if method.startswith("dropout") else 0.0
    shared["network"] = networks.Trunk((64, 64), "relu", hidden_dropout=(0, rate), orthogonal=False)
    if rate:
        period = 1 if method.endswith("step") else "episode"
        return functools.partial(presets.thompson_dqn, period=period, **shared)
    noise = {"temperature": knob, "epsilon": 0.0} if method == "softmax" else {"epsilon": knob}
    return functools.partial(presets.dqn, **noise, **shared)


class Finished(Exception):
    """Carries a run's last row out before the export, which would take longer than a short run."""


def train(folder, task, method, knob, seed):
    import gin

    from benchmarks import tasks
    from tfa_ext.environments import load
    from tfa_ext.train import Trainer, UpdateSchedule

    (steps, measure), source, options = TASKS[task], task, {"eval_interval": 0}
    updates = {"frequency": 64, "repeats": 8, "start": 1000 if measure == "return" else 100}
    if is_sea := task.startswith("Deep Sea"):
        size = int(task.split()[-1])
        source = functools.partial(tasks.DeepSea, size, mapping_seed=seed)
        options = {"eval_environment": source, "eval_interval": 100 * size, "eval_episodes": 1}
    environment = functools.partial(load, source, batch_size=8)
    if task == "bandit":
        environment, updates = tasks.ContextualBandit(), {**updates, "frequency": 16}
        options |= {"eval_environment": tasks.ContextualBandit}

    def stop(row):
        if row["env_steps"] >= steps or (is_sea and row.get("eval_return_mean", 0) > 0.5):
            raise Finished(row)

    gin.bind_parameter("ModularAgent.summaries", ())
    agent = make_agent(method, knob, measure == "return", steps)
    schedule = functools.partial(UpdateSchedule, batch_size=64, **updates)
    options |= {"steps": steps, "seed": seed, "callbacks": [stop], "progress": False}
    try:
        Trainer(folder, environment, agent, schedule, **options).run()
    except Finished as finished:
        (last,) = finished.args
    if is_sea:
        return last["env_steps"] // size if last["eval_return_mean"] > 0.5 else np.inf
    return environment.regret if task == "bandit" else float(last["eval_return_mean"])


def measured(root, *run):
    folder = root / "_".join(map(str, run)).replace(" ", "-")
    record = folder.with_name(f"{folder.name}.json")
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        began = time.process_time()
        figure = train(folder, *run)
        record.write_text(
            json.dumps({"figure": float(figure), "seconds": time.process_time() - began})
        )
        shutil.rmtree(folder)
    return json.loads(record.read_text())["figure"]


def study(pool, root, task, method):
    """Returns the best knob, the middle one in a tie, and its figure for each seed."""
    tuned_on = f"Deep Sea {SEA_SIZES[1]}" if task.startswith("Deep Sea") else task
    knobs = [KNOBS[method][i] for i in (1, 0, 2)]
    tries = pool.starmap(measured, [(root, tuned_on, method, k, TUNING_SEED) for k in knobs], 1)
    knob = knobs[np.argmax(tries) if TASKS[task][1] == "return" else np.argmin(tries)]
    if (task, method) == (f"Deep Sea {SEA_SIZES[2]}", "ensemble"):
        knob = knobs[0]  # The preset's own. The small prior that wins at size 10 is too weak here.
    return knob, np.array(pool.starmap(measured, [(root, task, method, knob, s) for s in SEEDS], 1))


def interval(figures):
    return T_FOR_FIVE_SEEDS * figures.std(ddof=1) / np.sqrt(len(figures))


def describe(task, knob, figures):
    if TASKS[task][1] != "episodes to solve":
        return f"{figures.mean():.0f} ± {interval(figures):.0f} ({knob})"
    solved = figures[np.isfinite(figures)]
    spread = f", {solved.min():.0f} to {solved.max():.0f}" if len(solved) else ""
    return f"{len(solved)} of {len(figures)}{spread} ({knob})"


def draw(results, methods, path):
    from matplotlib.figure import Figure

    picture = Figure((11, 5), layout="constrained")
    for axes, (task, (steps, measure)) in zip(
        picture.subplots(2, 3, sharey=True).flat, TASKS.items()
    ):
        for method in reversed(methods):
            figures = results[task, method][1]
            if np.isinf(figures).any():
                limit = steps / int(task.split()[-1])
                axes.plot(limit, method, "kx")
                figures = figures[np.isfinite(figures)]
            else:
                axes.errorbar(figures.mean(), method, xerr=interval(figures), fmt="k|", capsize=4)
            axes.plot(figures, [method] * len(figures), "o", alpha=0.5)
        axes.set(title=task, xlabel=measure + " (x: some seeds never did)" * ("solve" in measure))
    picture.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root_dir", type=Path, default=Path("runs/exploration"))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--methods", nargs="+", choices=KNOBS, default=list(KNOBS))
    flags = parser.parse_args()
    flags.root_dir.mkdir(parents=True, exist_ok=True)
    # Compiled programs are never freed, so workers are replaced now and then.
    with multiprocessing.get_context("spawn").Pool(
        flags.jobs, startup.load_library, (), 20
    ) as pool:
        cells = itertools.product(TASKS, flags.methods)
        results = {cell: study(pool, flags.root_dir, *cell) for cell in cells}
    print("| Task |", " | ".join(flags.methods), "|\n" + "|---" * (len(flags.methods) + 1) + "|")
    for task, (_, measure) in TASKS.items():
        row = (describe(task, *results[task, method]) for method in flags.methods)
        print(f"| {task}: {measure} |", " | ".join(row), "|")
    seconds = sum(json.loads(p.read_text())["seconds"] for p in flags.root_dir.glob("*.json"))
    print(f"\n{seconds / 3600:.1f} core-hours, tuning included.")
    draw(results, flags.methods, flags.root_dir / "exploration.png")


if __name__ == "__main__":
    main()
