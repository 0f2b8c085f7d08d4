"""The page for a run from a table: what its policy gains, and what it does for which rows."""

import calendar
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfa_ext._core.numbers import shown
from tfa_ext._files import filesystem
from tfa_ext.agents import ModularAgent
from tfa_ext.reports import figures, page
from tfa_ext.reports.page import Section, Table
from tfa_ext.reports.trees import Tree
from tfa_ext.tables import encoders, judging, words
from tfa_ext.tables.cells import CATEGORY, DATE
from tfa_ext.tables.knowledge import Knowledge

_ROWS, _MOST_PANELS, _MOST_GROUPS, _BINS, _LEAVES, _LEAVES_OF_DOUBT = 10_000, 6, 10, 5, 10, 5


def write(
    path: Path, folder: Path, agent: ModularAgent, known: Knowledge, gain: judging.Gain
) -> None:
    about = _Rows(agent, known)
    method = (
        "The estimate is doubly robust: a model's prediction for each row, corrected by the rows "
        "in which the policy's action was really taken."
        if gain["unit"] == "row"
        else "The estimates are doubly robust where enough episodes follow a policy, and else from "
        "fitted Q evaluation."
    )
    schema = Table([["column", "role", "read as"], *known.schema.described()])
    sections = [
        Section("What it gains", [gain.verdict(), Table(gain.table()), method, *gain.caveats()]),
        Section("What it does for which rows", list(about.decisions())),
        Section("Which columns matter", list(about.importances())),
        Section("Where the logs cannot tell", list(about.doubts())),
        Section("How the table was read", [" ".join(known.notes), schema]),
    ]
    name = filesystem.printable(Path(folder.resolve().name))
    page.write(path, f"A policy for {known.schema.roles.action}: {name}", sections)


class _Rows:
    """A sample of the run's rows. Each public method yields the blocks of a section."""

    def __init__(self, agent: ModularAgent, known: Knowledge) -> None:
        self._known, self._schema, self._labels = known, known.schema, known.schema.actions.labels
        finished = np.flatnonzero(known.rows.is_finished)
        self._rows = known.rows[np.random.default_rng(0).permutation(finished)[:_ROWS]]
        self._columns, self._act = self._rows.observations, judging.actions_of(agent.greedy_policy)
        self._chosen = self._act(self._schema.observations(self._columns))
        changes = {name: self._change(name) for name in self._columns}
        self._changes = dict(sorted(changes.items(), key=lambda pair: -pair[1]))
        self._groups = {name: self._grouped(name) for name in self._changes}

    def decisions(self) -> Iterator[Any]:
        name, logged = self._schema.roles.action, self._schema.actions.of(self._rows)
        shares = (
            [label, *(f"{np.mean(x == i):.1%}" for x in (logged, self._chosen))]
            for i, label in enumerate(self._labels)
        )
        yield Table([[name, "what was done", "the policy"], *shares])
        is_it, panels = np.eye(len(self._labels))[self._chosen], []
        for column, groups in list(self._groups.items())[:_MOST_PANELS]:
            panels.append(
                (column, list(groups), np.array([is_it[x].mean(0) for x in groups.values()]))
            )
        yield figures.groups(name, self._labels, panels)
        outline, guesses = self._tree(self._chosen, False, _LEAVES, lambda x: self._labels[int(x)])
        share = np.mean(guesses == self._chosen)
        yield f"These rules take the policy's {name} in {share:.0%} of rows."
        yield outline

    def importances(self) -> Iterator[Any]:
        yield "Each column in turn was shuffled among the rows, while the others stayed."
        rows = ([name, f"{share:.1%}"] for name, share in self._changes.items())
        yield Table([["column", f"how often {self._schema.roles.action} changes"], *rows])

    def doubts(self) -> Iterator[Any]:
        outcomes, seen = self._known.outcomes, self._schema.observations(self._columns)
        if not self._schema.roles.episode:
            is_close = outcomes.thompson(seen).max(1) < 0.8
            yield (
                f"In {is_close.mean():.0%} of rows, no action is the best with a probability of "
                "80%: the actions are close, or the rows too few. Exploring settles that."
            )
            yield from self._where(is_close)
        is_lacking = ~outcomes.beliefs(seen).is_covered
        if not is_lacking.any():
            yield "The logs take every action in every kind of row."
        for i in np.argsort(-is_lacking.mean(0))[: min(is_lacking.any(0).sum(), _MOST_PANELS)]:
            yield (
                f"The logs never or hardly ever take {self._labels[i]} in "
                f"{is_lacking[:, i].mean():.1%} of rows, so nothing is known of it there."
            )
            yield from self._where(is_lacking[:, i])

    def _where(self, flags: np.ndarray) -> Iterator[Any]:
        if 0.02 < flags.mean() < 0.98:
            yield self._tree(flags * 1.0, True, _LEAVES_OF_DOUBT, lambda x: f"{x:.0%} are such")[0]

    def _tree(
        self, targets: np.ndarray, is_quantity: bool, leaves: int, say: Any
    ) -> tuple[Any, Any]:
        """Its outline, and its guess for each row."""
        inputs: dict[Any, np.ndarray] = {}
        for name, column in self._columns.items():
            encoder: Any = self._schema.encoders[name]
            groups = self._groups[name]
            if encoder.kind == DATE:
                groups = {"on a weekend": np.isin(encoders.weekdays(column), (5, 6)), **groups}
            elif encoder.kind != CATEGORY:
                label = name + " (the median if empty)" * bool(encoder.empty)
                inputs[label] = np.nan_to_num(column, nan=encoder.median)
                groups = {"empty": np.isnan(column)}
            inputs |= {(f"{name} is not {k}", f"{name} is {k}"): x for k, x in groups.items()}
        table = np.column_stack(list(inputs.values())).astype(float)
        tree = Tree(table, targets, is_quantity, leaves)
        return tree.outline(list(inputs), ~np.any(table % 1, 0), say, "rows"), tree(table)  # type: ignore

    def _change(self, name: str) -> float:
        order = np.random.default_rng(0).permutation(len(self._rows))
        shuffled = self._columns | {name: words.taken(self._columns[name], order)}
        return float(np.mean(self._act(self._schema.observations(shuffled)) != self._chosen))

    def _grouped(self, name: str) -> dict[str, np.ndarray]:
        """The rows, [N], of a column's commonest words, weekdays or ranges."""
        column, encoder = self._columns[name], self._schema.encoders[name]
        if isinstance(encoder, encoders.CategoryEncoder):
            codes, names = (
                encoder.prepared(column),
                ["rare", *(x[0] or "empty" for x in encoder.words)],
            )
        elif encoder.kind == DATE:
            codes, names = encoders.weekdays(column), [*calendar.day_name, "empty"]
        else:
            values = column[np.isfinite(column)] if encoder.empty < 1 else np.zeros(1)
            edges = np.unique(np.quantile(values, np.arange(_BINS) / _BINS, method="lower"))
            codes = np.where(
                np.isnan(column), len(edges), np.searchsorted(edges, column, "right") - 1
            )
            names = [*(f"from {shown(x)}" for x in edges), "empty"]
        sizes = np.bincount(codes)
        common = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_GROUPS])
        return {names[i]: codes == i for i in common if sizes[i]}
