"""Tiny tasks with known answers. They need only Gymnasium, and refuse any illegal action."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Toy(gymnasium.Env):
    """`draw` starts an episode, `see` gives (observation, info), and `pay` (reward, is over)."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        self.draw()
        return self.see()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        reward, is_over = self.pay(action)
        self.age += 1
        observation, info = self.see()
        return observation, reward, bool(is_over), False, info

    def draw(self):
        pass

    def see(self):
        return np.ones(1, np.float32), {}


class MaskedBandit(Toy):
    """Six arms, of which a random part is allowed. The best allowed one pays 1, and others less."""

    action_space = spaces.Discrete(6)
    WORTH = np.array([0.3, 1.0, 0.1, 0.8, 0.0, 0.55])

    def draw(self):
        self.mask = self.np_random.integers(0, 2, 6, np.int8)
        self.mask[self.np_random.integers(6)] = 1

    def see(self):
        return np.ones(1, np.float32), {"action_mask": self.mask.copy()}

    def pay(self, action):
        assert self.mask[action], "an illegal action was played"
        return 1 + self.WORTH[action] - self.WORTH[self.mask > 0].max(), True


class TimeLimitTrap(Toy):
    """Staying pays 1 for ever, which is worth 100, and leaving pays 10 once.

    A limit of 5 steps makes the right policy score 5. Taking it for a true end makes leaving look
    better, and scores 10.
    """

    def pay(self, action):
        return (10.0, True) if action else (1.0, False)


class LargeObservations(Toy):
    """Pays 1 for saying which of two numbers in the hundreds is further above its own mean."""

    observation_space = spaces.Box(0, 1000, (2,))

    def draw(self):
        self.answer = self.np_random.integers(2)
        self.seen = np.array([300, 700]) + self.np_random.uniform(-10, 10, 2)
        self.seen[self.answer] += 30

    def see(self):
        return self.seen.astype(np.float32), {}

    def pay(self, action):
        return float(action == self.answer), True


class MixedActions(Toy):
    """Pays 1 for copying the observation into a bounded float and two discrete components."""

    observation_space = spaces.Dict(
        level=spaces.Box(2, 5, (1,)), parts=spaces.MultiDiscrete([3, 2])
    )
    action_space = observation_space

    def draw(self):
        level = self.np_random.uniform(2.2, 4.8, 1).astype(np.float32)
        self.wanted = {"level": level, "parts": self.np_random.integers([3, 2])}

    def see(self):
        return {key: part.copy() for key, part in self.wanted.items()}, {}

    def pay(self, action):
        miss = abs(action["level"] - self.wanted["level"])[0]
        return ((action["parts"] == self.wanted["parts"]).sum() + 1 - miss) / 3, True


class Recall(Toy):
    """Shows a cue once, and pays 1 for repeating it `delay` steps later. Guessing scores 0.5."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, delay=6):
        self.delay = delay

    def draw(self):
        self.cue = self.np_random.integers(2)

    def see(self):
        return np.float32([(2 * self.cue - 1) * (self.age == 0), self.age == self.delay]), {}

    def pay(self, action):
        return float(self.age == self.delay and action == self.cue), self.age == self.delay


class Faulty(Toy):
    """Works for `after` steps, and then has a NaN "reward" or "observation", or an empty "mask"."""

    def __init__(self, fault="reward", after=300):
        self.fault, self.left = fault, after

    def has(self, fault):
        return self.fault == fault and self.left < 0

    def see(self):
        mask = np.full(2, not self.has("mask"))
        return np.float32([np.nan if self.has("observation") else 1]), {"action_mask": mask}

    def pay(self, action):
        self.left -= 1
        return np.nan if self.has("reward") else float(action), self.age == 9


class Numbered(Toy):
    """Observes [its own number, steps ever taken], and pays the latter. Lengths are random."""

    observation_space = spaces.Box(0, 2**24, (2,))
    number, clock = None, 0

    def draw(self):
        self.number = self.number or self.np_random.integers(1, 2**24)
        self.length = self.np_random.integers(1, 8)

    def see(self):
        return np.float32([self.number, self.clock]), {}

    def pay(self, action):
        self.clock += 1
        return float(self.clock), self.age + 1 == self.length


class Reporting(Toy):
    """Episodes take three steps, and every fourth succeeds."""

    episode = 0

    def draw(self):
        self.episode += 1

    def see(self):
        info = {"is_success": self.age == 3 and self.episode % 4 == 0, "age": self.age, "who": "me"}
        return np.ones(1, np.float32), info

    def pay(self, action):
        return float(self.age == 2 and self.episode % 4 == 0), self.age == 2


for task in (MaskedBandit, LargeObservations, MixedActions, Recall, Faulty, Numbered, Reporting):
    gymnasium.register(f"{task.__name__}-v0", task)
gymnasium.register("TimeLimitTrap-v0", TimeLimitTrap, max_episode_steps=5)


class Offers(Toy):
    """Ten offers, each worth its first input, uniform on [0, 1]. The second input is noise.

    Taking those above t gains 5 (1 - t^2) and uses 10 (1 - t), so the price of a use is t.
    """

    observation_space = spaces.Box(0, 1, (2,))

    def __init__(self, gain_unit=1.0, use_unit=1.0):
        self.units, self.paid = (gain_unit, use_unit), {}

    def see(self):
        self.seen = self.np_random.random(2, np.float32)
        return self.seen, self.paid

    def pay(self, action):
        gain = float(action * self.seen[0]) * self.units[0]
        use = self.units[1]
        self.paid = {
            "used": action * use,
            "offered": use,
            "left": (1 - action) * use,
            "loss": -gain,
        }
        return gain, self.age == 9


class PaidOffers(Offers):
    reward_space = spaces.Dict(gain=spaces.Box(0, 1, ()), used=spaces.Box(0, 1, ()))

    def pay(self, action):
        gain, is_over = super().pay(action)
        return {"gain": gain, "used": self.paid["used"]}, is_over


def above_half(observation):
    return int(observation[0] > 0.5)


gymnasium.register("Offers-v0", Offers)
gymnasium.register("PaidOffers-v0", PaidOffers)
