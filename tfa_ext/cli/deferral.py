"""Puts off imports that TensorFlow and TF-Agents make at once, and that few runs ever need."""

import contextlib
import importlib
import importlib.util
import sys
import types
from collections.abc import Iterator
from typing import Any

# Each is imported whole, and only looked into by functions that a run does not call.
_RARELY_USED = ["ale_py", "cv2", "h5py", "pandas", "requests"]
_RARELY_USED += [f"scipy.{name}" for name in ("linalg", "ndimage", "special")]
_RARELY_USED += [f"tensorflow._api.v2.compat.{version}.compat" for version in ("v1", "v2")]


class _Deferred(types.ModuleType):
    """Stands for a module, which it imports when something is asked of it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and sys.modules.get(self.__name__) is self:
            raise AttributeError(name)  # The import system, or `inspect`, is only looking.
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


@contextlib.contextmanager
def rare_imports_deferred() -> Iterator[None]:
    """Whoever imports one of them after this block gets the real module."""
    names = [
        name
        for name in _RARELY_USED
        if name not in sys.modules and importlib.util.find_spec(name.partition(".")[0])
    ]
    sys.modules.update({name: _Deferred(name) for name in names})
    try:
        yield
    finally:
        for name in names:
            if isinstance(sys.modules.get(name), _Deferred):
                del sys.modules[name]
