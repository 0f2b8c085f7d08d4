"""Sets the prices of a run's limits, by what its greedy policy does."""

import math
from typing import Any

import numpy as np

from tfa_ext import schedules
from tfa_ext.agents import ModularAgent
from tfa_ext.evaluation.scoring import Scoring
from tfa_ext.scalarizers.constrained import HIGHEST, LOWEST, USUAL_RATE
from tfa_ext.train.callbacks import Intervention

_FIRST_GAIN, _LAST_GAIN, _PROPORTIONAL_GAIN, _HIGHEST_GAIN = 0.3, 0.02, 0.3, 0.75
_INSIDE, _MARGIN, _SAFE = 0.5, 1.3, 3.5  # In standard errors.
_LEAK, _BISECTIONS = 0.5, 4
_PLAYED_PROBES, _FITTED_PROBES = (100, 12), (16, 6)  # During the run, and in a last search.
_FEWEST_EPISODES, _ENOUGH_EPISODES, _MOST_EPISODES = 10, 200, 2000


class Errors:
    """How far each limit is broken, in units of how far it has lately been off or could be by luck.

    So one set of gains serves any unit, and any strength with which a policy answers to a price.

    Attributes:
      streak: for how many probes each has stayed on one side without shrinking; negative inside.
      depth: how far inside each limit the last probe was, in standard errors, up to `_SAFE`.
    """

    def __init__(self, count: int) -> None:
        self.usual, self.variance, self.streak, self.depth = np.zeros((4, count))

    def __call__(self, slacks: np.ndarray, judged: float) -> np.ndarray:
        """[episodes, limits] -> [limits]. It aims inside, by the standard error of `judged`."""
        now = slacks.var(0, ddof=1) if len(slacks) > 1 else self.variance
        self.variance = np.where(self.variance > 0, 0.8 * self.variance + 0.2 * now, now)
        error = _MARGIN * np.sqrt(self.variance / judged) - slacks.mean(0)
        luck = np.sqrt(self.variance / len(slacks))
        self.depth = np.minimum((slacks.mean(0) + 1e-30) / np.maximum(luck, 1e-30), _SAFE)
        usual = np.where(self.usual > 0, self.usual, np.abs(error))
        self.usual = 0.7 * usual + 0.3 * np.abs(error)
        unit = np.maximum(usual, 2 * luck)
        error = np.clip(error / np.maximum(unit, 1e-30), -2.5, 2.5)
        side = np.sign(error) * (np.abs(error) > 0.8)
        self.streak = side + self.streak * (self.streak * side > 0)
        return error


