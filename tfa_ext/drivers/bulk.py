"""Gives many rows at once to the stock observers that nearly every binary has.

Row by row, they take longer than the environment and the policy together. Each is left exactly as
those calls would leave it. Any other observer, and any subclass, is called row by row.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.metrics import tf_metrics
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.trajectories.trajectory import Trajectory
from tf_agents.utils import nest_utils

from tfa_ext._core.errors import require
from tfa_ext._core.tensors import reshape_outer

_BUFFER_PARTS = (
    "_increment_last_id",
    "_get_rows_for_id",
    "_id_table",
    "_data_table",
    "_max_length",
)


def observe(observer: Any, rows: Trajectory) -> bool:
    """Gives it `rows`, [T, B], if it can take them at once, and returns whether it could."""
    owner: Any = getattr(observer, "__self__", None)
    if _is_a(owner, TFUniformReplayBuffer, *_BUFFER_PARTS) and observer == owner.add_batch:
        _store(owner, rows)
    elif _is_a(observer, tf_metrics.EnvironmentSteps) or _is_a(
        observer, tf_metrics.NumberOfEpisodes
    ):
        observer.call(rows)  # They only count.
    elif _is_a(observer, tf_metrics.AverageReturnMetric, "_return_accumulator", "_buffer"):
        if not (tf.is_tensor(rows.reward) and rows.reward.shape.rank == 2):
            return False
        _accumulate(observer, observer._return_accumulator, _returns, rows)
    elif _is_a(observer, tf_metrics.AverageEpisodeLengthMetric, "_length_accumulator", "_buffer"):
        _accumulate(observer, observer._length_accumulator, _lengths, rows)
    else:
        return False
    return True


def _is_a(given: Any, kind: type, *attributes: str) -> bool:
    return type(given) is kind and all(hasattr(given, name) for name in attributes)


def _store(buffer: Any, rows: Trajectory) -> None:
    wanted = buffer.data_spec
    require(
        tf.nest.flatten(rows.policy_info)
        or not tf.nest.flatten(getattr(wanted, "policy_info", ())),
        "The buffer wants a policy_info that this policy does not give: collect with the agent's "
        "collect_policy, or build the agent with record_info=False.",
    )
    nest_utils.assert_same_structure(rows, wanted)
    with tf.device(buffer.device):
        count = tf.shape(rows.step_type, tf.int64)[0]
        kept = tf.minimum(
            count, tf.cast(buffer._max_length, tf.int64)
        )  # Earlier ones would be lost.
        ids = buffer._increment_last_id(count) + tf.range(1 - kept, 1)[:, tf.newaxis]
        places = buffer._get_rows_for_id(ids)
        ids, latest = ids + tf.zeros_like(places), tf.nest.map_structure(lambda x: x[-kept:], rows)
        places, ids, latest = reshape_outer((places, ids, latest), 2, [-1])
        buffer._id_table.write(places, ids)
        buffer._data_table.write(places, latest)


def _accumulate(metric: Any, running: tf.Variable, rule: Callable[..., Any], rows: Any) -> None:
    """`rule` gives the sum at each row, [T, B], and what is carried past the last one, [B]."""
    sums, carried = rule(tf.cast(running, tf.float64), rows)
    running.assign(tf.cast(carried, running.dtype))
    metric._buffer.extend(tf.cast(tf.gather_nd(sums, tf.where(rows.is_last())), running.dtype))


def _returns(start: tf.Tensor, rows: Trajectory) -> tuple[tf.Tensor, tf.Tensor]:
    sums = _sums_since(start, tf.cast(rows.reward, tf.float64), rows.is_first())
    return sums, sums[-1]


def _lengths(start: tf.Tensor, rows: Trajectory) -> tuple[tf.Tensor, tf.Tensor]:
    ends = rows.is_last()
    restarts = tf.concat([tf.zeros_like(ends[:1]), ends[:-1]], 0)
    sums = _sums_since(start, tf.cast(~rows.is_boundary(), tf.float64), restarts)
    return sums, tf.where(ends[-1], tf.zeros_like(start), sums[-1])


def _sums_since(start: tf.Tensor, values: tf.Tensor, restarts: tf.Tensor) -> tf.Tensor:
    """Running sums along time, [T, B], from `start`, which begin anew at each restart."""
    totals = tf.cumsum(values)
    width = values.shape[1]
    # Each stretch between restarts gets a number, under which the total before it is kept.
    stretches = tf.cumsum(tf.cast(restarts, tf.int32)) * width + tf.range(width)
    before = tf.where(restarts, totals - values, tf.zeros_like(totals))
    offsets = tf.math.unsorted_segment_sum(before, stretches, tf.size(values) + width)
    return totals - tf.gather(offsets, stretches) + tf.where(stretches < width, start, 0.0 * start)
