"""Scores an export with only TensorFlow and Gymnasium: `python -m benchmarks.play POLICY TASK`."""

import json
import sys

import gymnasium
import numpy as np
import tensorflow as tf

EPISODES, FIRST_SEED = 50, 10_000


def stacked(items):
    return tf.nest.map_structure(lambda *leaves: np.array(leaves), *items)


def play(path, task):
    """Plays all episodes side by side, and fails on any action that the task does not allow."""
    task = "Taxi-v4" if task == "Taxi-v3" and task not in gymnasium.registry else task
    policy, tasks = tf.saved_model.load(path), [gymnasium.make(task) for _ in range(EPISODES)]
    seen, infos = map(list, zip(*(t.reset(seed=FIRST_SEED + i) for i, t in enumerate(tasks))))
    extra = {"state": policy.initial_state(EPISODES)} if hasattr(policy, "initial_state") else {}
    returns, running = np.zeros(EPISODES), set(range(EPISODES))
    while running:
        if "action_mask" in infos[0]:
            extra["mask"] = stacked([info["action_mask"] > 0 for info in infos])
        actions = policy.act(observation=stacked(seen), **extra)
        if "state" in extra:
            actions, extra["state"] = actions
        actions = tf.nest.map_structure(np.asarray, actions)
        for i in sorted(running):
            action = tf.nest.map_structure(lambda x, i=i: x[i], actions)
            assert tasks[i].action_space.contains(action)
            assert "mask" not in extra or extra["mask"][i, action]
            seen[i], reward, terminated, truncated, infos[i] = tasks[i].step(action)
            returns[i] += reward
            if terminated or truncated:
                running.remove(i)
    return returns


if __name__ == "__main__":
    returns = play(*sys.argv[1:])
    assert not {"tfa_ext", "tf_agents", "tensorflow_probability"} & set(sys.modules)
    print(json.dumps(returns.mean()))
