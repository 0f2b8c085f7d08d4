"""Off-policy evaluation: a policy's return, from the logs of another."""

import math
from typing import Any

import numpy as np
from tf_agents.policies.tf_policy import TFPolicy

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.intervals import half_interval, student_quantile
from tfa_ext.data.coverage import Coverage
from tfa_ext.data.dataset import Dataset, Spans, rewards_of
from tfa_ext.data.decisions import LoggedRows, decide
from tfa_ext.data.episodes import taken
from tfa_ext.data.estimates import Estimate, ReturnEstimates
from tfa_ext.data.fitted_q import FittedQ
from tfa_ext.data.importance import WeightedEpisodes
from tfa_ext.data.regressors import Features
from tfa_ext.distributions import Packed

_NEGLIGIBLE, _MOST_UNSEEN, _EXAMPLES, PAIRS = 1e-4, 0.05, 4096, 4


@configurable
def estimate_return(
    policy: Any, dataset: Any, *, discount: float = 1.0, held_out: Any = None, seed: int = 0
) -> ReturnEstimates:
    """Estimates what a `TFPolicy` without memory would earn, from a `Dataset` alone.

    The return is the sum of `discount`^t r_t over as many steps as the longest logged episode has.
    It uses fitted Q evaluation. Where probabilities were logged, it adds self-normalised importance
    sampling, and the weighted doubly robust estimate (Thomas and Brunskill, 2016), in which each
    episode corrects Q networks that have not seen it. For float actions, those two weigh a logged
    action by its density under noise of a tenth of half the range round the policy's own.

    Args:
      held_out: a part of `dataset.split`. If the policy was trained on the rest, which would
        flatter it, its estimates use only this part.
    """
    return Judge(policy, dataset, held_out, discount, PAIRS, seed).estimates()


