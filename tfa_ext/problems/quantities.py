"""Problems whose action is a real number."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tfa_ext.problems.base import Problem, poisson

# A level that falls by one, stays, or rises by one, and tends to the middle one of five.
_DRIFT = np.array([[0, 7, 3], [1, 6, 3], [2, 6, 2], [3, 6, 1], [3, 7, 0]]) / 10


class Seats(Problem):
    """An airline prices 60 seats, at 50 to 500 euros, on each of the 30 days before a flight.

    It sees the seats and the days that are left. Demand is Poisson, and falls with the price.
    Late customers pay more.
    """

    sizes, start, horizon = (61, 31), (60, 30), 30
    action_space = spaces.Box(50.0, 500.0, (1,))

    def probabilities(self, state: Any, action: Any) -> np.ndarray:
        return poisson(9 * np.exp(-action / (70 + 230 * 0.88 ** state[1])), 20)

    def advance(self, state: Any, action: Any, event: Any) -> tuple[tuple[Any, ...], Any]:
        sold = np.minimum(state[0], event)
        return (state[0] - sold, np.maximum(state[1] - 1, 0)), action * sold

    def has_ended(self, *state: Any) -> Any:
        return (state[0] == 0) | (state[1] == 0)


class Heating(Problem):
    """A house is heated with 0 to 12,000 watts, hour by hour. Costs are in euros.

    It sees the temperatures inside and outside in kelvin, and the hour. A kWh costs 0.30, and 0.12
    at night. From 7 to 22 o'clock, being d degrees off 21 Celsius costs 0.25 d^2.
    """

    sizes, start, horizon = (81, 5, 24), (40, 2, 0), 168
    action_space = spaces.Box(0.0, 12_000.0, (1,))

    def observe(self, *state: Any) -> tuple[Any, ...]:
        return 283.15 + state[0] / 5, 268.15 + 4 * state[1], state[2]

    def probabilities(self, state: Any, action: Any) -> np.ndarray:
        return _DRIFT[state[1]]

    def advance(self, state: Any, action: Any, event: Any) -> tuple[tuple[Any, ...], Any]:
        inside, outside, hour = self.observe(*state)
        is_day = (hour >= 7) & (hour < 22)
        cost = action / 1000 * (0.12 + 0.18 * is_day) + 0.25 * (inside - 294.15) ** 2 * is_day
        inside = inside + action / 4000 - 0.06 * (inside - outside)
        level = np.minimum(np.maximum((inside - 283.15) * 5, 0), 80)
        return (level, np.minimum(np.maximum(state[1] + event - 1, 0), 4), (hour + 1) % 24), -cost


class Battery(Problem):
    """A battery of 40 MWh buys (above 0) or sells up to 10 MW each hour. The profit is in euros.

    It sees its charge, the price and the hour. The price follows the day, around a level that
    drifts. A tenth of what it sells is lost.
    """

    sizes, start, horizon = (41, 5, 24), (0, 2, 0), 168
    action_space = spaces.Box(-10.0, 10.0, (1,))

    def observe(self, *state: Any) -> tuple[Any, ...]:
        return state[0], 60 + 10 * state[1] - 30 * np.cos((state[2] - 4) * np.pi / 12), state[2]

    def probabilities(self, state: Any, action: Any) -> np.ndarray:
        return _DRIFT[state[1]]

    def advance(self, state: Any, action: Any, event: Any) -> tuple[tuple[Any, ...], Any]:
        charge, price, hour = self.observe(*state)
        after = np.minimum(np.maximum(charge + action, 0), 40)
        profit = price * (charge - after) * (1 - 0.1 * (after < charge))
        return (after, np.minimum(np.maximum(state[1] + event - 1, 0), 4), (hour + 1) % 24), profit


class Fishery(Problem):
    """A fleet catches 0 to 30,000 tonnes a year. The profit is in euros.

    It sees the stock in tonnes, which grows logistically towards 100,000, with good and bad years.
    A tonne sells for 1,200, and costs more to find when fish are few.
    """

    sizes, start, horizon = (201,), (60,), 100
    action_space = spaces.Box(0.0, 30_000.0, (1,))
    _years = np.array([0.25, 0.5, 0.25])

    def observe(self, *state: Any) -> tuple[Any, ...]:
        return (500 * state[0],)

    def probabilities(self, state: Any, action: Any) -> np.ndarray:
        return self._years

    def advance(self, state: Any, action: Any, event: Any) -> tuple[tuple[Any, ...], Any]:
        (stock,) = self.observe(*state)
        caught = np.minimum(action, 0.9 * stock)
        left = stock - caught
        grown = (left + 0.4 * left * (1 - left / 1e5)) * (0.85 + 0.15 * event) + 200
        return (np.minimum(grown / 500, 200),), caught * (1200 - 1.5e7 / (stock + 5000))
