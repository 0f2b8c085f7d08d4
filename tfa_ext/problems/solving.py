"""Exact returns of policies on a `Problem`, and its best policy, by dynamic programming."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from gymnasium import spaces

from tfa_ext.problems.base import Problem

_QUANTITIES = 101


class Solution:
    """Real actions are searched on a grid of 101.

    The best policy does not know of the time limit, as no learned one can: it is the first step of
    the best plan over three horizons.

    Attributes:
      actions: the best one in each state, in the order of `np.indices(problem.sizes)`.
      best, constant: the expected return of that policy, and of the best constant action.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, space = problem, problem.action_space
        self._states = np.indices(problem.sizes).reshape(len(problem.sizes), -1)
        self._start, count = (
            np.ravel_multi_index(problem.start, problem.sizes),
            self._states.shape[1],
        )
        if isinstance(space, spaces.Box):
            grid = np.linspace(space.low.item(), space.high.item(), _QUANTITIES)
        else:
            grid = np.arange(space.n)  # type: ignore[attr-defined]
        models = [self._model(np.full(count, action)) for action in grid]
        self.constant = max(self._return(*model) for model in models)
        moves, rewards = (
            scipy.sparse.vstack([x for x, _ in models]),
            np.array([x for _, x in models]),
        )
        values = np.zeros(count)
        for _ in range(3 * problem.horizon):
            q = rewards + (moves @ values).reshape(rewards.shape)
            values = q.max(0)
        self.actions = grid[q.argmax(0)]
        self.best = self._return(*self._model(self.actions))

    def return_of(self, act: Callable[[np.ndarray], Any]) -> float:
        """`act` maps a batch of observations to their actions."""
        actions = np.ravel(act(self._problem.observations(self._states)))
        return self._return(*self._model(actions.astype(self.actions.dtype)))

    def score(self, value: float) -> float:
        """The share of the way from the best constant action to the best policy."""
        return (value - self.constant) / (self.best - self.constant)

    def _model(self, actions: np.ndarray) -> tuple[Any, np.ndarray]:
        """The transition matrix, [S, S], and the mean rewards, [S], under those actions."""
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
        return moves, (weights * reward).sum(1)

    def _return(self, moves: Any, rewards: np.ndarray) -> float:
        values = np.zeros(len(rewards))
        for _ in range(self._problem.horizon):
            values = rewards + moves @ values
        return float(values[self._start])
