"""Makes environments from whatever a user gives: an id, a factory or an instance."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import gymnasium

from tfa_ext._core import run_settings, seeding
from tfa_ext._core.errors import require
from tfa_ext._core.factories import call
from tfa_ext._core.limits import MOST_COPIES, require_within
from tfa_ext._core.run_settings import Settings
from tfa_ext.environments import load
from tfa_ext.environments.adapters import as_batched, batch_of, is_single


class EnvironmentSource:
    """None stands for `load` as gin has it. `settings` are those of the run that it serves.

    A function that makes a single environment is called for each of `load_environment.batch_size`.

    Attributes:
      is_batched_here: whether that has happened.
      known: what is known of a user's function, and of the Gymnasium environment that it made.
    """

    def __init__(self, given: Any, settings: Settings | None = None) -> None:
        if given is None or isinstance(given, str):
            given = load if given is None else functools.partial(load, given)
        self._given, self.is_factory = given, callable(given)
        self._applied: Any = settings.applied if settings else contextlib.nullcontext
        self.is_batched_here, self.known = False, dict[str, Any]()
        if isinstance(given, functools.partial) and given.func is not load:
            self.known = {"arguments": given.args, "keywords": given.keywords}

    def make(self, seed: int) -> Any:
        with self._applied():
            made = [call(self._given, seed=seed) if self.is_factory else self._given]
            if isinstance(made[0], gymnasium.Env) and (spec := made[0].spec):
                self.known |= {"id": spec.id, "kwargs": {**spec.kwargs, "render_mode": None}}
            if not self.is_factory:
                return as_batched(made[0], seed)
            for i in range(1, _batch_size() if is_single(made[0]) else 1):
                made.append(call(self._given, seed=seeding.derive(seed, f"task {i}")))
                if made[-1] is made[0]:  # It has only the one.
                    return as_batched(made[0], seed)
            self.is_batched_here = len(made) > 1
            return batch_of(made, seed) if made[1:] else as_batched(made[0], seed)

    def try_out(self, seed: int) -> None:
        """So that a mistake does not wait for the first evaluation."""
        with self.opened(seed):
            pass

    @contextlib.contextmanager
    def opened(self, seed: int) -> Iterator[Any]:
        """Closes what it made, and never what the user did."""
        environment = self.make(seed)
        try:
            yield environment
        finally:
            if self.is_factory:
                environment.close()


def _batch_size() -> int:
    key = "load_environment.batch_size"
    size = run_settings.bound_or_default(key, 1)
    require(
        isinstance(size, int | float) and size % 1 == 0,
        f"{key} must be a whole number, not {size!r}.",
    )
    require_within(key, int(size), 1, MOST_COPIES)
    return 1 if run_settings.default("format_1.unbatched_functions", False) else int(size)


class SharedSource:
    """Lends the training environment to evaluation, for as long as the run has it."""

    def __init__(self, environment: Any, source: EnvironmentSource) -> None:
        self.environment, self._source = environment, source

    def opened(self, seed: int) -> contextlib.AbstractContextManager[Any]:
        if self.environment is None:
            return self._source.opened(seed)
        return contextlib.nullcontext(self.environment)
