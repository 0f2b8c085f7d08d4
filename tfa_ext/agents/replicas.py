"""An update under `tf.distribute`.

TensorFlow cannot apply gradients inside a loop or a branch of a replica. So the replicas' batches
are joined, the update runs once across replicas, and each gradient is shared out among them again.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfa_ext._core.tensors import dimensions
from tfa_ext.agents.update import Report


def run_once(update: Callable[[Any, Any], Report], experience: Any, weights: Any) -> Report:
    """Each replica gets the whole report, with only its own rows' errors."""
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return update(experience, weights)

    def merged(strategy: tf.distribute.Strategy, *parts: Any) -> Any:
        def join(part: Any) -> Any:
            return None if part is None else tf.concat(strategy.experimental_local_results(part), 0)

        pieces = strategy.experimental_local_results(parts[0].step_type)
        starts = tf.cumsum([dimensions(piece)[0] for piece in pieces], exclusive=True)
        return update(*tf.nest.map_structure(join, parts)), starts

    report, starts = context.merge_call(merged, (experience, weights))
    start, size = starts[context.replica_id_in_sync_group], dimensions(experience.step_type)[0]
    errors = tf.nest.map_structure(lambda x: x[start : start + size], report.errors)
    return report._replace(errors=errors)


def share_of(metrics: Any) -> Any:
    """`Learner` sums what the replicas return, so each gives its share of a metric."""
    count = tf.distribute.get_strategy().num_replicas_in_sync
    if count == 1 or tf.distribute.in_cross_replica_context():
        return metrics
    return tf.nest.map_structure(lambda x: x / count, metrics)
