"""The defaults that a run's parts are built with, whatever the package's own have become.

An argument comes from the first of these that has it: the caller, a gin binding, the recipe, the
run's stored defaults, and the signature. Keys are `scope/Name.argument`, and values gin's text.
"""

import collections
import contextlib
import contextvars
import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gin

from tfa_ext._core import descriptions
from tfa_ext._core.descriptions import Table
from tfa_ext._core.errors import require
from tfa_ext.config import bindings

# These are the run's other parts and its seeds, which are compared by themselves.
_NOT_SETTINGS = {"self", "time_step_spec", "action_spec", "agent", "environment", "context", "seed"}


@dataclasses.dataclass
class Settings:
    """What a run stores.

    Attributes:
      files: the text of the shipped gin files when it began.
      defaults: each that was used.
      values: what its parts were built with, as `descriptions` has it. Empty before format 3.
      steps: its length when they were described.
      has_recipes: False for a run from before format 3, whose Python call took none.
    """

    files: dict[str, str]
    defaults: dict[str, str] = dataclasses.field(default_factory=dict)
    values: Table = dataclasses.field(default_factory=dict)
    steps: int = 0
    has_recipes: bool = True

    def __post_init__(self) -> None:
        self.recipe: dict[str, str] = {}
        self.planned_steps = self.steps

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        tokens = _present.set(self), _preset.set(None)
        try:
            yield
        finally:
            _present.reset(tokens[0])
            _preset.reset(tokens[1])

    def changes_in(self, values: Table) -> dict[str, tuple[Any, Any]]:
        stretch = self.planned_steps / self.steps if self.steps else 1.0
        changes = descriptions.differences(self.values, values, stretch)
        # What a preset gives to its parts follows from its own arguments.
        return {key: x for key, x in changes.items() if not key.startswith("agent/")} or changes

    def default(self, key: str, usual: Any, is_kept: bool = False) -> Any:
        """With `is_kept`, the run stores `usual` if it takes it."""
        scopes = gin.current_scope()
        keys = ("/".join([*scopes[:depth], key]) for depth in range(len(scopes), -1, -1))
        text = next((self.recipe[x] for x in keys if x in self.recipe), self.defaults.get(key))
        if text is None and is_kept:
            self.defaults[key] = bindings.as_text(usual)
        if text is None or text == bindings.as_text(usual):
            return usual
        value = gin.config.parse_value(text.replace("%STEPS", str(self.planned_steps)))
        return copy.deepcopy(value)  # The copy calls any reference.


class _Preset:
    """Notes the parts that a preset makes itself. In a stored run they get the values of then."""

    def __init__(self, table: Table, settings: Settings | None) -> None:
        is_same = settings and not settings.changes_in({f"agent{k}": x for k, x in table.items()})
        self._table, self._stored = table, settings.values if settings and is_same else {}
        self._counts = collections.Counter[str]()

    def settle(self, owner: str, arguments: dict[str, Any]) -> None:
        self._counts[owner] += 1
        path = f"/{owner}#{self._counts[owner]}".removesuffix("#1")
        for name, value in arguments.items():
            if _is_setting(owner, name) and bindings.is_literal(value) and value is not None:
                now, key = descriptions.describe(value)[""], f"{path}.{name}"
                stored = self._stored.get(f"agent{key}", now)
                if stored != now and not bindings.is_bound(f"{owner}.{name}"):
                    arguments[name] = now = stored
                self._table[key] = now


_present = contextvars.ContextVar[Settings | None]("settings", default=None)
_preset = contextvars.ContextVar[_Preset | None]("preset", default=None)


def default(key: str, usual: Any) -> Any:
    """For the run that is being built, if any is."""
    settings = _present.get()
    return settings.default(key, usual) if settings else usual


def bound_or_default(key: str, usual: Any) -> Any:
    """For an argument that is read without calling its owner."""
    return bindings.bound(key) if bindings.is_bound(key) else default(key, usual)


def is_preset(function: Any) -> bool:
    return getattr(function, "__module__", "").startswith("tfa_ext.presets.")


def completed(owner: str, signature: inspect.Signature, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of a call to the configurable `owner`."""
    settings, arguments = _present.get(), dict(given)
    for name, parameter in signature.parameters.items():
        if name not in given:
            key, usual = f"{owner}.{name}", parameter.default
            is_kept = bindings.is_literal(usual) and _is_setting(owner, name)
            arguments[name] = settings.default(key, usual, is_kept) if settings else usual
            is_missing = arguments[name] is parameter.empty
            require(not is_missing, f"{owner}: missing a required argument: '{name}'.")
    if preset := _preset.get():
        preset.settle(owner, arguments)
    return arguments


def build(owner: str, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Calls a constructor or a factory, and leaves on the part what it was built with."""
    table = descriptions.named(owner, {k: x for k, x in arguments.items() if _is_setting(owner, k)})
    token = _preset.set(_Preset(table, _present.get()) if is_preset(function) else None)
    try:
        made = function(**arguments)
    finally:
        _preset.reset(token)
    descriptions.attach(arguments.get("self", made), table)
    return made


def _is_setting(owner: str, name: str) -> bool:
    return name not in _NOT_SETTINGS and f"{owner}.{name}" not in bindings.FREE
