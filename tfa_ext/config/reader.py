"""Applies gin files and bindings, and words their mistakes with a file and a line."""

import contextlib
import copy
import graphlib
import importlib.util
import inspect
import io
import re
import tokenize
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gin
from gin import config_parser

from tfa_ext._core.errors import InputError, ambiguity_of, require, suggestion
from tfa_ext.config import bindings, shipped

LARGEST_BYTES = 256 * 1024  # For all files together.
DEEPEST_INCLUDE = 16
MOST_FILES = 256


class Piece(NamedTuple):
    """Text between two includes, after its file's earlier imports, each on its own line number."""

    origin: str
    text: str
    statements: list[Any]


class Config:
    """Reads and checks the syntax of everything at once. Nothing is bound or run until `apply`.

    `stored` has the texts to take for the shipped files of those names.
    """

    def __init__(
        self,
        files: Sequence[str],
        extra_bindings: Sequence[str] = (),
        stored: Mapping[str, str] | None = None,
    ) -> None:
        self._bytes, self._files, self._stored = 0, 0, stored or {}
        self._pieces = [p for name in files for p in self._read(_find(name, Path(), ""), ())]
        self._require_one_loop()
        self._add(extra_bindings)

    def extended(self, extra_bindings: Sequence[str]) -> "Config":
        """With more bindings, and the files as they were when they were read."""
        other = copy.copy(self)
        other._add(extra_bindings)
        return other

    def apply(self) -> None:
        for piece in self._pieces:
            _import_modules(piece.origin, piece.statements)
            try:
                gin.parse_config(piece.text)
            except (
                ValueError,
                ImportError,
                TypeError,
                NameError,
                SyntaxError,
                AttributeError,
            ) as error:
                raise InputError(_explain(piece, error)) from None
        places = dict(self._bindings())
        uses = {
            key: re.findall(r"%([\w/.]+)", _without_strings(place[2].value))
            for key, place in places.items()
        }
        for key, macros in uses.items():
            for macro in macros:
                require(
                    _is_defined(macro),
                    f"{_at(*places[key][:2])}: nothing defines %{macro}."
                    + suggestion(macro, places.keys() - {key}),
                )
        try:
            graphlib.TopologicalSorter(uses).prepare()
        except graphlib.CycleError as error:
            macro = error.args[1][0]
            raise InputError(f"{_at(*places[macro][:2])}: %{macro} refers to itself.") from None

    def value_of(self, key: str) -> str | None:
        """The last value that is written for `Name.argument`, as text."""
        values = [place[2].value for name, place in self._bindings() if name == key]
        return repr(values[-1]) if values and values[-1] is not None else None

    def locate(self, message: str) -> str:
        """Puts the place of the binding that a message starts with before it, if there is one."""
        subject = message.split(" ", 1)[0]
        places = [place for key, place in self._bindings() if key.rpartition("/")[2] == subject]
        return f"{_at(*places[-1][:2])}: {message}" if places else message

    def _add(self, extra_bindings: Sequence[str]) -> None:
        added = [self._split(f"the binding {x!r}", x, Path(), ()) for x in extra_bindings]
        self._pieces = [*self._pieces, *(piece for pieces in added for piece in pieces)]

    def _require_one_loop(self) -> None:
        """Shipped files are stacked on one another, and the later loop would silently win."""
        loops = {
            repr(binding.value): Path(origin).name
            for key, (origin, _, binding) in self._bindings()
            if key == "Trainer.loop" and Path(origin).resolve().parent == shipped.FOLDER
        }
        require(
            len(loops) < 2,
            f"{' and '.join(loops.values())} each set Trainer.loop, and a run has only one: drop "
            "one of them.",
        )

    def _bindings(self) -> Iterator[tuple[str, tuple[str, int, Any]]]:
        for piece in self._pieces:
            for each in piece.statements:
                if isinstance(each, config_parser.BindingStatement):
                    yield bindings.key_of(each), (piece.origin, each.location.line_num, each)

    def _read(self, path: Path, trail: tuple[Path, ...]) -> list[Piece]:
        with path.open("rb") as file:
            content = file.read(LARGEST_BYTES + 1)
        self._bytes, self._files = self._bytes + len(content), self._files + 1
        require(
            self._bytes <= LARGEST_BYTES and self._files <= MOST_FILES,
            f"{path}: a config may have {LARGEST_BYTES // 1024} KiB in {MOST_FILES} files at most.",
        )
        try:
            text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
        except UnicodeDecodeError:
            text = "\0"
        require("\0" not in text, f"{path} is not UTF-8 text: save it with that encoding.")
        if path.resolve().parent == shipped.FOLDER:
            text = self._stored.get(path.name, text)
        return self._split(str(path), text, path.parent, (*trail, path.resolve()))

    def _split(self, origin: str, text: str, folder: Path, trail: tuple[Path, ...]) -> list[Piece]:
        lines, pieces, start = text.split("\n"), [], 0
        since: list[Any] = []
        imports: list[Any] = []  # Under dynamic registration, names last as long as their file.

        def close(stop: int) -> None:
            earlier = {each.location.line_num - 1: each.format() for each in imports}
            kept = [*(earlier.get(i, "") for i in range(start)), *lines[start:stop], ""]
            pieces.append(Piece(origin, "\n".join(kept), since))

        for statement in _parse(origin, text):
            if isinstance(statement, config_parser.ImportStatement):
                imports.append(statement)
            if isinstance(statement, config_parser.BindingStatement):
                _require_plain_count(origin, statement, lines[statement.location.line_num - 1])
            if not isinstance(statement, config_parser.IncludeStatement):
                since.append(statement)
                continue
            line = statement.location.line_num
            close(line - 1)
            start, since, place = line, [], f"{_at(origin, line)}: "
            try:
                path = _find(statement.filename, folder, place, trail[-1:])
            except InputError:  # An imported module may add a folder to gin's search path.
                _import_modules(origin, [x for x in imports if not x.module.startswith("tfa_ext")])
                path = _find(statement.filename, folder, place, trail[-1:])
            require(path.resolve() not in trail, f"{place}this include of '{path}' makes a loop.")
            require(
                len(trail) < DEEPEST_INCLUDE, f"{place}includes nest over {DEEPEST_INCLUDE} deep."
            )
            pieces.extend(self._read(path, trail))
        close(len(lines))
        return pieces


