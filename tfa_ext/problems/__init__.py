"""Decision problems in their own units, whose best policies are known. This needs no TensorFlow.

Importing it registers them with Gymnasium, so one is named as `tfa_ext.problems:Stock-v0`.
"""

import gymnasium

from tfa_ext.problems.discrete import Machine, Queue, Spares, Stock
from tfa_ext.problems.limited import Microgrid, Pharmacy, Servers
from tfa_ext.problems.quantities import Battery, Fishery, Heating, Seats

__all__ = [
    "Battery",
    "Fishery",
    "Heating",
    "Machine",
    "Microgrid",
    "Pharmacy",
    "Queue",
    "Seats",
    "Servers",
    "Spares",
    "Stock",
]

for _name in __all__:
    gymnasium.register(
        f"{_name}-v0", f"{__name__}:{_name}", max_episode_steps=globals()[_name].horizon
    )
