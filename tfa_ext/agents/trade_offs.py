"""Preferences and accrued rewards in windows of experience."""

from typing import Any

import tensorflow as tf

from tfa_ext import returns
from tfa_ext._core import seeding
from tfa_ext._core.constants import FIRST
from tfa_ext._core.tensors import dimensions, where_rows
from tfa_ext.estimators.estimator import Transitions
from tfa_ext.policies.base import ACCRUED, PREFERENCE
from tfa_ext.scalarizers import Scalarizer, TradeOff


def completed(
    info: dict[str, Any], scalarizer: Scalarizer, step_type: Any, reward: Any, seed: Any
) -> dict[str, Any]:
    """Recordings that lack them get a preference for each window, and sums from row 0."""
    info = dict(info)
    if scalarizer.draws and PREFERENCE not in info:
        info[PREFERENCE] = _one_per_window(scalarizer, reward, seed)
    if not scalarizer.is_linear and ACCRUED not in info:
        goes_on = tf.cast(tf.not_equal(step_type, FIRST), tf.float32)[..., tf.newaxis]
        arrived = tf.pad(reward[:, :-1], [[0, 0], [1, 0], [0, 0]]) * goes_on
        info[ACCRUED] = returns.discounted_return(arrived[:, ::-1], goes_on[:, ::-1], None, 1)[
            :, ::-1
        ]
    return info


def relabelled(scalarizer: Scalarizer, experience: Any, seed: tf.Tensor) -> Any:
    """Gives windows fresh preferences: a step teaches about all, not only the one it had."""
    recorded = experience.policy_info[PREFERENCE]
    is_chosen = (
        seeding.uniform(dimensions(recorded)[:1], seeding.fold(seed, 0)) < scalarizer.relabel
    )
    preference = where_rows(is_chosen, _one_per_window(scalarizer, recorded, seed), recorded)
    return experience._replace(policy_info={**experience.policy_info, PREFERENCE: preference})


def observe_returns(scalarizer: Scalarizer, trade_off: TradeOff, transitions: Transitions) -> None:
    if tf.is_tensor(trade_off.accrued):
        whole = tf.reshape(
            trade_off.accrued[:, :-1] + transitions.reward, [-1, len(scalarizer.names)]
        )
        scalarizer.observe(whole, tf.reshape(transitions.is_end & transitions.is_valid, [-1]))


def _one_per_window(scalarizer: Scalarizer, like: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return scalarizer.draw([dimensions(like)[0], 1], seed) * tf.ones_like(like)
