"""Which columns of a table hold what."""

import collections
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from tfa_ext._core.constants import MASK_KEY
from tfa_ext._core.errors import InputError, require, suggestion

SINGLE = ("episode", "step", "terminated", "truncated", "probability")
WIDE = ("observation", "next_observation", "action", "reward", "mask", "next_mask")
Names = Mapping[str, str | Sequence[str]]


def choose(
    header: Sequence[str], given: Names, specs: Mapping[str, Any], known: Sequence[str]
) -> dict[str, list[int]]:
    """The indices of each role's columns, in the order in which they fill its value.

    Args:
      given: the user's names for some roles: a name, a list, or a prefix that ends in `*`.
      specs: by role. Columns that are named after a dict's keys fill those entries.
      known: the columns that a run was trained on. Named ones keep that order.
    """
    names = [folded(name) for name in header]
    for role in given:
        require(
            role in SINGLE + WIDE,
            f"load_data.columns has no '{role}'.{suggestion(role, SINGLE + WIDE)}",
        )
    chosen = {role: _matches(names, wanted, role) for role, wanted in given.items()}
    free = [name for name in names if not any(name in each for each in chosen.values())]
    for role in (role for role in SINGLE + WIDE if role not in given):
        family = _family(free, f"{role}_") if role in WIDE else []
        # `action_name` is no part of an action, unless the spec says so.
        is_loose = role == "action" and not isinstance(specs.get(role), Mapping)
        family = [x for x in family if not is_loose or x.removeprefix("action_").isdecimal()]
        chosen[role] = [role] if role in free else family
    for role in WIDE:
        if isinstance(given.get(role, ""), str) and not role.startswith("next_"):
            chosen[role] = _ordered(chosen[role], role, specs.get(role), known)
            if isinstance(given.get(f"next_{role}", ""), str) and chosen.get(f"next_{role}"):
                chosen[f"next_{role}"] = _following(chosen[f"next_{role}"], chosen[role], role)
    _require_enough(chosen, given, names)
    counts = collections.Counter(names)
    for name in (name for each in chosen.values() for name in each if counts[name] > 1):
        raise InputError(f"There are two columns called '{name}'.")
    index = {name: i for i, name in enumerate(names)}
    return {role: [index[name] for name in each] for role, each in chosen.items() if each}


def folded(name: str) -> str:
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def suffixes(names: Sequence[str]) -> list[str]:
    """What is left of each name after the words that all begin with."""
    words = [name.split("_") for name in names]
    shared = 0
    while all(len(each) > shared + 1 and each[shared] == words[0][shared] for each in words):
        shared += 1
    return ["_".join(each[shared:]) for each in words]


def _matches(names: Sequence[str], wanted: str | Sequence[str], role: str) -> list[str]:
    found = []
    for each in map(folded, [wanted] if isinstance(wanted, str) else map(str, wanted)):
        matches = _family(names, each[:-1]) if each.endswith("*") else [each] * (each in names)
        require(matches, f"There is no column '{each}' for the {role}.{suggestion(each, names)}")
        found += matches
    require(role in WIDE or len(found) <= 1, f"The {role} is one column, not {found}.")
    return found


def _family(names: Sequence[str], prefix: str) -> list[str]:
    """Numbered columns go by their numbers, and others stay in the table's order."""
    family = [name for name in names if name.startswith(prefix)]
    if not all(name.removeprefix(prefix).isdecimal() for name in family):
        return family
    numbers = sorted({int(name.removeprefix(prefix)) for name in family})
    for missing in (n - 1 for i, n in enumerate(numbers) if n > (numbers[i - 1] if i else 0) + 1):
        raise InputError(f"There is a column '{prefix}{missing + 1}' but no '{prefix}{missing}'.")
    return sorted(family, key=lambda name: int(name.removeprefix(prefix)))


def _ordered(names: list[str], role: str, spec: Any, known: Sequence[str]) -> list[str]:
    if len(names) < 2 or all(x.isdecimal() for x in suffixes(names)):
        return names
    if known:
        for name in (name for name in names if name not in known):
            raise InputError(f"The run was not trained on a column '{name}'.")
        return sorted(names, key=known.index)
    keys = [key for key in sorted(spec) if key != MASK_KEY] if isinstance(spec, Mapping) else []
    places = {}
    for name in names if keys[1:] else ():
        found = [re.search(rf"_{re.escape(folded(key))}(?:_(\d+))?$", name) for key in keys]
        fits = [(x.start(), i, int(x[1] or 0)) for i, x in enumerate(found) if x]
        require(fits, f"The column '{name}' is named after none of the {role}'s keys, {keys}.")
        places[name] = min(fits)[1:]
    return sorted(places, key=places.__getitem__) or names


def _following(names: list[str], present: list[str], role: str) -> list[str]:
    """The next step's columns, in the order of the present one's."""
    by_suffix = dict(zip(suffixes(names), names))
    require(
        len(names) == len(present)
        and (len(names) == 1 or set(by_suffix) == set(suffixes(present))),
        f"The columns of the next {role}, {names[:4]}, do not match its own, {present[:4]}.",
    )
    return [by_suffix[suffix] for suffix in suffixes(present)] if names[1:] else names


def _require_enough(chosen: Mapping[str, list[str]], given: Names, names: Sequence[str]) -> None:
    needed = ["action", "reward", *["terminated"] * bool(chosen["episode"])]
    for role in ["observation"] * ("observation" not in given) + needed:
        default = "observation_0" if role == "observation" else role
        require(
            chosen[role],
            f"There is no column '{default}' among {list(names)[:12]}: name yours with "
            f"--observation, --action and --reward, or bind load_data.columns = {{'{role}': 'its "
            "name'}.",
        )
