"""Scores an export with only TensorFlow and Gymnasium: `python -m benchmarks.play POLICY TASK`."""

import json
import sys

import gymnasium
import numpy as np
import tensorflow as tf

EPISODES, FIRST_SEED = 50, 10_000


def stacked(items):
    return tf.nest.map_structure(lambda *leaves: np.array(leaves), *items)


class Control:
    """A DeepMind Control task, read straight from its suite."""

    def __init__(self, name):
        self._names = name.removeprefix("dm_control/").split("-")

    def reset(self, seed):
        from dm_control import suite

        self._task = suite.load(*self._names, {"random": seed})
        spec = self._task.action_spec()
        self.action_space = gymnasium.spaces.Box(spec.minimum, spec.maximum, dtype=spec.dtype)
        return self._seen(self._task.reset()), {}

    def step(self, action):
        step = self._task.step(action)
        return self._seen(step), step.reward, False, step.last(), {}

    def _seen(self, step):
        return {name: np.array(x, np.float32, ndmin=1) for name, x in step.observation.items()}


def play(path, task, repeat=1):
    """Plays all episodes side by side, and fails on any action that the task does not allow."""
    make = Control if task.startswith("dm_control/") else gymnasium.make
    task = "Taxi-v4" if task == "Taxi-v3" and task not in gymnasium.registry else task
    policy, tasks = tf.saved_model.load(path), [make(task) for _ in range(EPISODES)]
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
            for _ in range(int(repeat)):
                seen[i], reward, terminated, truncated, infos[i] = tasks[i].step(action)
                returns[i] += reward
                if terminated or truncated:
                    running.remove(i)
                    break
    return returns


if __name__ == "__main__":
    returns = play(*sys.argv[1:])
    assert not {"tfa_ext", "tf_agents", "tensorflow_probability"} & set(sys.modules)
    print(json.dumps(returns.mean()))
