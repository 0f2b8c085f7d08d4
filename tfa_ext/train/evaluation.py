"""Scores the greedy policy on environments of its own."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tf_agents.policies import tf_policy

from tfa_ext._names import LAST
from tfa_ext.acting import Actor, make_actor
from tfa_ext.train.collection import Collector, EpisodeTally, require_finite
from tfa_ext.train.infos import InfoMeans, take_endings

_log = logging.getLogger("tfa_ext")
_ROWS_AT_ONCE = 256


class Scores(NamedTuple):
    """Undiscounted, unnormalised returns, one for each episode."""

    returns: np.ndarray
    capped: int  # How many of the episodes were cut off at the step cap.


class Evaluator:
    """Every environment of a batch plays equally many episodes, so short ones are not favoured.

    `episodes` is rounded up to make that so. An episode is cut off after `step_cap` steps.

    Attributes:
      metrics: other scalars of the last evaluation, which are logged under their names.
    """

    def __init__(
        self, policy: tf_policy.TFPolicy, step_cap: int, info_keys: Sequence[str] = ()
    ) -> None:
        self._infos = InfoMeans(info_keys)
        self._policy, self._step_cap = policy, step_cap
        self._has_warned = False
        self.metrics: dict[str, float] = {}
        self._actors: dict[int, Actor] = {}

    def __call__(self, environment: Any, episodes: int, preference: Any = None) -> Scores:
        width = environment.batch_size
        if width in self._actors:
            self._actors[width].refresh()
        else:
            self._actors[width] = make_actor(self._policy, width, np.random.default_rng(0), True)
        collector, returns, capped = Collector(environment, self._policy), [], 0
        for _ in range(-(-episodes // width)):
            collector.reset(preference)
            take_endings(environment)
            totals, unfinished = self._play_round(collector, self._actors[width])
            self._infos.add(dict(reversed(take_endings(environment))).values())  # Each one's first.
            returns.extend(totals)
            capped += unfinished
        self.metrics = self._infos.take("eval_")
        if capped and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "%d evaluation episodes were cut off at %d steps: raise Trainer.eval_step_cap.",
                capped,
                self._step_cap,
            )
        return Scores(np.array(returns), capped)

    def _play_round(self, collector: Collector, actor: Actor) -> tuple[list[Any], int]:
        tally, played = EpisodeTally(collector.width, collector.format), 0
        first: dict[int, Any] = {}
        while len(first) < collector.width and played < self._step_cap:
            rows = collector.collect(actor, min(_ROWS_AT_ONCE, self._step_cap - played), True)
            require_finite(rows, collector.format)
            played += len(rows)
            tally.add(collector.format.rewards(rows), rows["next_step_type"] == LAST)
            first = {i: total for i, total, _ in reversed(tally.finished)}
        totals = [first.get(i, tally.totals[i]) for i in range(collector.width)]
        return totals, collector.width - len(first)
