"""Alternates play at many tables with learning."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfa_ext.acting import Actor, make_actor
from tfa_ext.games.players import PolicyPlayer
from tfa_ext.games.pool import PastSelf, Pool
from tfa_ext.games.setting import Setting, Team, seed_from
from tfa_ext.games.streams import Streams
from tfa_ext.games.table import Player, Table, advance
from tfa_ext.loops.base import Loop
from tfa_ext.loops.schedule import UpdateSchedule
from tfa_ext.loops.stepped import warmup_actor
from tfa_ext.loops.updates import Outcome

_log = logging.getLogger("tfa_ext")
PRESENT, POOL = "present", "pool"


class Plan(NamedTuple):
    tables: list[tuple[Any, int]]  # PRESENT, POOL or an index into `fixed`; and how many columns.
    fixed: list[Any]
    pool_size: int
    pool_interval: int


class SelfPlayLoop(Loop):
    """A table plays while any of its columns lacks rows, so the rows that wait are few.

    Those were played before the last update, and carry the chances that they were drawn with.
    Seats go round a table's columns from game to game, which evens out their numbers of moves.
    """

    def __init__(
        self,
        setting: Setting,
        schedule: UpdateSchedule,
        plan: Plan,
        random: Any,
        is_pretrained: bool,
    ) -> None:
        super().__init__(schedule)
        self._setting, self._plan, self._random = setting, plan, random
        self._kinds, widths = zip(*plan.tables)
        count, edges = len(widths), np.cumsum([0, *widths]).tolist()
        self._columns, self._starts = list(map(slice, edges, edges[1:])), np.array(edges[:-1])
        self._streams, self._width = Streams(schedule.collected, edges[-1]), edges[-1]
        policy = schedule.agent.collect_policy
        self._actor, self._is_pretrained = make_actor(policy, count, random), is_pretrained
        self._warmup: Actor | None = None
        self._own = PolicyPlayer(
            policy, self._actor, setting.reader(count), count, len(setting.players)
        )
        self._own.sees_ends, self._own.on_act = True, self._record
        self._actions = len(tf.nest.flatten(policy.action_spec))
        self._info_start = self._actions + len(self._own.memories.arrays)
        self._others = setting.opponent(setting.others, random) if setting.has_others else Player()
        self._fixed = [setting.opponent(opponent, random) for opponent in plan.fixed]
        self._pool: Any = None
        if rivals := self._kinds.count(POOL):
            self._pool = Pool(schedule.agent, setting, rivals, count, plan.pool_size, random)
            self._pool.add(0)
        self._tables = list(map(setting.table, range(count)))
        self._games = list(range(count))  # Counted from the table's number, to mix the seats.
        self._rivals: list[Any] = [None] * count
        self._column_of: list[dict[int, int]] = [{}] * count
        self._finished = self._moves = 0  # Since the last metrics.
        for table in self._tables:
            self._begin(table)

    def iterate(self, summarize: bool) -> tuple[np.ndarray, Outcome | None]:
        schedule, self._own.actor = self.schedule, self._actor
        if not (schedule.has_started or schedule.memory.is_on_policy):
            arguments = len(self._tables), self._random, self._is_pretrained
            self._warmup = self._warmup or warmup_actor(schedule, self._actor, *arguments)
            self._own.actor = self._warmup
        count = self._rows_next()
        self._play_until(count + 1)
        rows, upcoming, fillers = self._streams.take(count)
        schedule.add(rows, upcoming if schedule.memory.is_on_policy else None)
        schedule.clock.add(episodes=-fillers)
        outcome = schedule.train_if_due(summarize, self._actor)
        interval = self._plan.pool_interval
        if self._pool and self.steps // interval > self._pool.members[-1].steps // interval:
            schedule.clock.sync()  # The past self keeps its schedules' values.
            self._pool.add(self.steps)
        return rows, outcome

    def most_steps(self) -> int:
        return self.schedule.rows_until_due(self._width) * self._width

    def metrics(self) -> dict[str, float]:
        """`game_length` counts everyone's moves."""
        metrics = {"rating": self._pool.rating} if self._pool else {}
        if self._finished:
            metrics["game_length"] = self._moves / self._finished
        self._finished = self._moves = 0
        return metrics

    def get_state(self) -> dict[str, Any]:
        past = [x for x in self._rivals if isinstance(x, PastSelf)]
        return {
            "random": self._random.bit_generator.state,
            "actor": self._actor.get_state(),
            "players": [player.get_state() for player in self._players()],
            "pool": self._pool and self._pool.get_state(past),
            "rivals": [getattr(rival, "steps", None) for rival in self._rivals],
            "games": list(self._games),
            "tables": [table.get_state() for table in self._tables],
            "streams": self._streams.get_state(),
            "counts": [self._finished, self._moves],
        }

    def set_state(self, state: dict[str, Any]) -> bool:
        self._actor.set_state(state["actor"])
        for player, own in zip(self._players(), state["players"]):
            player.set_state(own)
        past = self._pool.set_state(state["pool"]) if self._pool else {}
        self._rivals = [past.get(x, own) for x, own in zip(state["rivals"], self._rivals)]
        self._games, (self._finished, self._moves) = list(state["games"]), state["counts"]
        self._streams.set_state(state["streams"])
        self._random.bit_generator.state = state["random"]
        if all(x.set_state(own, self._seat(x)) for x, own in zip(self._tables, state["tables"])):
            return True
        _log.warning(
            "The games do not replay from their seeds, so the run resumes from fresh ones."
        )
        self._streams.clear()
        self.schedule.break_off()
        for table in self._tables:
            self._begin(table)
        return False

    def _players(self) -> list[Player]:
        return [self._own, self._others, *self._fixed]

    def _rows_next(self) -> int:
        """An update that counts episodes may fall due after any row."""
        return 1 if self.schedule.unit == "episodes" else self.schedule.rows_until_due(self._width)

    def _play_until(self, length: int) -> None:
        streams, tables = self._streams, self._tables
        while True:
            streams.fill_gaps(self._columns, length)
            is_short = np.minimum.reduceat(streams.lengths, self._starts) < length
            playing = [table for table, plays in zip(tables, is_short.tolist()) if plays]
            if not playing:
                return
            advance(playing)
            for table in playing:
                if table.turn is None:
                    self._finish(table)
                    self._begin(table)

    def _record(self, tables: Sequence[Table], now: list[Any], outputs: Sequence[Any]) -> None:
        found = [self._column_of[x.number].get(x.turn.seat) for x in tables]
        picks = [i for i, column in enumerate(found) if column is not None]
        if picks:
            chosen = [*outputs[: self._actions], *outputs[self._info_start :]]
            self._streams.add(np.array(picks), np.array([found[i] for i in picks]), now, chosen)

    def _team_at(self, table: Table) -> Team:
        teams = self._setting.teams
        return teams[self._games[table.number] % len(teams)]

    def _finish(self, table: Table) -> None:
        self._finished, self._moves = self._finished + 1, self._moves + len(table.moves)
        if isinstance(rival := self._rivals[table.number], PastSelf):
            self._pool.rate(rival, self._setting.points(table.totals, self._team_at(table)))

    def _begin(self, table: Table) -> None:
        kind = self._kinds[table.number]
        rival = (
            self._own
            if kind == PRESENT
            else self._pool.rival()
            if kind == POOL
            else self._fixed[kind]
        )
        self._games[table.number] += 1
        self._rivals[table.number] = rival
        table.begin(seed_from(self._random), self._seat(table))

    def _seat(self, table: Table) -> list[Player]:
        """Who sits where in the table's present game. It also gives the seats their columns."""
        setting, number, team = self._setting, table.number, self._team_at(table)
        seats, shift = setting.seats, self._games[number]
        if self._kinds[number] != PRESENT:
            seats, shift = list(team), shift // len(setting.teams)
        columns = range(self._columns[number].start, self._columns[number].stop)
        self._column_of[number] = {seats[(shift + x) % len(seats)]: x for x in columns}
        return setting.seating(team, self._own, self._rivals[number], self._others)
