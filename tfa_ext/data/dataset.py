"""Logged episodes in memory, and windows of them as TF-Agents' rows."""

import copy
import functools
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import time_step
from tf_agents.trajectories.trajectory import Trajectory

from tfa_ext._core.constants import FIRST, LAST, MID
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest
from tfa_ext._core.transitions import Bootstrapping
from tfa_ext.data import fitting
from tfa_ext.data.episodes import Recording, taken

_USUAL = Bootstrapping()
_ROWS_AT_ONCE = 2**14


class Dataset:
    """What `load` gives. Each step is kept once, in the dtypes of the specs.

    Attributes:
      time_step_spec, action_spec: as an agent takes them. Masks are in the observation.
      steps, episodes: how many there are.
      has_probabilities: whether the probability of each logged action is known.
    """

    def __init__(self, recording: Recording, observation_spec: Nest = None) -> None:
        """The recording must have been fitted, to `observation_spec` if there is one."""
        specs, steps = recording.specs, recording.steps
        observation_spec = fitting.with_mask(specs, observation_spec)
        self.time_step_spec = time_step.time_step_spec(observation_spec, specs["reward"])
        self.action_spec, self.has_probabilities = specs["action"], "probability" in steps
        self._recording = recording
        self._observations = fitting.with_mask(steps, observation_spec)
        self._finals = recording.finals and fitting.with_mask(recording.finals, observation_spec)
        self._final_rows = np.cumsum(recording.has_final, dtype=np.int32) - 1
        self._chosen: Any = slice(None)

    @property
    def episodes(self) -> int:
        return len(self._recording.ends[self._chosen])

    @property
    def steps(self) -> int:
        return int(Spans(self).lengths.sum())

    def returns(self) -> np.ndarray:
        """Each episode's sum of rewards, [episodes], with a last axis for any vector reward."""
        firsts = np.append(0, self._recording.ends[:-1])
        return np.add.reduceat(rewards_of(self._recording.steps), firsts, 0, float)[self._chosen]

    def sample(self, size: int, length: int = 2, seed: int | None = None) -> Trajectory:
        """Windows, [size, length], that begin at uniformly drawn steps, for any agent's `train`.

        Boundary rows fill a window after its episode's end. If a cut-off episode's final
        observation is unknown, its last step serves as that, and is not itself drawn.
        """
        require(size >= 1 and length >= 2, "A sample has at least one window, of two rows or more.")
        spans = Spans(self, _USUAL)
        return spans.windows(*spans.draw(np.random.default_rng(seed), size), length)

    def split(self, share: float) -> tuple["Dataset", "Dataset"]:
        """(the rest, `share` of the episodes, rounded down). The same logs always split alike."""
        require(0 <= share < 1, f"The share that is held out must be in [0, 1), not {share}.")
        numbers = np.arange(len(self._recording.ends))[self._chosen]
        shuffled = np.random.default_rng(0).permutation(numbers)
        parts = copy.copy(self), copy.copy(self)
        held, rest = np.split(shuffled, [int(share * len(numbers) + 1e-9)])
        parts[0]._chosen, parts[1]._chosen = np.sort(rest), np.sort(held)
        return parts


