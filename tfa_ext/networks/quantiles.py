"""A Q table that holds the distribution of each action's return, as quantiles."""

from typing import Any

import numpy as np

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.limits import require_within
from tfa_ext.networks.heads import Heads
from tfa_ext.networks.values import QTableNetwork

_MOST_QUANTILES = 1024  # The loss compares every pair.


class QuantileHeads(Heads):
    """Head i is the quantile at (i + 1/2) / count. All follow the action with the best mean."""

    def __init__(self, count: int) -> None:
        super().__init__(count, act_apart=False)
        self.levels = (np.arange(count, dtype=np.float32) + 0.5) / count


@configurable
class QuantileQNetwork(QTableNetwork):
    """Q as `quantiles` equally likely returns, whose mean any exploring policy acts on.

    Train it with `QuantileValue`, as the Q presets do. See Dabney et al. (2018), Distributional
    Reinforcement Learning with Quantile Regression. The other options are `QTableNetwork`'s; a
    trunk that gives Q gives [quantiles, actions].
    """

    gives = QTableNetwork.gives | {"quantiles"}

    def __init__(
        self,
        trunk: Any = None,
        quantiles: int = 32,
        dueling: bool = False,
        trunk_gives_q: bool | None = None,
    ) -> None:
        require_within("QuantileQNetwork.quantiles", quantiles, 1, _MOST_QUANTILES)
        super().__init__(trunk, dueling, trunk_gives_q)
        self._quantiles = quantiles

    def _choose_heads(self, rewards: Heads) -> Heads:
        require(rewards.count == 1, "Quantiles need a scalar reward: use a QTableNetwork.")
        return QuantileHeads(self._quantiles)
