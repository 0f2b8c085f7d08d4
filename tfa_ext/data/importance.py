"""Self-normalised sums over logged episodes, with jackknife intervals."""

from typing import Any, NamedTuple

import numpy as np

from tfa_ext._core.intervals import half_interval

_GROUPS = 50


class Sum(NamedTuple):
    """`unseen` is the share of the discounted steps that no weighted episode reaches."""

    value: np.ndarray  # [K]
    half_width: np.ndarray  # [K], of the 95% interval
    unseen: float


class WeightedEpisodes:
    """Estimates sum_t discount^t E[x_t] over `horizon` steps of another policy.

    Step t weighs the product of its episode's ratios up to t. E[x_t] is the weighted mean over
    the episodes that reach t, times the probability that an episode lasts so long. That probability
    falls at each step by the weighted share of true ends (Kaplan and Meier, 1958), so an episode
    that was cut off does not count as ended. With one-step episodes it is the estimate of
    Swaminathan and Joachims (2015).

    Args:
      lengths, terminated: [E].
      ratios: [N], the policy's probability of each action over the logged one, episode after
        episode.
    """

    def __init__(
        self,
        lengths: np.ndarray,
        terminated: np.ndarray,
        ratios: np.ndarray,
        discount: float,
        horizon: int,
    ) -> None:
        self._lengths, self._firsts = lengths, np.cumsum(lengths) - lengths
        episode = np.repeat(np.arange(len(lengths)), lengths)
        time = np.arange(len(episode)) - self._firsts[episode]
        is_dead = self._running(ratios == 0) > 0
        logs = np.where(is_dead, -np.inf, self._running(np.log(np.where(is_dead, 1, ratios))))
        self._last_logs = logs[self._firsts + np.minimum(lengths, horizon) - 1]
        self._is_kept = kept = time < horizon
        highest = np.full(horizon, -1e300)
        np.maximum.at(highest, time[kept], logs[kept])
        self._weights = np.exp(logs[kept] - highest[time[kept]])
        self._groups, self._horizon = min(len(lengths), _GROUPS), horizon
        self._cells = time[kept] * self._groups + episode[kept] % self._groups
        self._totals = self._sums(np.ones(len(time)))
        hazard = self._means((time == lengths[episode] - 1) & terminated[episode])
        alive = np.cumprod(np.vstack([np.ones_like(hazard[:1]), 1 - hazard[:-1]]), 0)
        self._reach = alive * discount ** np.arange(horizon)[:, np.newaxis]

    @property
    def effective_size(self) -> float:
        """(sum w)^2 / sum w^2 over the weights of whole episodes (Kish, 1965)."""
        if np.isneginf(self._last_logs).all():
            return 0.0
        weights = np.exp(self._last_logs - self._last_logs.max())
        return float(weights.sum() ** 2 / np.square(weights).sum())

    def sum(self, values: np.ndarray, starts: np.ndarray | None = None) -> Sum:
        """Of `values`, [N, K], plus the plain mean of any `starts`, [E, K]."""
        sums = np.stack([(self._reach * self._means(column)).sum(0) for column in values.T], -1)
        if starts is not None:
            groups = np.arange(len(starts)) % self._groups
            counts, *totals = (self._folds(np.bincount(groups, x)) for x in (None, *starts.T))
            sums += np.stack(totals, -1) / np.maximum(counts, 1)[:, np.newaxis]
        half = np.full(values.shape[1], np.inf)
        if self._groups > 1:  # The interval of the mean of the jackknife's pseudo-values.
            half = half_interval(sums[1:] * (self._groups - 1))
        reach = self._reach[:, 0]
        return Sum(sums[0], half, float(reach[self._totals[:, 0] == 0].sum() / reach.sum()))

    def _running(self, values: np.ndarray) -> np.ndarray:
        """Sums within each episode, up to and with each step."""
        sums = np.cumsum(values, dtype=np.float64)
        return sums - np.repeat((sums - values)[self._firsts], self._lengths)

    def _folds(self, by_group: np.ndarray) -> np.ndarray:
        """[..., G] to [..., 1 + G]: the sum of all, and then of all but each."""
        return by_group @ np.hstack([np.ones((self._groups, 1)), 1 - np.eye(self._groups)])

    def _sums(self, values: Any) -> np.ndarray:
        weighted = self._weights * values[self._is_kept]
        sums = np.bincount(self._cells, weighted, self._horizon * self._groups)
        return self._folds(sums.reshape(self._horizon, self._groups))

    def _means(self, values: Any) -> np.ndarray:
        return self._sums(values) / np.where(self._totals > 0, self._totals, 1)
