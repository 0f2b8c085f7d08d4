"""Calls the functions that users give for a run's parts."""

import inspect
from collections.abc import Callable
from typing import Any

from tfa_ext._core.errors import require


def make_part(given: Any, kind: type, name: str, *arguments: Any, **offered: Any) -> Any:
    """A factory gets the `arguments`, and those of the `offered` ones that it has a name for."""
    if callable(given) and not isinstance(given, kind):
        given = call(given, *arguments, **offered)
    require(isinstance(given, kind), f"Trainer.{name} must give a {kind.__name__}, not {given!r}.")
    return given


def call(factory: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    wanted = inspect.signature(factory).parameters.keys() - getattr(factory, "keywords", {}).keys()
    return factory(*arguments, **{name: x for name, x in offered.items() if name in wanted})
