"""Problems whose actions are whole numbers."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tfa_ext.problems.base import Problem, poisson


class Spares(Problem):
    """A depot orders up to 40 gearboxes a week, which take two weeks to come. Costs are in euros.

    It sees those in stock and those on their way. Demand is Poisson with a mean of 12. Each one
    that is not met costs 9,000, and each gearbox that is left at the week's end 700.
    """

    sizes, start, horizon, action_space = (61, 41), (12, 12), 104, spaces.Discrete(41)
    _demand = poisson(12, 28)

    def probabilities(self, state: Any, action: Any) -> np.ndarray:
        return self._demand

    def advance(self, state: Any, action: Any, event: Any) -> tuple[tuple[Any, ...], Any]:
        left, unmet = np.maximum(state[0] - event, 0), np.maximum(event - state[0], 0)
        return (np.minimum(left + state[1], 60), action), -9000.0 * unmet - 700.0 * left


class Machine(Problem):
    """Each month a press is run (0), serviced for 6,000 euros (1) or replaced for 45,000 (2).

    It sees the vibration in metres and the running hours. Wear makes scrap, and grows faster with
    age. A service halves it. A worn-out press breaks, and is replaced for 90,000.
    """

    sizes, start, horizon, action_space = (21, 61), (0, 0), 120, spaces.Discrete(3)
    _wear = np.array([0.4, 0.35, 0.2, 0.05])

    def observe(self, *state: Any) -> tuple[Any, ...]:
        return 2e-5 + 4e-6 * state[0], 600 * state[1]

    def probabilities(self, state: Any, action: Any) -> np.ndarray:
        return self._wear

    def advance(self, state: Any, action: Any, event: Any) -> tuple[tuple[Any, ...], Any]:
        wear, age = np.where(action == 1, state[0] // 2, state[0]), state[1]
        wear, age = wear * (action != 2), age * (action != 2)
        cost = 6000.0 * (action == 1) + 45_000.0 * (action == 2) + 45.0 * wear**2
        wear = wear + event * (1 + age / 15)
        holds = wear <= 20
        return (wear * holds, np.minimum(age + 1, 60) * holds), -cost - 90_000.0 * (wear > 20)


class Stock(Problem):
    """A shop orders 0 to 300 boxes a day, which come the next morning. The profit is in euros.

    Demand is Poisson with a mean of 45. A box costs 8 and sells for 12, a night in store costs
    0.15, and any delivery 120. The store holds 400.
    """

    sizes, start, horizon, action_space = (401,), (100,), 100, spaces.Discrete(301)
    _demand = poisson(45, 76)

    def probabilities(self, state: Any, action: Any) -> np.ndarray:
        return self._demand

    def advance(self, state: Any, action: Any, event: Any) -> tuple[tuple[Any, ...], Any]:
        sold = np.minimum(state[0], event)
        profit = 12.0 * sold - 8.0 * action - 120.0 * (action > 0) - 0.15 * (state[0] - sold)
        return (np.minimum(state[0] - sold + action, 400),), profit


class Queue(Problem):
    """A workshop turns down (0) or takes (1) each job that is offered. The profit is in euros.

    It sees the jobs that wait, and what this one pays. Between two offers it finishes one job with
    probability 0.55, and each that waits costs 12.
    """

    sizes, start, horizon, action_space = (21, 4), (0, 0), 200, spaces.Discrete(2)
    _pay = np.array([80.0, 150.0, 300.0, 700.0])
    _events = np.outer([0.45, 0.55], [0.4, 0.3, 0.2, 0.1]).ravel()

    def observe(self, *state: Any) -> tuple[Any, ...]:
        return state[0], self._pay[state[1]]

    def probabilities(self, state: Any, action: Any) -> np.ndarray:
        return self._events

    def advance(self, state: Any, action: Any, event: Any) -> tuple[tuple[Any, ...], Any]:
        taken = action * (state[0] < 20)
        profit = taken * self._pay[state[1]] - 12.0 * (state[0] + taken)
        return (np.maximum(state[0] + taken - event // 4, 0), event % 4), profit
