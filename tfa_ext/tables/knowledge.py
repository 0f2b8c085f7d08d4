"""What a run keeps of its tables: `table.json` has the schema, and `table.npz` rows and models."""

import functools
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfa_ext._core.errors import InputError, require
from tfa_ext._core.tensors import Nest
from tfa_ext._files import filesystem, output_files
from tfa_ext.data.estimation import Judge
from tfa_ext.tables import encoders
from tfa_ext.tables import rows as table_rows
from tfa_ext.tables.models import Outcomes, Propensities
from tfa_ext.tables.roles import Roles
from tfa_ext.tables.rows import Rows
from tfa_ext.tables.schema import RANKS, Schema
from tfa_ext.tables.steps import Steps

_ABOUT, _ARRAYS = output_files.TABLE_FILES
_FEWEST_ROWS, _STRAY_WORDS, _FARTHEST = 20, 0.01, 1.5


class Knowledge:
    """Make one by `learned` or `stored`. The arrays are read or fitted when first needed.

    Attributes:
      fingerprint: of the table that the run was given.
      notes: sentences on how many rows there are, and where they came from.
    """

    def __init__(self, schema: Schema, fingerprint: str, notes: list[str], folder: Path) -> None:
        self.schema, self.fingerprint, self.notes, self._folder = schema, fingerprint, notes, folder

    @classmethod
    def stored(cls, folder: Path) -> "Knowledge":
        try:
            about = json.loads((folder / _ABOUT).read_bytes())
            return cls(
                Schema.restored(about["schema"]), about["fingerprint"], about["notes"], folder
            )
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"'{folder / _ABOUT}' is missing or damaged.") from None

    @classmethod
    def learned(
        cls,
        source: Any,
        given: Mapping[str, Any],
        earlier: "Knowledge | None",
        share: float,
        folder: Path,
    ) -> "Knowledge":
        """From a table, after the rows of an `earlier` run. A `share` of episodes is held out."""
        output_files.require_replaceable(folder / _ABOUT, output_files.TABLE, "use a new root_dir")
        require(
            (folder / _ABOUT).exists() or not (folder / _ARRAYS).exists(),
            f"'{folder / _ARRAYS}' exists, and is no run's: use a new root_dir.",
        )
        roles = Roles.of(given, earlier.schema.roles if earlier else None)
        rows, readings = table_rows.read(source, roles, earlier.schema.readings if earlier else {})
        fingerprint, waiting = rows.fingerprint(), np.sum(~rows.is_finished)
        notes = [f"Rows that wait for their '{roles.reward}': {waiting:,}."] * bool(waiting)
        rows = rows if roles.episode else rows[rows.is_finished]
        if earlier:
            rows, count = rows.after(earlier.rows), len(rows)
            notes.append(f"The earlier run adds {len(rows) - count:,} rows that this table lacks.")
        if not roles.episode:  # So that the table's own order changes nothing.
            rows = rows[np.argsort(rows.digests(), kind="stable")]
        owners = rows.columns["episode"].groups() if roles.episode else np.arange(len(rows))
        places = np.random.default_rng(0).permutation(owners.max() + 1)
        is_held = rows.columns["is_held"] = places[owners] < int(share * len(places))
        counts = [np.sum(x & rows.is_finished) for x in (~is_held, is_held)]
        require(
            sum(counts) >= _FEWEST_ROWS and len(set(owners[is_held & rows.is_finished])) > 1,
            f"There are {sum(counts):,} rows with an outcome, too few to learn from and to hold "
            f"{share:.0%} of the episodes out.",
        )
        notes.append(f"{counts[0]:,} rows are for training, and {counts[1]:,} are held out.")
        schema = Schema.fit(roles, readings, rows[~is_held & rows.is_finished])
        made = cls(schema, fingerprint, notes, folder)
        made.rows = rows
        return made

    def fit(self, seed: int) -> None:
        """Fits the models of a new run, and writes both files."""
        steps, propensities = self.training, Propensities(self.schema)
        propensities.fit(steps.observations, steps.action, seed)
        self.outcomes = Outcomes(self.schema, propensities)
        self.outcomes.fit(steps.observations, steps.action, steps.reward, seed)
        about = {
            "written_by": output_files.mark_of(output_files.TABLE),
            "schema": self.schema.as_dict(),
        }
        text = json.dumps(about | {"fingerprint": self.fingerprint, "notes": self.notes}, indent=1)
        filesystem.write_atomically(self._folder / _ABOUT, lambda file: file.write(text.encode()))
        self._arrays = self.rows.as_arrays() | self.outcomes.as_arrays() | self._extent()
        arrays: Any = self._arrays
        filesystem.write_atomically(self._folder / _ARRAYS, lambda file: np.savez(file, **arrays))

    def read(self, source: Any, **given: Any) -> Rows:
        """Another table with outcomes, as this run's was read."""
        roles = Roles.of(given, self.schema.roles)
        return table_rows.read(source, roles, self.schema.readings)[0]

    @functools.cached_property
    def rows(self) -> Rows:
        return Rows.from_arrays(self._arrays)

    @functools.cached_property
    def outcomes(self) -> Outcomes:
        """Of each row's own reward."""
        return Outcomes.from_arrays(self.schema, self._arrays)

    def of_returns(self, policy: Any, discount: float) -> Outcomes:
        """A model of the return of each action, if that policy takes the later ones."""
        if not self.schema.roles.episode:
            return self.outcomes
        steps, model = self.training, Outcomes(self.schema, self.outcomes.propensities)
        judge = Judge(policy, steps.dataset(self.schema, steps.reward), None, discount, 1, 0)
        targets = steps.reward + discount * judge.next_values()[:, 0]
        model.fit(steps.observations, steps.action, targets, 0)
        return model

    @functools.cached_property
    def training(self) -> Steps:
        """A few words are made rare ones, so that a word which was never seen gets a fair guess."""
        steps = Steps.of(self.rows[~self.rows.columns["is_held"]], self.schema)
        random = np.random.default_rng(0)
        for codes in (steps.observations[key] for key in self.schema.word_keys()):
            lacking = _STRAY_WORDS - np.mean(codes == encoders.OTHER)
            codes[random.random(len(codes)) < lacking] = encoders.OTHER
        return steps

    @functools.cached_property
    def held_out(self) -> Steps:
        return Steps.of(self.rows[self.rows.columns["is_held"]], self.schema)

    def unlike(self, columns: Mapping[str, Any], observations: Nest) -> dict[str, np.ndarray]:
        """[N] for each column: whether its cell is unlike the logs'. Then for their combination."""
        found = {name: x.is_unseen(columns[name]) for name, x in self.schema.encoders.items()}
        if RANKS in observations:
            whitening, farthest = self._arrays["whitening"], self._arrays["farthest"]
            is_far = _distances(observations[RANKS], self._arrays["center"], whitening) > farthest
            found["the combination of numbers"] = is_far & ~np.any(list(found.values()), 0)
        return found

    def _extent(self) -> dict[str, np.ndarray]:
        """How far the training rows' ranks lie from their mean, by Mahalanobis' distance."""
        if (ranks := self.training.observations.get(RANKS)) is None:
            return {}
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(ranks[:100_000].T)))
        center, whitening = ranks.mean(0), (axes / np.sqrt(variances + 1e-3)).astype(np.float32)
        farthest = _FARTHEST * _distances(ranks, center, whitening).max()
        return {"center": center, "whitening": whitening, "farthest": farthest}

    @functools.cached_property
    def _arrays(self) -> Any:
        try:
            return np.load(self._folder / _ARRAYS)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            raise InputError(f"'{self._folder / _ARRAYS}' is missing or damaged.") from None


def _distances(ranks: np.ndarray, center: np.ndarray, whitening: Any) -> np.ndarray:
    return np.linalg.norm((ranks - center) @ whitening, axis=1)
