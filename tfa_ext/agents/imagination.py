"""Windows of experience that a world model dreams up."""

from typing import Any

import tensorflow as tf

from tfa_ext._core import seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.constants import LAST, MID
from tfa_ext._core.errors import require
from tfa_ext._core.limits import MOST_IMAGINED_STEPS, require_within
from tfa_ext._core.tensors import dimensions, reshape_outer, swap_outer
from tfa_ext.networks import WorldModel
from tfa_ext.networks.dynamics import LATENT
from tfa_ext.networks.outputs import Batch, Outputs


@configurable
class Imagination:
    """The `data` of a stage: the actor plays on inside the `WorldModel` "policy", from real steps.

    The windows, [N, horizon + 1], are for the networks that are attached to the model. Actions obey
    the real mask at first, and then the predicted one. No gradient passes (Hafner et al., 2023).

    A step's discount is the predicted probability that the episode continues. The window is also
    cut there with the opposite probability, as by a time limit, so later steps count as often as
    they occur.

    Args:
      horizon: how many steps to imagine.
      stride: start from one in this many rows of the real windows.
    """

    def __init__(self, horizon: int = 15, stride: int = 1) -> None:
        require_within("Imagination.horizon", horizon, 1, MOST_IMAGINED_STEPS)
        require(stride >= 1, f"Imagination.stride must be at least 1, not {stride}.")
        self._horizon, self._stride = horizon, stride

    def __call__(self, outputs: Outputs) -> Batch:
        model, real = outputs.network("policy"), outputs.batch
        require(isinstance(model, WorldModel), "Imagination needs a WorldModel as `network`.")
        # Row 0 comes last, as it knows least: the model has seen nothing before it.
        start = outputs.extra(LATENT, "policy"), real.steps.mask, real.steps.trade_off
        *start, is_alive = tf.nest.map_structure(
            lambda x: reshape_outer(x[:, :: -self._stride], 2, [-1]),
            (*start, tf.not_equal(real.step_type, LAST)),
        )

        def advance(time: Any, latent: Any, mask: Any, trade_off: Any, is_alive: Any) -> Any:
            seeds = [seeding.fold(seeding.fold(outputs.seed, time), i) for i in range(3)]
            distribution = model.policy_at(latent, mask, trade_off)
            sample = distribution.sample(seeds[0])
            action = model.layout.pack(model.layout.unpack(distribution.to_action(sample)))
            step = model.imagine(latent, action, seeds[1])
            goes_on = is_alive & (seeding.uniform(dimensions(is_alive), seeds[2]) < step.discount)
            row = Batch(
                model.reading(latent, mask, trade_off)._replace(action=action),
                {},
                step.reward,
                step.discount,
                tf.where(is_alive, MID, LAST),
                tf.where(goes_on, MID, LAST),
                sample=sample.reals,
            )
            if tf.is_tensor(trade_off.accrued):
                trade_off = trade_off._replace(accrued=trade_off.accrued + step.reward)
            return row, (step.latent, step.mask if tf.is_tensor(mask) else (), trade_off, goes_on)

        blank = tf.nest.map_structure(tf.zeros_like, advance(0, *start, is_alive)[0])
        rows, _ = tf.scan(
            lambda carried, time: advance(time, *carried[1]),
            tf.range(self._horizon + 1),
            (blank, (*start, is_alive)),
        )
        return swap_outer(rows)
