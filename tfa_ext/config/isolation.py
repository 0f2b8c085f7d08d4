"""Gin bindings of their own, for code that must neither see nor change its caller's."""

import contextlib
from collections.abc import Iterator

import gin

_TABLES = ("_CONFIG", "_OPERATIVE_CONFIG", "_SINGLETONS", "_IMPORTS")


class Bindings:
    """They start empty, and keep whatever is bound while they are `applied`."""

    def __init__(self) -> None:
        self._tables = {name: type(getattr(gin.config, name))() for name in _TABLES}

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        theirs = {name: getattr(gin.config, name) for name in _TABLES}
        vars(gin.config).update(self._tables)
        try:
            with gin.unlock_config(), gin.config_scope(None):
                yield
        finally:
            vars(gin.config).update(theirs)
