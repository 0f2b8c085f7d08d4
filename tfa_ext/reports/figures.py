"""Plots of how decisions depend on inputs."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from tfa_ext.reports.decisions import Component
from tfa_ext.reports.page import Picture

_ACROSS, _LONGEST_LABEL = 3, 36


def dependence(
    component: Component, curves: Sequence[tuple[str, np.ndarray, np.ndarray]]
) -> Picture:
    """A panel for each (input's name, levels, actions [levels, situations])."""
    with _panels(len(curves), sharey=True) as (figure, panels):
        taken = np.unique(np.concatenate([actions.ravel() for _, _, actions in curves]))
        for axes, (name, levels, actions) in zip(panels, curves):
            axes.set_xlabel(name[:_LONGEST_LABEL])
            axes.locator_params(axis="x", nbins=5)
            (_quantity if component.is_quantity else _shares)(axes, levels, actions, taken)
        label = component.name[:_LONGEST_LABEL]
        panels[0].set_ylabel(label if component.is_quantity else "share of decisions")
        if not component.is_quantity:
            columns = 1 + len(taken) // 9
            figure.legend(
                *panels[0].get_legend_handles_labels(),
                loc="outside right upper",
                title=label,
                ncols=columns,
            )
        return Picture.of(f"How {component.name} changes with each input", figure)


def groups(
    name: str, labels: Sequence[str], inputs: Sequence[tuple[str, Sequence[str], np.ndarray]]
) -> Picture:
    """A panel for each (input's name, its groups' names, the actions' shares [groups, actions])."""
    palette = matplotlib.colormaps["tab10" if len(labels) <= 10 else "turbo"]
    colors = palette(np.arange(10) if len(labels) <= 10 else np.linspace(0, 1, len(labels)))
    with _panels(len(inputs)) as (figure, panels):
        for axes, (title, names, shares) in zip(panels, inputs):
            edges, places = shares.cumsum(1) - shares, -np.arange(len(names))
            bars = [
                axes.barh(places, x, left=y, color=z) for x, y, z in zip(shares.T, edges.T, colors)
            ]
            axes.set_yticks(places, [x[: _LONGEST_LABEL // 2] for x in names])
            axes.set_xticks([0, 0.5, 1], ["0", "50%", "100%"])
            axes.set_title(title[:_LONGEST_LABEL], fontsize="medium")
        used = np.flatnonzero(inputs[0][2].any(0))
        entries = [bars[i] for i in used], [labels[i][:_LONGEST_LABEL] for i in used]
        figure.legend(*entries, loc="outside upper left", ncols=4, title=name[:_LONGEST_LABEL])
        return Picture.of(f"The share of each {name}, by groups of rows", figure)


@contextlib.contextmanager
def _panels(count: int, **sharing: Any) -> Iterator[tuple[Figure, Any]]:
    across = min(count, _ACROSS)
    down = -(-count // across)
    with (
        matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": ""}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A box stands for that character.
        figure = Figure((1.2 + 3 * across, 2.8 * down), layout="constrained")
        panels = figure.subplots(down, across, squeeze=False, **sharing).ravel()
        for axes in panels[count:]:
            axes.remove()
        yield figure, panels[:count]


def _quantity(axes: Any, levels: np.ndarray, actions: np.ndarray, taken: np.ndarray) -> None:
    axes.plot(levels, actions.mean(1), marker="o" * (len(levels) < 9))
    axes.fill_between(levels, *np.quantile(actions, [0.1, 0.9], 1), alpha=0.2)
    axes.grid(alpha=0.3)


def _shares(axes: Any, levels: np.ndarray, actions: np.ndarray, taken: np.ndarray) -> None:
    colors = matplotlib.colormaps["viridis"](np.linspace(0.15, 0.9, len(taken)))
    shares = [(actions == value).mean(1) for value in taken]
    axes.stackplot(levels, shares, labels=[f"{x:g}" for x in taken], colors=colors, step="mid")
    axes.margins(0)
