"""Fitted Q evaluation (Le et al., 2019) of a fixed policy, over a finite horizon."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.errors import require
from tfa_ext.data.dataset import rewards_of
from tfa_ext.data.decisions import LoggedRows
from tfa_ext.data.episodes import taken
from tfa_ext.data.regressors import Ensemble, Features
from tfa_ext.distributions import Packed

_BATCH, _FEWEST_EPISODES, _PROBED_ROWS = 64, 10, 4096
_SOLVED_BATCHES, _SOLVED_CALLS, _RIDGE = 50, 30, 1e-5
_STEPS_PER_BACKUP, _FEWEST_STEPS, _MOST_STEPS = 100, 1500, 8000


class FittedQ:
    """Fits Q(s, a, n) to r + discount * Q(s', pi(s'), n - 1), where n steps are left.

    Where the environment may depend on the time, each step keeps the n that it had: other values
    would put a jump into Q just where it is read. Otherwise each sampled step gets a fresh n, so
    that short episodes tell of long ones. A true end and n = 1 do not bootstrap, and a cut does,
    unless its final observation is unknown: then that step is left out. No gradient passes through
    targets, which are clipped to what the rewards could add up to.

    There are `pairs` of members. A pair splits the episodes into two random halves, so its
    disagreement shows the error of the whole (McCarthy, 1969). Few episodes are split by steps.

    Beside the K rewards, it sums two more signals: 1 for a flagged step, and 1 for any step.
    """

    def __init__(
        self,
        rows: LoggedRows,
        features: Features,
        pairs: int,
        discount: float,
        horizon: int,
    ) -> None:
        self._rows, self._features, self._members = rows, features, 2 * pairs
        self._discount, self._horizon = discount, horizon
        spans, self._keeps_time = rows.spans, _may_depend_on_time(rows, features, horizon)
        episode, time = spans.locate(np.arange(spans.lengths.sum()))
        is_last = time == spans.lengths[episode] - 1
        is_over = is_last & spans.terminated[episode]
        is_over |= (time == horizon - 1) & self._keeps_time
        is_known = is_over | ~is_last | spans.has_final[episode]
        is_kept = is_known & ~((time >= horizon) & self._keeps_time)
        require(is_kept.any(), "No logged step has a known next observation: log that too.")
        self._episode, time, self._goes_on = episode[is_kept], time[is_kept], ~is_over[is_kept]
        self._steps = rows.firsts[self._episode] + time
        rewards = rewards_of(spans.recording.steps)[spans.index(self._episode, time)]
        self._rewards = rewards.reshape(len(time), -1)
        self._worth = np.asarray(
            np.append(0, np.cumsum(discount ** np.arange(horizon))), np.float32
        )
        self._limits = [
            np.asarray([*self._rewards.min(0).clip(max=0), 0, 0], np.float32),
            np.asarray([*self._rewards.max(0).clip(min=0), 1, 1], np.float32),
        ]
        # Outputs are in units of about a logged episode's discounted return and length.
        life = self._worth[np.minimum(spans.lengths, horizon)].mean()
        size = np.abs(self._rewards.mean(0)) * life + self._rewards.std(0) * np.sqrt(life)
        self._unit = np.asarray([*np.where(size > 0, size, 1), life, life], np.float32)
        self._network = Ensemble(self._members, features.size + 2, len(self._unit), self._loss)
        self._correction = tf.Variable(
            tf.zeros([self._members, self._network.width + 2, len(self._unit)])
        )
        self._moments = tf.function(self._moments_of, autograph=False)
        self._predict = tf.function(self._for_all_members, autograph=False, reduce_retracing=True)

    def fit(self, actions: Packed, flags: np.ndarray, random: np.random.Generator) -> None:
        """`actions` and `flags` are the policy's, at each row."""
        self._actions, self._flags, self._random = actions, np.asarray(flags, np.float32), random
        is_few = len(self._rows.firsts) < _FEWEST_EPISODES
        self._units = np.arange(len(self._steps)) if is_few else self._episode
        _, dense = np.unique(self._units, return_inverse=True)
        sides = [random.permutation(dense.max() + 1)[dense] % 2 for _ in range(self._members // 2)]
        halves = [np.flatnonzero(side == which) for side in sides for which in (0, 1)]
        self._halves = [half if half.size else np.arange(len(dense)) for half in halves]
        steps = np.clip(_STEPS_PER_BACKUP * self._worth[-1], _FEWEST_STEPS, _MOST_STEPS)
        self._network.fit(self._draw, int(steps), random)
        self._correction.assign(tf.zeros_like(self._correction))
        if self._horizon > 1:
            self._correct()

    def values(self, rows: np.ndarray, actions: Packed) -> np.ndarray:
        """[members, len(rows), K + 2], with as many steps left as there were in the logs."""
        left = np.asarray(np.maximum(self._horizon - self._rows.time[rows], 0), np.int32)
        blocks = (block for block in self._rows.blocks() if block.start < len(rows))
        parts = [
            self._predict(self._rows.situations(rows[x]), taken(actions, rows[x]), left[x])
            for x in blocks
        ]
        return np.concatenate(parts, 1)

    def strangers(self) -> np.ndarray:
        """[pairs, 2, episodes]: 1 for the member of each pair that has not seen the episode."""
        lacks = np.ones((self._members, len(self._rows.firsts)), np.float32)
        for member, half in zip(lacks, self._halves):
            member[self._episode[half]] = 1e-6
        lacks = lacks.reshape(self._members // 2, 2, -1)
        return lacks / lacks.sum(1, keepdims=True)

    def _draw(self, count: int) -> Any:
        shape, rows = (count, _BATCH), self._rows
        steps = np.stack([self._random.choice(half, shape) for half in self._halves], 1)
        now, left = self._steps[steps], self._random.integers(1, self._horizon + 1, steps.shape)
        left = self._horizon - rows.time[now] if self._keeps_time else left
        goes_on = self._goes_on[steps] & (left > 1)
        # A flag belongs to the policy's own action, so it is paid a step ahead.
        signals = [self._discount * goes_on * self._flags[now + 1], np.ones(steps.shape)]
        return (
            (rows.situations(now), taken(rows.actions, now), np.asarray(left, np.int32)),
            (
                rows.situations(now + 1),
                taken(self._actions, now + 1),
                np.asarray(left - 1, np.int32),
            ),
            np.asarray(
                np.concatenate([self._rewards[steps], np.stack(signals, -1)], -1), np.float32
            ),
            np.asarray(self._discount * goes_on, np.float32),
        )

    def _loss(self, batch: Any) -> tf.Tensor:
        now, after, reward, discount = batch
        outer = discount.shape

        def q(situation: Any, action: Packed, left: tf.Tensor) -> tf.Tensor:
            return self._q(self._features.of_members(situation, action, outer), left)

        later = self._clipped(q(*after), after[2]) if self._horizon > 1 else 0.0
        target = tf.stop_gradient(reward + discount[..., tf.newaxis] * later)
        errors = (q(*now) - target) / self._unit
        return tf.reduce_sum(tf.reduce_mean(tf.square(errors), 1))

    def _correct(self) -> None:
        """Solves for the last layer exactly, by least-squares TD (Bradtke and Barto, 1996).

        Gradient steps leave a small error at each step, which a long episode adds up.
        """
        sums = [self._moments(self._draw(_SOLVED_BATCHES)) for _ in range(_SOLVED_CALLS)]
        matrix, errors = (np.mean(each, 0) for each in zip(*sums))
        ridge = _RIDGE * np.eye(matrix.shape[-1])
        self._correction.assign(np.asarray(np.linalg.solve(matrix + ridge, errors), np.float32))

    def _moments_of(self, batches: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """For each member, the means of x (x - discount x')^T, and of x times the TD error."""
        joined = tf.nest.map_structure(lambda x: tf.concat(tf.unstack(x), 1), batches)
        now, after, reward, discount = joined
        pairs = []
        for situation, action, left in (now, after):
            inputs = self._inputs(
                self._features.of_members(situation, action, discount.shape), left
            )
            pairs.append(
                [tf.cast(x, tf.float64) for x in (self._basis(inputs), self._network(inputs))]
            )
        (x, q), (later_x, later_q) = pairs
        reward, discount = (
            tf.cast(reward / self._unit, tf.float64),
            tf.cast(discount[..., tf.newaxis], tf.float64),
        )
        sides = x - discount * later_x, reward + discount * later_q - q
        return tuple(tf.matmul(x, side, transpose_a=True) / x.shape[1] for side in sides)

    def _for_all_members(self, situation: Any, action: Packed, left: tf.Tensor) -> tf.Tensor:
        features = tf.stack([self._features(situation, action)] * self._members)
        left = tf.stack([left] * self._members)
        inputs = self._inputs(features, left)
        q = self._network(inputs) + self._basis(inputs) @ self._correction
        return self._clipped(q * self._unit, left)

    def _q(self, features: tf.Tensor, left: tf.Tensor) -> tf.Tensor:
        return self._network(self._inputs(features, left)) * self._unit

    def _inputs(self, features: tf.Tensor, left: tf.Tensor) -> tf.Tensor:
        share = tf.gather(self._worth / self._worth[-1], left)
        timing = tf.stack([1 / tf.maximum(tf.cast(left, tf.float32), 1.0), 2 * share - 1], -1)
        return tf.concat([features, timing], -1)

    def _basis(self, inputs: tf.Tensor) -> tf.Tensor:
        """The last hidden layer, the time that is left, and 1."""
        time = inputs[..., -1:]
        return tf.concat([self._network.hidden(inputs), time, tf.ones_like(time)], -1)

    def _clipped(self, q: tf.Tensor, left: tf.Tensor) -> tf.Tensor:
        worth = tf.gather(self._worth, left)[..., tf.newaxis]
        return tf.minimum(tf.maximum(q, worth * self._limits[0]), worth * self._limits[1])


def _may_depend_on_time(rows: LoggedRows, features: Features, horizon: int) -> bool:
    """True if half the episodes last as long as any, or if observations show the time.

    That is judged by a linear fit, on other rows than it was fitted to.
    """
    if np.mean(rows.spans.lengths >= horizon) >= 0.5:
        return True
    some = np.random.default_rng(0).permutation(len(rows.time))[:_PROBED_ROWS]
    if features.size > len(some) / 4:
        return False
    seen = tf.nest.map_structure(tf.constant, (rows.situations(some), taken(rows.actions, some)))
    inputs, time = np.c_[features(*seen), np.ones(len(some))], rows.time[some]
    fit = np.linalg.lstsq(inputs[::2], time[::2], rcond=1e-6)[0]
    return bool(np.mean(np.square(inputs[1::2] @ fit - time[1::2])) < 0.02 * time.var())
