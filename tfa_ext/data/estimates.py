"""What logs say of a policy, and how it is worded."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfa_ext._core import constraints

MOST_UNCOVERED, FEWEST_EFFECTIVE = 0.05, 30


class Estimate(NamedTuple):
    """A return and its 95% interval: numbers, or for vector rewards arrays."""

    value: Any
    low: Any
    high: Any

    def __str__(self) -> str:
        cells = np.reshape(self, (3, -1)).T
        return "; ".join(f"{x:.4g}  ({low:.4g} to {high:.4g})" for x, low, high in cells)


class ReturnEstimates(NamedTuple):
    """Each is of the sum of `discount`^t r_t over an episode of at most `horizon` steps.

    Attributes:
      logged: that of the policy which wrote the logs.
      fitted_q: its interval shows sampling and fitting, but not what a network cannot represent.
      importance_sampling: None without probabilities, or if no episode follows the policy far.
      doubly_robust, effective_sample_size: None without probabilities.
      episodes, weighted_episodes: how many there are, and how many the policy's estimates use.
      uncovered_share: of the policy's discounted steps, those whose action the logs hardly take.
      objectives, limits: the policy's, with each limit as `result.json` has it, by fitted Q.
    """

    logged: Estimate
    fitted_q: Estimate
    importance_sampling: Estimate | None
    doubly_robust: Estimate | None
    effective_sample_size: float | None
    episodes: int
    weighted_episodes: int
    uncovered_share: float
    discount: float
    horizon: int
    objectives: Sequence[str] = ()
    limits: Sequence[dict[str, Any]] = ()

    @property
    def is_covered(self) -> bool:
        return self.uncovered_share <= MOST_UNCOVERED

    def __str__(self) -> str:
        discounted = f" at a discount of {self.discount:g}" * (self.discount != 1)
        what = f"Return{discounted} over at most {self.horizon:,} steps"
        lines = [
            f"{what if self.horizon > 1 else 'Reward'}, from {self.episodes:,} episodes, with 95% "
            "intervals:",
            *[f"  Of                    {'; '.join(self.objectives)}"] * bool(self.objectives),
            f"  The logged policy     {self.logged}",
            f"  Fitted Q evaluation   {self.fitted_q}",
        ]
        if (size := self.effective_sample_size) is None:
            lines.append("Importance sampling needs the probability of each logged action.")
        else:
            none = "none: no logged episode follows the policy for long enough"
            lines += [
                f"  Importance sampling   {self.importance_sampling or none}",
                f"  Doubly robust         {self.doubly_robust}",
                f"The effective sample size is {size:,.1f}, of {self.weighted_episodes:,} "
                "episodes." + " That is too few to trust those two." * (size < FEWEST_EFFECTIVE),
            ]
        lines += map(constraints.sentence, self.limits)
        if self.weighted_episodes < self.episodes:
            lines.append(
                f"The estimates use the {self.weighted_episodes:,} that training held out."
            )
        return "\n".join(lines if self.is_covered else [*lines, uncovered(self.uncovered_share)])


def uncovered(share: float) -> str:
    return (
        f"The logs do not cover what this policy does: on about {share:.0%} of its steps it takes "
        "an action that they never or hardly ever take there. Do not rely on its estimates."
    )
