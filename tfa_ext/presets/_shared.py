"""What several presets share."""

from typing import Any

from tfa_ext.networks import Network, QTableNetwork, Trunk


def passed_on(splitter: Any, seed: int | None, scalarizer: Any) -> dict[str, Any]:
    """Whatever is None is left out, so that a gin binding on `ModularAgent` can supply it."""
    given = {
        "observation_and_action_constraint_splitter": splitter,
        "seed": seed,
        "scalarizer": scalarizer,
    }
    return {name: value for name, value in given.items() if value is not None}


def as_q_table(network: Any) -> Network:
    """A `Trunk` gives features; any other model gives Q values."""
    if isinstance(network, Network):
        return network
    return QTableNetwork(network, trunk_gives_q=not isinstance(network, Trunk))
