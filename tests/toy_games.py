"""PettingZoo games whose every turn is known beforehand, and some with awkward spaces."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

PLAYERS = ["a", "b", "c"]


def mask_at(clock):
    return np.int8(np.arange(3) != clock % 3)


class Scripted(AECEnv):
    """Each line is (who moves, who is paid what, who leaves). A name in capitals is cut off.

    A player sees [its seat, the moves so far], and may take any action but that count modulo 3.
    """

    def __init__(self, script, mask_in="observation"):
        self.metadata, self.possible_agents = {}, PLAYERS
        self._script, self._is_in_info = script, mask_in == "info"

    def observation_space(self, agent):
        seen = spaces.Box(0, 999, (2,))
        masked = spaces.Dict(observation=seen, action_mask=spaces.MultiBinary(3))
        return seen if self._is_in_info else masked

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        seen = np.float32([PLAYERS.index(agent), self._clock])
        masked = {"observation": seen, "action_mask": mask_at(self._clock)}
        return seen if self._is_in_info else masked

    def reset(self, seed=None, options=None):
        self.agents, self._clock = list(PLAYERS), 0
        self.rewards, self._cumulative_rewards = (dict.fromkeys(PLAYERS, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(PLAYERS, False) for _ in "ab")
        self._select()

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        assert mask_at(self._clock)[action], "an illegal move was played"
        _, paid, leaving = self._script[self._clock]
        self._clock += 1
        self._forget(mover)
        self.rewards = {agent: paid.get(agent, 0) for agent in self.agents}
        self._accumulate_rewards()
        for name in leaving:
            (self.truncations if name.isupper() else self.terminations)[name.lower()] = True
        self._select()
        self._deads_step_first()

    def _forget(self, mover):
        self._cumulative_rewards[mover] = 0

    def _select(self):
        info = {"action_mask": mask_at(self._clock)} if self._is_in_info else {}
        self.infos = dict.fromkeys(self.agents, info)
        if self._clock < len(self._script):
            self.agent_selection = self._script[self._clock][0]


class Forgetful(Scripted):
    def _forget(self, mover):
        pass


class Together(ParallelEnv):
    """Each is paid the next player's action plus ten for each round so far.

    `a` leaves after one round, `b` is cut off after `rounds`, and `c` plays from then for one more.
    """

    def __init__(self, rounds=2):
        self.metadata, self.possible_agents, self._rounds = {}, PLAYERS, rounds

    def observation_space(self, agent):
        return spaces.Box(0, 999, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self._clock = ["a", "b"], 0
        return self._seen(self.agents)

    def step(self, actions):
        assert sorted(actions) == self.agents and mask_at(self._clock)[[*actions.values()]].all()
        self._clock += 1
        paid = dict(zip(actions, np.roll([*actions.values()], -1) + 10 * self._clock))
        self.agents = ["b"] if self._clock < self._rounds else ["c"] * (self._clock == self._rounds)
        seen, infos = self._seen({*actions, *self.agents})
        ends = {x: x in "ac" and x in actions for x in seen}
        return seen, paid, ends, {x: x == "b" and x not in self.agents for x in seen}, infos

    def _seen(self, agents):
        seen = {x: np.float32([PLAYERS.index(x), self._clock]) for x in agents}
        return seen, {x: {"action_mask": mask_at(self._clock)} for x in agents}


class Heist(ParallelEnv):
    """Two thieves win if they set their masked dials alike. The guard has quite other spaces."""

    MASK = (np.int8([0, 1, 1]), np.int8([1, 1]))

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["guard", "thief_0", "thief_1"]

    def observation_space(self, agent):
        return spaces.Discrete(2, start=5) if agent == "guard" else spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        if agent == "guard":
            return spaces.Dict(gaze=spaces.Box(-1, 1, (2,)), door=spaces.Discrete(2, start=1))
        return spaces.MultiDiscrete([3, 2])

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self._seen()

    def step(self, actions):
        assert (
            self.action_space("guard").contains(actions["guard"]) and actions["guard"]["door"] == 2
        )
        assert actions["thief_0"][0] and actions["thief_1"][0], "an illegal move was played"
        won, self.agents = 2 * np.array_equal(actions["thief_0"], actions["thief_1"]) - 1, []
        seen, infos = self._seen()
        paid = {"guard": -won, "thief_0": won, "thief_1": won}
        return seen, paid, dict.fromkeys(seen, True), dict.fromkeys(seen, False), infos

    def _seen(self):
        seen = {"guard": 6, "thief_0": np.ones(1, "f4"), "thief_1": np.ones(1, "f4")}
        masks = {"guard": {"door": np.int8([0, 1])}, "thief_0": self.MASK, "thief_1": self.MASK}
        return seen, {x: {"action_mask": mask} for x, mask in masks.items()}


def takes_one(observation, mask):
    return np.zeros(len(mask), int)


def takes_best(observation, mask):
    """In the take-away game, whoever is left 0 or 2 stones modulo 7 loses."""
    is_winning = np.isin((observation[:, np.newaxis] - [1, 3, 4]) % 7, [0, 2])
    return np.argmax(mask * (1 + is_winning), 1)