class Spans:
    """A dataset's episodes as ranges of its steps. A step goes by (episode, time).

    With `bootstrapping`, an episode loses its last step if that would need a final observation
    which is unknown.

    Attributes:
      lengths, terminated, has_final: [episodes].
      numbers: [episodes], their places in the logs as they were loaded.
      recording: all the steps that were loaded, which `index` points into.
    """

    def __init__(self, dataset: Dataset, bootstrapping: Bootstrapping | None = None) -> None:
        self._dataset, self.recording = dataset, dataset._recording
        ends, chosen = self.recording.ends, dataset._chosen
        self.numbers, self._firsts = np.arange(len(ends))[chosen], np.append(0, ends[:-1])[chosen]
        self.lengths, self.terminated = (
            ends[chosen] - self._firsts,
            self.recording.terminated[chosen],
        )
        self.has_final = self.recording.has_final[chosen]
        self._whole_lengths = self.lengths
        if bootstrapping:
            is_lost = ~self.has_final & bootstrapping.applies(1 - self.terminated)
            self.lengths, self.terminated = self.lengths - is_lost, self.terminated & ~is_lost
            require(
                self.lengths.any(),
                "No logged step has a known next observation: log that, with any mask, too.",
            )
        self._totals = np.cumsum(self.lengths)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for equal episodes, whatever their file. It is that of all that were loaded."""
        each, digest = self.recording, hashlib.sha1(usedforsecurity=False)
        for leaf in tf.nest.flatten([each.steps, each.ends.astype(np.int64), each.terminated]):
            digest.update(np.ascontiguousarray(leaf).view(np.uint8).data)
        return digest.hexdigest()

    def locate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The episode and time of steps that are counted through all the episodes."""
        episode = np.searchsorted(self._totals, positions, "right")
        return episode, positions - self._totals[episode] + self.lengths[episode]

    def draw(self, random: np.random.Generator, size: Any) -> tuple[np.ndarray, np.ndarray]:
        return self.locate(random.integers(self._totals[-1], size=size))

    def index(self, episode: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Into the recording's steps. Past an episode's end, it is its last step's."""
        return self._firsts[episode] + np.minimum(time, self._whole_lengths[episode] - 1)

    def observations(self, episode: np.ndarray, time: np.ndarray) -> Nest:
        """Past the last step it is the final one, or where that is unknown the last step's."""
        episode, dataset = np.broadcast_to(episode, time.shape), self._dataset
        found = taken(dataset._observations, self.index(episode, time))
        is_final = (time >= self._whole_lengths[episode]) & self.has_final[episode]
        if is_final.any():
            rows = dataset._final_rows[self.numbers[episode[is_final]]]
            for leaf, final in zip(tf.nest.flatten(found), tf.nest.flatten(dataset._finals)):
                leaf[is_final] = final[rows]
        return found

    def rows(self, episode: np.ndarray, time: np.ndarray) -> Trajectory:
        """As a driver gives them. From an episode's length on, they are boundary rows."""
        length, index = self.lengths[episode], self.index(episode, time)
        is_step, is_last = time < length, time == length - 1
        reward = taken(self.recording.steps["reward"], index)
        for leaf in tf.nest.flatten(reward):
            leaf[~is_step] = 0
        return Trajectory(
            np.where(is_step, np.where(time == 0, FIRST, MID), LAST).astype(np.int32),
            self.observations(episode, time),
            taken(self.recording.steps["action"], index),
            (),
            np.where(is_step, np.where(is_last, LAST, MID), FIRST).astype(np.int32),
            reward,
            np.asarray(~(is_last & self.terminated[episode]), np.float32),
        )

    def windows(self, episode: np.ndarray, time: np.ndarray, length: int) -> Trajectory:
        return self.rows(episode[..., np.newaxis], time[..., np.newaxis] + np.arange(length))

    def streams(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Every step and each episode's boundary row, in order, some whole episodes at a time."""
        totals = np.cumsum(self.lengths + 1)
        numbers = np.flatnonzero(self.lengths)
        edges = np.flatnonzero(np.diff(totals[numbers] // _ROWS_AT_ONCE)) + 1
        for group in np.split(numbers, edges):
            counts = self.lengths[group] + 1
            starts = np.repeat(np.cumsum(counts) - counts, counts)
            yield np.repeat(group, counts), np.arange(len(starts)) - starts

    def accrued(self, transform: Callable[[Nest], Any]) -> Callable[..., np.ndarray]:
        """A function of (episode, time): the sum of the `transform`ed rewards before that step."""
        rewards = np.asarray(transform(self.recording.steps["reward"]))
        sums = np.cumsum(np.concatenate([np.zeros_like(rewards[:1]), rewards]), 0, float)

        def before(episode: np.ndarray, time: np.ndarray) -> np.ndarray:
            first = self._firsts[episode]
            return np.asarray(
                sums[first + np.minimum(time, self.lengths[episode])] - sums[first], np.float32
            )

        return before


def rewards_of(steps: dict[str, Nest]) -> np.ndarray:
    """[N], or for a vector or a dict [N, K]."""
    reward = steps["reward"]
    return np.stack(tf.nest.flatten(reward), -1) if tf.nest.is_nested(reward) else reward
