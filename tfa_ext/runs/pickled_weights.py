"""Reads the weights in a checkpoint of format 1, which is a pickle, without running any of it."""

import pickle
from typing import IO, Any

import numpy as np


def read(file: IO[bytes]) -> dict[str, np.ndarray]:
    """Raises ValueError unless the pickle holds arrays of numbers under "variables"."""
    try:
        return {name: _array(x) for name, x in _Reader(file).load()["variables"].items()}
    except (pickle.UnpicklingError, AttributeError, IndexError, TypeError) as error:
        raise ValueError(error) from None


class _Call:
    """Takes the place of every class and function, and only notes what it was given."""

    name = ""
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "_Call":
        call = super().__new__(cls)
        call.arguments = arguments
        return call

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *_: Any) -> None:
        pass

    __setitem__ = append = extend = add = _ignore


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return type("Call", (_Call,), {"name": name})


def _array(call: _Call) -> np.ndarray:
    """From one of the three ways in which NumPy pickles numbers."""
    if call.name == "scalar":
        (dtype, content), shape, order = call.arguments, (), "C"
    elif call.name == "_frombuffer":
        content, dtype, shape, order = call.arguments[:4]
    else:
        _, shape, dtype, is_fortran, content = call.state
        order = "F" if is_fortran else "C"
    plain = np.dtype(dtype.state[1] + dtype.arguments[0])  # `frombuffer` refuses objects.
    return np.frombuffer(content, plain).reshape(shape, order=order)  # type: ignore[call-overload]
