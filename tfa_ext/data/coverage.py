"""Whether logs hold actions like those that a policy takes."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.data.decisions import LoggedRows
from tfa_ext.data.episodes import taken
from tfa_ext.data.regressors import Ensemble, Features
from tfa_ext.distributions import Packed

_RAREST, _STEPS, _BATCH = 0.02, 1500, 256


class Coverage:
    """A classifier tells logged actions from uniform ones, so its logit is log(logged / uniform).

    That is noise-contrastive estimation (Gutmann and Hyvärinen, 2010). An action is uncovered if
    the logs take it, in such a situation, under a fiftieth as often as a uniform draw would.
    """

    def __init__(self, rows: LoggedRows, features: Features, random: np.random.Generator) -> None:
        self._rows, self._features, self._random = rows, features, random
        self._network = Ensemble(1, features.size, 1, self._loss)
        self._network.fit(self._draw, _STEPS, random)

    def is_uncovered(self, rows: LoggedRows, actions: Packed) -> np.ndarray:
        """[rows], given an action for each."""
        logits = [
            self._logits(rows.situations(block), taken(actions, block)) for block in rows.blocks()
        ]
        return np.concatenate(logits) < math.log(_RAREST)

    def _logits(self, situation: Any, action: Packed) -> tf.Tensor:
        situation, action = tf.nest.map_structure(tf.convert_to_tensor, (situation, action))
        return self._network(self._features(situation, action)[tf.newaxis])[0, :, 0]

    def _loss(self, batch: Any) -> tf.Tensor:
        situation, logged, uniform = batch
        signed = -self._logits(situation, logged), self._logits(situation, uniform)
        return tf.reduce_mean(tf.nn.softplus(signed))

    def _draw(self, count: int) -> Any:
        rows, layout, random, outer = self._rows, self._rows.layout, self._random, (count, _BATCH)
        episode, time = rows.spans.draw(random, outer)
        chosen, uniform = rows.firsts[episode] + time, Packed()
        if layout.has_choices:
            choices = random.integers(layout.counts, size=(*outer, len(layout.counts)))
            uniform = uniform._replace(choices=choices.astype(np.int32))
        if layout.has_reals:
            logged = rows.actions.reals[chosen]
            reach = 3 * np.abs(logged).max((0, 1))
            low, high = np.maximum(layout.low, -reach), np.minimum(layout.high, reach)
            low, high = np.where(layout.is_bounded, [layout.low, layout.high], [low, high])
            uniform = uniform._replace(
                reals=np.asarray(random.uniform(low, high, logged.shape), np.float32)
            )
        return rows.situations(chosen), taken(rows.actions, chosen), uniform
