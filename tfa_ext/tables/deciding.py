"""A decision for each row of a table, and the columns that say more about it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfa_ext._core.tensors import Nest
from tfa_ext.tables import cells
from tfa_ext.tables.knowledge import Knowledge
from tfa_ext.tables.models import Outcomes
from tfa_ext.tables.sheets import Sheet

UNLIKE = "Unlike the logs"


class Decided(NamedTuple):
    """`added` has each new column by its name. They hold for the rows that are `is_open`, [N]."""

    sheet: Sheet
    added: dict[str, pa.Array]
    is_open: np.ndarray
    summary: str


class Decider:
    """`act` maps observations to actions, and `outcomes` gives the model of the actions' values."""

    def __init__(
        self, known: Knowledge, act: Callable[[Nest], np.ndarray], outcomes: Callable[[], Outcomes]
    ) -> None:
        self._known, self._act, self._outcomes = known, act, outcomes
        self._roles, self._actions = known.schema.roles, known.schema.actions

    def sheet(self, source: Any, name: str | None, is_whole: bool) -> Sheet:
        roles = self._roles
        optional = [roles.action, roles.probability_name, UNLIKE, *self._value_names()]
        return Sheet(source, roles.observation, optional, name, is_whole, roles.reward)

    def __call__(
        self,
        sheet: Sheet,
        read: Mapping[str, str],
        random: np.random.Generator | None,
        values: bool,
    ) -> Decided:
        """With `random`, the decisions are drawn. A cell that has an action keeps it.

        If all have one, the new columns' names end in "(policy)".
        """
        roles, schema, names = self._roles, self._known.schema, list(self._roles.observation)
        reader = cells.Reader(sheet, schema.readings, cells.overruling(read, names))
        observations = schema.observations(columns := reader.read(names))
        unlike = self._known.unlike(columns, observations)
        del columns
        action, probability = self._chosen(observations, random)
        added = {roles.action: pa.array(self._actions.typed).take(action)}
        if random or sheet.index_of(roles.probability_name) is not None:
            added[roles.probability_name] = pa.array(probability)
        if values:
            mean, std, _ = self._outcomes().beliefs(observations)
            digits = 2 - int(np.floor(np.log10(np.median(std) + 1e-30)))
            figures = np.stack([mean, std], 2).reshape(len(mean), -1).astype(float).round(digits)
            added |= dict(zip(self._value_names(), map(pa.array, figures.T)))
        added[UNLIKE], is_open = _listed(unlike), np.ones(sheet.count, bool)
        if sheet.index_of(roles.action) is not None:
            is_open = reader.words(roles.action).is_empty()
        if not is_open.any():
            added, is_open = {f"{name} (policy)": x for name, x in added.items()}, ~is_open
        elif hasattr(sheet.file, "has_formula") and (i := sheet.index_of(roles.reward)) is not None:
            # A formula over cells that are still empty shows 0, which would pass for an outcome.
            is_formula = sheet.file.has_formula(i)[: sheet.count]
            added[roles.reward] = pc.if_else(is_formula, None, sheet.columns[i])
        unlike = {name: x[is_open] for name, x in unlike.items()}
        return Decided(
            sheet, added, is_open, self._summary(next(iter(added)), action[is_open], unlike)
        )

    def _chosen(self, observations: Nest, random: Any) -> tuple[np.ndarray, np.ndarray]:
        if not random:
            return (action := self._act(observations)), np.ones(len(action))
        shares = self._outcomes().thompson(observations)
        action = (random.random((len(shares), 1)) > shares.cumsum(1)[:, :-1]).sum(1)
        return action, shares[np.arange(len(action)), action].round(7)

    def _value_names(self) -> list[str]:
        kinds = (f"Expected {self._roles.reward}", "Uncertainty")
        return [f"{kind}: {label}" for label in self._actions.labels for kind in kinds]

    def _summary(self, name: str, action: np.ndarray, unlike: Mapping[str, np.ndarray]) -> str:
        counts = np.bincount(action, minlength=len(self._actions.labels))
        each = "; ".join(f"{x}: {n:,}" for x, n in zip(self._actions.labels, counts) if n)
        lines = [f"Decided {len(action):,} rows, in the column '{name}'. {each}."]
        if count := np.any(list(unlike.values()), 0).sum():
            each = ", ".join(f"{name} ({x.sum():,})" for name, x in unlike.items() if x.any())
            lines.append(f"Unlike the logs: {count:,} of them, in {each}.")
        return "\n".join(lines)


def _listed(flags: Mapping[str, np.ndarray]) -> pa.Array:
    """For each row, the names that are flagged."""
    text = pa.repeat("", len(next(iter(flags.values()))))
    for name, is_flagged in flags.items():
        if is_flagged.any():
            text = pc.if_else(is_flagged, pc.binary_join_element_wise(text, name, ", "), text)
    return pc.utf8_slice_codeunits(text, 2)
