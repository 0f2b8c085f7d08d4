"""Why an update was refused. XLA drops assertions, so the reason leaves the graph as a number."""

from typing import Any

import tensorflow as tf

from tfa_ext._core import transitions
from tfa_ext._core.tensors import CHECK_MARK, Nest, check
from tfa_ext.agents.needs import Needs
from tfa_ext.distributions import ActionLayout, masks
from tfa_ext.networks import Preprocessing, encoding
from tfa_ext.networks.outputs import Batch

BAD_REWARD = "A reward or discount is NaN or infinite: fix the environment. No weight was changed."
BAD_OBSERVATION = "An observation is NaN or infinite: fix the environment. No weight was changed."
BAD_ACTION = "An action, or what was recorded with it, is NaN or infinite. No weight was changed."
MESSAGES = (
    BAD_REWARD,
    BAD_OBSERVATION,
    "An action mask allows nothing: let it allow one action, or end the episode.",
    "A schedule follows timesteps or episodes, but nothing has counted any: add `agent.counters` "
    "to the driver's observers, or use unit='updates'.",
    transitions.NO_FINAL_OBSERVATION,
    "An observation holds a category outside the bounds of its spec. No weight was changed.",
    "A recorded action is outside the bounds of its spec. No weight was changed.",
)


def find(
    experience: Any, batch: Batch, is_uncounted: Any, preprocessing: Preprocessing, needs: Needs
) -> tf.Tensor:
    """Returns 0, or 1 + the index of the first message that applies."""
    steps, reward, bootstrapping = batch.steps, batch.reward, needs.bootstrapping
    types, next_types = experience.step_type, experience.next_step_type[:, :-1]
    lacks_final = transitions.lacks_final_observation(types[:, :-1], next_types, types[:, 1:])
    is_step = ~experience.is_boundary()  # Stock observers pad with boundary rows of zeros.
    has_empty_mask = False
    if tf.is_tensor(steps.mask):
        is_empty = masks.rows_without_choice(steps.mask, 2)
        has_empty_mask = tf.reduce_any(is_empty & is_step)
    found = (
        _has_non_finite((reward, experience.discount)),
        _has_non_finite((experience.observation, steps.observation)),
        has_empty_mask,
        is_uncounted,
        tf.reduce_any(lacks_final & bootstrapping.applies(experience.discount[:, :-1])),
        _has_stray_category(steps.observation, preprocessing.output_spec, is_step),
        _has_stray_choice(steps.action.choices, preprocessing.layout, is_step),
    )
    fault = tf.constant(0)
    for number, applies in reversed(list(enumerate(found, 1))):
        fault = fault if applies is False else tf.where(applies, number, fault)
    return fault


def raise_if(fault: tf.Tensor) -> None:
    if tf.executing_eagerly():
        check(tf.equal(fault, 0), MESSAGES[int(fault) - 1])
    else:  # One assertion, since every op of a caller's graph adds to its step.
        marked = tf.constant(["", *(CHECK_MARK + message for message in MESSAGES)])
        tf.raw_ops.Assert(condition=tf.equal(fault, 0), data=[tf.gather(marked, fault)])


def _has_non_finite(nest: Nest) -> Any:
    floats = {id(x): x for x in tf.nest.flatten(nest) if x.dtype.is_floating}.values()
    flags = [tf.reduce_all(tf.math.is_finite(x)) for x in floats]
    return ~tf.reduce_all(flags) if flags else False


def _has_stray_category(observation: Nest, spec: Nest, is_step: tf.Tensor) -> Any:
    pairs = zip(tf.nest.flatten(observation), tf.nest.flatten(spec))
    flags = [
        _is_outside(tf.cast(leaf, tf.int64), s.minimum.astype(int), s.maximum.astype(int), is_step)
        for leaf, s in pairs
        if encoding.category_count(s)
    ]
    return tf.reduce_any(flags) if flags else False


def _has_stray_choice(choices: Any, layout: ActionLayout, is_step: tf.Tensor) -> Any:
    if not layout.has_choices:
        return False
    # The last row's action is not trained on, so a recording may hold anything there.
    return _is_outside(choices[:, :-1], 0, layout.counts - 1, is_step[:, :-1])


def _is_outside(values: tf.Tensor, low: Any, high: Any, is_step: tf.Tensor) -> tf.Tensor:
    is_outside = (values < low) | (values > high)
    return tf.reduce_any(tf.reduce_any(is_outside, list(range(2, values.shape.rank))) & is_step)
