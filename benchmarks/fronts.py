"""Pareto fronts beside Envelope Q-learning: `python -m benchmarks.fronts`. It can be resumed."""

import argparse
import json
import statistics
from pathlib import Path

import mo_gymnasium
import moocore
import numpy as np

from benchmarks import commands
from tfa_ext.config.reader import Config

CONFIGS = "mo_deep_sea_treasure", "mo_deep_sea_treasure_concave", "mo_fruit_tree"


def play(folder, task, preferences):
    """The export's return at each preference."""
    import tensorflow as tf

    policy, tasks = tf.saved_model.load(str(folder)), [mo_gymnasium.make(task) for _ in preferences]
    seen, extra = np.array([each.reset(seed=0)[0] for each in tasks]), {}
    returns, running = np.zeros(preferences.shape), set(range(len(tasks)))
    if hasattr(policy, "initial_state"):
        extra = {"state": policy.initial_state(len(tasks)), "reward": np.float32(returns)}
    while running:
        actions = policy.act(observation=seen, preference=np.float32(preferences), **extra)
        if extra:
            actions, extra["state"] = actions
        for i in sorted(running):
            seen[i], reward, terminated, truncated, _ = tasks[i].step(int(actions[i]))
            returns[i] += reward
            if extra:
                extra["reward"][i] = reward
            if terminated or truncated:
                running.remove(i)
    return returns


def ours(folder, config, seed, unseen):
    task, steps = commands.task_and_steps(config)
    commands.output_of(commands.train(config, folder, steps, seed))
    preferences, returns = np.hsplit(np.loadtxt(folder / "front.csv", delimiter=",", skiprows=1), 2)
    np.testing.assert_allclose(play(folder / "policy", task, preferences), returns, 1e-5)
    return {
        "swept": returns.tolist(),
        "unseen": play(folder / "policy", task, unseen).tolist(),
        "seconds": json.loads((folder / "result.json").read_text())["wall_seconds"],
    }


def theirs(peers, our_folder, config, seed, unseen):
    swept = np.hsplit(np.loadtxt(our_folder / "front.csv", delimiter=",", skiprows=1), 2)[0]
    asked = json.dumps({"swept": swept.tolist(), "unseen": unseen.tolist()})
    script = [peers / "bin/python", "-m", "benchmarks.peers.envelope"]
    lines = commands.output_of([*script, *commands.task_and_steps(config), seed], asked)
    return json.loads(lines.splitlines()[-1])


def figures(run, task, reference_point, unseen):
    best = np.array(mo_gymnasium.make(task).unwrapped.pareto_front(1.0))
    found = sum(np.isclose(run["swept"], point, atol=1e-3).all(1).any() for point in best)
    volume = moocore.hypervolume(run["swept"], reference_point, maximise=True)
    shares = (unseen * run["unseen"]).sum(1) / (unseen @ best.T).max(1)
    # A share means nothing where the best utility can be negative.
    return found, volume, 100 * shares.mean() if best.min() >= 0 else np.nan, run["seconds"]


def recorded(path, measure, *arguments):
    if not path.exists():
        path.write_text(json.dumps(measure(*arguments)))
    return json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=CONFIGS)
    parser.add_argument("--root_dir", type=Path, default=Path("runs/fronts"))
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--alone", action="store_true", help="leave the peer out")
    flags = parser.parse_args()
    if not flags.alone:
        commands.install_peers(flags.peers)
    print(
        "| Task | Library | Pareto points | Hypervolume | Utility, % | Seconds |\n"
        + "|---" * 6
        + "|"
    )
    for config in flags.configs:
        task, _ = commands.task_and_steps(config)
        reference_point = json.loads(Config([config]).value_of("Front.reference_point"))
        unseen = np.random.default_rng(1).dirichlet(np.ones(len(reference_point)), 100)
        runs = {"tfa_ext": []}
        for seed in range(3):
            folder = flags.root_dir / task / str(seed)
            arguments = folder, config, seed, unseen
            runs["tfa_ext"].append(recorded(folder / "ours.json", ours, *arguments))
            if not flags.alone:
                run = recorded(folder / "envelope.json", theirs, flags.peers, *arguments)
                runs.setdefault("Envelope", []).append(run)
        for name, each in runs.items():
            columns = zip(*(figures(run, task, reference_point, unseen) for run in each))
            cells = [
                f"{statistics.median(c):.5g} ({min(c):.5g} to {max(c):.5g})"
                * bool(np.isfinite(c).all())
                for c in columns
            ]
            print(f"| {task} | {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
