"""Where and with which seeds a run's policy is evaluated."""

import contextlib
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfa_ext import _seeds
from tfa_ext._errors import InputError, require
from tfa_ext.agents import ModularAgent
from tfa_ext.train.evaluation import Evaluator, Scores
from tfa_ext.train.front import Front
from tfa_ext.train.sources import EnvironmentSource, SharedSource


class Scoring:
    """Each `purpose` has episodes of its own, which are the same whenever it is asked for again."""

    def __init__(
        self,
        agent: ModularAgent,
        source: EnvironmentSource | SharedSource,
        evaluator: Evaluator,
        front: Front | None,
        seed: int,
    ) -> None:
        self._agent, self._source, self._evaluator, self._seed = agent, source, evaluator, seed
        self._front = None
        if agent.scalarizer and agent.scalarizer.draws:
            self._front = front or Front()
            self._front.build(agent.reward_names)
        require(self._front or not front, "A front needs a scalarizer that draws preferences.")

    def try_out(self) -> None:
        """Makes the environment once, so that a mistake does not wait for the first use."""
        with self._environment("trial"):
            pass

    def play(self, purpose: str, episodes: int) -> Scores:
        with own_global_randomness(), self._environment(purpose) as environment:
            return self._evaluator(environment, episodes)

    def score(self, returns: np.ndarray) -> float:
        scalarizer = self._agent.scalarizer
        return scalarizer.score(returns) if scalarizer else float(returns.mean())

    def fresh_score(self, episodes: int) -> float | None:
        """On the same episodes at each call, which no other purpose has. None if there are none."""
        if not self._evaluator.has_fresh_episodes:
            return None
        try:
            returns = self.play("the choice of a checkpoint", episodes).returns
            row = {"eval_return_mean": returns.mean(0), "eval_return_std": returns.std(0)}
            own = self._evaluator.score_of(row | self._evaluator.metrics)
        except (InputError, KeyError):  # An opponent is gone, or the score is a metric of training.
            return None
        return self.score(returns) if own is None else own

    def sweep(self, folder: Path) -> dict[str, Any]:
        """Writes the front, if there is one. Returns what `result.json` says of vector rewards."""
        front, entries = self._front, {"objectives": self._agent.reward_names}
        if front is None:
            return entries if self._agent.scalarizer else {}
        with self._environment("front") as environment:
            return entries | front.write(
                folder,
                lambda each: self._evaluator(environment, front.episodes, each).returns.mean(0),
            )

    def repair(self, folder: Path) -> None:
        if self._front and not self._front.is_whole(folder):
            self.sweep(folder)

    def _environment(self, purpose: str) -> contextlib.AbstractContextManager[Any]:
        return self._source.opened(_seeds.derive(self._seed, purpose))


@contextlib.contextmanager
def own_global_randomness() -> Iterator[None]:
    """Evaluation must not change training, even if a task draws from the global generators."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
