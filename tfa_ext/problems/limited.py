"""Problems whose best policy is the cheapest one within limits. Costs are in euros."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from tfa_ext.problems.base import Problem, poisson


class LimitedProblem(Problem):
    """Minimise "cost" within `at_most` and `at_least`, which are as in `ConstrainedUtility`."""

    objectives: tuple[str, ...]
    at_most: ClassVar[dict[str, float]] = {}
    at_least: ClassVar[dict[str, float]] = {}

    def __init__(self) -> None:
        super().__init__()
        self.reward_space = spaces.Dict(dict.fromkeys(self.objectives, spaces.Box(0, np.inf, ())))


class Pharmacy(LimitedProblem):
    """A pharmacy orders up to 60 packs a day, which come at once. It must serve 95% of demand.

    It sees its stock and the weekday. Demand is Poisson with a mean of 4 to 16. A delivery costs
    25, and a night in the cold store 1 a pack.
    """

    sizes, start, horizon, action_space = (81, 7), (15, 0), 56, spaces.Discrete(61)
    objectives, at_least = ("cost", "demand", "served"), {"served / demand": 0.95}
    _demand = poisson([16, 12, 10, 10, 14, 8, 4], 34)

    def probabilities(self, state: Any, action: Any) -> np.ndarray:
        return self._demand[state[1]]

    def advance(self, state: Any, action: Any, event: Any) -> tuple[tuple[Any, ...], Any]:
        stock = np.minimum(state[0] + action, 80)
        served = np.minimum(stock, event)
        cost = 25.0 * (action > 0) + stock - served
        return (stock - served, (state[1] + 1) % 7), {
            "cost": cost,
            "demand": event,
            "served": served,
        }


class Servers(LimitedProblem):
    """A data centre runs 0 to 15 servers, each of which does one job an hour, over two days.

    It sees the backlog and the hour. Jobs come at a rate of 2 to 8 an hour. Power costs more by
    day, and rises faster than the load. Jobs may wait for 300 hours in all.
    """

    sizes, start, horizon, action_space = (61, 24), (5, 0), 48, spaces.Discrete(16)
    objectives, at_most = ("cost", "waiting"), {"waiting": 300.0}
    _day = np.sin(np.pi * np.arange(24) / 24) ** 2
    _jobs, _tariff = poisson(2 + 6 * _day, 22), 2 + 6 * np.roll(_day, 2)

    def probabilities(self, state: Any, action: Any) -> np.ndarray:
        return self._jobs[state[1]]

    def advance(self, state: Any, action: Any, event: Any) -> tuple[tuple[Any, ...], Any]:
        backlog = np.clip(state[0] + event - action, 0, 60)
        cost = self._tariff[state[1]] * (action + 0.1 * action**2)
        return (backlog, (state[1] + 1) % 24), {"cost": cost, "waiting": backlog}


class Microgrid(LimitedProblem):
    """Each hour a site runs its generator at 0 to 10 MW, and buys the rest of its load.

    It sees the last output, the load, and the grid's price. Changing the output costs wear. Over
    two days it may emit 100 tonnes of CO2, and draw 25 MWh above its connection's 5 MW.
    """

    sizes, start, horizon = (21, 9, 4), (6, 4, 1), 48
    action_space, objectives = spaces.Box(0, 10, (1,)), ("co2", "cost", "overload")
    at_most: ClassVar[dict[str, float]] = {"co2": 100.0, "overload": 25.0}
    _prices, _events = np.array([40.0, 80.0, 140.0, 220.0]), np.full(12, 1 / 12)

    def observe(self, *state: Any) -> tuple[Any, ...]:
        return state[0] / 2, 4 + state[1], self._prices[state[2]]

    def probabilities(self, state: Any, action: Any) -> np.ndarray:
        return self._events

    def advance(self, state: Any, action: Any, event: Any) -> tuple[tuple[Any, ...], Any]:
        bought = np.maximum(4 + state[1] - action, 0)
        cost = self._prices[state[2]] * bought + 70 * action + 4 * action**2
        cost = cost + 6 * (action - state[0] / 2) ** 2
        after = 2 * action, np.clip(state[1] + 2 * (event % 3 - 1), 0, 8), event // 3
        return after, {"co2": 0.7 * action, "cost": cost, "overload": np.maximum(bought - 5, 0)}
