"""The flags that say what a table's columns are."""

import argparse
from typing import Any

from tfa_ext._core.errors import require

_ROLES = {
    "action": "the decision",
    "reward": "the outcome to maximise",
    "episode": "an id, if rows with the same one follow from each other",
    "time": "the date or number that orders an episode's rows",
    "terminated": "true in the row where an episode truly ends; default: each one's last",
    "probability": "of the action that was taken; default: 'ACTION probability'",
}


def add_role_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the columns of a table")
    group.add_argument(
        "--observation",
        action="append",
        metavar="COLUMN",
        help="what is known before the decision; may be repeated",
    )
    for role, meaning in _ROLES.items():
        group.add_argument(f"--{role}", action="append", metavar="COLUMN", help=meaning)
    add_reading_flags(group)


def add_reading_flags(parser: Any) -> None:
    parser.add_argument("--sheet", metavar="NAME", help="default: the one that has the columns")
    parser.add_argument(
        "--read",
        action="append",
        metavar="COLUMN=AS",
        help="number, category, date, decimal-point, decimal-comma, day-first or month-first",
    )


def given_in(flags: argparse.Namespace) -> dict[str, Any]:
    """As `Trainer.columns` takes them."""
    given = {name: x for name in ("observation", "sheet") if (x := getattr(flags, name, None))}
    for role in _ROLES:
        if names := getattr(flags, role, None):
            require(not names[1:], f"--{role} names one column, not {names}.")
            given[role] = names[0]
    for text in flags.read or ():
        name, _, kind = text.rpartition("=")
        require(name, f"Write --read {text!r} as a column's name, = and how to read it.")
        given.setdefault("read", {})[name.strip()] = kind
    return given
