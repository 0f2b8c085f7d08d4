"""Makes the logs that `benchmarks.offline` learns from, as arrays with D4RL's names."""

import tempfile

import gin
import gymnasium
import numpy as np

from tfa_ext.config.reader import Config
from tfa_ext.train import Trainer, load_run

MAZE = "benchmarks.logs:Maze-v0"
_PLAN = """
S..#....
.#.#.##.
.#...#..
.####.#.
......#.
#.##.##.
..#.....
.##.###G
"""


class Maze(gymnasium.Env):
    """Walls are masked, and the goal pays 1. It is 14 steps away, and a detour takes 18."""

    cells = np.array([list(line) for line in _PLAN.split()])
    moves = ((-1, 0), (0, 1), (1, 0), (0, -1))
    observation_space = gymnasium.spaces.Discrete(cells.size)
    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, starts_anywhere=False):
        self._starts = np.argwhere(np.isin(self.cells, ["S", "."] if starts_anywhere else ["S"]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place = self.np_random.choice(self._starts)
        return self._seen()

    def step(self, action):
        observation, info = self._seen()
        assert info["action_mask"][action], "It walked into a wall."
        self._place = self._place + self.moves[action]
        is_there = bool(self.cells[tuple(self._place)] == "G")
        observation, info = self._seen()
        return observation, float(is_there), is_there, False, info

    def _seen(self):
        walled = np.pad(self.cells, 1, constant_values="#")
        mask = np.array([walled[tuple(self._place + 1 + move)] != "#" for move in self.moves])
        return np.ravel_multi_index(self._place, self.cells.shape), {"action_mask": mask}


gymnasium.register("Maze-v0", Maze, max_episode_steps=40)


class Logged(gymnasium.Wrapper):
    """Adds each step to `steps`."""

    def __init__(self, task, steps):
        super().__init__(task)
        self._steps = steps

    def reset(self, **options):
        self._now = self.env.reset(**options)
        return self._now

    def step(self, action):
        observation, reward, terminated, truncated, info = outcome = self.env.step(action)
        step = {"observations": self._now[0], "actions": np.array(action), "rewards": reward}
        step |= {"terminals": terminated, "timeouts": truncated, "next_observations": observation}
        if "action_mask" in info:
            step["action_masks"] = self._now[1]["action_mask"]
            step["next_action_masks"] = info["action_mask"]
        self._steps.append(step)
        self._now = observation, info
        return outcome


def played(task, choose, episodes, seed):
    """`choose` maps an observation and its info to an action."""
    steps = []
    task = Logged(task, steps)
    for episode in range(episodes):
        (observation, info), is_over = task.reset(seed=seed * 10**6 + episode), False
        while not is_over:
            observation, _, terminated, truncated, info = task.step(choose(observation, info))
            is_over = terminated or truncated
    return steps


def as_arrays(steps):
    return {name: np.array([step[name] for step in steps]) for name in steps[0]}


def maze(seed, walks=2000):
    """Random walks of at most 8 steps from anywhere, so none runs from the start to the goal."""
    random = np.random.default_rng(seed)
    task = gymnasium.wrappers.TimeLimit(Maze(starts_anywhere=True), 8)
    return played(
        task, lambda _, info: random.choice(np.flatnonzero(info["action_mask"])), walks, seed
    )


def cartpole(seed):
    """200 episodes of a linear controller, which acts at random on half of the steps."""
    random = np.random.default_rng(seed)

    def choose(observation, info):
        is_random = random.random() < 0.5
        return random.integers(2) if is_random else int(observation @ [0.1, 0.5, 10, 2] > 0)

    return played(gymnasium.make("CartPole-v1"), choose, 200, seed)


def pendulum(seed):
    """100 episodes at random, and 100 of draws from a SAC policy that has trained 15,000 steps."""
    random, task = np.random.default_rng(seed), gymnasium.make("Pendulum-v1")
    with tempfile.TemporaryDirectory() as folder:
        _train_sac(folder, 15_000, seed, ["load_environment.name = 'Pendulum-v1'"])
        sample = load_run(folder).sample
    steps = played(task, lambda *_: random.uniform(-2, 2, 1).astype("float32"), 100, seed)
    return steps + played(
        task, lambda x, _: sample(x[np.newaxis], seed=random.integers(2**31))[0], 100, seed + 1
    )


def hopper(seed):
    """All that SAC has played in its first 150,000 steps."""
    steps = []
    with tempfile.TemporaryDirectory() as folder:
        _train_sac(folder, 150_000, seed, (), lambda: Logged(gymnasium.make("Hopper-v5"), steps))
    return steps[:150_000]


def _train_sac(folder, steps, seed, bindings, task=None):
    gin.clear_config()
    Config(["sac.gin"], bindings).apply()
    Trainer(folder, task, steps=steps, seed=seed, eval_interval=0, progress=False).run()
    gin.clear_config()
