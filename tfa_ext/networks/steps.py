"""What networks read, and how a recurrent one walks through it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfa_ext._core.tensors import Nest, dimensions, reshape_outer, swap_outer, zero_rows
from tfa_ext.distributions import Packed
from tfa_ext.scalarizers import TradeOff


class Steps(NamedTuple):
    """Network input, with outer shape [B] when acting and [B, T] when training."""

    observation: Nest
    mask: Any  # bool [..., C, n], or ()
    is_first: tf.Tensor
    action: Packed = Packed()  # the action taken; known only when training
    trade_off: TradeOff = TradeOff()  # for vector rewards


class Mode(NamedTuple):
    """How networks are evaluated."""

    training: bool = False  # For Keras layers, such as batch normalisation.
    dropout: bool = False
    burn_in: int = 0  # No gradient reaches this many leading steps.
    update_seed: Any = None  # For draws that must be the same throughout an update.
    losses: Any = None  # If it is a dict, a Keras model puts its own losses there, by layer.
    noise_seed: Any = None  # For Keras' noise layers, which draw only in training.


def unroll(
    step: Callable[[Nest, Nest], tuple[Nest, Nest]],
    inputs: Nest,
    is_first: tf.Tensor,
    state: Nest,
    burn_in: int = 0,
) -> tuple[Nest, Nest]:
    """Runs `step(input, state) -> (output, state)` along time, zeroing the state at episode starts.

    Args:
      step: works on a batch, [B, ...].
      inputs: [B * T, ...], row by row.
      is_first: [B, T], or [B] for a single step.
      state: [B, ...], before the first step.
      burn_in: how many leading steps only warm the state up.

    Returns:
      The outputs, [B * T, ...], and the state after each step, with the outer shape of `is_first`.
    """
    if is_first.shape.rank == 1:
        return step(inputs, zero_rows(is_first, state))
    series = swap_outer((reshape_outer(inputs, 1, dimensions(is_first)), is_first))

    def advance(carried: Nest, now: Nest) -> Nest:
        return step(now[0], zero_rows(now[1], carried[1]))

    def scan(part: slice, carried: Nest) -> Nest:
        return tf.scan(advance, tf.nest.map_structure(lambda x: x[part], series), carried)

    # tf.scan needs an output of the right shape to start from.
    sample, _ = step(tf.nest.map_structure(lambda x: x[0], series[0]), state)
    start = (tf.nest.map_structure(tf.zeros_like, sample), state)
    if burn_in:
        warm = tf.nest.map_structure(tf.stop_gradient, scan(slice(burn_in), start))
        rest = scan(slice(burn_in, None), tf.nest.map_structure(lambda x: x[-1], warm))
        result = tf.nest.map_structure(lambda a, b: tf.concat([a, b], 0), warm, rest)
    else:
        result = scan(slice(None), start)
    outputs, states = swap_outer(result)
    return reshape_outer(outputs, 2, [-1]), states