class Calibration(Intervention):
    """Proportional-integral control of the log multipliers, after Stooke et al. (2020).

    The error comes from probes: fresh episodes of the greedy policy, or without an environment its
    fitted returns on the logs that it trains on. The integral gain falls over the run, but rises
    while an error persists, as when a limit begins to bind late. The proportional term is for a
    policy that lags its prices; from logs, it catches up between two probes.

    A Q table answers to prices at once, so half its probes' steps are kept to search them after the
    last update. Any other policy that ends beyond a limit moves back towards the last weights that
    were clearly inside it, which can take half as many steps more for each limit.

    Args:
      span: the step from which the policy is free to answer to prices, and the run's last.
      share: the probes play about so many times as many steps as the run.
      sizes_evaluations: whether it also sets how many episodes an evaluation has.
    """

    def __init__(
        self,
        agent: ModularAgent,
        scoring: Scoring,
        span: tuple[float, int],
        share: float,
        sizes_evaluations: bool,
    ) -> None:
        self._start, steps = span
        self._utility: Any = agent.scalarizer
        self._utility.is_calibrated, self._scoring, self._steps = True, scoring, steps
        self._is_table = "table" in agent.networks["policy"].gives
        self._budget = share * steps / (1 + self._is_table)
        self._sizes_evaluations = sizes_evaluations
        self._probes, self._searches = _PLAYED_PROBES if scoring.has_environment else _FITTED_PROBES
        self._weights = list(agent.networks["policy"].trainable_variables)
        # For each limit, the depth and the weights of the last probe that was as deep as any.
        self._safe: list[Any] = [[0.0, None] for _ in self._utility.limits]
        self._lags = scoring.has_environment and not self._is_table
        self._errors = Errors(len(self._utility.limits))
        self._proportional = np.zeros(len(self._utility.limits))
        self._played, self._length, self._last, self._probed = 0, 0.0, 0, 0
        self._metrics: dict[str, float] = {}
        self._excess = 0.0  # Of the last probe, over the limit that it broke most.

    @property
    def due_at(self) -> float:
        interval = self._steps / self._probes
        following = (self._last // interval + 1) * interval
        return min(following, self._steps) if self._last < self._steps else math.inf

    def intervene(self, run: Any, steps: int) -> bool:
        self._last, progress = steps, min(steps / self._steps, 1)
        allowed = self._budget * (progress + progress**2) / 2 - self._played
        if allowed <= 0 < 1 - progress or not run.schedule.clock.counts["updates"]:
            return False
        error, self._probed, before = self._probe(str(steps), allowed), steps, self._probed
        if steps >= self._start:
            self._steer(error, 1 - progress, (steps - before) / self._steps)
        else:
            self._errors.streak[:] = 0
        if progress == 1:
            (self._search_prices if self._is_table else self._retreat)(steps)
        elif not self._is_table:
            for depth, safe in zip(self._errors.depth, self._safe):
                if depth >= safe[0]:
                    safe[:] = float(depth), [x.numpy() for x in self._weights]
        return self._scoring.interrupts_training

    def take_metrics(self) -> dict[str, float]:
        metrics, self._metrics = self._metrics, {}
        return metrics

    def on_end(self, run: Any) -> dict[str, Any]:
        return {"calibration_steps": self._played}

    def get_state(self) -> Any:
        counts = [self._played, self._length, self._last, self._probed, self._start]
        return [counts, self._proportional, self._metrics, self._safe, dict(vars(self._errors))]

    def set_state(self, state: Any) -> None:
        counts, self._proportional, self._metrics, self._safe, errors = state
        self._played, self._length, self._last, self._probed, self._start = counts
        vars(self._errors).update(errors)
        self._size_evaluations()

    def _steer(self, error: np.ndarray, left: float, since: float) -> None:
        """`left` and `since` the last probe are shares of the run."""
        speed = float(schedules.value(self._utility.learning_rate)) / USUAL_RATE
        gain = _FIRST_GAIN * (left / (1 - self._start / self._steps)) ** 2 + _LAST_GAIN
        gain = np.maximum(gain, np.minimum(0.05 * (np.abs(self._errors.streak) - 2), 0.6))
        gain = np.minimum(gain * speed * np.clip(self._probes * since, 1, 2.5), _HIGHEST_GAIN)
        # While the policy is still noisy, two opposed limits would bid each other up without end.
        leak = _LEAK * np.clip(left * self._utility.raw.numpy(), 0, 1)
        before = self._proportional
        self._proportional = _PROPORTIONAL_GAIN * min(speed, 1) * error * self._lags
        self._move(gain * (error - leak) + self._proportional - before)

    def _retreat(self, steps: int) -> None:
        """For each limit that is broken, the worst first."""
        for turn in range(len(self._safe)):
            self._probe(f"{steps}, turn {turn}", self._budget / 10)
            worst = int(self._errors.depth.argmin())
            if self._errors.depth[worst] >= _INSIDE or self._safe[worst][1] is None:
                return
            self._bisect(worst, f"{steps}, turn {turn}")

    def _bisect(self, limit: int, name: str) -> None:
        """For the least share of that limit's safe weights that brings the policy inside it.

        The policy stays as it was if that share breaks another limit by a larger part of its bound.
        """
        last, beyond, inside = [x.numpy() for x in self._weights], 0.0, 1.0
        worst = {0.0: self._excess}

        def mix(share: float) -> None:
            for variable, ours, safe in zip(self._weights, last, self._safe[limit][1]):
                variable.assign(ours + share * (safe - ours))

        def is_inside(share: float) -> bool:
            mix(share)
            self._probe(f"{name} at {share}", self._budget / 10)
            worst[share] = self._excess
            return self._errors.depth[limit] >= _INSIDE

        for _ in range(_BISECTIONS):
            middle = (beyond + inside) / 2 if beyond else inside / 4  # A little is often enough.
            beyond, inside = (beyond, middle) if is_inside(middle) else (middle, inside)
        is_found = inside < 1 or is_inside(1.0)
        mix(inside if is_found and worst[inside] <= worst[0.0] else 0.0)

    def _search_prices(self, steps: int) -> None:
        """Stochastic approximation, whose gain halves when an error changes sign (Kesten, 1958).

        A greedy policy can jump with its prices. So the last are tried too, and if they break a
        limit, those that last held are kept.
        """
        gain, before = np.full_like(self._proportional, 0.15), np.zeros_like(self._proportional)
        held = None
        for number in range(self._searches + 1):
            error = self._probe(f"{steps}, {number}", self._budget / self._searches)
            held = self._utility.raw.numpy() if self._errors.depth.min() >= 0 else held
            if number < self._searches:
                gain, before = gain * np.where(error * before < 0, 0.5, 1.1), error
                self._move(gain * error)
        if held is not None:
            self._utility.raw.assign(held)

    def _probe(self, name: str, steps: float) -> np.ndarray:
        utility, wanted = self._utility, int(steps / self._length) if self._length else 0
        returns, played = self._scoring.probe(name, min(max(wanted, 2), _MOST_EPISODES))
        self._played, self._length = self._played + played, played / len(returns)
        self._size_evaluations()
        self._excess = max(limit.excess(returns) for limit in utility.limits)
        for entry in utility.report(returns):
            self._metrics[f"limit/{entry['name']}"] = entry["value"]
            self._metrics[f"price/{entry['name']}"] = entry["price"]
        slacks = np.stack([limit.slacks(returns) for limit in utility.limits], 1)
        return self._errors(slacks, self._judged() if played else len(returns) / 10)

    def _move(self, change: np.ndarray) -> None:
        moved = np.clip(self._utility.raw.numpy() + change, LOWEST, HIGHEST)
        self._utility.raw.assign(moved.astype(np.float32))

    def _judged(self) -> int:
        whole = self._steps / self._length
        episodes = math.ceil(max(whole / 10, min(whole / 3, _ENOUGH_EPISODES)))
        return min(max(episodes, _FEWEST_EPISODES), _MOST_EPISODES)

    def _size_evaluations(self) -> None:
        if self._sizes_evaluations and self._length:
            self._scoring.episodes = self._judged()
