"""Makes one value of those that several critics give."""

import functools
from collections.abc import Sequence
from typing import Literal

import tensorflow as tf

from tfa_ext import _seeds
from tfa_ext._errors import require
from tfa_ext.distributions import Packed
from tfa_ext.networks.outputs import Outputs

Reduction = Literal["min", "mean", "max"] | int


def require_critics(critics: Sequence[str], reduction: Reduction) -> None:
    require(critics, "At least one critic is needed.")
    require(
        isinstance(reduction, str) or 1 <= reduction <= len(critics),
        f"The lowest of {reduction} critics cannot be taken among {len(critics)}.",
    )


def reduced_q(
    outputs: Outputs, critics: Sequence[str], action: Packed | None, reduction: Reduction
) -> tf.Tensor:
    """Q(s, a), [B, T, H], for `action` or else the recorded one."""
    return reduced(outputs, [outputs.action_value(name, action) for name in critics], reduction)


def reduced(outputs: Outputs, values: list[tf.Tensor], reduction: Reduction) -> tf.Tensor:
    """Each is [B, T, ..., H]. With vector rewards, critics are compared by their utilities."""
    if reduction == "mean":
        return tf.add_n(values) / len(values)
    if not isinstance(reduction, str):
        drawn = _seeds.permutations(1, len(values), _seeds.fold(outputs.seed, -5))[0, :reduction]
        values = tf.unstack(tf.gather(tf.stack(values), drawn))

    def choose(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        lower = outputs.heads.lower(a, b, outputs.batch.steps.trade_off)
        return a + b - lower if reduction == "max" else lower

    return functools.reduce(choose, values)
