"""Checkpoint files: written whole or not at all, and checked when read."""

import logging
import os
import pickle
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from tfa_ext._errors import InputError, require

FORMAT_VERSION = 1
_MEMBER = "state.pickle"
_KEPT = 2
_log = logging.getLogger("tfa_ext")


def write_atomically(path: Path, write: Callable[[IO[bytes]], Any]) -> None:
    """Whatever happens, `path` afterwards holds all of its old content or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Checkpoints:
    """Numbered zip files, of which the newest two are kept. Zip adds the checksum."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, steps: int, state: dict[str, Any]) -> None:
        def write(file: IO[bytes]) -> None:
            with (
                zipfile.ZipFile(file, "w") as archive,
                archive.open(_MEMBER, "w", force_zip64=True) as member,
            ):
                pickle.dump({"format_version": FORMAT_VERSION, **state}, member, protocol=5)

        self._folder.mkdir(exist_ok=True)
        path = self._folder / f"{steps:012d}.ckpt"
        write_atomically(path, write)
        # Any with a higher number were found damaged when the run was resumed.
        kept = [other for other in self._paths() if other <= path][:_KEPT]
        for other in {*self._paths(), *self._folder.glob(".*.partial")} - set(kept):
            other.unlink()

    def load(self) -> dict[str, Any] | None:
        """The newest checkpoint that is whole, or None if there never was one."""
        paths = self._paths()
        for path in paths:
            try:
                with zipfile.ZipFile(path) as archive:
                    content = archive.read(_MEMBER)
            except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, OSError, RuntimeError):
                _log.warning("The checkpoint '%s' is damaged, so it is passed over.", path)
                continue
            state = pickle.loads(content)
            require(
                state["format_version"] <= FORMAT_VERSION,
                f"'{path}' was written by a newer tfa_ext: upgrade it.",
            )
            return state
        if paths:
            raise InputError(
                f"Every checkpoint in '{self._folder}' is damaged: use a new root_dir."
            )
        return None

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*.ckpt"), reverse=True)
