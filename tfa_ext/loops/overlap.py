"""Collection on one core while the update runs on another."""

import logging
from typing import Any

import numpy as np

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext.acting.actors import NumpyActor
from tfa_ext.loops.schedule import UpdateSchedule
from tfa_ext.loops.stepped import SteppedLoop
from tfa_ext.loops.updates import Outcome

_log = logging.getLogger("tfa_ext")


@configurable
class OverlappedLoop(SteppedLoop):
    """While an update runs, the next steps are collected with the weights from before it.

    The lag is always one compiled call, however many cores there are and whichever side is faster.
    So a seed fixes the run, and resuming is exact. On-policy ratios are to the policy that
    collected. A logged row has the metrics of the update before the newest.
    """

    def __init__(
        self, environment: Any, schedule: Any, seed: int = 0, is_pretrained: bool = False
    ) -> None:
        needs = schedule.agent.needs
        require(
            needs.reads_log_probability or not schedule.memory.is_on_policy,
            "OverlappedLoop collects with older weights, which this agent cannot correct for: use "
            "ppo, trpo, impala or an agent with a replay.",
        )
        require(
            not getattr(environment, "is_game", False),
            "A game needs SelfPlay as its loop, and cannot overlap: drop OverlappedLoop.",
        )
        super().__init__(environment, schedule, seed, is_observed=True, is_pretrained=is_pretrained)
        self._overlaps = isinstance(self._actor, NumpyActor)
        if not self._overlaps:
            _log.warning("This policy acts with the agent's own weights, so nothing overlaps.")
        self._wait: Any = None  # For the update that is running.
        self._outcome: Outcome | None = None  # Of one that has ended, but is not yet acted on.

    def iterate(self, summarize: bool) -> tuple[np.ndarray, Outcome | None]:
        if not self._overlaps:
            return super().iterate(summarize)
        schedule: UpdateSchedule = self.schedule
        rows, upcoming = self._collect()
        if schedule.follows_updates:
            self.settle()
        schedule.add(rows, upcoming)
        if (sample := schedule.sample_if_due()) is None:
            return rows, None
        self.settle()
        outcome, self._outcome = self._outcome, None
        schedule.read_options()
        self._wait = schedule.start_on(sample, summarize, self._actor)
        schedule.mark_updated()
        if outcome:
            self._actor.load(outcome.snapshot)
        return rows, outcome

    def most_steps(self) -> int:
        """An update's metrics come a call later, so they are asked for a call sooner."""
        return super().most_steps() * (1 + self._overlaps)

    def settle(self) -> None:
        if self._wait:
            wait, self._wait = self._wait, None
            self._outcome = wait()

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "outcome": self._outcome and tuple(self._outcome)}

    def set_state(self, state: dict[str, Any]) -> bool:
        self._outcome = Outcome(*state["outcome"]) if state.get("outcome") else None
        if self._outcome and not self._actor.fits(state["actor"]):
            self._outcome = self._outcome._replace(snapshot=self._actor.snapshot().numpy())
        return super().set_state(state)
