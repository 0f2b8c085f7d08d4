"""Hindsight replay: an episode that missed its goal still shows how to reach what it did reach."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.configurable import configurable
from tfa_ext._core.constants import FIRST, LAST
from tfa_ext._core.errors import InputError, require
from tfa_ext.replay.base import Window
from tfa_ext.replay.rows import RowFormat
from tfa_ext.replay.transforms import Episodes, Transform
from tfa_ext.schedules import require_fraction

_ACHIEVED, _DESIRED = "achieved_goal", "desired_goal"
_CALLS_BETWEEN_CHECKS, _LEAST_COINCIDENCE = 50, 1e-4
_ENDS_AT_THE_GOAL = "Reaching the goal ends the episode, so Hindsight needs compute_terminated."


@configurable
class Hindsight(Transform):
    """Replaces a window's `desired_goal` by a goal that its episode achieved later.

    This is the "future" strategy of Andrychowicz et al. (2017), Hindsight Experience Replay. A
    step's reward becomes compute_reward(the next `achieved_goal`, the new goal, {}).

    With `compute_terminated`, a step that reaches the new goal is a true end, and the episode's
    later rows are not trained on. An end that only the old goal caused becomes a time limit. Any
    other end stays as it was.

    Args:
      share: of the windows that get a new goal.
      compute_reward, compute_terminated: functions of (achieved_goal, desired_goal, info), for one
        step or for a batch. By default, the environment's own methods.
    """

    def __init__(
        self,
        share: float = 0.8,
        compute_reward: Callable[..., Any] | None = None,
        compute_terminated: Callable[..., Any] | None = None,
    ) -> None:
        require_fraction(share, "Hindsight.share")
        self._share, self._given, self._calls = share, (compute_reward, compute_terminated), 0

    def build(self, row_format: RowFormat, window: Window, environment: Any) -> None:
        fields = row_format.fields
        seen = fields.observation
        if isinstance(seen, Mapping) and _DESIRED not in seen:  # It may have a mask beside it.
            seen = seen.get("observation")
        require(
            isinstance(seen, Mapping) and {_ACHIEVED, _DESIRED} <= seen.keys(),
            f"Hindsight needs a Dict observation with '{_ACHIEVED}' and '{_DESIRED}'.",
        )
        self._achieved, self._desired, self._burn_in = (
            seen[_ACHIEVED],
            seen[_DESIRED],
            window.burn_in,
        )
        shapes = [
            [row_format.dtype[x].shape for x in tf.nest.flatten(seen[k])]
            for k in (_ACHIEVED, _DESIRED)
        ]
        require(shapes[0] == shapes[1], f"The two goals must have one shape, not {shapes}.")
        is_scalar = fields.reward == "reward" and not row_format.dtype["reward"].shape
        require(is_scalar, "Hindsight needs a scalar reward.")
        require(
            "bootstrap" not in dict(fields.policy_info),
            "An early bootstrap is stored for the old goal: use a late one with Hindsight.",
        )
        functions: Any = (
            given or _method(environment, name)
            for given, name in zip(self._given, ("compute_reward", "compute_terminated"))
        )
        reward, terminated = functions
        require(
            reward,
            "Hindsight needs compute_reward: give the environment that method and UpdateSchedule "
            "the "
            "environment, or give Hindsight the function.",
        )
        self._reward = _ForBatches(reward)
        self._terminated = _ForBatches(terminated) if terminated else None
        self._nearest = _NearestSteps()

    def __call__(self, windows: np.ndarray, episodes: Episodes) -> None:
        is_own = self._own_rows(windows)
        # A step whose next row is another episode's has no achieved goal to be judged by.
        is_step = (windows["step_type"] != LAST)[:, :-1] & is_own[:, :-1]
        if self._calls % _CALLS_BETWEEN_CHECKS == 0:
            self._check(windows, is_step & is_own[:, 1:])
        if self._terminated is None:
            is_whole = is_step & is_own[:, 1:]
            has_ended = windows["discount"][:, :-1][is_whole] == 0
            self._nearest.add(*self._goals(windows, is_whole), has_ended)
            require(not self._nearest.have_all_ended(), _ENDS_AT_THE_GOAL)
        self._calls += 1
        remaining, random = episodes.remaining(), episodes.random
        is_chosen = (random.random(len(windows)) < self._share) & (remaining > 0)
        is_chosen &= ~(is_step & ~is_own[:, 1:]).any(1)
        later = episodes.later(np.minimum(1 + random.integers(np.maximum(remaining, 1)), remaining))
        is_own &= is_chosen[:, np.newaxis]
        is_step &= is_chosen[:, np.newaxis]
        if not is_step.any():
            return
        ended_by_goal = self._terminated and self._terminated(*self._goals(windows, is_step)) != 0
        for achieved, desired in zip(*map(tf.nest.flatten, (self._achieved, self._desired))):
            windows[desired][is_own] = later[achieved][np.nonzero(is_own)[0]]
        goals = self._goals(windows, is_step)
        windows["reward"][:, :-1][is_step] = self._reward(*goals)
        if self._terminated:
            self._move_ends(windows, is_own, is_step, ended_by_goal, self._terminated(*goals) != 0)

    def _own_rows(self, windows: np.ndarray) -> np.ndarray:
        """[N, length]: the rows of the episode that each window's first trained row is in."""
        numbers = np.cumsum(windows["step_type"] == FIRST, 1)
        return numbers == numbers[:, self._burn_in, np.newaxis]

    def _goals(self, windows: np.ndarray, is_step: np.ndarray) -> tuple[Any, Any]:
        """What each of those steps achieved, and what was desired of it."""
        return _map(lambda name: windows[name][:, 1:][is_step], self._achieved), _map(
            lambda name: windows[name][:, :-1][is_step], self._desired
        )

    def _move_ends(
        self, windows: np.ndarray, is_own: Any, is_step: Any, was_reached: Any, is_reached: Any
    ) -> None:
        discount, ends = windows["discount"][:, :-1], np.zeros_like(is_step)
        discount[is_step] = np.where(was_reached & (discount[is_step] == 0), 1, discount[is_step])
        ends[is_step] = is_reached
        ends[:, : self._burn_in] = False  # Those rows only warm up a recurrent state.
        discount[ends] = 0
        windows["next_step_type"][:, :-1][ends] = LAST
        windows["step_type"][:, 1:][np.logical_or.accumulate(ends, 1) & is_own[:, 1:]] = LAST

    def _check(self, windows: np.ndarray, is_step: np.ndarray) -> None:
        """The functions must explain what was recorded, or they cannot say what would have been."""
        if not is_step.any():
            return
        achieved, desired = self._goals(windows, is_step)
        computed, paid = self._reward(achieved, desired), windows["reward"][:, :-1][is_step]
        # A few may differ where rounding to float32 has moved a goal across a threshold.
        is_other = ~np.isclose(computed, paid, 1e-3, 1e-3)
        require(
            is_other.mean() <= 0.02 or is_other.sum() < 2,
            f"compute_reward gives {computed[is_other][:1]} for a step that paid "
            f"{paid[is_other][:1]}: let it include all that the environment and its wrappers pay.",
        )
        if self._terminated is None:
            is_reached = computed == self._reward(desired, desired)
            has_ended = windows["discount"][:, :-1][is_step] == 0
            require(
                not (is_reached.any() and has_ended[is_reached].all() and is_reached.sum() > 1),
                _ENDS_AT_THE_GOAL,
            )


