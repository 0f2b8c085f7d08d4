"""Reads and writes logs, in the format that a path's name says."""

import importlib
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.trajectory import Trajectory

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import InputError, require
from tfa_ext._core.tensors import Nest
from tfa_ext._files import filesystem, output_files
from tfa_ext.data import arrays, fitting, minari, sources, tfrecords
from tfa_ext.data.dataset import Dataset, Spans
from tfa_ext.data.episodes import Recording

_TFRECORD = (".tfrecord", ".tfrecords")


def load(
    source: Any = None,
    time_step_spec: Any = None,
    action_spec: Any = None,
    *,
    columns: dict | None = None,
    known_columns: Sequence[str] = (),
) -> Dataset:
    """Reads logged episodes. A value that does not fit is refused with its row and column.

    Args:
      source: a dict of arrays, an `.npz` or an HDF5 file, with D4RL's names: `observations`,
        `actions`, `rewards`, `terminals`, and optionally `timeouts`, `next_observations`,
        `action_masks`, `next_action_masks` and `action_probabilities`. Or a CSV, Excel or
        Parquet table or a data frame with a row for each step, the folder of a Minari dataset, or
        a `TFRecordObserver`'s file. Arrays that already fit are not copied.
      time_step_spec, action_spec: by default, those that the source declares. Else observations
        are float32 magnitudes, and actions have their logged range: as choices if all are whole.
      columns: a table's names for any of `episode`, `step`, `observation`, `action`, `reward`,
        `terminated`, `truncated`, `next_observation`, `mask`, `next_mask` and `probability`. Each
        is a name, a list of names, or a prefix that ends in `*`. By default, a role has the column
        of its own name, or else those that begin with it and `_`.
      known_columns: the order of an earlier table's columns, for those that have no numbers.
    """
    require(source is not None, "No logs are named: give --data.")
    specs = fitting.by_role(time_step_spec, action_spec)
    if isinstance(source, Mapping):
        recording = arrays.read(source)
    elif sources.is_frame(source):
        recording = _tables().read(source, columns or {}, specs, known_columns)
    else:
        require(
            isinstance(source, str | os.PathLike),
            f"Logs are a path, a data frame or a dict of arrays, not a {type(source).__name__}.",
        )
        recording = _read(Path(source).expanduser(), columns or {}, specs, known_columns)
    declared = time_step_spec.observation if time_step_spec else recording.specs.get("observation")
    fitting.fit(recording, specs)
    return Dataset(recording, declared if isinstance(declared, Mapping) else None)


load = configurable(load, "load_data")


def output_path(name: str | os.PathLike) -> Path:
    """Where logs of that name go."""
    path = Path(name)
    return path if path.suffix else minari.with_version(path)


def require_writable(path: Path) -> None:
    """Logs are never replaced."""
    suffix = path.suffix.lower()
    require(
        suffix in ("", ".npz", ".parquet", ".csv", ".tsv", *_TFRECORD),
        f"'{path}' must end in .npz, .csv, .tsv, .parquet or .tfrecord, or for a Minari dataset "
        "name a folder without a suffix.",
    )
    output_files.require_outside_runs(path)
    for each in (path, *[tfrecords.spec_file(path)] * (suffix in _TFRECORD)):
        require(not os.path.lexists(each), f"'{each}' exists already: choose a new name.")
    if suffix in sources.TEXT + sources.PARQUET:
        _tables()
    path.parent.mkdir(parents=True, exist_ok=True)


def write(recording: Recording, path: Path) -> None:
    """It must be fitted, and know every final observation. Nothing appears until all is written."""
    require_writable(path)
    suffix = path.suffix.lower()
    with (
        filesystem.writing(path),
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as holder,
    ):
        partial = Path(holder, path.name)
        if not suffix:
            partial.mkdir()
            minari.write(recording, partial, minari.id_of(path))
        elif suffix in _TFRECORD:
            tfrecords.write(*_as_rows(recording), partial)
        else:
            with partial.open("wb") as file:
                fields = _as_fields(recording, is_table=suffix != ".npz")
                arrays.write(fields, file) if suffix == ".npz" else _tables().write(
                    fields, file, suffix
                )
        for made in sorted(Path(holder).iterdir(), reverse=True):
            shutil.move(made, path.with_name(made.name))


def _read(path: Path, columns: Any, specs: Mapping[str, Nest], known: Sequence[str]) -> Recording:
    if not (path.exists() or path.suffix) and Path(f"{path}-v0").is_dir():
        path = Path(f"{path}-v0")  # As `record` names it.
    require(path.exists(), f"There are no logs at '{path}'.")
    if folder := minari.folder_of(path):
        return minari.read(folder)
    require(not path.is_dir(), f"'{path}' is a folder, but no Minari dataset: name one file.")
    suffix = path.suffix.lower()
    if tfrecords.spec_file(path).is_file():
        return tfrecords.read(path)
    require(suffix not in _TFRECORD, f"'{path}' needs '{path.name}.spec' beside it.")
    if suffix in (".npz", ".hdf5", ".h5"):
        return arrays.read_npz(path) if suffix == ".npz" else arrays.read_hdf5(path)
    if sources.is_table(path):
        return _tables().read(path, columns, specs, known)
    raise InputError(
        f"The format of '{path}' is unknown. Logs are .csv, .tsv, .xlsx, .parquet, .npz or .hdf5 "
        "files, TFRecords beside their .spec, or Minari datasets."
    )


def _tables() -> Any:
    sources.require_libraries()
    return importlib.import_module("tfa_ext.data.tables")


def _as_fields(recording: Recording, is_table: bool) -> dict[str, Nest]:
    spans = Spans(Dataset(recording))
    episode, time = spans.locate(np.arange(recording.ends[-1]))
    is_last, is_true_end = time == spans.lengths[episode] - 1, spans.terminated[episode]
    following = fitting.mask_apart({"observation": spans.observations(episode, time + 1)})
    return {
        **({"episode": episode, "step": time} if is_table else {}),
        **recording.steps,
        **{"terminated": is_last & is_true_end, "truncated": is_last & ~is_true_end},
        **{f"next_{role}": nest for role, nest in following.items()},
    }


def _as_rows(recording: Recording) -> tuple[Trajectory, Trajectory]:
    """The rows of all episodes in turn, and their spec."""
    dataset = Dataset(recording)
    spans, specs = Spans(dataset), dataset.time_step_spec
    episode, time = map(np.concatenate, zip(*spans.streams()))
    rows = spans.rows(episode, time)
    info_spec: Nest = ()
    if dataset.has_probabilities:
        probabilities = np.log(recording.steps["probability"][spans.index(episode, time)])
        rows = rows._replace(policy_info={"log_probability": probabilities})
        info_spec = {"log_probability": tf.TensorSpec([])}
    seen = specs.step_type, specs.observation, dataset.action_spec, info_spec
    return rows, Trajectory(*seen, specs.step_type, specs.reward, specs.discount)
