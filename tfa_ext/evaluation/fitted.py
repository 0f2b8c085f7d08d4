"""Scores a policy by logs, where there is no environment to play in."""

import hashlib
import logging
from typing import Any

import numpy as np

from tfa_ext.data import Dataset
from tfa_ext.data.estimation import PAIRS, Judge, errors_of
from tfa_ext.evaluation.evaluator import Evaluator, Scores

_log = logging.getLogger("tfa_ext")


def held_out_of(dataset: Dataset, share: float) -> Dataset | None:
    part = dataset.split(share)[1]
    if not part.episodes:
        _log.warning("No episode was held out of training, so the estimates may flatter.")
    return part if part.episodes else None


class FittedQEvaluator(Evaluator):
    """In place of episodes' returns, gives the fitted value of each held-out episode's start."""

    has_fresh_episodes = False

    def __init__(
        self, policy: Any, step_cap: int, load: Any, discount: float, held_out: float
    ) -> None:
        super().__init__(policy, step_cap)
        self._load, self._discount, self._share = load, discount, held_out
        self._judge: Judge | None = None
        self._on_training_part: Evaluator | None = None
        self._known: dict[bytes, Any] = {}  # The best policy is asked for again at the end.

    def for_training(self) -> Evaluator:
        if self._on_training_part is None:
            self._on_training_part = _OnTrainingPart(
                self._policy, self.step_cap, self._load, 1.0, self._share
            )
        return self._on_training_part

    def __call__(self, environment: Any, episodes: int, preference: Any = None) -> Scores:
        self._judge = self._judge or self._make_judge()
        weights = b"".join(np.asarray(x).tobytes() for x in self._policy.variables())
        if (key := hashlib.sha256(weights).digest()) not in self._known:
            values, share = self._judge.start_values()
            self._known[key] = values.mean(0), errors_of(values), share
        returns, self.errors, self.metrics["eval_uncovered_share"] = self._known[key]
        return Scores(returns if returns.shape[1] > 1 else returns[:, 0], 0)

    def _make_judge(self) -> Judge:
        """The interval of a limit needs several pairs of networks."""
        held_out, utility = (
            held_out_of(self._load(), self._share),
            self._policy.preprocessing.scalarizer,
        )
        pairs = PAIRS if utility and utility.limits else 1
        return Judge(self._policy, self._load(), held_out, self._discount, pairs, 0)


class _OnTrainingPart(FittedQEvaluator):
    def _make_judge(self) -> Judge:
        return Judge(self._policy, self._load().split(self._share)[0], None, self._discount, 1, 0)
