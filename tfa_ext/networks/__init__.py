"""Networks are a trunk and a head. They take no specs: the agent or policy builds them."""

import tfa_ext._libraries  # noqa: F401

from tfa_ext.networks.base import Network as Network
from tfa_ext.networks.ensemble import EnsembleQNetwork
from tfa_ext.networks.policy import PolicyNetwork
from tfa_ext.networks.preprocessing import Preprocessing, signed_log
from tfa_ext.networks.trunks import Trunk
from tfa_ext.networks.values import (
    ActionValueNetwork,
    QTableNetwork,
    StateValueNetwork,
    Temperature,
)

__all__ = [
    "ActionValueNetwork",
    "EnsembleQNetwork",
    "PolicyNetwork",
    "Preprocessing",
    "QTableNetwork",
    "StateValueNetwork",
    "Temperature",
    "Trunk",
    "signed_log",
]
