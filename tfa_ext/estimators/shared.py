"""A baseline that several rollouts of one instance share."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfa_ext import returns
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext.estimators.estimator import Estimator, Transitions


@configurable
class SharedBaseline(Estimator):
    """A_t = R - the mean R of the other rollouts in the group, with R an episode's plain return.

    A group is `copies` neighbouring rows of the batch, as `load_environment.copies` seeds them, and
    the others' episodes are those at the same t. It needs no critic. No gradient passes through A.
    Steps whose episode does not end in the window are not trained on, and R leaves out rewards from
    before the window. See Kwon et al. (2020), POMO, who count the rollout itself in the mean.
    """

    def __init__(self, copies: int = 8) -> None:
        require(copies >= 2, f"SharedBaseline.copies must be at least 2, not {copies}.")
        super().__init__(1.0, None, None, 1.0, False, 0.0, normalize_advantages=True)
        self._copies = copies

    def weights(self, transitions: Transitions) -> tf.Tensor:
        ends_later = tf.cumsum(tf.cast(transitions.is_end, tf.float32), 1, reverse=True) > 0
        return super().weights(transitions) * tf.cast(ends_later, tf.float32)

    def _targets(
        self, reward: Any, discount: Any, next_value: Any, baseline: Any, rows: Callable[..., Any]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        require(
            not (reward.shape[0] or 0) % self._copies,
            f"SharedBaseline needs a multiple of {self._copies} environments.",
        )
        later = returns.discounted_return(reward, discount, None, axis=1)
        goes_on = tf.concat([tf.zeros_like(discount[:, :1]), discount[:, :-1]], 1)
        earlier = returns.discounted_return(
            tf.reverse(reward, [1]), tf.reverse(goes_on, [1]), None, axis=1
        )
        whole = later + tf.reverse(earlier, [1]) - reward
        groups = tf.reshape(whole, tf.concat([[-1, self._copies], tf.shape(whole)[1:]], 0))
        others = (tf.reduce_sum(groups, 1, keepdims=True) - groups) / (self._copies - 1)
        return later, tf.reshape(groups - others, tf.shape(whole))
