"""Learning curves, from the `metrics.csv` of run folders."""

import warnings
from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from tfa_ext._core import constraints
from tfa_ext._core.errors import require, suggestion
from tfa_ext._files import filesystem, output_files
from tfa_ext.runs import results

_MOST_NAMED, _LONGEST_LABEL = 10, 50  # There are ten colours.
_GREY = {"color": "silver", "zorder": 0}


def draw(folders: Sequence[str], metric: str | None, output: Path) -> None:
    """A group's line is its median over seeds, and its band runs from the lowest to the highest.

    Of many groups, the best are named, and the others are grey. Without a `metric`, there is a
    panel for each objective's return and for each limit.
    """
    groups = results.grouped_by_settings(results.find_runs(folders))
    columns = [[results.read_metrics(run) for run in runs] for runs in groups]
    filled = [[name for name, x in each[0].items() if not np.isnan(x).all()] for each in columns]
    known = list(dict.fromkeys(name for names in filled for name in names))
    panels = [metric] if metric else _usual_panels(known)
    ends = [[results.read_result(run) or {} for run in runs] for runs in groups]
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A box stands for that character.
        across = min(len(panels), 2)
        down = -(-len(panels) // across)
        figure = Figure(
            (7 if across == 1 else 12, 4 if down == 1 else 3 * down), layout="constrained"
        )
        for place, name in enumerate(panels, 1):
            shown = [i for i, names in enumerate(filled) if len(panels) == 1 or name in names]
            curves = {
                i: _aligned([_curve(*x, name) for x in zip(groups[i], columns[i])]) for i in shown
            }
            axes = figure.add_subplot(down, across, place, xlabel="steps", ylabel=name)
            _draw_panel(axes, name, curves, list(map(_label, groups)), ends)
        output_files.write_picture(output, output_files.CURVES, figure)


def _usual_panels(known: list[str]) -> list[str]:
    """A run from logs has only evaluations."""

    def first_with_any(*prefixes: str) -> list[str]:
        found = ([x for x in known if f"{x}/".startswith(f"{prefix}/")] for prefix in prefixes)
        return next(filter(None, found), [])

    returns = first_with_any("episode_return", "eval_return_mean") or ["episode_return"]
    return returns + first_with_any("limit", "eval_limit")


def _draw_panel(
    axes: Any, metric: str, curves: dict[int, Any], labels: list[str], ends: list[list[Any]]
) -> None:
    def rank(i: int) -> float:
        scores = [end["score"] for end in ends[i] if "limits" in end]
        return -np.mean(scores) if scores else -np.median(curves[i][1][:, -1])

    named, lines, texts = sorted(curves, key=rank)[:_MOST_NAMED], [], []
    kind, _, limit = metric.partition("/")
    for i, (steps, values) in curves.items():
        style: dict[str, Any] = {"color": f"C{sorted(named).index(i)}"} if i in named else _GREY
        (line,) = axes.plot(steps, np.median(values, 0), marker="o" * (len(steps) < 9), **style)
        if i in named:
            axes.fill_between(steps, values.min(0), values.max(0), alpha=0.2, **style)
            lines.append(line)
            texts.append(labels[i])
            for entries in zip(*(end["limits"] for end in ends[i] if "limits" in end)):
                if kind.endswith("limit") and entries[0]["name"] == limit:
                    axes.axhline(constraints.bound_of(entries[0]), linestyle="--", **style)
                    texts[-1] += (
                        f"\n{constraints.title(entries[0])} {constraints.over_seeds(entries)}"
                    )
    title = f"The highest {len(lines)} of {len(curves)}" if len(lines) < len(curves) else None
    axes.legend(lines, texts, title=title, fontsize="small").set_in_layout(False)
    axes.grid(alpha=0.3)


def _aligned(curves: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The steps of the shortest run, and each run's values at them."""
    steps = min((x for x, _ in curves), key=lambda x: x[-1])
    return steps, np.array([np.interp(steps, *curve) for curve in curves])


def _curve(run: Path, columns: dict[str, np.ndarray], metric: str) -> tuple[np.ndarray, np.ndarray]:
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
