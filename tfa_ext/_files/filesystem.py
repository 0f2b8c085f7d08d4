"""Paths that libraries cannot take for patterns, and writes whose errors name their file."""

import contextlib
import io
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from tfa_ext._core.errors import require

_NOT_UTF_8 = "\udc80-\udcff"  # How Python holds such bytes of a name.


def matches_itself(path: str | os.PathLike) -> bool:
    return not re.search(rf"\[[^/]+\]|[\\{_NOT_UTF_8}]", os.fspath(path))


def printable(path: str | os.PathLike) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def require_loadable(path: str | os.PathLike) -> None:
    require(
        printable(path) == os.fspath(path),
        f"TensorFlow could not load a policy from '{printable(path)}', whose name is not UTF-8: "
        "choose another folder.",
    )
    require(
        matches_itself(path),
        f"TensorFlow takes [...] and \\ for a pattern, so it could not load a policy from "
        f"'{path}': choose a folder without them.",
    )


@contextlib.contextmanager
def literal(folder: Path) -> Iterator[Path]:
    """Gives the folder under a name that no library can take for a pattern."""
    if not re.search(rf"[*?[\\{_NOT_UTF_8}]", str(folder.absolute())):
        yield folder
        return
    with tempfile.TemporaryDirectory() as holder:
        link = Path(holder, "link")
        link.symlink_to(folder.absolute(), target_is_directory=True)
        yield link


@contextlib.contextmanager
def writing(path: Path, *kinds: type[Exception]) -> Iterator[None]:
    """Turns a failed write, or any error of those `kinds`, into an `OSError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    except kinds as error:
        reason = re.split(r"; |: ", re.sub(r"\[Op:.*", "", str(error).strip().splitlines()[0]))[-1]
        raise OSError(f"Cannot write '{path}': {reason.strip()}") from None


def write_atomically(path: Path, write: Callable[[IO[bytes]], Any]) -> None:
    """Whatever happens, `path` afterwards holds all of its old content or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            with io.BufferedWriter(raw := _LateFailing(partial, "w")) as file:
                write(file)
                file.flush()
                if raw.error:
                    raise raw.error
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


class _LateFailing(io.FileIO):
    """Keeps a write's error for its owner. A `ZipFile` that saw it would fail again when freed."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            if self.error is None:
                return super().write(data)
        except OSError as error:
            self.error = error
        self.seek(size := memoryview(data).nbytes, os.SEEK_CUR)
        return size
