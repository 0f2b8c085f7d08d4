"""Replay in proportion to how wrong the agent was."""

from typing import Any

import numpy as np

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext.replay.base import Sample, Unit, Window
from tfa_ext.replay.rows import RowFormat
from tfa_ext.replay.uniform import UniformMemory
from tfa_ext.schedules import Parameter, require_fraction, value

_FAN_OUT = 32
_ERROR_RANGE = (0.0, 1e12)


@configurable
class PrioritizedMemory(UniformMemory):
    """Draws a window with probability proportional to (error + epsilon) ** alpha.

    New windows get the highest priority so far. Each sample's loss is weighted by
    probability ** -beta, scaled so that the largest weight in its batch is 1.
    See Schaul et al. (2016), Prioritized Experience Replay.
    """

    wants_errors = True
    _bytes_beside_a_row = 13

    def __init__(
        self,
        capacity: int = 100_000,
        alpha: float = 0.6,
        beta: Parameter = 0.4,
        epsilon: float = 1e-3,
    ) -> None:
        super().__init__(capacity)
        require(
            alpha >= 0 and epsilon > 0, "alpha cannot be negative, and epsilon must be positive."
        )
        require_fraction(beta, "beta")
        self.alpha, self._beta, self._epsilon = alpha, beta, epsilon

    def build(self, row_format: RowFormat, window: Window, unit: Unit, seed: int) -> None:
        require(unit == "timesteps", "Priorities belong to windows: use unit='timesteps'.")
        super().build(row_format, window, unit, seed)
        self._tree, self._highest = _SumTree(self.capacity), 1.0

    def add(self, rows: np.ndarray, is_new_source: bool = False) -> None:
        super().add(rows, is_new_source)
        added = np.arange(max(self._count - rows.size, self._oldest), self._count)
        self._tree.set(added % self.capacity, self._highest)

    def sample(self, size: int, batches: int, upcoming: np.ndarray | None) -> Sample | None:
        numbers = self._draw_windows(batches * size) if self._tree.total else None
        if numbers is None:
            return None
        numbers = numbers.reshape(batches, size, -1)
        keys = numbers[..., 0]
        weights = self.importance(self._tree.leaves[keys % self.capacity])
        return Sample(self._take(numbers), weights, keys, numbers)

    def importance(self, probabilities: np.ndarray) -> np.ndarray:
        """Weights, [batches, B], from anything proportional to the probabilities."""
        weights = probabilities ** -float(value(self._beta))
        return (weights / weights.max(1, keepdims=True)).astype(np.float32)

    def bounded(self, errors: np.ndarray) -> np.ndarray:
        """error + epsilon, made finite."""
        return np.clip(np.nan_to_num(errors.astype(np.float64)), *_ERROR_RANGE) + self._epsilon

    def update_priorities(self, keys: np.ndarray, errors: np.ndarray) -> None:
        is_kept = keys >= self._oldest
        priorities = self.bounded(errors[is_kept]) ** self.alpha
        self._tree.set(keys[is_kept] % self.capacity, priorities)
        self._highest = float(priorities.max(initial=self._highest))

    def schedules(self) -> list[Any]:
        return [self._beta]

    def get_state(self) -> dict[str, Any]:
        priorities = self._tree.leaves[: min(self._count, self.capacity)]
        return {**super().get_state(), "priorities": priorities, "highest": self._highest}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._tree, self._highest = _SumTree(self.capacity), state["highest"]
        self._tree.set(np.arange(len(state["priorities"])), state["priorities"])

    def _draw_starts(self, count: int) -> np.ndarray:
        places = self._tree.find(self._random.random(count))
        return self._oldest + (places - self._oldest) % self.capacity

    def _reject(self, starts: np.ndarray, is_useless: np.ndarray) -> None:
        if is_useless.any():
            self._tree.set(starts[is_useless] % self.capacity, 0.0)


class _SumTree:
    """Wide and shallow, because each level costs a few NumPy calls whatever its width."""

    def __init__(self, size: int) -> None:
        self._levels = []
        while size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))
        self.leaves = self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return self._levels[-1].sum()

    def set(self, places: np.ndarray, priorities: Any) -> None:
        self.leaves[places] = priorities
        for lower, upper in zip(self._levels, self._levels[1:]):
            places = places // _FAN_OUT
            places = np.unique(places) if len(places) > 1024 else places
            upper.reshape(-1)[places] = lower[places].sum(1)

    def find(self, uniform: np.ndarray) -> np.ndarray:
        """The leaf at each fraction of the total. Rounding never lands on an empty leaf."""
        nodes, rows = np.zeros(len(uniform), np.int64), np.arange(len(uniform))
        left = uniform * self.total
        for level in reversed(self._levels):
            children = level[nodes]
            sums = children.cumsum(1)
            left = np.clip(left, 0, np.nextafter(sums[:, -1], 0))
            chosen = (sums > left[:, np.newaxis]).argmax(1)
            left -= sums[rows, chosen] - children[rows, chosen]
            nodes = nodes * _FAN_OUT + chosen
        return nodes
