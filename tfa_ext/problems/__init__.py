"""Decision problems in their own units, most with known best policies. This needs no TensorFlow.

Importing it registers them with Gymnasium, so one is named as `tfa_ext.problems:Stock-v0`.
"""

import gymnasium

from tfa_ext.problems.discrete import Machine, Queue, Spares, Stock
from tfa_ext.problems.limited import Microgrid, Pharmacy, Servers
from tfa_ext.problems.quantities import Battery, Fishery, Heating, Seats
from tfa_ext.problems.sets import JobShop, Knapsack, Sequencing, Tour

__all__ = [
    "Battery",
    "Fishery",
    "Heating",
    "JobShop",
    "Knapsack",
    "Machine",
    "Microgrid",
    "Pharmacy",
    "Queue",
    "Seats",
    "Sequencing",
    "Servers",
    "Spares",
    "Stock",
    "Tour",
]

for _name in __all__:
    gymnasium.register(
        f"{_name}-v0", f"{__name__}:{_name}", max_episode_steps=globals()[_name].horizon
    )
