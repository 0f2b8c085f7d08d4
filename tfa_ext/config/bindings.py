"""The present gin configuration, as text and as a table."""

import logging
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
    """What `config.gin` holds."""
    return gin.config_str(max_line_length=100) or "# This run was set up in Python, without gin.\n"


def settings() -> dict[str, str]:
    return {key: value for key, value in _table(gin.config_str()).items() if key not in _FREE}


def warn_of_unused() -> None:
    """Call it once everything is built. A binding that its caller overrides is unused too."""
    used = set()
    for key in _table(gin.operative_config_str()):
        *scopes, name = key.split("/")  # A binding serves every scope inside its own.
        used |= {"/".join([*scopes[:depth], name]) for depth in range(len(scopes) + 1)}
    for key in sorted(settings().keys() - used):
        _log.warning("Nothing used the gin binding '%s': check its name and scope.", key)


def _table(config: str) -> dict[str, str]:
    found = (s for s in statements(config) if isinstance(s, config_parser.BindingStatement))
    return {key_of(binding): repr(binding.value) for binding in found}


def _short(name: str) -> str:
    scope, slash, selector = name.rpartition("/")
    return scope + slash + selector.rpartition(".")[2]
