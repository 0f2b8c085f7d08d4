"""A workshop's own list of jobs as an environment, and a trained policy as its dispatcher.

python -m examples.dispatcher EXPORT   # Puts today's jobs in order.
"""

import sys

import gymnasium
import numpy as np
from gymnasium import spaces

TODAY = {"gearbox": (9, 30), "pump": (2, 160), "valve": (4, 100), "frame": (18, 20)}


class Workshop(gymnasium.Env):
    """A job takes some hours, and costs euros for each hour until it is done."""

    def __init__(self, most=8):
        job = spaces.Dict(hours=spaces.Box(0, 100, ()), cost=spaces.Box(0, 1000, ()))
        self.observation_space = spaces.Dict(jobs=spaces.Sequence(job))
        self.action_space = spaces.Discrete(most)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.integers(2, self.action_space.n + 1)
        drawn = self.np_random.uniform([1, 10], [20, 200], (count, 2))
        self.jobs = [{"hours": hours, "cost": cost} for hours, cost in drawn]
        return {"jobs": tuple(self.jobs)}, {}

    def step(self, action):
        cost = self.jobs[action]["hours"] * sum(job["cost"] for job in self.jobs)
        del self.jobs[action]
        return {"jobs": tuple(self.jobs)}, -cost, not self.jobs, False, {}


def shortest_first(observation):
    return np.argmin([job["hours"] for job in observation["jobs"]])


def dispatch(export, jobs):
    from examples.play_onnx import Policy

    policy, left = Policy(export), list(jobs)
    (room,) = policy.about["inputs"]["jobs_present"]["shape"]
    while left:
        hours, cost = np.pad([jobs[name] for name in left], [(0, room - len(left)), (0, 0)]).T
        present = np.arange(room) < len(left)
        chosen = policy(
            jobs_entities_hours=[hours], jobs_entities_cost=[cost], jobs_present=[present]
        )
        yield left.pop(chosen["action"][0])


gymnasium.register("Workshop-v0", Workshop)
gymnasium.register("LargeWorkshop-v0", Workshop, kwargs={"most": 40})

if __name__ == "__main__":
    print(", then ".join(dispatch(sys.argv[1], TODAY)))
