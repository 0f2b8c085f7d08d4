"""--minimize, --maximize and --limit, as gin bindings."""

import argparse
import decimal
import re

from tfa_ext._core.errors import InputError, ambiguity_of, require

_SIDES = {
    "at_least": (">=", "=>", ">", "≥", "at least"),
    "at_most": ("<=", "=<", "<", "≤", "at most"),
}
_SIGNS = "|".join(sign for signs in _SIDES.values() for sign in signs)
_LIMIT = re.compile(rf"\s*(\S.*?)\s*({_SIGNS})\s*(\S.*?)\s*(%?)\s*", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)


def add_flags(parser: argparse.ArgumentParser) -> None:
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument(
        "--minimize", "--minimise", metavar="NAME", help="a reward, or an entry of info"
    )
    goal.add_argument("--maximize", "--maximise", metavar="NAME", help="default: reward")
    parser.add_argument(
        "--limit",
        action="append",
        default=[],
        metavar="LIMIT",
        help="such as 'cost <= 25', 'answered / calls >= 95%%' or 'P(stockout) <= 0.1'; may be "
        "repeated",
    )


def bindings_of(flags: argparse.Namespace) -> list[str]:
    if not flags.limit:
        require(not (flags.minimize or flags.maximize), "--minimize and --maximize need a --limit.")
        return []
    from tfa_ext._core.constraints import objectives_in

    given: dict[str, object] = {"minimize": flags.minimize, "maximize": flags.maximize}
    sides: dict[str, dict[str, float]] = {side: {} for side in _SIDES}
    for key, side, bound in map(_parsed, flags.limit):
        require(key not in sides[side], f"--limit bounds {key} twice from the same side.")
        sides[side][key] = bound
    given = {f"ConstrainedUtility.{name}": x for name, x in (given | sides).items() if x}
    if flags.env or not flags.data:
        names = [name for side in sides.values() for key in side for name in objectives_in(key)]
        names += filter(None, (flags.minimize, flags.maximize))
        given["load_environment.objectives"] = sorted(set(names))
    return [
        "ModularAgent.scalarizer = @ConstrainedUtility()",
        *(f"{name} = {value!r}" for name, value in given.items()),
    ]


def _parsed(text: str) -> tuple[str, str, float]:
    if not (found := _LIMIT.fullmatch(text)):
        raise InputError(f"Write --limit {text!r} in quotes, as a name, <= or >=, and a number.")
    key, sign, number, percent = found.groups()
    require(
        not re.search("[<>≤≥]", number),
        f"--limit {text!r} has two comparisons. For a range, give two limits. For the probability "
        "of an event, put it into `info` as 0 or 1, and write P(its name).",
    )
    require(not ambiguity_of(number), f"In --limit {text!r}, {ambiguity_of(number)}.")
    require(
        _NUMBER.fullmatch(number),
        f"In --limit {text!r}, write the number with a decimal point, and no unit or separator.",
    )
    side = next(side for side, signs in _SIDES.items() if sign.lower() in signs)
    return key, side, float(decimal.Decimal(number) / (100 if percent else 1))
