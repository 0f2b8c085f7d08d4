"""An actor: pulls weights, plays, and sends what it saw."""

import contextlib
import time
from typing import Any

import numpy as np

from tfa_ext._core.transitions import steps_and_episodes
from tfa_ext.acting import make_actor
from tfa_ext.distributed.learner import Role
from tfa_ext.distributed.weights import RunIsOver
from tfa_ext.loops.collection import Collector, EpisodeTally
from tfa_ext.loops.stepped import warmup_actor
from tfa_ext.replay.tables import Delivery

_LONGEST_PAUSE = 0.02


def act(parts: Role, seed: int) -> None:
    """Returns when the learner has finished."""
    for connection in (parts.memory.connection, parts.board.connection):
        connection.on_wait = parts.board.raise_if_over
    with contextlib.suppress(RunIsOver):
        _Player(parts, np.random.default_rng(seed)).play()


class _Player:
    def __init__(self, parts: Role, random: np.random.Generator) -> None:
        self._parts, self._memory, self._agent = parts, parts.memory, parts.agent
        policy, width = parts.agent.collect_policy, parts.trainer.environment.batch_size
        self._collector = Collector(parts.trainer.environment, policy)
        self._tally = EpisodeTally(width, self._collector.format)
        self._actor = self._warmup = make_actor(policy, width, random)
        if not self._memory.is_on_policy:
            self._warmup = warmup_actor(
                parts.schedule, self._actor, width, random, parts.trainer.is_pretrained
            )
        self._needs_fresh = self._memory.is_on_policy and not self._agent.needs.accepts_stale_data
        self._pulled = 0

    def play(self) -> None:
        schedule, counters = self._parts.schedule, self._agent.counters
        while True:
            self._pull()
            actor = self._actor if int(counters.timesteps) >= schedule.start else self._warmup
            rows = self._collector.collect(actor, self._parts.rows_per_delivery)
            if self._memory.is_on_policy:
                schedule.add(rows, self._collector.upcoming(actor))
                batch = self._memory.local.sample(len(rows), 1, schedule.upcoming).rows[0]
            else:
                schedule.add(rows)
                batch = np.zeros((1, 1), self._memory.format.dtype)
            self._memory.send(Delivery(int(counters.updates), batch, self._news(rows)))

    def _pull(self) -> None:
        board, pause = self._parts.board, 0.001
        while (pushes := board.pushes()) == self._pulled and (self._needs_fresh or not pushes):
            time.sleep(pause := min(1.5 * pause, _LONGEST_PAUSE))
        if pushes != self._pulled:
            self._pulled = pushes
            board.pull()
            self._actor.refresh()
            if self._memory.wants_errors:
                memory: Any = self._memory
                memory.highest_priority = float(board.priority)

    def _news(self, rows: np.ndarray) -> np.ndarray:
        """Steps, episodes, how many finished, and each one's length and return; of a fixed size."""
        self._tally.add(rows, self._collector.format)
        finished, self._tally.finished = self._tally.finished, []
        told = np.hstack(
            [*steps_and_episodes(rows["step_type"]), len(finished)]
            + [np.append(n, total) for _, total, n in finished]
        )
        return np.pad(
            told.astype(np.float64),
            (0, 3 + rows.size * (1 + len(self._agent.reward_names)) - len(told)),
        )
