"""Learning curves, from the `metrics.csv` of run folders."""

from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from tfa_ext._errors import InputError, require, suggestion
from tfa_ext.config import results


def draw(folders: Sequence[str], metric: str, output: str) -> None:
    """A group's line is its median over seeds, and its band runs from the lowest to the highest."""
    groups = results.grouped_by_settings(results.find_runs(folders))
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure((7, 4), layout="constrained")
        axes, labels = figure.add_subplot(xlabel="steps", ylabel=metric), []
        for runs in groups:
            curves = [_curve(run, metric) for run in runs]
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


def _curve(run: Path, metric: str) -> tuple[np.ndarray, np.ndarray]:
    columns = results.read_metrics(run)
    has_value = ~np.isnan(columns.get(metric, np.nan))
    others = suggestion(metric, columns.keys() - {metric})
    require(has_value.any(), f"'{run / 'metrics.csv'}' has no values of '{metric}'.{others}")
    return results.steps_of(columns)[has_value], columns[metric][has_value]


def _label(runs: list[Path]) -> str:
    name = commonpath([str(run.absolute()) for run in runs]).rstrip("/_-")
    return Path(name).name + (f" ({len(runs)} seeds)" if runs[1:] else "")
