"""Checkpoint files: written whole or not at all, and checked when read.

Format 1 is a zip file with one pickle. Format 2 has JSON and `.npy` files in its place, and keeps
the agent's variables apart, in `weights/`. A large replay is in `checkpoints/pieces/`.
Format 3 adds the run's settings to each file of weights.
"""

import contextlib
import json
import logging
import pickle
import re
import zipfile
from pathlib import Path
from typing import IO, Any

from tfa_ext._core.errors import InputError, require
from tfa_ext._files import archives, replay_pieces
from tfa_ext._files.filesystem import write_atomically
from tfa_ext.runs import pickled_weights, weights
from tfa_ext.runs.stored_settings import DAMAGE, PICKLE, numbered
from tfa_ext.runs.weights import Weights

FORMAT_VERSION = 3
_HEADER = "format.json"
_KEPT = 2
RETRAIN = "The run's own command trains those steps again, from an earlier checkpoint."
_log = logging.getLogger("tfa_ext")


class Checkpoints:
    """Numbered pairs of zip files, of which the newest two are kept. Zip adds the checksums."""

    def __init__(self, run: Path) -> None:
        self._folder, self._weights = run / "checkpoints", run / "weights"
        self._pieces, self._damaged = self._folder / "pieces", list[Path]()

    def save(self, steps: int, state: dict[str, Any], variables: Weights) -> None:
        def write(file: IO[bytes]) -> None:
            with zipfile.ZipFile(file, "w") as archive:
                pieces = archives.write(archive, "state", state, self._pieces)
                header = {"format_version": FORMAT_VERSION, "checksum": variables.checksum()}
                archive.writestr(_HEADER, json.dumps(header | {"pieces": pieces}))

        while self._damaged:  # They would pass for pieces that are written already.
            self._damaged.pop().unlink(missing_ok=True)
        self._folder.mkdir(exist_ok=True)
        path = self._folder / f"{steps:012d}.ckpt"
        is_new = not self._weights_of(path).exists()
        variables.write(self._weights_of(path))
        try:
            write_atomically(path, write)
        except OSError:
            if is_new:
                self._weights_of(path).unlink()
            raise
        # Any with a higher number were found damaged when the run was resumed.
        kept = [other.stem for other in self.paths() if other <= path][:_KEPT]
        partial = [*self._folder.glob(".*.ckpt.partial"), *self._weights.glob(".*.npz.partial")]
        for other in (*self.paths(), *numbered(self._weights, "npz"), *partial):
            if other.stem not in kept:
                other.unlink()
        self._drop_unused_pieces()

    def newest_weights(self) -> Weights | None:
        """Those of the newest checkpoint, or None if they are not apart, as in format 1."""
        found = [*self.paths()[:1], *numbered(self._weights, "npz")[:1]]
        require(found, f"'{self._folder.parent}' holds no checkpoint.")
        newest, header = max(found, key=lambda path: path.stem), {}
        with contextlib.suppress(*DAMAGE), zipfile.ZipFile(newest) as archive:
            header = _header(archive)
        path = self._weights_of(newest)
        if header.get("format_version") == 1 or not (header or self._weights.exists()):
            return None
        with contextlib.suppress(*DAMAGE):
            named = Weights.read(path)
            if header.get("checksum") in (None, named.checksum()):
                return named
        raise InputError(f"The newest weights, '{path}', are missing or damaged. {RETRAIN}")

    def positional_weights(self) -> dict[str, Any]:
        """Those of the newest checkpoint, which has format 1. Nothing in it is run."""
        path = self.paths()[0]
        try:
            with zipfile.ZipFile(path) as archive, archive.open(PICKLE) as member:
                return pickled_weights.read(member)
        except DAMAGE:
            raise InputError(f"The newest checkpoint, '{path}', is damaged. {RETRAIN}") from None

    def foreign_files(self) -> list[Path]:
        """Those that have the names of a run's weights, but that no run wrote."""
        found = [*self._weights.glob("best.npz"), *numbered(self._weights, "npz")]
        return [path for path in found if not weights.is_ours(path)]

    def load(self) -> dict[str, Any] | None:
        """The newest checkpoint that is whole, or None if there never was one."""
        paths = self.paths()
        for path in paths:
            try:
                archive = zipfile.ZipFile(path)  # A replay is read from it later.
                header = _header(archive)
                version, is_whole = header["format_version"], archive.testzip() is None
                if 1 < version <= FORMAT_VERSION:
                    variables = Weights.read(self._weights_of(path))
                    is_whole &= variables.checksum() == header["checksum"]
                    damaged = replay_pieces.damaged(self._pieces, header.get("pieces", ()))
                    is_whole &= not damaged
                    self._damaged += damaged
            except DAMAGE:
                is_whole = False
            if not is_whole:
                _log.warning("The checkpoint '%s' is damaged, so it is passed over.", path)
                continue
            require(
                version <= FORMAT_VERSION, f"'{path}' was written by a newer tfa_ext: upgrade it."
            )
            if version > 1:
                state = archives.read(archive, "state", self._pieces)
                state |= {"variables": variables.values, "about": variables.about}
                return {**state, "format_version": version}
            with archive, archive.open(PICKLE) as member:
                return pickle.load(member)
        if paths:
            raise InputError(
                f"Every checkpoint in '{self._folder}' is damaged: use a new root_dir."
            )
        return None

    def paths(self) -> list[Path]:
        return numbered(self._folder, "ckpt")

    def _drop_unused_pieces(self) -> None:
        if not self._pieces.is_dir():
            return
        used = set()
        for path in self.paths():
            with contextlib.suppress(*DAMAGE), zipfile.ZipFile(path) as archive:
                used |= {f"{name}.npy" for name in _header(archive).get("pieces", ())}
        for path in self._pieces.iterdir():
            if (
                re.fullmatch(r"\.?[0-9a-f]{40}\.npy(\.partial)?", path.name)
                and path.name not in used
            ):
                path.unlink()

    def _weights_of(self, checkpoint: Path) -> Path:
        return self._weights / f"{checkpoint.stem}.npz"


def _header(archive: zipfile.ZipFile) -> dict[str, Any]:
    is_first = PICKLE in archive.namelist()
    return {"format_version": 1} if is_first else json.loads(archive.read(_HEADER))
