"""What a part gets to see when it is asked why a run went badly."""

from typing import Any, NamedTuple

import numpy as np


class Evidence(NamedTuple):
    """A part's `causes(evidence)` yields a sentence for each cause, with the setting to try."""

    metrics: dict[str, np.ndarray]  # The columns of `metrics.csv`.
    played: Any  # A `Trajectory`, [N], of the policy's steps.
    random: Any  # The same of random play.
    preset: str  # The name under which gin knows the agent's settings.
    stage: str = ""  # For an objective or an estimator, its stage's name.

    @property
    def lower_rate(self) -> str:
        return f"a lower {self.preset}.learning_rate"

    def column(self, name: str) -> np.ndarray:
        """Its values, without the empty cells."""
        values = self.metrics.get(name, np.zeros(0))
        return values[~np.isnan(values)]
