"""Finds the episodes of one dataset in another, whatever their order."""

import copy

import numpy as np
import tensorflow as tf

from tfa_ext.data.dataset import Dataset, Spans

_MOST_BYTES = 256  # Of each field of a step.


def digests_of(dataset: Dataset) -> np.ndarray:
    """A uint64 for each episode, which is the same for equal ones."""
    spans, random = Spans(dataset), np.random.RandomState(0)
    ends = spans.recording.ends
    firsts = np.append(0, ends[:-1])
    steps = (np.arange(ends[-1]) - np.repeat(firsts, ends - firsts)).astype(np.uint64)
    for role in ("observation", "action", "reward"):
        for leaf in tf.nest.flatten(spans.recording.steps[role]):
            raw = np.ascontiguousarray(leaf).reshape(len(leaf), -1).view(np.uint8)
            for column in raw.T[:: -(-raw.shape[1] // _MOST_BYTES) | 1]:
                steps += column * random.randint(2**63, dtype=np.uint64, size=1)
    mixed = (steps ^ (steps >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return np.add.reduceat(mixed ^ (mixed >> np.uint64(29)), firsts)[spans.numbers]


def without(dataset: Dataset, known: np.ndarray) -> Dataset | None:
    """Without one episode for each of the `known` digests, or None if it has none of those.

    Where equal episodes occur by chance, they count as known only if it has them all.
    """
    digests, known = digests_of(dataset), np.sort(known)
    order = np.argsort(digests, kind="stable")
    ordered = digests[order]
    copies = np.searchsorted(known, ordered, "right") - np.searchsorted(known, ordered)
    is_known = np.arange(len(order)) - np.searchsorted(ordered, ordered) < copies
    are_rare = len(np.unique(known)) > 0.99 * len(known)
    if not (is_known.any() if are_rare else is_known.sum() == len(known)):
        return None
    rest = copy.copy(dataset)
    rest._chosen = Spans(dataset).numbers[np.sort(order[~is_known])]
    return rest
