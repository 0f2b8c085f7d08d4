"""The present gin configuration, as text and as a table."""

import logging
import math
import tokenize
from collections.abc import Iterator
from typing import Any, NamedTuple

import gin
from gin import config_parser

_log = logging.getLogger("tfa_ext")
# These say where a run is, how long, and what it shows: a resumed run may change them.
_FREE = (
    "STEPS",
    "Trainer.steps",
    "Trainer.root_dir",
    "Trainer.progress",
    "ReverbStore.address",
    "ReverbStore.port",
    "ReverbStore.wait_seconds",
    "per_actor.task",
)


class _Written(NamedTuple):
    text: str

    def __repr__(self) -> str:
        return self.text


class _Infinity(float):
    """Gin reads 1e999, but would write `inf`, which it cannot read."""

    def __repr__(self) -> str:
        return "1e999" if self > 0 else "-1e999"


class _Inert(config_parser.ParserDelegate):
    """Keeps references and macros as text, so that nothing is looked up or run."""

    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> _Written:
        return _Written(f"@{_short(scoped_configurable_name)}{'()' * evaluate}")

    def macro(self, macro_name: str) -> _Written:
        return _Written(f"%{macro_name}")


def statements(source: Any) -> Iterator[Any]:
    """Parses text, or a text file, without applying it."""
    return iter(config_parser.ConfigParser(source, _Inert()))


def key_of(binding: config_parser.BindingStatement) -> str:
    """`scope/Name.argument` without modules, or a macro's name."""
    name = _short(f"{binding.scope}/{binding.selector}".lstrip("/"))
    return f"{name}.{binding.arg_name}" if binding.arg_name else name


def text() -> str:
    """What `config.gin` holds. It warns of any binding whose value gin cannot write."""
    written = _written(gin.config._CONFIG, gin.config_str)
    kept = _table(written)
    for (scope, selector), values in gin.config._CONFIG.items():
        for name in values if selector != "gin.macro" else ():
            if (key := f"{_short(f'{scope}/{selector}'.lstrip('/'))}.{name}") not in kept:
                _log.warning("config.gin cannot hold the value of '%s', which is no literal.", key)
    return written or "# This run was set up in Python, without gin.\n"


def settings() -> dict[str, str]:
    return _settings(_written(gin.config._CONFIG, gin.config_str))


def have_same_settings(stored: str, present: str) -> bool:
    try:
        return _settings(stored) == _settings(present)
    except (SyntaxError, TypeError, ValueError, tokenize.TokenError):
        return False


def warn_of_unused() -> None:
    """Call it once everything is built. A binding that its caller overrides is unused too."""
    used = set()
    for key in _table(_written(gin.config._OPERATIVE_CONFIG, gin.operative_config_str)):
        *scopes, name = key.split("/")  # A binding serves every scope inside its own.
        used |= {"/".join([*scopes[:depth], name]) for depth in range(len(scopes) + 1)}
    for key in sorted(settings().keys() - used):
        _log.warning("Nothing used the gin binding '%s': check its name and scope.", key)


def _written(bound: dict[Any, dict[str, Any]], write: Any) -> str:
    """Calls one of gin's two writers, with any infinity in the table it reads made writable."""

    def writable(value: Any) -> Any:
        if type(value) is dict:
            return {key: writable(entry) for key, entry in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(writable, value))
        return _Infinity(value) if isinstance(value, float) and math.isinf(value) else value

    original = dict(bound)
    bound.update(writable(original))
    try:
        return write(max_line_length=100)
    finally:
        bound.update(original)


def _settings(config: str) -> dict[str, str]:
    return {key: value for key, value in _table(config).items() if key not in _FREE}


def _table(config: str) -> dict[str, str]:
    found = (s for s in statements(config) if isinstance(s, config_parser.BindingStatement))
    return {key_of(binding): repr(binding.value) for binding in found}


def _short(name: str) -> str:
    scope, slash, selector = name.rpartition("/")
    return scope + slash + selector.rpartition(".")[2]
