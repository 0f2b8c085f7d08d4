"""Turns an environment's values into arrays, and refuses any that would be changed or lost."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfa_ext._core.categories import category_count
from tfa_ext._core.constants import MASK_KEY
from tfa_ext._core.errors import InputError, require


class Field:
    """One array of an observation or a reward.

    Rounding to a shorter float is accepted, and so is adding or dropping an axis of size 1.

    Args:
      name: for messages.
      bounds: (lowest, highest), for categories, outside of which a one-hot code is all zeros.
    """

    def __init__(self, name: str, shape: Sequence[int], dtype: Any, bounds: Any = None) -> None:
        self.name, self.shape, self.dtype = name, tuple(shape), np.dtype(dtype)
        self._bounds, self._is_float = bounds, self.dtype.kind == "f"

    @classmethod
    def bounded(cls, name: str, shape: Sequence[int], dtype: Any, low: Any, high: Any) -> "Field":
        """The bounds are held to only if networks take the entries for categories."""
        is_category = category_count(shape, dtype, low, high)
        return cls(name, shape, dtype, (low, high) if is_category else None)

    def read(self, values: Any, size: int) -> np.ndarray:
        """A new array, [size, *shape], from a list of values or from a batch of them."""
        try:
            is_plain = self._is_float and type(values) is list and type(values[0]) is float
            array = np.array(values, self.dtype if is_plain else None)
        except (ValueError, TypeError):  # They differ in shape or kind.
            require(size > 1 and len(values) == size, self._problem("a ragged value"))
            return np.concatenate([self.read([value], 1) for value in values])
        if array.shape != (size, *self.shape):
            array = self._reshaped(array, size)
        if array.dtype != self.dtype:
            array = self._cast(array)
        if self._bounds:
            is_outside = (array < self._bounds[0]) | (array > self._bounds[1])
            if np.count_nonzero(is_outside):
                raise InputError(self._problem(str(array[is_outside][0])))
        return array

    def _reshaped(self, array: np.ndarray, size: int) -> np.ndarray:
        given, wanted = ([n for n in each if n != 1] for each in (array.shape, (size, *self.shape)))
        if given != wanted:
            is_batch = array.shape[:1] == (size,)
            what = f"shape {array.shape[is_batch:]}" + f" for {size} environments" * (
                size > 1 and not is_batch
            )
            raise InputError(self._problem(what))
        return array.reshape(size, *self.shape)

    def _cast(self, array: np.ndarray) -> np.ndarray:
        if array.dtype.kind not in "biuf":
            try:  # Numbers may come in an array of objects.
                array = np.array(array.tolist())
            except ValueError:
                raise InputError(self._problem("a ragged value")) from None
            require(array.dtype.kind in "biuf", self._problem(f"{array.ravel().tolist()[0]!r:.60}"))
        if self.dtype.kind == "f":
            return array.astype(self.dtype)
        with np.errstate(invalid="ignore"):
            cast = array.astype(self.dtype)
        if np.count_nonzero(cast != array):
            raise InputError(self._problem(str(array[cast != array][0])))
        return cast

    def _problem(self, what: str) -> str:
        within = ""
        if self._bounds:
            low, high = (np.unique(x)[0] if np.ptp(x) == 0 else x for x in self._bounds)
            within = f", from {low} to {high}"
        space = "a `reward_space`" if self.name.startswith("reward") else "a space or spec"
        return (
            f"The environment gave {what} as its {self.name}, which is declared as {self.dtype} "
            f"of shape {self.shape}{within}: fix the value, or give it {space} that fits."
        )


def fields_of(space: Any, name: str) -> Any:
    """`Field`s in dicts and tuples that follow the space."""
    if isinstance(space, spaces.Dict):
        return {key: fields_of(part, f"{name}[{key!r}]") for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(fields_of(part, f"{name}[{i}]") for i, part in enumerate(space))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Field(name, space.shape or (), space.dtype, bounds_of(space))
    return Field.bounded(name, space.shape, space.dtype, *bounds_of(space))


def bounds_of(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return space.start, np.add(space.start, counts) - 1
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    require(
        isinstance(space, spaces.Box),
        f"The space {space} has no fixed shape, or is not Gymnasium's: wrap the environment to "
        "give Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them. An "
        "observation may also have a Sequence or Graph of those, but not inside another, nor in "
        "a vector environment.",
    )
    return space.low, space.high


def read_nest(fields: Any, given: Any, size: int, is_listed: bool) -> Any:
    """`given` is a list with a nest for each environment, or else one nest of batches."""
    if isinstance(fields, Field):
        return fields.read(given, size)
    for nest in given if is_listed else [given]:
        _require_parts(fields, nest)

    def part(key: Any) -> Any:
        values = [nest[key] for nest in given] if is_listed else given[key]
        return read_nest(fields[key], values, size, is_listed)

    if isinstance(fields, dict):
        return {key: part(key) for key in fields}
    return tuple(map(part, range(len(fields))))


def _require_parts(fields: Any, nest: Any) -> None:
    if not isinstance(fields, dict):
        if not (isinstance(nest, tuple | list | np.ndarray) and len(nest) == len(fields)):
            raise InputError(
                f"The environment gave {nest!r:.60} where its space is a Tuple of {len(fields)}."
            )
    elif not (isinstance(nest, Mapping) and fields.keys() <= nest.keys()):
        given = f"the keys {list(nest)}" if isinstance(nest, Mapping) else f"{nest!r:.60}"
        raise InputError(f"The environment gave {given} where its space has {list(fields)}.")
    elif MASK_KEY in nest and MASK_KEY not in fields:
        raise InputError(f"Observations have an '{MASK_KEY}' that their space lacks: add it there.")
