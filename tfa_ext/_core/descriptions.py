"""What a part was built with, as a table of plain values that can be stored and compared.

A key is a path of arguments, such as `.network.hidden`, and the empty one has the part's name.
"""

import contextlib
import functools
import math
import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

Table = dict[str, Any]
_ATTRIBUTE, _MOST_NUMBERS = "_self_built_with", 64  # TensorFlow does not track that prefix.


class _Record:
    """A plain object, which `tf.Module` does not look into."""

    def __init__(self, table: Table) -> None:
        self.table = table


def attach(part: Any, table: Table) -> None:
    with contextlib.suppress(AttributeError):  # A number has no attributes.
        object.__setattr__(part, _ATTRIBUTE, _Record(table))


def describe(value: Any) -> Table:
    """Of an object that is no part of ours, only the class is known."""
    if record := getattr(value, "__dict__", {}).get(_ATTRIBUTE):
        return record.table
    if isinstance(value, np.ndarray | np.generic):
        is_small = value.size <= _MOST_NUMBERS
        return describe(value.tolist() if is_small else f"array {zlib.crc32(value.tobytes()):x}")
    if isinstance(value, os.PathLike):
        return {"": os.fspath(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"": str(value)}
    if value is None or isinstance(value, int | float | str):
        return {"": value}
    if isinstance(value, list | tuple):
        items = list(map(describe, value))
        inner = {f".{i}{key}": x for i, item in enumerate(items) for key, x in item.items() if key}
        return {"": [item[""] for item in items], **inner}
    if isinstance(value, Mapping):
        return named(sorted(map(str, value)), value)
    if isinstance(value, functools.partial):
        return named("function", value.keywords)
    if hasattr(value, "apply_gradients") and hasattr(value, "get_config"):
        options = value.get_config().items()  # Keras rounds these to float32 once it has stepped.
        rates = {k: float(f"{x:.6g}") for k, x in options if isinstance(x, float | np.floating)}
        return named(type(value).__name__, rates)
    return {"": "function" if hasattr(value, "__qualname__") else type(value).__name__}


def named(name: Any, arguments: Mapping[Any, Any]) -> Table:
    return {"": name, **{f".{k}": x for k, x in of_each(arguments).items()}}


def of_each(parts: Mapping[Any, Any]) -> Table:
    return {f"{name}{key}": x for name, part in parts.items() for key, x in describe(part).items()}


def differences(before: Table, now: Table, stretch: float = 1.0) -> dict[str, tuple[Any, Any]]:
    """Under the keys that both have. A count may have grown with the run, by `stretch`."""
    changed = {k: (x, now[k]) for k, x in before.items() if not _same(x, now.get(k, x), stretch)}
    return {k: x for k, x in changed.items() if not any(k.startswith(f"{y}.") for y in changed)}


def _same(before: Any, now: Any, stretch: float) -> bool:
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        return all(_same(*pair, stretch) for pair in zip(before, now))
    is_count = all(isinstance(x, int | float) and x > 1 for x in (before, now))
    return before == now or (
        is_count and stretch != 1 and abs(now - before * stretch) < max(stretch, 1)
    )
