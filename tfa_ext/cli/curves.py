"""Learning curves, from the `metrics.csv` of run folders."""

import collections
import csv
import re
from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from tfa_ext._errors import InputError, require, suggestion


def draw(folders: Sequence[str], metric: str, output: str) -> None:
    """A group's line is its median over seeds, and its band runs from the lowest to the highest."""
    groups = collections.defaultdict(list)
    for run in _runs(folders):
        groups[_settings(run)].append(run)
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure((7, 4), layout="constrained")
        axes, labels = figure.add_subplot(xlabel="environment steps", ylabel=metric), []
        for runs in groups.values():
            curves = [_curve(run / "metrics.csv", metric) for run in runs]
            steps = min((x for x, _ in curves), key=lambda x: x[-1])
            values = np.array([np.interp(steps, *curve) for curve in curves])
            (line,) = axes.plot(steps, np.median(values, 0), marker="o" if len(steps) < 9 else "")
            axes.fill_between(
                steps, values.min(0), values.max(0), color=line.get_color(), alpha=0.2
            )
            labels.append(_label(runs))
        axes.legend(axes.get_lines(), labels)
        axes.grid(alpha=0.3)
        try:
            figure.savefig(output, dpi=110)
        except ValueError as error:
            raise InputError(f"Cannot write '{output}': {error}") from None


def _runs(folders: Sequence[str]) -> list[Path]:
    found = []
    for folder in folders:
        logs = sorted(Path(folder).rglob("metrics.csv"))
        require(logs, f"There is no metrics.csv in or under '{folder}'.")
        found += [log.parent for log in logs]
    return list(dict.fromkeys(found))


def _settings(run: Path) -> str:
    """The config without its seed. A run that was set up in Python stands alone."""
    path = run / "config.gin"
    text = path.read_text("utf-8-sig") if path.exists() else ""
    return " ".join(re.sub(r"(?m)^(#|Trainer\.seed ).*", "", text).split()) or str(run)


def _curve(path: Path, metric: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        points = [(float(row["env_steps"]), float(row[metric])) for row in rows if row.get(metric)]
    except (ValueError, KeyError):
        raise InputError(f"'{path}' is not UTF-8 with commas between plain numbers.") from None
    columns = set(rows[0] if rows else ()) - {metric, None}
    require(points, f"'{path}' has no values of '{metric}'.{suggestion(metric, columns)}")
    steps, values = np.array(points).T
    return steps, values


def _label(runs: list[Path]) -> str:
    name = commonpath([str(run.absolute()) for run in runs]).rstrip("/_-")
    return Path(name).name + (f" ({len(runs)} seeds)" if runs[1:] else "")
