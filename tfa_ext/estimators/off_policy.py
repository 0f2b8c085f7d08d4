"""Estimators that correct for data which another policy collected."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext import returns, schedules
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext.estimators.bootstraps import GreedyBootstrap, ValueBootstrap
from tfa_ext.estimators.estimator import Estimator, PerReward
from tfa_ext.networks.outputs import Outputs
from tfa_ext.schedules import Parameter


@configurable
class VTrace(Estimator):
    """`returns.vtrace` on V of "baseline", with rho from the recorded log-probabilities.

    Its advantages already carry the importance weight, so pair it with the plain `PolicyGradient`.
    See Espeholt et al. (2018).
    """

    accepts_stale_data = True

    def __init__(
        self,
        discount: PerReward = 0.99,
        lambda_: Parameter = 1.0,
        clip_rho: float = 1.0,
        clip_pg_rho: float = 1.0,
        normalize_advantages: bool = False,
        scale_rewards: bool | Sequence[bool] = False,
    ) -> None:
        options: dict[str, Any] = {
            "normalize_advantages": normalize_advantages,
            "scale_rewards": scale_rewards,
        }
        super().__init__(discount, None, ValueBootstrap(), lambda_, True, **options)
        require(
            min(clip_rho, clip_pg_rho) > 0, "VTrace's clip_rho and clip_pg_rho must be positive."
        )
        self._clips = clip_rho, clip_pg_rho

    def _targets(
        self,
        reward: Any,
        discount: Any,
        next_value: Any,
        baseline: Any,
        rows: Callable[..., Outputs],
    ) -> tuple[tf.Tensor, tf.Tensor]:
        outputs = rows(0, -1)
        recorded = outputs.batch.log_probability
        require(
            tf.is_tensor(recorded), "VTrace needs the policy_info of the agent's collect_policy."
        )
        rho = tf.exp(tf.minimum(outputs.log_prob() - recorded, 20.0))[..., tf.newaxis]
        rates = rho * tf.ones_like(reward), schedules.value(self._lambda), *self._clips
        return returns.vtrace(reward, baseline, next_value[:, -1], discount, *rates, axis=1)


@configurable
class Retrace(Estimator):
    """`returns.retrace` towards the greedy policy, with the Double DQN's Q of "baseline".

    For a greedy target min(1, rho) is 1 after a greedy action and 0 after any other, whoever
    acted. So the return follows the data for up to `horizon` rewards, and ends where it explored.
    See Munos et al. (2016).
    """

    def __init__(
        self,
        discount: PerReward = 0.99,
        horizon: int = 5,
        lambda_: Parameter = 1.0,
        trained_steps: int = 1,
        burn_in: int = 0,
        scale_rewards: bool = False,
        return_size: float = 3.0,
        scale_tolerance: float = 1.0,
    ) -> None:
        window: dict[str, Any] = {"trained_steps": trained_steps, "burn_in": burn_in}
        window |= {"scale_rewards": scale_rewards, "return_size": return_size}
        window["scale_tolerance"] = scale_tolerance
        super().__init__(discount, horizon, GreedyBootstrap(), lambda_, **window)

    def build(self, networks: Mapping[str, Any], names: Sequence[str]) -> None:
        networks["policy"].layout.require_discrete("Retrace", "use an Estimator")
        super().build(networks, names)

    def _targets(
        self,
        reward: Any,
        discount: Any,
        next_value: Any,
        baseline: Any,
        rows: Callable[..., Outputs],
    ) -> tuple[tf.Tensor, tf.Tensor]:
        # The first step's rho is never read, so the bootstrap's own evaluation serves, rolled on.
        outputs = rows(1, None)
        taken, best = outputs.batch.steps.action.choices, outputs.greedy_action().choices
        taken = taken if best.shape.rank == 3 else taken[:, :, tf.newaxis]
        is_greedy = tf.reshape(tf.reduce_all(taken == best, -1), [-1, *best.shape[1:-1], 1][:3])
        next_rho = tf.cast(is_greedy, tf.float32) * tf.ones_like(reward)
        rho, value = tf.roll(next_rho, 1, 1), tf.roll(next_value, 1, 1)
        # Where rho is not 0 the action was the greedy one, and so its Q is the state's value.
        rates = discount, rho, schedules.value(self._lambda)
        targets = returns.retrace(reward, value, value, next_value[:, -1], *rates, axis=1)
        return targets, targets
