"""The settings that a run began with. Every file of weights has them, and this needs no TensorFlow.

Formats 1 and 2 stored only gin's bindings. Their migration adds `format_2_defaults.json`, which has
the defaults and the shipped files of the last release to write format 2, and never changes.
"""

import contextlib
import contextvars
import dataclasses
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfa_ext._core.run_settings import Settings
from tfa_ext.config import shipped

DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, EOFError, OSError, RuntimeError, ValueError)
PICKLE = "state.pickle"
# What a run that began in format 1 was built with, and no argument offers.
_FORMAT_1 = ("flattens_stacks", "reads_masks_beside_entries", "unbatched_functions")
# Settings that came after format 2, with the values that give what it built.
_SINCE_FORMAT_2 = {
    "format_2.absolute_epsilons": "True",
    "format_2.flat_sets": "True",
    "format_2.unscaled_vectors": "True",
    "PolicyNetwork.ordered": "False",
    "QTableNetwork.ordered": "False",
}
_first_of_sweep = contextvars.ContextVar[Settings | None]("first of a sweep", default=None)


def read(folder: str | os.PathLike) -> Settings:
    """For a folder that holds no run, those that a new run begins with."""
    for path in [*numbered(Path(folder, "weights"), "npz"), Path(folder, "weights/best.npz")]:
        with contextlib.suppress(*DAMAGE, TypeError), np.load(path) as file:
            if "about/settings" in file:
                return Settings(**json.loads(file["about/settings"].item()))
            return _migrated(began_in_format_1=file["about/edition"] == 1)
    for path in numbered(Path(folder, "checkpoints"), "ckpt"):
        with contextlib.suppress(*DAMAGE), zipfile.ZipFile(path) as archive:
            if PICKLE in archive.namelist():
                return _migrated(began_in_format_1=True)
    if first := _first_of_sweep.get():
        return Settings(first.files, dict(first.defaults), has_recipes=first.has_recipes)
    return Settings(shipped.texts())


@contextlib.contextmanager
def of_sweep(folder: Path) -> Iterator[Settings]:
    """New runs begin with the files and defaults of the sweep's first, so that they compare."""
    runs = sorted(folder.glob("trial_*/seed_*/weights")) or sorted(folder.glob("seed_*/weights"))
    token = _first_of_sweep.set(first := read(runs[0].parent if runs else folder))
    try:
        yield first
    finally:
        _first_of_sweep.reset(token)


def encoded(settings: Settings) -> bytes:
    return json.dumps(dataclasses.asdict(settings)).encode()


def numbered(folder: Path, suffix: str) -> list[Path]:
    """Newest first. A copy that a user has renamed is not among them."""
    found = folder.glob(f"*.{suffix}")
    return sorted((x for x in found if re.fullmatch(r"\d{12,}", x.stem)), reverse=True)


def _migrated(began_in_format_1: bool) -> Settings:
    stored = json.loads(Path(__file__).with_name("format_2_defaults.json").read_bytes())
    stored["defaults"] |= _SINCE_FORMAT_2
    if began_in_format_1:
        stored["defaults"] |= {f"format_1.{name}": "True" for name in _FORMAT_1}
    return Settings(**stored, has_recipes=False)
