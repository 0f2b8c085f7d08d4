"""Tells whether a wrapper that was restored holds the same numbers as the one that was saved."""

import collections
import hashlib
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space

_DEEPEST = 3
_NOT_ITS_OWN = ("env", "_env", "_cached_spec", "_saved_kwargs", "_current_time_step")


def fingerprint(wrapper: Any) -> str:
    """A digest of the numbers in its attributes, such as the running mean of `NormalizeReward`."""
    digest = hashlib.sha256()
    own = {name: value for name, value in vars(wrapper).items() if name not in _NOT_ITS_OWN}
    for number in _numbers(own, _DEEPEST):
        digest.update(np.ascontiguousarray(number, np.float64).tobytes())
    return digest.hexdigest()


def _numbers(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, np.random.Generator):
        value, depth = value.bit_generator.state, 2
    if isinstance(value, np.ndarray | np.generic | numbers.Real):
        if np.asarray(value).dtype.kind in "biuf" or isinstance(value, int):
            yield value
    elif depth and not (callable(value) or hasattr(value, "step") or isinstance(value, Space)):
        parts = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        is_list = isinstance(value, list | tuple | collections.deque)
        for part in value if is_list else parts.values():
            yield from _numbers(part, depth - 1)