def _find(name: str, folder: Path, place: str, including: tuple[Path, ...] = ()) -> Path:
    """Looks beside the including file, in the working folder, among ours, and where gin does."""
    given = Path(name).expanduser()
    is_packaged = given.parent.as_posix() in (".", "gin_configs", "tfa_ext/gin_configs")
    shipped_file = shipped.FOLDER / f"{given.name.removesuffix('.gin')}.gin"
    candidates = [folder / given, given, *([shipped_file] if is_packaged else [])]
    candidates += [Path(prefix, given) for prefix in gin.config._LOCATION_PREFIXES]
    found = [path for path in candidates if path.is_file()] or _in_packages(given)
    nearby = [*shipped.names(), *(path.name for path in (folder / given).parent.glob("*.gin"))]
    require(found, f"{place}There is no gin file '{name}'.{suggestion(given.name, nearby)}")
    # A user's ppo.gin that includes 'ppo.gin' means the shipped one.
    return next((path for path in found if path.resolve() not in including), found[0])


def _in_packages(given: Path) -> list[Path]:
    """`a/b/c.gin` may be a file of the importable package `a.b`."""
    with contextlib.suppress(ImportError, ValueError, AttributeError):
        package: Any = importlib.util.find_spec(".".join(given.parent.parts))
        paths = [Path(folder, given.name) for folder in package.submodule_search_locations or ()]
        return [path for path in paths if path.is_file()]
    return []


def _import_modules(origin: str, statements: list[Any]) -> None:
    """Gin would blame a module's own mistake on the line that imports it."""
    for each in statements:
        if isinstance(each, config_parser.ImportStatement) and "__gin__" not in each.module:
            try:
                importlib.import_module(each.module)
            except Exception as error:
                place = _at(origin, each.location.line_num)
                if isinstance(error, ModuleNotFoundError) and error.name in each.module.split("."):
                    raise InputError(f"{place}: {error}") from None
                last = traceback.extract_tb(error.__traceback__)[-1]
                where: Any = error if isinstance(error, SyntaxError) else last
                inside = (
                    "" if "<" in str(where.filename) else f" at {_at(where.filename, where.lineno)}"
                )
                raise InputError(
                    f"{place}: the module {each.module} cannot be imported: "
                    f"{type(error).__name__}{inside}: {getattr(error, 'msg', error)}"
                ) from None


def _require_plain_count(origin: str, binding: Any, line: str) -> None:
    written = line.partition("=")[2].partition("#")[0].strip()
    is_count = bindings.key_of(binding) == "STEPS" or binding.arg_name == "steps"
    if is_count and (problem := ambiguity_of(written)):
        raise InputError(f"{_at(origin, binding.location.line_num)}: {problem}.")


def _parse(origin: str, text: str) -> list[Any]:
    parsed: list[Any] = []
    try:
        parsed.extend(bindings.statements(text))
    except tokenize.TokenError:
        after = parsed[-1].location.line_num if parsed else 0
        starts = [
            i for i, x in enumerate(text.split("\n"), 1) if i > after and re.match(r"\s*\w", x)
        ]
        raise InputError(
            f"{_at(origin, min(starts, default=1))}: a bracket is left open."
        ) from None
    except (SyntaxError, TypeError) as error:
        line = getattr(error, "lineno", None) or 1
        written = text.split("\n")[line - 1 : line]
        raise InputError(
            f"{_at(origin, line)}: cannot read {''.join(written).strip()[:80]!r}. Write "
            "name.argument = value, with strings in quotes, True and False, and no arithmetic."
        ) from None
    except RecursionError:
        raise InputError(f"{origin}: brackets nest too deep.") from None
    return parsed


def _explain(piece: Piece, error: Exception) -> str:
    found = re.search(r"line (\d+)", str(error))
    place, message = _at(piece.origin, int(found[1]) if found else 1), str(error).split("\n")[0]
    if unknown := re.match(
        r"No configurable matching (?:reference )?'@?(?:\w+/)*([\w.]+)", message
    ):
        names = [selector.rpartition(".")[2] for selector in gin.config._REGISTRY._selector_map]
        return f"{place}: nothing is called '{unknown[1]}'.{suggestion(unknown[1], names)}"
    if unknown := re.match(
        r"Configurable '([\w.]+)' doesn't have a parameter named '(\w+)'", message
    ):
        names = list(inspect.signature(gin.get_configurable(unknown[1])).parameters)
        return f"{place}: {unknown[1]} has no '{unknown[2]}'.{suggestion(unknown[2], names)}"
    return f"{place}: {message}"


def _at(origin: str, line: int) -> str:
    return origin if origin.startswith("the binding") else f"{origin}, line {line}"


def _without_strings(value: Any) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    if type(value) in (list, tuple):
        return " ".join(map(_without_strings, value))
    return "" if isinstance(value, str) else repr(value)


def _is_defined(macro: str) -> bool:
    is_bound = (macro, "gin.macro") in gin.config._CONFIG
    return is_bound or bool(gin.config._CONSTANTS.matching_selectors(macro))
