"""Exact returns of policies on a `Problem`, and its best policy, by dynamic programming."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from gymnasium import spaces

from tfa_ext._core.constraints import Limit
from tfa_ext.problems.base import Problem
from tfa_ext.problems.limited import LimitedProblem

_QUANTITIES = 101


class _Model:
    """Real actions are searched on a grid of 101. Rewards are [..., K], in sorted order."""

    def __init__(self, problem: Problem) -> None:
        self._problem, space = problem, problem.action_space
        self._states = np.indices(problem.sizes).reshape(len(problem.sizes), -1)
        self._start = np.ravel_multi_index(problem.start, problem.sizes)
        if isinstance(space, spaces.Box):
            self._grid = np.linspace(space.low.item(), space.high.item(), _QUANTITIES)
        else:
            self._grid = np.arange(space.n)  # type: ignore[attr-defined]
        self._held = [self._under(np.full(self._states.shape[1], x)) for x in self._grid]
        self._moves = scipy.sparse.vstack([moves for moves, _ in self._held])

    def returns_of(self, act: Callable[[np.ndarray], Any]) -> np.ndarray:
        """[K]. `act` maps a batch of observations to their actions."""
        actions = np.ravel(act(self._problem.observations(self._states)))
        return self._returns(*self._under(actions.astype(self._grid.dtype)))

    def _best_actions(self, weights: np.ndarray) -> np.ndarray:
        """For that sum of the rewards: the first step of the best plan over three horizons."""
        rewards = np.array([x for _, x in self._held]) @ weights
        values = np.zeros(rewards.shape[1])
        for _ in range(3 * self._problem.horizon):
            q = rewards + (self._moves @ values).reshape(rewards.shape)
            values = q.max(0)
        return self._grid[q.argmax(0)]

    def _under(self, actions: np.ndarray) -> tuple[Any, np.ndarray]:
        """The transition matrix, [S, S], and the mean rewards, [S, K], under those actions."""
        problem, count = self._problem, len(actions)
        weights = np.atleast_2d(problem.probabilities(self._states, actions))
        weights = weights * np.logical_not(problem.has_ended(*self._states[..., np.newaxis]))
        events = np.arange(weights.shape[1])
        after, reward = problem.advance(
            self._states[..., np.newaxis], actions[:, np.newaxis], events
        )
        weights, rows, first, *rest = np.broadcast_arrays(weights, np.c_[:count], *after)
        moves = scipy.sparse.csr_array((count, count))
        for level, share in ((np.floor(first), 1 - first % 1), (np.ceil(first), first % 1)):
            columns = np.ravel_multi_index((level.astype(int), *rest), problem.sizes)
            entries = (weights * share).ravel(), (rows.ravel(), columns.ravel())
            moves += scipy.sparse.csr_array(entries, (count, count))
        parts = [reward[key] for key in sorted(reward)] if isinstance(reward, dict) else [reward]
        return moves, np.stack([(weights * part).sum(1) for part in parts], -1)

    def _returns(self, moves: Any, rewards: np.ndarray) -> np.ndarray:
        values = np.zeros_like(rewards)
        for _ in range(self._problem.horizon):
            values = rewards + moves @ values
        return values[self._start]


class Solution(_Model):
    """The best policy does not know of the time limit, as no learned one can.

    Attributes:
      actions: the best one in each state, in the order of `np.indices(problem.sizes)`.
      best, constant: the expected return of that policy, and of the best constant action.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.constant = max(self._returns(*model).item() for model in self._held)
        self.actions = self._best_actions(np.ones(1))
        self.best = self.return_of(lambda _: self.actions)

    def return_of(self, act: Callable[[np.ndarray], Any]) -> float:
        return self.returns_of(act).item()

    def score(self, value: float) -> float:
        """The share of the way from the best constant action to the best policy."""
        return (value - self.constant) / (self.best - self.constant)


class LimitedSolution(_Model):
    """The linear program over mixtures of policies, by column generation (Dantzig and Wolfe, 1960).

    Each round adds the policy that is best at the program's dual prices, until none gains.

    Attributes:
      best, constant: the least expected cost within the limits, and that of constant actions.
      prices: of the limits, in euros for a unit of each.
    """

    def __init__(self, problem: LimitedProblem) -> None:
        super().__init__(problem)
        names, sides = sorted(problem.objectives), ((-1, problem.at_most), (1, problem.at_least))
        self.limits = [Limit.of(k, sign, x, names) for sign, side in sides for k, x in side.items()]
        self.cost, eye = names.index("cost"), np.eye(len(names))
        rows = np.array([x.slacks(eye) - x.slacks(0 * eye) for x in self.limits])
        policies = [self._returns(*model) for model in self._held]
        self.constant, self.prices = self._mixed(np.array(policies))
        self.best = self.constant
        while not any(np.allclose(policies[-1], x) for x in policies[:-1]):
            actions = self._best_actions(self.prices @ rows - eye[self.cost])
            policies.append(self._returns(*self._under(actions)))
            self.best, self.prices = self._mixed(np.array(policies))

    def _mixed(self, returns: np.ndarray) -> tuple[float, np.ndarray]:
        """A limit may be broken at a forbidding price, so that there always is a solution."""
        count, costs = len(self.limits), returns[:, self.cost]
        found = scipy.optimize.linprog(
            np.r_[costs, np.full(count, costs.max())],
            -np.c_[[limit.slacks(returns) for limit in self.limits], np.eye(count)],
            np.zeros(count),
            [np.r_[np.ones(len(costs)), np.zeros(count)]],
            [1],
        )
        return found.fun, -found.ineqlin.marginals
