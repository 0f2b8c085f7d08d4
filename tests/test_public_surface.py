"""A program written against a release keeps working.

`data/released/` has the surface of each release, named after its commit. Those files never change.
"""

import functools
import inspect

import gin
import pytest

import tfa_ext
from tests import surface
from tests.helpers import ROOT

RELEASED = sorted(
    {
        line
        for path in (ROOT / "tests/data/released").glob("*.txt")
        for line in path.read_text().splitlines()
    }
)
present = functools.cache(surface.surface)


def parameters_of(written):
    """Reads a signature. A default that is made at each call becomes `...`."""
    scope = {}
    exec(f"def _{written.replace('<factory>', '...')}: pass", scope)
    return list(inspect.signature(scope["_"]).parameters.values())


def breaks(released, function):
    """How calls that fitted the signature `released` now fail, or mean something else."""
    then, now = parameters_of(released), inspect.signature(function)
    in_order = [p.name for p in then if p.kind is p.POSITIONAL_OR_KEYWORD]
    required = [p.name for p in then if p.default is p.empty]
    calls = [(in_order, []), ([], [p.name for p in then]), ([], required)]
    for positional, named in calls:
        named = {*named, *required} - set(positional)
        try:
            bound = now.bind(*positional, **{name: name for name in named})
        except TypeError as error:
            yield str(error)
        else:
            yield from (f"{x} now goes to {to}" for to, x in bound.arguments.items() if to != x)
    for old in then:
        new = now.parameters.get(old.name, old)
        if old.default not in (old.empty, ...) and new.default != old.default:
            yield f"{old.name} has another default"


def test_every_released_call_still_binds():
    calls = [line.partition("(") for line in RELEASED if "(" in line]
    assert len(calls) >= 131
    for name, _, rest in calls:
        function = functools.reduce(getattr, name.split("."), tfa_ext)
        found = set(breaks(f"({rest}", function))
        assert found <= {f"{x} has another default" for x in ("baseline_first", "discount")}, name


@pytest.mark.parametrize(
    ("now", "is_kept"),
    [
        (lambda a, b=1, c=2, *, d=3, e=4: 0, True),
        (lambda a, *, d=3: 0, False),
        (lambda a, c=2, b=1, *, d=3: 0, False),
        (lambda a, renamed=1, *, d=3: 0, False),
        (lambda a, b=1, *, d=3, e: 0, False),
        (lambda a, *, b=1, d=3: 0, False),
        (lambda a, b=2, *, d=3: 0, False),
    ],
)
def test_the_check_tells_an_addition_from_a_break(now, is_kept):
    assert (not list(breaks("(a, b=1, *, d=3)", now))) == is_kept


def test_every_released_attribute_gin_name_and_file_is_still_there():
    names = {line for line in RELEASED if "(" not in line and not line.startswith("tfa-ext")}
    assert {"objectives.Objective.needs", "@ppo", "ppo.gin"} <= names <= set(present())
    for name in (name[1:] for name in names if name.startswith("@")):
        assert gin.get_configurable(name) is gin.get_configurable(f"tfa_ext.{name}")


def test_every_released_flag_is_still_there():
    now = {line.split()[1]: set(line.split()) for line in present() if line.startswith("tfa-ext")}
    for words in (line.split() for line in RELEASED if line.startswith("tfa-ext")):
        assert set(words) <= now[words[1]]


def test_nothing_becomes_public_by_accident():
    assert present() == surface.PINNED.read_text().splitlines()
