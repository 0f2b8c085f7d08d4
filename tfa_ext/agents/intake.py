"""Turns what a caller gives to `train` into the windows that an update reads."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.trajectories.trajectory import Trajectory

from tfa_ext._core.constants import FIRST, LAST
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import dimensions, reshape_outer
from tfa_ext.agents.needs import Needs
from tfa_ext.estimators.estimator import STORED


class Windows(NamedTuple):
    """Experience of shape [N, T + 1], with a weight of shape [N, T] or None.

    Attributes:
      shares: if the caller's B sequences were cut into single steps, how much each step counts in
        its sequence, [B, N / B].
    """

    experience: Trajectory
    weights: Any
    shares: Any = None

    def per_sequence(self, errors: Any) -> Any:
        """Maps an error for each window, [N], to one for each of the caller's sequences, [B]."""
        if self.shares is None or not tf.is_tensor(errors):
            return errors
        return tf.reduce_sum(tf.reshape(errors, dimensions(self.shares)) * self.shares, 1)


def as_windows(experience: Any, weights: Any, needs: Needs) -> Windows:
    """Checks `experience`, [B, T], and `weights`: a scalar, [B], [B, T] or [B, T - 1].

    The last row usually only supplies the state to bootstrap from. It is trained on as well if its
    estimates are stored with it, or if it is a whole episode and the agent reads no further.
    """
    require(isinstance(experience, Trajectory), f"Expected a Trajectory: {type(experience)}.")
    experience = tf.nest.map_structure(tf.convert_to_tensor, experience)
    shape, info = experience.step_type.shape, experience.policy_info
    is_stored = isinstance(info, Mapping) and STORED in info
    if shape.rank == 2 and (is_stored or needs.reads_single_steps):
        if weights is not None and tf.convert_to_tensor(weights).shape.rank == 2:
            weights = tf.concat([weights, weights[:, -1:]], 1) if weights.shape[1] != 1 else weights
        closed = _with_final_row(experience)
        windows = Windows(closed, _per_step(weights, closed))
        return windows if is_stored else _single_steps(windows)
    fewest, window = needs.burn_in + 2, needs.window
    wanted = window or f"at least {fewest}"
    require(
        shape.rank == 2
        and (shape[1] is None or (shape[1] >= fewest and window in (None, shape[1]))),
        f"Experience must be [batch, rows], with {wanted} rows, not {shape}.",
    )
    if window and shape[1] is None:
        experience = tf.nest.map_structure(
            lambda x: tf.ensure_shape(x, [None, window, *x.shape[2:]]), experience
        )
    return Windows(experience, _per_step(weights, experience))


def _per_step(weights: Any, experience: Trajectory) -> Any:
    if weights is None:
        return None
    size, rows = dimensions(experience.step_type)
    weights = tf.cast(weights, tf.float32)
    weights = weights[:, tf.newaxis] if weights.shape.rank == 1 else weights
    weights = weights[:, : rows - 1] if weights.shape.rank else weights
    return tf.broadcast_to(weights, [size, rows - 1])


def _with_final_row(experience: Trajectory) -> Trajectory:
    """Repeats the last row, as the kind of step that follows it. Nothing reads its observation."""
    closed = tf.nest.map_structure(lambda x: tf.concat([x, x[:, -1:]], 1), experience)
    types = tf.concat([experience.step_type, experience.next_step_type[:, -1:]], 1)
    return closed._replace(step_type=types)


def _single_steps(windows: Windows) -> Windows:
    """[B, T + 1] -> [B * T, 2]. The caller's last row counts only if it is a whole episode."""
    pairs = tf.nest.map_structure(lambda x: tf.stack([x[:, :-1], x[:, 1:]], 2), windows.experience)
    now, following = tf.unstack(pairs.step_type, axis=2)
    is_whole = (now[:, -1:] == FIRST) & (following[:, -1:] == LAST)
    now = tf.concat([now[:, :-1], tf.where(is_whole, now[:, -1:], LAST)], 1)
    pairs = pairs._replace(step_type=tf.stack([now, following], 2))
    counts = tf.cast(now != LAST, tf.float32)
    return Windows(
        reshape_outer(pairs, 2, [-1]),
        None if windows.weights is None else tf.reshape(windows.weights, [-1, 1]),
        tf.math.divide_no_nan(counts, tf.reduce_sum(counts, 1, keepdims=True)),
    )
