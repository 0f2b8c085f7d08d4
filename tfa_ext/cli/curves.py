"""Learning curves, from the `metrics.csv` of run folders."""

import warnings
from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from tfa_ext._core.errors import require, suggestion
from tfa_ext._files import filesystem, output_files
from tfa_ext.runs import results

_MOST_NAMED, _LONGEST_LABEL = 10, 50  # There are ten colours.


def draw(folders: Sequence[str], metric: str, output: Path) -> None:
    """A group's line is its median over seeds, and its band runs from the lowest to the highest.

    Of many groups, those that end highest are named, and the others are grey.
    """
    groups = results.grouped_by_settings(results.find_runs(folders))
    curves = [_aligned([_curve(run, metric) for run in runs]) for runs in groups]
    named = np.argsort([-np.median(values[:, -1]) for _, values in curves])[:_MOST_NAMED]
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A box stands for that character.
        figure = Figure((7, 4), layout="constrained")
        axes, lines, labels = figure.add_subplot(xlabel="steps", ylabel=metric), [], []
        for i, (steps, values) in enumerate(curves):
            style: dict[str, Any] = {} if i in named else {"color": "silver", "zorder": 0}
            marker = "o" if len(steps) < 9 else ""
            (line,) = axes.plot(steps, np.median(values, 0), marker=marker, **style)
            if i in named:
                band = values.min(0), values.max(0)
                axes.fill_between(steps, *band, color=line.get_color(), alpha=0.2)
                lines.append(line)
                labels.append(_label(groups[i]))
        title = f"The highest {len(lines)} of {len(groups)}" if len(lines) < len(groups) else None
        axes.legend(lines, labels, title=title, fontsize="small").set_in_layout(False)
        axes.grid(alpha=0.3)
        output_files.write_picture(output, output_files.CURVES, figure)


def _aligned(curves: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The steps of the shortest run, and each run's values at them."""
    steps = min((x for x, _ in curves), key=lambda x: x[-1])
    return steps, np.array([np.interp(steps, *curve) for curve in curves])


def _curve(run: Path, metric: str) -> tuple[np.ndarray, np.ndarray]:
    columns = results.read_metrics(run)
    has_value = ~np.isnan(columns.get(metric, np.nan))
    others = suggestion(metric, columns.keys() - {metric})
    require(has_value.any(), f"'{run / 'metrics.csv'}' has no values of '{metric}'.{others}")
    return results.steps_of(columns)[has_value], columns[metric][has_value]


def _label(runs: list[Path]) -> str:
    path = Path(commonpath([str(run.absolute()) for run in runs]).rstrip("/_-"))
    name = f"{path.parent.name}/{path.name}" if results.role_of(path) else path.name
    return filesystem.printable(name)[-_LONGEST_LABEL:] + (
        f" ({len(runs)} seeds)" if runs[1:] else ""
    )
