"""The learner: a `Trainer` whose experience comes from actors."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tfa_ext._core.errors import require
from tfa_ext._files import filesystem
from tfa_ext.distributed.weights import WeightBoard
from tfa_ext.games import Strength
from tfa_ext.loops.base import Loop
from tfa_ext.loops.offline import only_imitates
from tfa_ext.loops.updates import Outcome
from tfa_ext.replay.base import Sample
from tfa_ext.replay.connection import Connection
from tfa_ext.replay.tables import Delivery, ReplayTable, TableMemory
from tfa_ext.train import Trainer, UpdateSchedule
from tfa_ext.train.progress import Progress

_IDLE_SECONDS = 0.002
_REPLAY_STEPS_PER_DELIVERY = 64


class Role:
    """What each process of a run with actors builds from the same config, so that they agree.

    It is also the `loop` of its `trainer`, which `build` makes from that argument.
    """

    def __init__(self, build: Callable[..., Trainer]) -> None:
        self.settings = {"--actors": "given"}
        self.trainer = trainer = build(loop=self)
        self.agent, self.schedule = trainer.agent, trainer.schedule
        memory, schedule = trainer.schedule.memory, trainer.schedule
        assert isinstance(memory, TableMemory)
        require(
            schedule.is_one_update_per_rollout or not memory.is_on_policy,
            "Actors send whole rollouts: use unit='rows', with one update for each batch.",
        )
        require(
            not isinstance(trainer.evaluator, Strength),
            "Self-play runs in one process: drop the actors.",
        )
        require(not only_imitates(self.agent), "This agent only imitates: give it logs, by --data.")
        require(schedule.frequency < np.inf, "With actors, frequency cannot be 'never'.")
        require(
            not trainer.progress.observers, "Rows stay with the actors: drop observers and metrics."
        )
        self.memory, self.board = memory, WeightBoard(self.agent, memory.store)
        share = max(_REPLAY_STEPS_PER_DELIVERY // trainer.environment.batch_size, 1)
        self.rows_per_delivery = schedule.batch_size if memory.is_on_policy else share

    def __call__(self, environment: Any, schedule: UpdateSchedule, progress: Progress) -> Loop:
        steps = self.rows_per_delivery * environment.batch_size
        return RemoteLoop(schedule, self.board, progress, self._actors, steps)

    def connect(self, variables_address: str | None) -> None:
        self._variables_address, store = variables_address, self.memory.store
        connection = self.memory.connection
        if variables_address and variables_address != store.address:
            connection = Connection(variables_address, store.wait_seconds)
        self.board.connect(connection)

    def check_folder(self) -> None:
        if self.trainer.folder.load() is None:
            filesystem.require_loadable(self.trainer.root_dir)

    def learn(self, actors: int) -> dict[str, Any]:
        self._actors = actors
        result = self.trainer.run()
        self.connect(self._variables_address)  # The run has closed the memory's connection.
        for connection in {self.memory.connection, self.board.connection}:
            self.board.announce_over(connection)
        return result


class RemoteLoop(Loop):
    """An iteration takes at most one delivery from the queue.

    Replay gets the updates that the delivered steps are due, and the short queue holds actors back
    meanwhile, so the ratio of updates to steps is the one in the config. An agent that accepts
    stale data trains on each rollout as it comes. Any other waits for a rollout from every actor,
    all played with its present weights, and drops the rest.
    """

    def __init__(
        self,
        schedule: UpdateSchedule,
        board: WeightBoard,
        progress: Progress,
        actors: int,
        steps: int,
    ) -> None:
        super().__init__(schedule)
        self._board, self._progress, self._steps = board, progress, steps
        self._memory: Any = schedule.memory
        self._accepts_stale = schedule.agent.needs.accepts_stale_data
        self._wanted = 1 if self._accepts_stale else actors
        self._rollouts: list[np.ndarray] = []
        self._lags: list[int] = []
        self._has_begun = False

    def most_steps(self) -> int:
        return self._steps * self._wanted

    def iterate(self, summarize: bool) -> tuple[None, Outcome | None]:
        memory = self._memory
        if not self._has_begun:  # By now any checkpoint is restored.
            self._has_begun = True
            memory.connection.call(lambda: memory.connection.client.reset(memory.queue_name))
            self._publish()
        if not memory.connection.info()[memory.queue_name].current_size:
            time.sleep(_IDLE_SECONDS)
            return None, None
        delivery = memory.receive()
        self._count(delivery.news)
        learn = self._from_rollouts if memory.is_on_policy else self._from_replay
        outcome = learn(delivery, summarize)
        if outcome or not memory.is_on_policy:
            self._publish()
        return None, outcome

    def metrics(self) -> dict[str, float]:
        lags, self._lags = self._lags, []
        metrics = {"policy_lag": float(np.mean(lags))} if lags else {}
        if self._memory.is_on_policy:
            info = self._memory.connection.info()[self._memory.queue_name]
            metrics |= {"table_size": info.current_size}
        return metrics

    def get_state(self) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> bool:
        return False

    def _count(self, news: np.ndarray) -> None:
        timesteps, episodes, finished = map(int, news[:3])
        self.schedule.clock.add(timesteps, episodes)
        width = 1 + len(self.schedule.agent.reward_names)
        for length, *total in news[3 : 3 + finished * width].reshape(-1, width):
            self._progress.add_episode(np.squeeze(total), int(length))

    def _from_rollouts(self, delivery: Delivery, summarize: bool) -> Outcome | None:
        lag = self._version() - delivery.version
        if lag and not self._accepts_stale:
            return None
        self._lags.append(lag)
        self._rollouts.append(delivery.rows.view(self._memory.format.raw))
        if len(self._rollouts) < self._wanted:
            return None
        rows, self._rollouts = np.concatenate(self._rollouts).view(delivery.rows.dtype), []
        return self.schedule.train_on(Sample(rows[np.newaxis]), summarize)

    def _from_replay(self, delivery: Delivery, summarize: bool) -> Outcome | None:
        self._lags.append(self._version() - delivery.version)
        return self.schedule.train_all_due(summarize)

    def _version(self) -> int:
        return int(self.schedule.agent.counters.updates)

    def _publish(self) -> None:
        self.schedule.clock.sync()
        if isinstance(self._memory, ReplayTable) and self._memory.wants_errors:
            self._board.priority.assign(self._memory.highest_priority)
        self._board.push()
