"""Where the shipped gin files are. This needs no TensorFlow."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# An installed package holds them; a checkout has them beside it.
FOLDER = next(filter(Path.is_dir, (_PACKAGE / "gin_configs", _PACKAGE.parent / "gin_configs")))


def names() -> list[str]:
    return sorted(path.name for path in FOLDER.glob("*.gin"))


def texts() -> dict[str, str]:
    return {name: (FOLDER / name).read_text("utf-8") for name in names()}
