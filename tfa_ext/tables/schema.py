"""A run's encoders together: between a table's cells and an agent's observations and actions."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step

from tfa_ext._core.numbers import aligned
from tfa_ext._core.tensors import Nest
from tfa_ext.tables import encoders
from tfa_ext.tables.actions import Actions
from tfa_ext.tables.cells import CATEGORY, Reading
from tfa_ext.tables.encoders import Encoder, Parts
from tfa_ext.tables.roles import Roles
from tfa_ext.tables.rows import Rows
from tfa_ext.tables.words import Words

RANKS, SIGNALS = "ranks", "signals"
_ROWS_AT_ONCE = 2**15


@dataclasses.dataclass
class Schema:
    """An observation is a dict of float32 "ranks" and "signals", and an int32 for each category.

    It is an agent's `codec`: an export takes `input_specs`, and gives what `decode` does.
    """

    roles: Roles
    readings: dict[str, Reading]
    encoders: dict[str, Encoder]
    actions: Actions

    @classmethod
    def fit(cls, roles: Roles, readings: dict[str, Reading], rows: Rows) -> "Schema":
        columns = rows.observations.items()
        fitted = {name: encoders.KINDS[readings[name].kind].fit(x) for name, x in columns}
        return cls(roles, readings, fitted, Actions.fit(rows, roles.action))

    @classmethod
    def restored(cls, about: Mapping[str, Any]) -> "Schema":
        """From what `as_dict` gave."""
        return cls(
            Roles(**about["roles"]),
            {name: Reading(*x) for name, x in about["readings"].items()},
            {name: encoders.restored(x) for name, x in about["encoders"].items()},
            Actions(**about["actions"]),
        )

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]:
        """A string for a word, and float32 for a number or for days since 1970, or NaN."""
        kinds = {name: x.kind == CATEGORY for name, x in self.encoders.items()}
        return {
            name: tf.TensorSpec([], tf.string if x else tf.float32) for name, x in kinds.items()
        }

    def specs(self) -> tuple[Any, Any]:
        """(time_step_spec, action_spec)."""
        counts = [count for x in self.encoders.values() for count in x.counts]
        spec = {_code(i): BoundedTensorSpec([], tf.int32, 0, n - 1) for i, n in enumerate(counts)}
        example = self.encode(
            tf.nest.map_structure(lambda x: tf.zeros([1], x.dtype), self.input_specs)
        )
        spec |= {key: tf.TensorSpec(x.shape[1:]) for key, x in example.items() if key not in spec}
        action = BoundedTensorSpec([], tf.int32, 0, len(self.actions.labels) - 1)
        return time_step.time_step_spec(spec), action

    def encode(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        each = [encoder(inputs[name]) for name, encoder in self.encoders.items()]
        parts = Parts(*([x for part in kind for x in part] for kind in zip(*each)))
        floats = {RANKS: parts.ranks, SIGNALS: parts.signals}
        observation = {key: tf.stack(x, 1) for key, x in floats.items() if x}
        return observation | {_code(i): x for i, x in enumerate(parts.codes)}

    def decode(self, action: tf.Tensor) -> tf.Tensor:
        """A quantity as float32, and a word as a string."""
        return tf.gather(tf.constant(self.actions.levels or self.actions.labels), action)

    def cells(self, columns: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """As an export takes them, from columns that have been read."""
        return {
            name: np.array(x.spellings, object)[x.codes]
            if isinstance(x, Words)
            else self.encoders[name].prepared(x)
            for name, x in columns.items()
        }

    def examples(self, count: int) -> dict[str, np.ndarray]:
        """Made-up cells, as an export takes them."""
        random = np.random.default_rng(0)
        return {name: random.choice(x.examples(), count) for name, x in self.encoders.items()}

    def about_input(self, name: str) -> dict[str, Any]:
        """For an export's description."""
        return self.encoders[name].about()

    def observations(self, columns: Mapping[str, Any]) -> Nest:
        """Arrays, from columns that have been read."""
        inputs = {name: x.prepared(columns[name]) for name, x in self.encoders.items()}
        count = len(next(iter(inputs.values())))
        specs = self.specs()[0].observation
        found = {k: np.empty((count, *x.shape), x.dtype.as_numpy_dtype) for k, x in specs.items()}
        for start in range(0, count, _ROWS_AT_ONCE):
            block = slice(start, start + _ROWS_AT_ONCE)
            for key, x in self.encode(
                {k: tf.constant(x[block]) for k, x in inputs.items()}
            ).items():
                found[key][block] = x
        return found

    def word_keys(self) -> list[str]:
        """The entries of an observation that hold words."""
        kinds = [x.kind for x in self.encoders.values() for _ in x.counts]
        return [_code(i) for i, kind in enumerate(kinds) if kind == CATEGORY]

    def described(self) -> list[list[str]]:
        """Each column's name, role and reading."""
        styles = {",": ", with a decimal comma", ".": "", None: ""}

        def style(name: str) -> str:
            own = self.readings[name].style
            return styles.get(own, f", written {own}")

        rows = [[k, "observation", x.describe() + style(k)] for k, x in self.encoders.items()]
        rows.append([self.roles.action, "action", self.actions.describe()])
        for role in ("reward", "time", "terminated", "probability_name"):
            if (name := getattr(self.roles, role)) in self.readings:
                rows.append(
                    [name, role.partition("_")[0], f"a {self.readings[name].kind}{style(name)}"]
                )
        return rows + [[self.roles.episode or "", "episode", "an id"]] * bool(self.roles.episode)

    def __str__(self) -> str:
        return aligned([["Column", "Role", "Read as"], *self.described()])


def _code(i: int) -> str:
    return f"code_{i:03}"
