"""Learning from logs alone: their memory, their loop, and which agents they suit."""

from typing import Any

import numpy as np

from tfa_ext._core.errors import require
from tfa_ext._core.tensors import unwrapped
from tfa_ext.agents import ModularAgent
from tfa_ext.data import Dataset
from tfa_ext.data.dataset import Spans
from tfa_ext.loops.base import Loop
from tfa_ext.loops.schedule import UpdateSchedule
from tfa_ext.loops.updates import CompiledUpdates, Outcome
from tfa_ext.policies.base import ACCRUED
from tfa_ext.replay import Memory, Sample, UniformMemory
from tfa_ext.replay.rows import RowFormat

_UPDATES_PER_CALL, _BYTES_PER_CALL = 50, 2**25


class LogMemory(Memory):
    """Windows that are drawn uniformly from a dataset, which stays where it is.

    Attributes:
      format: of its rows, which have no `policy_info` but any accrued reward.
    """

    def __init__(self, dataset: Dataset, agent: ModularAgent, seed: int) -> None:
        self._spans, self._needs = Spans(dataset, agent.needs.bootstrapping), agent.needs
        info = unwrapped(agent.collect_data_spec.policy_info)
        info = {ACCRUED: info[ACCRUED]} if ACCRUED in info else ()
        self._accrued = info and self._spans.accrued(agent.preprocessing.rewards)
        self.format = RowFormat(agent.collect_data_spec._replace(policy_info=info))
        self._random = np.random.default_rng(seed)

    def sample(self, size: int, batches: int, upcoming: np.ndarray | None) -> Sample:
        episode, time = self._spans.draw(self._random, (batches, size, 1))
        time = np.maximum(time + np.arange(self._needs.window or 0) - self._needs.history, 0)
        windows = self._windows(episode, time)
        if self._accrued:
            windows = windows._replace(policy_info={ACCRUED: self._accrued(episode, time)})
        return Sample(self.format.pack(windows))

    def _windows(self, episode: np.ndarray, time: np.ndarray) -> Any:
        return self._spans.rows(episode, time)

    def get_state(self) -> dict[str, Any]:
        return {"random": self._random.bit_generator.state}

    def set_state(self, state: dict[str, Any]) -> None:
        self._random.bit_generator.state = state["random"]


class OfflineLoop(Loop):
    """Makes updates from `memory`, which becomes the schedule's, until there are `total`.

    Of the schedule, only `batch_size` counts. The agent's counter of timesteps moves with the
    updates, so a rate that is scheduled over the run's steps does what it says.
    """

    follows_schedule = False

    def __init__(self, schedule: UpdateSchedule, memory: LogMemory, total: int) -> None:
        super().__init__(schedule)
        schedule.memory, self._memory, self._total = memory, memory, total
        self._updates = CompiledUpdates(schedule.agent, memory.format, wants_errors=False)
        self._window_bytes = (schedule.agent.needs.window or 0) * memory.format.dtype.itemsize

    @property
    def steps(self) -> int:
        return self.schedule.clock.counts["updates"]

    def most_steps(self) -> int:
        fitting = _BYTES_PER_CALL // (self.schedule.batch_size * self._window_bytes)
        return max(min(_UPDATES_PER_CALL, fitting, self._total - self.steps), 1)

    def iterate(self, summarize: bool) -> tuple[None, Outcome]:
        count = self.most_steps()
        sample = self._memory.sample(self.schedule.batch_size, count, None)
        outcome = self._updates.start(sample, (0, 0), summarize)()
        self.schedule.agent.counters.timesteps.assign_add(count)
        self.schedule.clock.add(updates=count)
        return None, outcome

    def get_state(self) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> bool:
        return True


def require_offline(schedule: UpdateSchedule) -> None:
    needs = schedule.agent.needs
    require(needs.window, "This agent learns from its own play. For logs, use iql, cql or bc.")
    require(
        not (schedule.agent.has_memory or needs.lead.burn_in),
        "Logs hold no recurrent state: put what must be remembered into the observations.",
    )
    require(
        type(schedule.memory) is UniformMemory and not schedule.transforms,
        "Logs are drawn uniformly, as they are: drop the memory, store or transforms.",
    )


def only_imitates(agent: ModularAgent) -> bool:
    return all(x.only_imitates or x.is_regularizer for x in _objectives_of(agent))


def require_conservative(agent: ModularAgent) -> None:
    require(
        any(objective.keeps_to_logs for objective in _objectives_of(agent)),
        "From logs alone, this agent would overrate actions that were never logged: use iql.gin, "
        "or for discrete actions cql.gin. If an objective of your own prevents that, set its "
        "keeps_to_logs = True.",
    )


def _objectives_of(agent: ModularAgent) -> list[Any]:
    return [term.objective for stage in agent.update.stages for term in stage.terms]
