"""The one exception that means "the input is wrong, and this message says how"."""

import difflib
import importlib.util
import re
from collections.abc import Iterable


class InputError(ValueError):
    """Bad arguments, configuration or data. The command line prints it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_extra(extra: str, what: str, *modules: str) -> None:
    missing = " and ".join(x for x in modules if not importlib.util.find_spec(x))
    require(not missing, f"{what} needs {missing}: install tfa_ext with its {extra} extra.")


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns " Did you mean 'x'?" for the nearest known name, or "" if none is near."""
    folded = {each.casefold(): each for each in known}
    near = difflib.get_close_matches(name.casefold(), list(folded), n=1)
    return f" Did you mean '{folded[near[0]]}'?" if near else ""


def ambiguity_of(count: str) -> str | None:
    """A point before three digits separates thousands in much of the world."""
    if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", count.strip()):
        return f"{count!r} is ambiguous: write {count.replace('.', '')}, or leave out the decimals"
    return None
