"""Reads what run folders hold as text. Nothing here needs TensorFlow, or runs a config."""

import collections
import csv
import json
import re
import tokenize
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfa_ext._core.errors import InputError, require
from tfa_ext.config import bindings

PRUNED = "pruned"
_NOT_SETTINGS = ("Trainer.seed", "Trainer.root_dir", "Trainer.progress")


def find_runs(folders: Sequence[str | Path]) -> list[Path]:
    found = []
    for folder in folders:
        logs = sorted(Path(folder).rglob("metrics.csv"))
        require(logs, f"There is no metrics.csv in or under '{folder}'.")
        found += [log.parent for log in logs]
    return list({run.resolve(): run for run in found}.values())


def read_result(run: Path) -> dict[str, Any] | None:
    """None if it is missing or damaged."""
    try:
        result = json.loads((run / "result.json").read_bytes(), parse_constant=int)
    except (FileNotFoundError, ValueError):
        return None
    return result if isinstance(result, dict) and "eval_return_mean" in result else None


def read_metrics(run: Path) -> dict[str, np.ndarray]:
    """Each column, with NaN for an empty cell. Empty if there is no file."""
    path = run / "metrics.csv"
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.DictReader(file) if any(row.values())]
        columns = {x: np.array([float(row[x] or "nan") for row in rows]) for x in (rows or [{}])[0]}
        require(not rows or "env_steps" in columns, "")
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"'{path}' is not UTF-8 with commas between plain numbers.") from None
    return columns


def steps_of(metrics: Mapping[str, Any]) -> Any:
    """How far a run had come: its environment steps, or its updates if it plays none."""
    return metrics["env_steps"] if np.any(metrics["env_steps"]) else metrics["updates"]


def read_settings(run: Path) -> dict[str, str]:
    """Each binding of `config.gin` but the seed, as text. Empty for a run set up in Python."""
    return {key: x for key, x in _read_bindings(run).items() if key not in _NOT_SETTINGS}


def _read_bindings(run: Path) -> dict[str, str]:
    path = run / "config.gin"
    try:
        return bindings.table(path.read_text("utf-8-sig")) if path.exists() else {}
    except (SyntaxError, TypeError, ValueError, tokenize.TokenError):
        raise InputError(f"'{path}' is damaged: the run's own command writes it again.") from None


def role_of(run: Path) -> str | None:
    """For a run of a sweep, "trial" or "winner"."""
    found = re.fullmatch(r"(trial|winner)_\d+/seed_-?\d+", "/".join(run.resolve().parts[-2:]))
    return found[1] if found else None


def grouped_by_settings(runs: Sequence[Path]) -> list[list[Path]]:
    """Runs that differ only in their seed go together. One set up in Python stands alone.

    A copy of a run is left out. Another run of a seed that a group has goes into the next group.
    A sweep's trials stay apart from runs that were not chosen by their score.
    """
    groups: dict[Any, list[Path]] = {}
    known = collections.defaultdict[Any, set[bytes]](set)
    for run in sorted(runs, key=lambda run: read_result(run) is None):
        settings, metrics = _read_bindings(run), (run / "metrics.csv").read_bytes()
        seed, kept = settings.get("Trainer.seed", "0"), sorted(read_settings(run).items())
        key = (
            (*kept, role_of(run))
            if "Trainer.agent" in settings
            else (metrics, str(read_result(run)))
        )
        if metrics not in known[key, seed]:
            groups.setdefault((key, len(known[key, seed])), []).append(run)
            known[key, seed].add(metrics)
    return list(groups.values())
