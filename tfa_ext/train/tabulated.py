"""A business's own table as a run's experience."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tf_agents.trajectories.trajectory import Trajectory

from tfa_ext._core.errors import require
from tfa_ext._files.output_files import is_run, is_table_run
from tfa_ext.agents import ModularAgent
from tfa_ext.evaluation.evaluator import Evaluator, Scores
from tfa_ext.loops import offline
from tfa_ext.loops.base import Loop
from tfa_ext.loops.schedule import UpdateSchedule
from tfa_ext.runs.folder import RunFolder
from tfa_ext.tables import judging
from tfa_ext.tables.knowledge import Knowledge
from tfa_ext.train.experience import Experience


class Tabulated(Experience):
    """The agent learns from a model's rewards, which have no noise for it to overfit.

    Where each row is an episode, the model also stands in for the actions that were not taken: the
    direct method (Dudík et al., 2011). The held-out rows are used once, at the end.
    """

    schedule_file, evaluates_only_at_end = "iql.gin", True

    def __init__(
        self,
        source: Any,
        columns: Mapping[str, Any],
        held_out: float,
        earlier: str | os.PathLike | None,
        folder: RunFolder,
    ) -> None:
        require(0 < held_out < 1, f"For a table, held_out must be in (0, 1), not {held_out}.")
        self._source, self._is_new_run = source, not is_run(folder.path)
        self.settings, self.parts = {"--data": "a table"}, {"held_out": held_out}
        if self._is_new_run:
            require(source is not None, "Those columns need a table: give --data.")
            require(
                earlier is None or is_table_run(Path(earlier)),
                f"'{earlier}' is no run from a table, so this one cannot start from it.",
            )
            before = None if earlier is None else Knowledge.stored(Path(earlier))
            self.table = Knowledge.learned(source, columns, before, held_out, folder.path)
        else:
            self.table = Knowledge.stored(folder.path)
        self.codec, self.specs = self.table.schema, self.table.schema.specs()
        self.notes = [str(self.table.schema), *self.table.notes]
        self.evaluator = lambda policy, step_cap: _Judging(policy, step_cap, self.table)

    def initialize(self, agent: ModularAgent, *origin: Any) -> None:
        """An earlier run gives its rows. Its weights were for other encoders."""

    def check(self, schedule: UpdateSchedule) -> None:
        offline.require_offline(schedule)
        offline.require_conservative(schedule.agent)
        require(not schedule.agent.needs.history, "A table has no frames to stack.")

    def fingerprints(self, state: Any) -> dict[str, str]:
        if not state or self._source is None:
            return {"logs": self.table.fingerprint}
        roles = self.table.schema.roles
        return {
            "logs": self.table.read(self._source, sheet=roles.sheet, read=roles.read).fingerprint()
        }

    def open(self, schedule: UpdateSchedule, is_new_run: bool, steps: int, **offered: Any) -> Loop:
        table, agent, seed = self.table, schedule.agent, offered["seed"]
        if is_new_run:
            table.fit(seed)
        logged = table.training
        beliefs = table.outcomes.beliefs(logged.observations)
        rewards = beliefs.mean[np.arange(len(logged.action)), logged.action]
        dataset = logged.dataset(table.schema, rewards)
        if table.schema.roles.episode or offline.only_imitates(agent):
            memory = offline.LogMemory(dataset, agent, seed)
        else:
            memory = _AnyAction(beliefs.cautious(), dataset, agent, seed)
        return offline.OfflineLoop(schedule, memory, steps)

    def some_observations(self, count: int) -> Any:
        rows = self.table.rows[np.random.default_rng(0).integers(len(self.table.rows), size=count)]
        return self.table.schema.cells(rows.observations)

    def estimate(self, agent: ModularAgent, source: Any, **options: Any) -> judging.Gain:
        options.pop("seed", None)
        discount = options.pop("discount", 1.0)
        rows = None if source is None else self.table.read(source, **options)
        return judging.judge(agent.policy, self.table, rows, discount)


class _AnyAction(offline.LogMemory):
    """Pairs each drawn row with a uniform action, and its entry in `rewards`, [N, actions]."""

    def __init__(self, rewards: np.ndarray, *given: Any) -> None:
        super().__init__(*given)
        self._rewards = rewards

    def _windows(self, episode: np.ndarray, time: np.ndarray) -> Trajectory:
        windows = super()._windows(episode, time)
        windows.action[...] = action = self._random.integers(
            self._rewards.shape[1], size=episode.shape
        )
        windows.reward[..., :1] = self._rewards[episode, action]
        return windows


class _Judging(Evaluator):
    """Its one return is the estimate from the held-out rows."""

    has_fresh_episodes = False

    def __init__(self, policy: Any, step_cap: int, table: Knowledge) -> None:
        super().__init__(policy, step_cap)
        self._table, self._weights = table, b""

    def __call__(self, environment: Any, episodes: int, preference: Any = None) -> Scores:
        weights = b"".join(np.asarray(x).tobytes() for x in self._policy.variables())
        if weights != self._weights:
            self._weights, self.entries = (
                weights,
                {"gain": dict(judging.judge(self._policy, self._table))},
            )
        return Scores(np.array(self.entries["gain"]["policy"][:1]), 0)
