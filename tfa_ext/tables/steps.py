"""A table's rows as logged steps."""

from typing import Any, NamedTuple

import numpy as np

from tfa_ext._core.tensors import Nest
from tfa_ext.data import fitting
from tfa_ext.data.dataset import Dataset
from tfa_ext.data.episodes import Recording, taken
from tfa_ext.tables.actions import UNKNOWN
from tfa_ext.tables.rows import Rows
from tfa_ext.tables.schema import Schema


class Steps(NamedTuple):
    """N steps in E episodes. An episode is cut off at its first row that waits, which then gives
    its final observation. Otherwise it truly ends at its last row, unless a column says not.

    Attributes:
      rows, observations, action: [N].
      ends: [E], one past each episode's last step.
      terminated, has_final, finals: [E].
    """

    rows: Rows
    observations: Nest
    action: np.ndarray
    ends: np.ndarray
    terminated: np.ndarray
    has_final: np.ndarray
    finals: Nest

    @classmethod
    def of(cls, rows: Rows, schema: Schema) -> "Steps":
        seen, action = schema.observations(rows.observations), schema.actions.of(rows)
        if "episode" not in rows.columns:  # Such rows have all finished.
            count = len(rows)
            is_end = np.ones(count, bool)
            return cls(rows, seen, action, np.arange(1, count + 1), is_end, ~is_end, None)
        groups = rows.columns["episode"].groups()
        waits = np.cumsum(is_waiting := ~rows.is_finished | (action == UNKNOWN))
        kept = np.flatnonzero(waits == (waits - is_waiting)[np.searchsorted(groups, groups)])
        ends = np.flatnonzero(np.diff(groups[kept], append=-1)) + 1
        after = kept[ends - 1] + 1
        has_final = np.append(groups, -1)[after] == groups[after - 1]
        terminated = ~has_final & (rows.columns["terminated"][after - 1] != 0)
        finals = taken(seen, after - ~has_final)
        return cls(rows[kept], taken(seen, kept), action[kept], ends, terminated, has_final, finals)

    @property
    def reward(self) -> np.ndarray:
        return self.rows.columns["reward"]

    def dataset(self, schema: Schema, reward: np.ndarray, probability: Any = None) -> Dataset:
        steps = {"observation": self.observations, "action": self.action, "reward": reward}
        steps |= {} if probability is None else {"probability": probability}
        finals = {"observation": self.finals} if self.has_final.any() else {}
        recording = Recording(
            steps, self.ends, self.terminated, finals, self.has_final, lambda role, *_: role
        )
        fitting.fit(recording, fitting.by_role(*(specs := schema.specs())))
        return Dataset(recording, specs[0].observation)
