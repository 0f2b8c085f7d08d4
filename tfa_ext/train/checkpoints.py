"""Checkpoint files: written whole or not at all, and checked when read.

Format 1 is a zip file with one pickle. Format 2 has JSON and `.npy` files in its place.
"""

import json
import logging
import pickle
import re
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

from tfa_ext import _archives, _editions
from tfa_ext._errors import InputError, require
from tfa_ext._paths import write_atomically

FORMAT_VERSION = 2
_HEADER, _PICKLE = "format.json", "state.pickle"
_KEPT = 2
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, EOFError, OSError, RuntimeError, ValueError)
_log = logging.getLogger("tfa_ext")


class Checkpoints:
    """Numbered zip files, of which the newest two are kept. Zip adds the checksums."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, steps: int, state: dict[str, Any], edition: int) -> None:
        def write(file: IO[bytes]) -> None:
            with zipfile.ZipFile(file, "w") as archive:
                header = {"format_version": FORMAT_VERSION, "edition": edition}
                archive.writestr(_HEADER, json.dumps(header))
                _archives.write(archive, "state", state)

        self._folder.mkdir(exist_ok=True)
        path = self._folder / f"{steps:012d}.ckpt"
        write_atomically(path, write)
        # Any with a higher number were found damaged when the run was resumed.
        kept = [other for other in self.paths() if other <= path][:_KEPT]
        for other in {*self.paths(), *self._folder.glob(".*.ckpt.partial")} - set(kept):
            other.unlink()

    def edition(self) -> int:
        """Whose defaults the run was begun with. It reads next to nothing."""
        for path in self.paths():
            try:
                with zipfile.ZipFile(path) as archive:
                    return _header(archive)["edition"]
            except _DAMAGE:
                continue
        return _editions.NEWEST

    def load(self) -> dict[str, Any] | None:
        """The newest checkpoint that is whole, or None if there never was one."""
        paths = self.paths()
        for path in paths:
            try:
                archive = zipfile.ZipFile(path)  # A replay is read from it later.
                version = _header(archive)["format_version"]
                is_whole = archive.testzip() is None
            except _DAMAGE:
                is_whole = False
            if not is_whole:
                _log.warning("The checkpoint '%s' is damaged, so it is passed over.", path)
                continue
            require(
                version <= FORMAT_VERSION, f"'{path}' was written by a newer tfa_ext: upgrade it."
            )
            if version > 1:
                return {**_archives.read(archive, "state"), "format_version": version}
            with archive, archive.open(_PICKLE) as member:
                return pickle.load(member)
        if paths:
            raise InputError(
                f"Every checkpoint in '{self._folder}' is damaged: use a new root_dir."
            )
        return None

    def paths(self) -> list[Path]:
        """Newest first. A copy that a user has renamed is not among them."""
        found = self._folder.glob("*.ckpt")
        return sorted((x for x in found if re.fullmatch(r"\d{12,}", x.stem)), reverse=True)


def _header(archive: zipfile.ZipFile) -> dict[str, int]:
    if _PICKLE in archive.namelist():
        return {"format_version": 1, "edition": 1}
    return json.loads(archive.read(_HEADER))
