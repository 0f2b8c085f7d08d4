"""Tells an export of ours from anything else in a folder, so that nothing else is ever replaced."""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfa_ext._core.errors import require
from tfa_ext._files import filesystem

DESCRIPTION = "policy.json"
_OUR_FILES = re.compile(
    r"saved_model\.pb.*|fingerprint\.pb|policy\.tflite|assets|variables"
    r"|variables/variables(\.index|\.data-\d+-of-\d+|_temp.*)"
)
_OUTSIDE = re.compile(
    r"PyFunc|(?<!Text)File|Save|Restore|Checkpoint|Print|Summary|Dataset|Reader|Debug|Rpc|Remote"
    r"|ImmutableConst|Abort|Send|Recv|Reverb"
)
_ALWAYS = {"act", "weights", "signatures"}
_SOMETIMES = {
    "action_probabilities",
    "action_repeat",
    "initial_state",
    "q_statistics",
    "is_mixed",
    "sample",
    "tables",
}


def require_replaceable(path: Path, is_a_runs: bool = False) -> None:
    """In a run's folder, what is left of a damaged export is ours too."""
    if not path.exists():
        return
    problem = f"'{path}' holds something other than an exported policy"
    advice = "move that away" if is_a_runs else "choose another folder"
    require(path.is_dir(), f"{problem}: {advice}.")
    graph, entries = _graph(path), [x.relative_to(path).as_posix() for x in path.iterdir()]
    for folder in {"assets", "variables"} & set(entries):
        entries += [x.relative_to(path).as_posix() for x in (path / folder).glob("*")]
    assets = {f"assets/{asset.filename}" for asset in graph.asset_file_def} if graph else set()
    assets |= _described_files(path)
    others = sorted(x for x in entries if not (_OUR_FILES.fullmatch(x) or x in assets))
    require(not others, f"{problem}, such as {others[:3]}: {advice}.")
    is_ours = _is_ours(graph) if graph else is_a_runs or not entries
    require(is_ours, f"{problem} of tfa_ext: {advice}.")


def replace(path: Path, write: Callable[[Path], Any]) -> None:
    """Has `write` fill a new folder, which then takes the place of any export at `path`."""
    path = path.resolve()
    require_replaceable(path)
    partial = path.with_name(f".{path.name}.partial")
    require_replaceable(partial, is_a_runs=True)
    with filesystem.writing(path, tf.errors.OpError):
        try:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            with filesystem.literal(partial) as folder:
                write(folder)
            if path.exists():
                shutil.rmtree(path)
            partial.replace(path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def is_damaged(path: Path) -> bool:
    """Whether there is no export that loads."""
    try:
        with filesystem.literal(path) as folder:
            tf.saved_model.load(str(folder))
    except Exception:  # Each kind of damage has its own.
        return True
    return False


def clear_if_damaged(path: Path) -> bool:
    """For a run's `policy/`. Returns whether there is now no export."""
    if path.exists() and is_damaged(path):
        require_replaceable(path, is_a_runs=True)
        shutil.rmtree(path.resolve(), ignore_errors=True)
    return not path.exists()


def ops_that_reach_outside(path: Path) -> list[str]:
    """Those with an effect beyond the model's own state, in what loading or calling it can run."""
    graph = _graph(path)
    require(graph, f"'{path}' is damaged.")
    functions = {function.signature.name: function for function in graph.graph_def.library.function}
    # TensorFlow adds these two for its C++ loader, and nothing in Python calls them.
    unused = {x for x in functions if re.fullmatch(r"__inference__traced_(save|restore)_\d+", x)}
    nodes = [node for name in functions.keys() - unused for node in functions[name].node_def]
    called = {x.func.name for node in nodes for x in node.attr.values()} | {x.op for x in nodes}
    called |= set(graph.object_graph_def.concrete_functions)
    return sorted(
        {op for op in called if op in unused or (op not in functions and _OUTSIDE.search(op))}
    )


def _described_files(path: Path) -> set[str]:
    """A `policy.onnx` that the user made beside an earlier export is theirs."""
    try:
        about = json.loads((path / DESCRIPTION).read_bytes())
        return {DESCRIPTION, *about["files"]} if about["written_by"] == "tfa_ext" else set()
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _graph(path: Path) -> Any:
    try:
        return SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs[0]
    except (OSError, DecodeError, IndexError):
        return None


def _is_ours(graph: Any) -> bool:
    roots = graph.object_graph_def.nodes[:1]
    names = {child.local_name for root in roots for child in root.children}
    functions = graph.object_graph_def.concrete_functions
    has_act = any(name.startswith("__inference__act_") for name in functions)
    return has_act and _ALWAYS <= names <= _ALWAYS | _SOMETIMES
