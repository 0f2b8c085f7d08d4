"""The general files, untuned: `python -m benchmarks.defaults [STUDY ...]`.

Each run is kept in the folder as it ends, so a stopped study resumes.
"""

import functools
import statistics
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks import commands, logs, published, tasks
from benchmarks.untuned import STEPS, main, train
from tfa_ext.problems.solving import Solution

# Rewards' factor, and observations' factor and offset.
UNITS = {"plain": (1, 1, 0), "small": (1e-4, 1000, 5000), "large": (1e4, 1000, 5000)}
RANDOM = {"CartPole-v1": 22, "Pendulum-v1": -1220}
IN_UNITS = [
    *(
        (name, "CartPole-v1", 100_000)
        for name in ("ppo", "dqn", "thompson_dqn", "deep_thompson_dqn")
    ),
    ("iql", "CartPole-v1", 20_000),
    ("ppo", "Pendulum-v1", 300_000),
    *((name, "Pendulum-v1", 20_000) for name in ("sac", "td3")),
]
# The defaults were tuned on the other four: Stock, Queue, Battery and Fishery.
REPORTED = {"Spares": "dqn", "Machine": "dqn", "Seats": "sac", "Heating": "sac"}


def final_return(run):
    return run.result["eval_return_mean"]


def units(over_seeds):
    def one(preset, name, steps, unit, seed):
        reward, factor, offset = UNITS[unit]
        options = {"eval_episodes": 48}
        if preset == "iql":
            options["data"] = arrays = logs.as_arrays(logs.cartpole(seed))
            arrays["rewards"] = arrays["rewards"] * reward
            for key in ("observations", "next_observations"):
                arrays[key] = arrays[key] * factor + offset
        make = functools.partial(tasks.in_other_units, name, *UNITS[unit])
        return train(preset, make, steps, seed, final_return, **options) / reward

    for row in IN_UNITS:
        plain, *others = (statistics.median(over_seeds(one, *row, unit)) for unit in UNITS)
        shares = ((x - RANDOM[row[1]]) / (plain - RANDOM[row[1]]) for x in others)
        yield (
            f"`{row[0]}.gin`",
            row[1],
            f"{row[2]:,}",
            f"{plain:.0f}",
            *(f"{x:.2f}" for x in shares),
        )


@functools.cache
def solution_of(problem):
    return Solution(gymnasium.make(f"{problem}-v0").unwrapped)


def scores_row(problem, who, scores):
    return problem, who, f"{statistics.median(scores):.3f}", ", ".join(f"{x:.2f}" for x in scores)


def problems(over_seeds):
    def one(problem, preset, seed):
        def score(run):
            solution = solution_of(problem)
            return solution.score(solution.return_of(lambda seen: run.act(observation=seen)))

        return train(preset, f"tfa_ext.problems:{problem}-v0", STEPS[preset], seed, score)

    for problem, other in REPORTED.items():
        for preset in ("ppo", other):
            yield scores_row(problem, f"`{preset}.gin`", over_seeds(one, problem, preset))


def peers(over_seeds):
    def one(problem, preset, wrapper, seed):
        arguments = preset, problem, STEPS[preset], seed, wrapper
        command = [".venv-peers/bin/python", "-m", "benchmarks.peers.problems", *arguments]
        return float(commands.output_of(command))

    commands.install_peers(Path(".venv-peers"))
    for problem, other in REPORTED.items():
        for preset, wrapper in ((x, y) for x in ("ppo", other) for y in ("bare", "VecNormalize")):
            who = f"Stable-Baselines3's {preset.upper()}, {wrapper}"
            yield scores_row(problem, who, over_seeds(one, problem, preset, wrapper))


def steady(over_seeds):
    def lowest_after_the_first_500(run):
        returns = run.metrics["eval_return_mean"]
        returns = returns[~np.isnan(returns)]
        return float(returns[np.argmax(returns >= 500) :].min())

    def one(steps, seed):
        options = {"eval_interval": steps // 25}
        return train("ppo", "CartPole-v1", steps, seed, lowest_after_the_first_500, **options)

    for steps in (100_000, 500_000):
        lowest = np.array(over_seeds(one, steps, factor=4))
        yield f"{steps:,}", f"{np.sum(lowest >= 475)} of {len(lowest)}", f"{lowest.min():.0f}"


def unordered(over_seeds):
    def one(preset, steps, ordered, seed):
        bindings = [f"{name}.ordered = {ordered}" for name in ("PolicyNetwork", "QTableNetwork")]
        chosen = [bindings[preset == "dqn"]]
        name = "benchmarks.tasks:Catalogue-v0"
        return train(preset, name, steps, seed, final_return, chosen, eval_episodes=48)

    for row in (("ppo", 100_000), ("dqn", 30_000)):
        for ordered in (True, False):
            yield scores_row(f"`{row[0]}.gin`", str(ordered), over_seeds(one, *row, ordered))


def zoo(over_seeds):
    def one(preset, name, steps, seed):
        return train(preset, name, steps, seed, final_return, eval_episodes=48)

    for task in published.CLASSIC_CONTROL:
        for preset in published.PUBLISHED[task]:
            name, steps = commands.task_and_steps(f"{preset}_{task}")
            returns = over_seeds(one, preset, name, steps)
            median, each = statistics.median(returns), ", ".join(f"{x:.0f}" for x in returns)
            yield f"`{preset}.gin`", name, f"{steps:,}", f"{median:.1f}", each


def curious(over_seeds):
    def one(files, name, seed):
        return train(files, name, 300_000, seed, final_return)

    for name in ("benchmarks.tasks:Rooms-v0", "MountainCar-v0"):
        for files in ("ppo", "ppo curiosity"):
            yield name, files, ", ".join(f"{x:.0f}" for x in over_seeds(one, files, name))


if __name__ == "__main__":
    main(__doc__, "runs/defaults", [units, problems, steady, curious, unordered, zoo, peers])
