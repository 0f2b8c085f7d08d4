"""Where and with which seeds a run's policy is evaluated."""

import contextlib
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfa_ext._core import seeding
from tfa_ext._core.errors import InputError, require
from tfa_ext._core.numbers import is_beyond_limits, shown
from tfa_ext.agents import ModularAgent
from tfa_ext.environments.sources import EnvironmentSource, SharedSource
from tfa_ext.evaluation.evaluator import Evaluator, Scores
from tfa_ext.evaluation.front import Front


class Scoring:
    """Each `purpose` has episodes of its own, which are the same whenever it is asked for again.

    Attributes:
      latest: what `result.json` says of the run's last evaluation.
      interrupts_training: whether it plays in the training environment.
    """

    def __init__(
        self,
        agent: ModularAgent,
        source: EnvironmentSource | SharedSource | None,
        evaluator: Evaluator,
        episodes: int,
        front: Front | None,
        seed: int,
    ) -> None:
        self._agent, self._source, self.evaluator, self._seed = agent, source, evaluator, seed
        self.interrupts_training, self.episodes = isinstance(source, SharedSource), episodes
        self.has_environment = source is not None
        self._utility: Any = agent.scalarizer
        self.latest: dict[str, Any] = {}
        self._own_score: float | None = None
        self._front = None
        if agent.scalarizer and agent.scalarizer.draws:
            self._front = front or Front()
            self._front.build(agent.reward_names)
        require(self._front or not front, "A front needs a scalarizer that draws preferences.")

    @property
    def has_plain_episodes(self) -> bool:
        """Whether any policy can be played, and judged by one number."""
        return bool(self._source and not self._front and self.evaluator.plays_alone)

    def play(self, purpose: str, episodes: int) -> Scores:
        with own_global_randomness(), self.environment(purpose) as environment:
            return self.evaluator(environment, episodes)

    def evaluate(self, steps: int, row: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        """One of the run's own evaluations, for that logged row. Gives its returns and metrics."""
        returns, capped = self.play(f"evaluation at {steps}", self.episodes)
        metrics = self._metrics(returns)
        self._own_score = self.evaluator.score_of(row | metrics)
        self.latest = {name: np.asarray(x).tolist() for name, x in metrics.items()}
        self.latest |= {"eval_episodes": len(returns), "eval_episodes_capped": capped}
        self.latest |= {"score": self.score(returns), **self.evaluator.entries}
        if limits := self.limits(returns):
            self.latest |= {"within_limits": all(x["holds"] for x in limits), "limits": limits}
        return returns, metrics | {f"eval_limit/{x['name']}": x["value"] for x in limits}

    def probe(self, name: str, episodes: int) -> tuple[np.ndarray, int]:
        """Returns that training may learn from, and how many steps they took to play."""
        evaluator = self.evaluator.for_training()
        before = evaluator.steps
        with own_global_randomness(), self.environment(f"calibration at {name}") as environment:
            return evaluator(environment, episodes).returns, evaluator.steps - before

    def worth(self, returns: np.ndarray) -> np.ndarray:
        """Of each episode: its return, its utility, or under limits its main objective."""
        return self._utility.of_episodes(returns) if self._utility else returns

    def limits(self, returns: np.ndarray) -> list[dict[str, Any]]:
        """Whether each holds in the last evaluation, which gave those returns."""
        has_limits = self._utility and self._utility.limits
        return self._utility.report(returns, self.evaluator.errors) if has_limits else []

    def score(self, returns: np.ndarray) -> float:
        """The one number that `best/`, early stopping, sweeps and `compare` go by."""
        return self.of_returns(returns) if self._own_score is None else self._own_score

    def describe(self, score: float) -> str:
        utility = self._utility
        if not (utility and utility.limits):
            return f"scored {score:.4g}"
        main = f"had a {utility.names[utility.main]} of {shown(utility.sign * score)}"
        return "broke a limit" if is_beyond_limits(score) else main

    def fresh_score(self) -> float | None:
        """On the same episodes at each call, which no other purpose has. None if there are none."""
        if not self.evaluator.has_fresh_episodes:
            return None
        try:
            returns = self.play("the choice of a checkpoint", self.episodes).returns
            own = self.evaluator.score_of(self._metrics(returns))
        except (InputError, KeyError):  # An opponent is gone, or the score is a metric of training.
            return None
        return self.of_returns(returns) if own is None else own

    def sweep(self, folder: Path) -> dict[str, Any]:
        """Writes the front, if there is one. Returns what `result.json` says of vector rewards."""
        front, entries = self._front, {"objectives": self._agent.reward_names}
        if front is None:
            return entries if self._agent.scalarizer else {}
        with self.environment("front") as environment:
            return entries | front.write(
                folder,
                lambda each: self.evaluator(environment, front.episodes, each).returns.mean(0),
            )

    def repair(self, folder: Path) -> None:
        if self._front and not self._front.is_whole(folder):
            self.sweep(folder)

    def environment(self, purpose: str) -> contextlib.AbstractContextManager[Any]:
        seed = seeding.derive(self._seed, purpose)
        return self._source.opened(seed) if self._source else contextlib.nullcontext()

    @contextlib.contextmanager
    def seeded(self, purpose: str) -> Iterator[Any]:
        """The environment, with the global generators seeded too, in case it draws from those."""
        with own_global_randomness():
            random.seed(seed := seeding.derive(self._seed, purpose))
            np.random.seed(seed % 2**32)
            with self.environment(purpose) as environment:
                yield environment

    def _metrics(self, returns: np.ndarray) -> dict[str, Any]:
        usual = {"eval_return_mean": returns.mean(0), "eval_return_std": returns.std(0)}
        return usual | self.evaluator.metrics

    def of_returns(self, returns: np.ndarray) -> float:
        scalarizer = self._agent.scalarizer
        return scalarizer.score(returns) if scalarizer else float(returns.mean())


@contextlib.contextmanager
def own_global_randomness() -> Iterator[None]:
    """Evaluation must not change training, even if an environment uses the global generators."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
