"""A policy beside a rival, on the same episodes."""

from typing import Any, NamedTuple

import numpy as np

from tfa_ext._core import constraints
from tfa_ext._core.intervals import half_interval
from tfa_ext._core.numbers import aligned, shown
from tfa_ext.agents import ModularAgent


class Comparison(NamedTuple):
    """`str` gives a table and a verdict.

    Attributes:
      returns, rival_returns: [episodes], or [episodes, K] in the order of `agent.reward_names`.
      difference, interval: the policy's mean less the rival's, and half its 95% interval.
    """

    returns: np.ndarray
    rival_returns: np.ndarray
    agent: ModularAgent
    rival: str

    @property
    def difference(self) -> Any:
        return (self.returns - self.rival_returns).mean(0)

    @property
    def interval(self) -> Any:
        return half_interval(self.returns - self.rival_returns)

    def rows(self) -> list[list[str]]:
        """A header, then each objective and each limit."""
        columns = self.returns.mean(0), self.rival_returns.mean(0), self.difference, self.interval
        names = self.agent.reward_names if self.agent.scalarizer else ["return"]
        rows = [["", "the policy", self.rival, "difference"]]
        for name, *means, lead, doubt in zip(names, *map(np.ravel, columns)):
            rows.append(
                [name, *map(shown, means), f"{'+' * int(lead > 0)}{shown(lead)} ± {shown(doubt)}"]
            )
        for pair in zip(*self._limits()):
            rows.append([constraints.title(pair[0]), *map(constraints.verdict, pair), ""])
        return rows

    def verdict(self) -> str:
        utility: Any = self.agent.scalarizer
        ours, theirs = (utility.of_episodes(x) if utility else x for x in self[:2])
        lead, doubt = (ours - theirs).mean(), half_interval(ours - theirs)
        how = "no different from" if not doubt + abs(lead) else "not clearly different from"
        if abs(lead) > doubt:
            size = 100 * abs(lead / theirs.mean()) if theirs.mean() else 0
            share = f", by {shown(float(f'{size:.2g}'))}%," * bool(size)
            how = f"{'better' if lead > 0 else 'worse'}{share} than"
        lines, has_limits = [], bool(utility and utility.limits)
        for who, limits in zip(("The policy", self.rival), self._limits()):
            if broken := [entry["name"] for entry in limits if not entry["holds"]]:
                lines.append(f"{who} BREAKS the limit on {' and '.join(broken)}.")
        subject = "The policy"
        if has_limits:
            subject = f"On {utility.names[utility.main]}{' alone' * bool(lines)}, the policy"
        return " ".join([*lines, f"{subject} is {how} {self.rival}."])

    def __str__(self) -> str:
        heading = f"Means over the same {len(self.returns):,} episodes, with 95% intervals:"
        return "\n".join([heading, aligned(self.rows()), self.verdict()])

    def _limits(self) -> list[list[dict[str, Any]]]:
        limits = self.agent.scalarizer.limits if self.agent.scalarizer else ()
        return [[limit.measure(returns) for limit in limits] for returns in self[:2]]
