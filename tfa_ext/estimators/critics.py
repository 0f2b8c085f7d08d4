"""Makes one value of those that several critics give."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import tensorflow as tf

from tfa_ext._core import seeding
from tfa_ext._core.errors import require
from tfa_ext.distributions import Categorical, Packed
from tfa_ext.networks.outputs import Outputs, require_network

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


def expected_q(
    outputs: Outputs, critics: Sequence[str], choices: Categorical, reduction: Reduction
) -> tf.Tensor:
    """The mean of the critics' Q tables under a discrete policy, [B, T, H].

    The critics are constants, and are reduced for each value of each component. A forbidden action
    has probability 0, so its Q plays no part.
    """
    tables = [tf.transpose(outputs.table(name), [0, 1, 3, 4, 2]) for name in critics]
    q = tf.stop_gradient(reduced(outputs, tables, reduction))
    return tf.reduce_mean(tf.reduce_sum(tf.nn.softmax(choices.logits)[..., tf.newaxis] * q, -2), -2)


def require_one_kind(networks: Mapping[str, Any], critics: Sequence[str], user: object) -> None:
    """Refuses mixed actions, and for discrete ones any critic that is no Q table."""
    if networks["policy"].layout.has_choices:
        networks["policy"].layout.require_discrete("With any discrete action, SAC", "use ppo")
        for name in critics:
            require_network(networks, name, "table", user)


def reduced(outputs: Outputs, values: list[tf.Tensor], reduction: Reduction) -> tf.Tensor:
    """Each is [B, T, ..., H]. With vector rewards, critics are compared by their utilities."""
    if reduction == "mean":
        return tf.add_n(values) / len(values)
    if not isinstance(reduction, str):
        drawn = seeding.permutations(1, len(values), seeding.fold(outputs.seed, -5))[0, :reduction]
        values = tf.unstack(tf.gather(tf.stack(values), drawn))

    def choose(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        lower = outputs.heads.lower(a, b, outputs.batch.steps.trade_off)
        return a + b - lower if reduction == "max" else lower

    return functools.reduce(choose, values)