class _NearestSteps:
    """Notices that an episode ends whenever it comes near its goal, whatever the reward's shape."""

    def __init__(self) -> None:
        self._nearest_going_on, self._ended, self._steps = np.inf, 0, 0
        self._nearer_ends: dict[bytes, float] = {}  # By their goals, as a step is drawn many times.

    def add(self, achieved: Any, desired: Any, has_ended: np.ndarray) -> None:
        if not has_ended.size:
            return
        goals = [
            np.hstack([x.reshape(len(x), -1) for x in tf.nest.flatten(goal)]).astype(float)
            for goal in (achieved, desired)
        ]
        distances = np.linalg.norm(goals[0] - goals[1], axis=1)
        self._ended, self._steps = self._ended + has_ended.sum(), self._steps + has_ended.size
        self._nearest_going_on = distances[~has_ended].min(initial=self._nearest_going_on)
        if self._ended < self._steps:
            ends = dict(zip(map(bytes, np.hstack(goals)[has_ended]), distances[has_ended]))
            both = (self._nearer_ends | ends).items()
            self._nearer_ends = {step: x for step, x in both if x < self._nearest_going_on}

    def have_all_ended(self) -> bool:
        """Whether more of the very nearest steps are true ends than coincidence would give."""
        share = max(self._ended / max(self._steps, 1), 0.1)
        return share ** len(self._nearer_ends) < _LEAST_COINCIDENCE


class _ForBatches:
    """Calls a function on a batch if that gives what single steps do, and else a step at a time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._takes_batches, self._calls = function, True, 0

    def __call__(self, achieved: Any, desired: Any) -> np.ndarray:
        size, self._calls = len(tf.nest.flatten(achieved)[0]), self._calls + 1
        is_trial = self._calls % _CALLS_BETWEEN_CHECKS == 1
        whole = self._whole(achieved, desired, size) if self._takes_batches else None
        if whole is not None and not is_trial:
            return whole
        pairs = (
            [_map(lambda x, i=i: x[i], goal) for goal in (achieved, desired)] for i in range(size)
        )
        try:
            each = np.array([self._function(*pair, {}) for pair in pairs], np.float32).reshape(size)
        except KeyError as error:
            raise InputError(
                f"Hindsight stores no info, but the environment reads {error} of it."
            ) from None
        except (ValueError, IndexError):
            if whole is None:
                raise
            return whole  # It takes nothing but batches.
        self._takes_batches = whole is not None and np.allclose(whole, each)
        return whole if whole is not None and self._takes_batches else each

    def _whole(self, achieved: Any, desired: Any, size: int) -> np.ndarray | None:
        try:
            result = np.asarray(self._function(achieved, desired, [{}] * size), np.float32)
        except (ValueError, TypeError, IndexError, KeyError, AttributeError):
            return None
        return result.reshape(size) if result.size == size else None


def _method(environment: Any, name: str) -> Callable[..., Any] | None:
    if hasattr(environment, "task_method"):
        return environment.task_method(name)
    return getattr(environment, name, None)


def _map(function: Callable[..., Any], nest: Any) -> Any:
    return tf.nest.map_structure(function, nest) if tf.nest.is_nested(nest) else function(nest)
