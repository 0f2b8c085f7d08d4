"""Builds a run's parts from whatever a user gives for them: an id, a factory or an instance."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from tfa_ext import _editions
from tfa_ext._errors import require
from tfa_ext.environments import load
from tfa_ext.environments.adapters import as_batched


class EnvironmentSource:
    """None stands for `load` as gin has it."""

    def __init__(self, given: Any, edition: int) -> None:
        self._edition = edition
        if given is None or isinstance(given, str):
            given = load if given is None else functools.partial(load, given)
        self._given, self.is_factory = given, callable(given)

    def make(self, seed: int) -> Any:
        with _editions.building(self._edition):
            made = _call(self._given, seed=seed) if self.is_factory else self._given
            return as_batched(made, seed)

    @contextlib.contextmanager
    def opened(self, seed: int) -> Iterator[Any]:
        """Closes what it made, and never what the user did."""
        environment = self.make(seed)
        try:
            yield environment
        finally:
            if self.is_factory:
                environment.close()


def make_part(given: Any, kind: type, name: str, *arguments: Any, **offered: Any) -> Any:
    """A factory gets the `arguments`, and those of the `offered` ones that it has a name for."""
    if callable(given) and not isinstance(given, kind):
        given = _call(given, *arguments, **offered)
    require(isinstance(given, kind), f"Trainer.{name} must give a {kind.__name__}, not {given!r}.")
    return given


def _call(factory: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    wanted = inspect.signature(factory).parameters.keys() - getattr(factory, "keywords", {}).keys()
    return factory(*arguments, **{name: x for name, x in offered.items() if name in wanted})
