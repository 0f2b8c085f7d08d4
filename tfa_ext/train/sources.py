"""Builds a run's parts from whatever a user gives for them: an id, a factory or an instance."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import gin

from tfa_ext import _editions, _seeds
from tfa_ext._errors import require
from tfa_ext._limits import MOST_COPIES, require_within
from tfa_ext.environments import load
from tfa_ext.environments.adapters import as_batched, batch_of, is_single


class EnvironmentSource:
    """None stands for `load` as gin has it.

    A function that makes a single task is called for each of `load_environment.batch_size`.

    Attributes:
      is_batched_here: whether that has happened.
    """

    def __init__(self, given: Any, edition: int) -> None:
        if given is None or isinstance(given, str):
            given = load if given is None else functools.partial(load, given)
        self._given, self.is_factory = given, callable(given)
        self._edition, self.is_batched_here = edition, False

    def make(self, seed: int) -> Any:
        with _editions.building(self._edition):
            if not self.is_factory:
                return as_batched(self._given, seed)
            tasks = [_call(self._given, seed=seed)]
            size = gin.get_bindings(load, resolve_references=False).get("batch_size", 1)
            for i in range(1, self._batch_size(size) if is_single(tasks[0]) else 1):
                tasks.append(_call(self._given, seed=_seeds.derive(seed, f"task {i}")))
                if tasks[-1] is tasks[0]:  # It has only the one.
                    return as_batched(tasks[0], seed)
            self.is_batched_here = len(tasks) > 1
            return batch_of(tasks, seed) if tasks[1:] else as_batched(tasks[0], seed)

    @contextlib.contextmanager
    def opened(self, seed: int) -> Iterator[Any]:
        """Closes what it made, and never what the user did."""
        environment = self.make(seed)
        try:
            yield environment
        finally:
            if self.is_factory:
                environment.close()

    def _batch_size(self, bound: Any) -> int:
        size = copy.deepcopy(bound) if self._edition > 1 else 1  # The copy resolves a macro.
        is_whole = isinstance(size, int | float) and size % 1 == 0
        require(is_whole, f"load_environment.batch_size must be a whole number, not {size!r}.")
        require_within("load_environment.batch_size", int(size), 1, MOST_COPIES)
        return int(size)


class SharedSource:
    """Lends the training environment to evaluation, for as long as the run has it."""

    def __init__(self, environment: Any, source: EnvironmentSource) -> None:
        self.environment, self._source = environment, source

    def opened(self, seed: int) -> contextlib.AbstractContextManager[Any]:
        if self.environment is None:
            return self._source.opened(seed)
        return contextlib.nullcontext(self.environment)


def make_part(given: Any, kind: type, name: str, *arguments: Any, **offered: Any) -> Any:
    """A factory gets the `arguments`, and those of the `offered` ones that it has a name for."""
    if callable(given) and not isinstance(given, kind):
        given = _call(given, *arguments, **offered)
    require(isinstance(given, kind), f"Trainer.{name} must give a {kind.__name__}, not {given!r}.")
    return given


def _call(factory: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    wanted = inspect.signature(factory).parameters.keys() - getattr(factory, "keywords", {}).keys()
    return factory(*arguments, **{name: x for name, x in offered.items() if name in wanted})
