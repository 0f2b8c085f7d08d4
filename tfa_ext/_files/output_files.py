"""The files that a user asks a command for. One replaces only an earlier output of its own kind."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tfa_ext._core.errors import InputError, require
from tfa_ext._files.filesystem import write_atomically

_LARGEST_BYTES = 2**28  # Anything larger is none of ours, and is not read.
TABLE_FILES = "table.json", "table.npz"
_KEPT_BY_RUNS = {"config.gin", "data.json", "metrics.csv", "result.json", "front.csv", "front.png"}
_KEPT_BY_RUNS |= {*TABLE_FILES, "best", "checkpoints", "policy", "replay", "settings.json"}
_KEPT_BY_RUNS |= {"weights"}


class Kind(NamedTuple):
    """`name` is for messages, and `recognises` takes the content of an existing file."""

    name: str
    recognises: Callable[[bytes], Any]


def marked(name: str) -> Kind:
    """A kind whose files carry `mark_of(kind)` in their metadata."""
    return Kind(name, lambda content: f"tfa_ext {name}".encode() in content)


def mark_of(kind: Kind) -> str:
    return f"tfa_ext {kind.name}"


CURVES, EPISODE, IMAGINED = map(marked, ("plot", "animation", "picture of imagined steps"))
TABLE = marked("description of a table")


def require_replaceable(path: Path, kind: Kind, fix: str = "choose another name") -> None:
    if os.path.lexists(path):
        require(not path.is_dir(), f"'{path}' is a folder: {fix}.")
        is_small = path.is_file() and path.stat().st_size <= _LARGEST_BYTES
        require(
            is_small and kind.recognises(path.read_bytes()),
            f"'{path}' exists, and is no {kind.name} that tfa_ext wrote: {fix}.",
        )


def require_outside_runs(path: Path) -> None:
    """What a run keeps is written by that run alone, since its results describe it."""
    for each in (path.resolve(), *path.resolve().parents):
        require(
            each.name not in _KEPT_BY_RUNS or not is_run(each.parent),
            f"'{path}' belongs to the run in '{each.parent}': choose another name.",
        )


def is_run(folder: Path) -> bool:
    return any(any(folder.glob(x)) for x in ("checkpoints/[0-9]*.ckpt", "weights/[0-9]*.npz"))


def is_table_run(folder: Path) -> bool:
    about = folder / TABLE_FILES[0]
    return is_run(folder) and about.is_file() and TABLE.recognises(about.read_bytes())


def require_writable(path: Path, kind: Kind) -> None:
    """For a command to call before it starts on its work."""
    require_outside_runs(path)
    require_replaceable(path, kind)


def write(path: Path, kind: Kind, content: bytes) -> None:
    require_writable(path, kind)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path.resolve(), lambda file: file.write(content))


def picture_path(name: str | os.PathLike) -> Path:
    """A name without a suffix is that of a PNG file."""
    path = Path(name)
    return path if path.suffix or path.is_dir() else path.with_suffix(".png")


def write_picture(path: Path, kind: Kind, figure: Any) -> None:
    """Takes a Matplotlib figure and a `marked` kind. The suffix says the format."""
    suffix, mark, content = path.suffix[1:].lower(), mark_of(kind), io.BytesIO()
    options: dict[str, Any] = {"pil_kwargs": {"comment": mark}} if suffix in ("jpg", "jpeg") else {}
    if suffix in ("png", "svg", "pdf", "eps", "ps"):
        options["metadata"] = {"Creator": mark}
    require_writable(path, kind)
    try:
        figure.savefig(content, format=suffix, dpi=110, **options)
    except ValueError as error:
        raise InputError(f"Cannot write '{path}': {error}") from None
    write(path, kind, content.getvalue())
