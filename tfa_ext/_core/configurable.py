"""Registers a function or class with gin, and checks its arguments against its annotations.

Gin passes on whatever was typed: `1e5` is a float, `"False"` a string and `(64)` an integer.
"""

import collections.abc
import functools
import inspect
import math
import numbers
import types
import typing
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import gin
import numpy as np

from tfa_ext._core import run_settings
from tfa_ext._core.errors import InputError

_Target = TypeVar("_Target", bound=Callable[..., Any])
REGISTERED: dict[str, Any] = {}
_MISMATCH = object()
_WORDS = {int: "a whole number", float: "a number", bool: "True or False", str: "a string"}


def configurable(target: _Target, name: str | None = None) -> _Target:
    """Makes `target` bindable as `tfa_ext.<name>`."""
    if inspect.isclass(target):
        if "__init__" in vars(target):
            target.__init__ = _checked(target.__init__, target.__name__)
    else:
        target = _checked(target, name or target.__name__)
    name = name or target.__name__
    REGISTERED[name] = gin.configurable(name, module="tfa_ext")(target)
    return REGISTERED[name]


def _checked(function: Any, owner: str) -> Any:
    signature = inspect.signature(function)
    hints = functools.cache(lambda: typing.get_type_hints(function))

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind_partial(*args, **kwargs)
        except TypeError as error:
            raise InputError(f"{owner}: {error}.") from None
        arguments = run_settings.completed(owner, signature, bound.arguments)
        for name, value in arguments.items():
            if value is not signature.parameters[name].default:
                hint = hints().get(name, Any)
                arguments[name] = _convert(value, hint)
                if arguments[name] is _MISMATCH:
                    raise InputError(f"{owner}.{name} must be {_describe(hint)}, not {value!r}.")
        return run_settings.build(owner, function, arguments)

    wrapper.__signature__ = signature  # type: ignore[attr-defined]
    return wrapper


def _convert(value: Any, hint: Any) -> Any:
    origin, options = typing.get_origin(hint) or hint, typing.get_args(hint)
    is_flag = isinstance(value, bool | np.bool_)
    is_number = isinstance(value, numbers.Real) and not is_flag
    if origin in (typing.Union, types.UnionType):
        converted = (_convert(value, option) for option in options)
        return next((each for each in converted if each is not _MISMATCH), _MISMATCH)
    if origin is collections.abc.Sequence:
        if not isinstance(value, list | tuple):
            return _MISMATCH
        items = tuple(_convert(item, options[0]) for item in value)
        return _MISMATCH if any(item is _MISMATCH for item in items) else items
    if origin is int:
        return int(value) if is_number and float(value).is_integer() else _MISMATCH
    if origin is float:
        return float(value) if is_number and not math.isnan(value) else _MISMATCH
    if origin is bool:
        return bool(value) if is_flag else _MISMATCH
    if origin is Literal:
        return value if value in options else _MISMATCH
    return value if origin is Any or isinstance(value, origin) else _MISMATCH


def _describe(hint: Any) -> str:
    origin, options = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe, options))
    if origin is Literal:
        return " or ".join(map(repr, options))
    if origin is collections.abc.Sequence:
        return f"a list whose entries are each {_describe(options[0])}"
    if origin is collections.abc.Callable:
        return "a function or schedule"
    return "None" if origin is type(None) else _WORDS.get(origin, f"of type {origin.__name__}")
