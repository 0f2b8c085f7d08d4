"""Which of a table's columns are the observation, the action and the reward."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tfa_ext._core.errors import require, suggestion
from tfa_ext.data.columns import folded

MOST_OBSERVATIONS = 256


@dataclasses.dataclass
class Roles:
    """`Trainer.columns`. `read` maps a column's name to what --read takes."""

    observation: Sequence[str] = ()
    action: str = ""
    reward: str = ""
    episode: str | None = None
    time: str | None = None
    terminated: str | None = None
    probability: str | None = None
    sheet: str | None = None
    read: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, given: Mapping[str, Any], earlier: "Roles | None" = None) -> "Roles":
        """What is not `given` is as in an `earlier` run, apart from the sheet and the styles."""
        fields = [x.name for x in dataclasses.fields(cls)]
        for key in given:
            require(key in fields, f"Trainer.columns has no '{key}'.{suggestion(key, fields)}")
        roles = dataclasses.replace(earlier or cls(), **{"sheet": None, "read": {}, **given})
        seen = roles.observation
        roles.observation = [seen] if isinstance(seen, str) else list(seen)
        for role in ("action", "reward", "observation"):
            require(getattr(roles, role), f"Name the {role}'s column, with --{role}.")
        require(all(isinstance(x, str) for x in roles.names), "Each column's name is one string.")
        require(
            len(roles.observation) <= MOST_OBSERVATIONS,
            f"An observation has at most {MOST_OBSERVATIONS} columns.",
        )
        require(
            roles.episode or not (roles.time or roles.terminated),
            "--time and --terminated need --episode: the column that says whose row each is.",
        )
        inputs = [*roles.observation, roles.action, roles.reward, roles.probability_name]
        for i, name in enumerate(inputs):
            require(
                folded(name) not in map(folded, inputs[:i]),
                f"'{name}' is named twice. An observation holds only what is known before the "
                "decision.",
            )
        return roles

    @property
    def names(self) -> list[str]:
        """Of the columns that a table to learn from must have."""
        others = filter(None, (self.episode, self.time, self.terminated))
        return list(dict.fromkeys([*self.observation, self.action, self.reward, *others]))

    @property
    def probability_name(self) -> str:
        return self.probability or f"{self.action} probability"
