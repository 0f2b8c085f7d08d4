"""Why an update was refused. XLA drops assertions, so the reason leaves the graph as a number."""

from typing import Any

import tensorflow as tf

from tfa_ext._tensors import Nest, check
from tfa_ext.distributions import masks
from tfa_ext.networks.steps import Steps

BAD_REWARD = "A reward or discount is NaN or infinite: fix the environment. No weight was changed."
BAD_OBSERVATION = "An observation is NaN or infinite: fix the environment. No weight was changed."
BAD_ACTION = "An action, or what was recorded with it, is NaN or infinite. No weight was changed."
MESSAGES = (
    BAD_REWARD,
    BAD_OBSERVATION,
    "An action mask allows nothing: let it allow one action, or end the episode.",
    "A schedule follows timesteps or episodes, but nothing has counted any: add `agent.counters` "
    "to the driver's observers, or use unit='updates'.",
)


def find(experience: Any, reward: tf.Tensor, steps: Steps, is_uncounted: Any) -> tf.Tensor:
    """Returns 0, or 1 + the index of the first message that applies."""
    has_empty_mask = False
    if tf.is_tensor(steps.mask):
        is_empty = masks.rows_without_choice(steps.mask, 2)
        has_empty_mask = tf.reduce_any(is_empty & ~experience.is_boundary())
    found = (
        _has_non_finite((reward, experience.discount)),
        _has_non_finite((experience.observation, steps.observation)),
        has_empty_mask,
        is_uncounted,
    )
    fault = tf.constant(0)
    for number, applies in reversed(list(enumerate(found, 1))):
        fault = fault if applies is False else tf.where(applies, number, fault)
    return fault


def raise_if(fault: tf.Tensor) -> None:
    for number, message in enumerate(MESSAGES, 1):
        check(tf.not_equal(fault, number), message)


def _has_non_finite(nest: Nest) -> Any:
    floats = {id(x): x for x in tf.nest.flatten(nest) if x.dtype.is_floating}.values()
    flags = [tf.reduce_all(tf.math.is_finite(x)) for x in floats]
    return ~tf.reduce_all(flags) if flags else False
