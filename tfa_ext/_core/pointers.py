"""Which discrete action chooses among which set's entities, as far as their names tell."""

from collections.abc import Sequence


def by_name(actions: Sequence[str], sets: Sequence[str]) -> dict[str, str]:
    """A lone action points at a lone set, and otherwise "job" at "job" or "jobs"."""
    if len(actions) == len(sets) == 1:
        return {actions[0]: sets[0]}
    return {action: name for action in actions for name in sets if _is_plural(action, name)}


def _is_plural(action: str, name: str) -> bool:
    action, name = (x.rpartition("/")[2].lower() for x in (action, name))
    return bool(action) and name in (action, f"{action}s", f"{action}es", f"{action[:-1]}ies")