class Judge:
    """Judges a policy as its weights are at each call. What the logs alone decide is done once."""

    def __init__(
        self,
        policy: TFPolicy,
        dataset: Dataset,
        held_out: Dataset | None,
        discount: float,
        pairs: int,
        seed: int,
    ) -> None:
        require(isinstance(dataset, Dataset), "Give the logs as data.load returns them.")
        require(0 <= discount <= 1, f"The discount must be in [0, 1], not {discount}.")
        self._all = self._rows = rows = LoggedRows(dataset, policy)
        if held_out is not None and held_out.episodes:
            held, spans = Spans(held_out), rows.spans
            require(
                held.recording is spans.recording and np.isin(held.numbers, spans.numbers).all(),
                "held_out must come from the dataset's own split.",
            )
            dataset, self._rows = held_out, LoggedRows(held_out, policy)
        self._policy, self._dataset, self._seed = policy, dataset, seed
        utility = getattr(getattr(policy, "preprocessing", None), "scalarizer", None)
        self._names, self._limits = (utility.names, utility.limits) if utility else ((), ())
        self._discount, self._longest = discount, int(rows.spans.lengths.max())
        faded = math.log(_NEGLIGIBLE) / math.log(discount) if 0 < discount < 1 else discount * 2**62
        self._horizon = min(self._longest, int(faded) + 1)
        random = np.random.default_rng([seed % 2**63, 0])
        some = random.integers(len(rows.time), size=_EXAMPLES)
        examples = rows.situations(some), taken(rows.actions, some)
        features = Features(rows.situation_spec, rows.layout, examples)
        self._coverage = Coverage(rows, features, random)
        self._q = FittedQ(self._rows, features, pairs, discount, self._horizon)

    def start_values(self, wants_probabilities: bool = False) -> tuple[np.ndarray, float]:
        """Fits Q. Returns V of each first step, [members, episodes, K], and the uncovered share."""
        rows = self._rows
        self._actions, self._probabilities = decide(
            self._policy, rows, self._seed, wants_probabilities
        )
        flags = self._coverage.is_uncovered(rows, self._actions)
        self._q.fit(self._actions, flags, np.random.default_rng([self._seed % 2**63, 1]))
        values = self._q.values(rows.firsts, self._actions)
        later, steps = values[..., -2:].mean((0, 1))
        share = (flags[rows.firsts].mean() + later) / max(steps, 1)
        return values[..., :-2].astype(np.float64), float(min(share, 1))

    def next_values(self) -> np.ndarray:
        """Fits Q. Returns V after each step, [steps, K], which is 0 after a true end."""
        self.start_values()
        rows, steps = self._rows, _steps(self._rows)
        episode = rows.episode[steps]
        is_over = (rows.time[steps] == rows.spans.lengths[episode] - 1) & rows.spans.terminated[
            episode
        ]
        return self._q.values(steps + 1, self._actions).mean(0)[:, :-2] * ~is_over[:, np.newaxis]

    def estimates(self) -> ReturnEstimates:
        values, uncovered = self.start_values(self._dataset.has_probabilities)
        by_member, by_start = values.mean(1), values.mean(0)
        spread = np.sqrt(np.mean(np.square(errors_of(values)), 0))
        half = student_quantile(len(values) // 2) * spread
        half = np.hypot(half, half_interval(by_start) if len(by_start) > 1 else np.inf)
        logged = self._weighted(self._all, 1.0).sum(_rewards(self._all))
        weighted = None, None, None
        if self._probabilities is not None:
            weighted = self._by_importance(half)
            uncovered = max(uncovered, self._unsupported())
        return ReturnEstimates(
            _estimate(logged.value, logged.half_width),
            _estimate(by_member.mean(0), half),
            *weighted,
            episodes=len(self._all.firsts),
            weighted_episodes=len(self._rows.firsts),
            uncovered_share=uncovered,
            discount=self._discount,
            horizon=self._longest,
            objectives=self._names,
            limits=[
                x.measure(by_start, errors_of(values)) for x in self._limits if not x.is_probability
            ],
        )

    def _by_importance(self, fitted_half: np.ndarray) -> tuple[Any, Any, Any]:
        rows, steps = self._rows, _steps(self._rows)
        weighted = self._weighted(rows, self._ratios())
        rewards, strangers = _rewards(rows), self._q.strangers()

        def q(at: np.ndarray, actions: Packed) -> np.ndarray:
            """[pairs, len(at), K]."""
            values = self._q.values(at, actions)[..., :-2].reshape(len(strangers), 2, len(at), -1)
            return np.einsum("pmn,pmnk->pnk", strangers[..., rows.episode[at]], values)

        episode = rows.episode[steps]
        is_last = rows.time[steps] == rows.spans.lengths[episode] - 1
        is_over = is_last & rows.spans.terminated[episode] | (rows.time[steps] + 1 >= self._horizon)
        onward = self._discount * ~is_over[:, np.newaxis] * q(steps + 1, self._actions)
        errors = rewards + onward - q(steps, rows.actions)
        errors[:, is_last & ~is_over & ~rows.spans.has_final[episode]] = 0
        plain = weighted.sum(rewards)
        # Each split gives an estimate. Their spread counts too (Chernozhukov et al., 2018).
        robust = list(map(weighted.sum, errors, q(rows.firsts, self._actions)))
        values, halves = (np.array([each[i] for each in robust]) for i in (0, 1))
        squares = (
            np.mean(halves**2, 0) + 1.96**2 * values.var(0) + (plain.unseen * fitted_half) ** 2
        )
        return (
            _estimate(*plain[:2]) if plain.unseen <= _MOST_UNSEEN else None,
            _estimate(values.mean(0), np.sqrt(squares)),
            weighted.effective_size,
        )

    def _unsupported(self) -> float:
        """Ratios average 1, less the policy's probability of actions that no log could hold."""
        ratios = self._ratios()
        if self._rows.layout.has_reals or len(ratios) < 2:
            return 0.0
        return float(1 - ratios.mean() - 2 * half_interval(ratios))

    def _ratios(self) -> np.ndarray:
        rows = self._rows
        return self._probabilities[_steps(rows)] / _at_steps(
            rows, rows.spans.recording.steps["probability"]
        )

    def _weighted(self, rows: LoggedRows, ratios: Any) -> WeightedEpisodes:
        lengths, terminated = rows.spans.lengths, rows.spans.terminated
        ratios = np.broadcast_to(ratios, lengths.sum())
        return WeightedEpisodes(lengths, terminated, ratios, self._discount, self._horizon)


def errors_of(values: np.ndarray) -> np.ndarray:
    """[members, episodes, K] -> [pairs, K]: half a pair's difference errs as its mean does."""
    return (values[::2] - values[1::2]).mean(1) / 2


def _steps(rows: LoggedRows) -> np.ndarray:
    return np.flatnonzero(rows.time < rows.spans.lengths[rows.episode])


def _at_steps(rows: LoggedRows, logged: np.ndarray) -> np.ndarray:
    steps = _steps(rows)
    return logged[rows.spans.index(rows.episode[steps], rows.time[steps])]


def _rewards(rows: LoggedRows) -> np.ndarray:
    rewards = _at_steps(rows, rewards_of(rows.spans.recording.steps))
    return rewards.reshape(len(rewards), -1).astype(np.float64)


def _estimate(value: np.ndarray, half: np.ndarray) -> Estimate:
    parts = value, value - half, value + half
    return Estimate(*(part if len(part) > 1 else float(part[0]) for part in parts))
