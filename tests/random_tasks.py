"""A task with random spaces, masks, rewards and ends, which are all a function of its clock."""

import gymnasium
import numpy as np
from gymnasium import spaces

MASK_FORMS = ("array", "list", "tuple", "not at the end", "method", "entry", "none")


def random_space(random, depth=2, is_action=False):
    def part():
        return random_space(random, depth - 1, is_action)

    counts, start = random.integers(2, 5, random.integers(2, 4)), int(random.integers(-2, 3))
    options = [
        lambda: spaces.Discrete(counts[0], start=start),
        lambda: spaces.MultiDiscrete(counts, start=np.full(len(counts), start)),
        lambda: spaces.Box(-1, 2, counts[:1], [np.float32, np.float64][start % 2]),
    ]
    if not is_action:
        options += [lambda: spaces.MultiBinary(3), lambda: spaces.Box(0, 255, counts[:2], np.uint8)]
    if depth:
        options += [
            lambda: spaces.Dict([("b", part()), ("a", part())]),
            lambda: spaces.Tuple([part(), part()]),
        ]
    return options[random.integers(len(options))]()


def only_allowed(space, random, form):
    """A mask that allows one value for each discrete component, and those values."""
    if isinstance(space, spaces.Dict):
        parts = {key: only_allowed(part, random, form) for key, part in sorted(space.items())}
        mask = {key: part[0] for key, part in parts.items() if part[0] is not None}
        return mask or None, [value for part in parts.values() for value in part[1]]
    if isinstance(space, spaces.Tuple):
        masks, values = zip(*(only_allowed(part, random, form) for part in space))
        is_masked = any(mask is not None for mask in masks)
        return masks if is_masked else None, [value for part in values for value in part]
    if isinstance(space, spaces.Box):
        return None, []
    counts = np.ravel(getattr(space, "n", None) or space.nvec)
    columns = random.integers(counts)
    rows = [np.int8(np.arange(count) == column) for count, column in zip(counts, columns)]
    if form in ("tuple", "entry"):
        mask = tuple(rows) if rows[1:] else rows[0] if form == "entry" else tuple(rows[0].tolist())
    else:
        mask = np.concatenate(rows).tolist() if form == "list" else np.concatenate(rows)
    return mask, (columns + space.start).tolist()


class RandomTask(gymnasium.Env):
    """`at(clock)` says what it shows. Episodes last 3 steps, and end truly every other time."""

    def __init__(self, design):
        random, self.design, self.clock = np.random.default_rng(design), design, 0
        self.form = MASK_FORMS[design % len(MASK_FORMS)]
        self.seen_space = self.observation_space = random_space(random)
        self.action_space = spaces.Box(0, 1)
        while only_allowed(self.action_space, random, "array")[0] is None:
            self.action_space = random_space(random, 1 - (self.form == "entry"), is_action=True)
        if design % 3 == 0:
            self.reward_space = spaces.Box(-99, 99, (2,))
        if self.form == "method":
            self.action_masks = lambda: self.at(self.clock)[1]
        if self.form == "entry":
            counts = np.ravel(getattr(self.action_space, "n", None) or self.action_space.nvec)
            rows = [spaces.MultiBinary(int(count)) for count in counts]
            mask_space = spaces.Tuple(rows) if rows[1:] else rows[0]
            self.observation_space = spaces.Dict(x=self.seen_space, action_mask=mask_space)

    def at(self, clock):
        """The observation, the mask, the values that it allows, and the reward on arriving."""
        random = np.random.default_rng([self.design, clock])
        self.seen_space.seed(clock)
        reward = np.float32([clock, -1]) if hasattr(self, "reward_space") else float(clock)
        return self.seen_space.sample(), *only_allowed(self.action_space, random, self.form), reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 8 * int(self.np_random.integers(9)) + 4 * (
            seed is None and self.np_random.random() < 0.5
        )
        return self.show()

    def step(self, action):
        self.clock += 1
        observation, info = self.show()
        return observation, self.at(self.clock)[3], self.clock % 8 == 3, self.clock % 8 == 7, info

    def show(self):
        observation, mask, *_ = self.at(self.clock)
        info = {"clock": self.clock}
        if self.form == "entry":
            observation = {"x": observation, "action_mask": mask}
        is_left_out = self.form == "not at the end" and self.clock % 4 == 3
        is_in_info = self.form not in ("method", "none") and not is_left_out
        return observation, {**info, "action_mask": mask} if is_in_info else info


class Clocked(gymnasium.ObservationWrapper):
    """Lets a test read the clock, beside any mask entry."""

    def __init__(self, env):
        super().__init__(env)
        self.has_entry = env.unwrapped.form == "entry"
        parts = env.observation_space.spaces if self.has_entry else {"x": env.observation_space}
        self.observation_space = spaces.Dict({**parts, "clock": spaces.Discrete(99)})

    def observation(self, seen):
        return {**(seen if self.has_entry else {"x": seen}), "clock": self.unwrapped.clock}


def make(design):
    return Clocked(RandomTask(design))
