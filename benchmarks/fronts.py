"""Pareto fronts beside Envelope Q-learning: `python -m benchmarks.fronts`. It can be resumed."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

import mo_gymnasium
import moocore
import numpy as np

from benchmarks.scores import python
from benchmarks.speed import install

# Our config, the steps that it names, and the hypervolume's reference point.
TASKS = {
    "deep-sea-treasure-v0": ("mo_deep_sea_treasure", 100_000, [0, -25]),
    "deep-sea-treasure-concave-v0": ("mo_deep_sea_treasure_concave", 100_000, [0, -25]),
    "fruit-tree-v0": ("mo_fruit_tree", 40_000, [0] * 6),
}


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


def ours(folder, task, seed, unseen):
    config, steps, _ = TASKS[task]
    flags = [f"--gin_file={config}", f"--steps={steps}", f"--seed={seed}", f"--root_dir={folder}"]
    python("tfa_ext", "train", *flags, "--gin_bindings=Trainer.eval_interval = 0")
    preferences, returns = np.hsplit(np.loadtxt(folder / "front.csv", delimiter=",", skiprows=1), 2)
    np.testing.assert_allclose(play(folder / "policy", task, preferences), returns, 1e-5)
    return {
        "swept": returns.tolist(),
        "unseen": play(folder / "policy", task, unseen).tolist(),
        "seconds": json.loads((folder / "result.json").read_text())["wall_seconds"],
    }


def theirs(peers, our_folder, task, seed, unseen):
    swept = np.hsplit(np.loadtxt(our_folder / "front.csv", delimiter=",", skiprows=1), 2)[0]
    asked = json.dumps({"swept": swept.tolist(), "unseen": unseen.tolist()})
    command = [peers / "bin/python", "-m", "benchmarks.peers.envelope", task, TASKS[task][1], seed]
    lines = subprocess.check_output(list(map(str, command)), input=asked, text=True).splitlines()
    return json.loads(lines[-1])


def figures(run, task, unseen):
    best = np.array(mo_gymnasium.make(task).unwrapped.pareto_front(1.0))
    found = sum(np.isclose(run["swept"], point, atol=1e-3).all(1).any() for point in best)
    volume = moocore.hypervolume(run["swept"], TASKS[task][2], maximise=True)
    shares = (unseen * run["unseen"]).sum(1) / (unseen @ best.T).max(1)
    # A share means nothing where the best utility can be negative.
    return found, volume, 100 * shares.mean() if best.min() >= 0 else np.nan, run["seconds"]


def recorded(path, measure, *arguments):
    if not path.exists():
        path.write_text(json.dumps(measure(*arguments)))
    return json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--root_dir", type=Path, default=Path("runs/fronts"))
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--alone", action="store_true", help="leave the peer out")
    flags = parser.parse_args()
    if not flags.alone:
        install(flags.peers)
    print(
        "| Task | Library | Pareto points | Hypervolume | Utility, % | Seconds |\n"
        + "|---" * 6
        + "|"
    )
    for task in flags.tasks:
        unseen = np.random.default_rng(1).dirichlet(np.ones(len(TASKS[task][2])), 100)
        runs = {"tfa_ext": []}
        for seed in range(3):
            folder = flags.root_dir / task / str(seed)
            arguments = folder, task, seed, unseen
            runs["tfa_ext"].append(recorded(folder / "ours.json", ours, *arguments))
            if not flags.alone:
                run = recorded(folder / "envelope.json", theirs, flags.peers, *arguments)
                runs.setdefault("Envelope", []).append(run)
        for name, each in runs.items():
            columns = zip(*(figures(run, task, unseen) for run in each))
            cells = [
                f"{statistics.median(c):.4g} ({min(c):.4g} to {max(c):.4g})"
                * bool(np.isfinite(c).all())
                for c in columns
            ]
            print(f"| {task} | {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
