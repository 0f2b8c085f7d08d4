"""A call centre's day, hour by hour, and the textbook way to staff it. See docs/constraints.md."""

import heapq

import gymnasium
import numpy as np
from gymnasium import spaces

CALLS = np.array([25, 55, 90, 110, 100, 75, 80, 95, 85, 60, 40, 20])  # In each hour of a usual day.
HANDLING, TARGET_WAIT = 6 / 60, 20 / 3600  # In hours.
WAGE, MOST_AGENTS, MOST_BACKLOG = 30.0, 25, 40


class CallCentre(gymnasium.Env):
    """The action is the number of agents for the hour. A call counts if it is answered in 20 s.

    Calls that are waiting or in progress at the hour's end are the next one's backlog. After the
    last hour, they are finished at twice the wage.
    """

    action_space = spaces.Discrete(MOST_AGENTS, start=1)
    observation_space = spaces.Dict(
        forecast=spaces.Box(0, 200, ()),
        backlog=spaces.Box(0, MOST_BACKLOG, ()),
        hour=spaces.Box(8, 20, ()),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.forecasts = np.append(CALLS * self.np_random.uniform(0.75, 1.25), 0)
        self.hour = self.backlog = 0
        return self.observe(), {}

    def observe(self):
        seen = {"forecast": self.forecasts[self.hour], "backlog": self.backlog}
        return {key: np.float32(x) for key, x in {**seen, "hour": 8 + self.hour}.items()}

    def step(self, agents):
        # The hour's calls do not depend on the staffing, so two policies can meet the same ones.
        calls = self.np_random.poisson(self.forecasts[self.hour])
        arrivals = [0.0] * self.backlog + np.sort(self.np_random.random(calls)).tolist()
        lengths = self.np_random.exponential(HANDLING, calls + MOST_BACKLOG).tolist()
        free, answered, left = [0.0] * int(agents), 0, 0
        for arrival, length in zip(arrivals, lengths[MOST_BACKLOG - self.backlog :]):
            start = max(free[0], arrival)
            heapq.heapreplace(free, start + length)
            answered += arrival > 0 and start - arrival <= TARGET_WAIT
            left += start + length > 1
        self.hour, self.backlog = self.hour + 1, min(left, MOST_BACKLOG)
        is_over = self.hour == len(CALLS)
        cost = WAGE * (agents + is_over * 2 * HANDLING * left)
        info = {"cost": cost, "calls": calls, "answered": answered}
        return self.observe(), -cost, is_over, False, info


def erlang_c(observation, service=0.95):
    """The fewest agents who would answer that share of the forecast in time, in a steady state."""
    load, blocked = float(observation["forecast"]) * HANDLING, 1.0
    for agents in range(1, MOST_AGENTS):
        blocked = load * blocked / (agents + load * blocked)
        if agents > load:
            waits = agents * blocked / (agents - load * (1 - blocked))
            if 1 - waits * np.exp((load - agents) * TARGET_WAIT / HANDLING) >= service:
                return agents
    return MOST_AGENTS


gymnasium.register("CallCentre-v0", CallCentre)
