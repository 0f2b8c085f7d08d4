"""What every preset passes on to `ModularAgent`."""

from typing import Any


def passed_on(splitter: Any, seed: int | None, scalarizer: Any) -> dict[str, Any]:
    """Whatever is None is left out, so that a gin binding on `ModularAgent` can supply it."""
    given = {
        "observation_and_action_constraint_splitter": splitter,
        "seed": seed,
        "scalarizer": scalarizer,
    }
    return {name: value for name, value in given.items() if value is not None}
