"""A limit on what episodes add up to, and whether it holds. This needs no TensorFlow."""

import dataclasses
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from tfa_ext._core.errors import require, suggestion
from tfa_ext._core.intervals import half_interval, student_quantile
from tfa_ext._core.numbers import shown

_PROBABILITY = re.compile(r"[Pp]\s*\((.*)\)")


@dataclasses.dataclass(frozen=True)
class Limit:
    """Bounds an objective's mean return, a ratio of two, or the probability that one is above 0.

    Attributes:
      sign: 1 for at least `bound`, and -1 for at most.
      objective, denominator: their places among the objectives.
    """

    name: str
    sign: int
    bound: float
    objective: int
    denominator: int | None = None
    is_probability: bool = False

    @classmethod
    def of(cls, key: str | int, sign: int, bound: Any, names: Sequence[str]) -> "Limit":
        """`key` is "a", "a / b" or "P(a)", or an objective's number."""
        is_number = isinstance(bound, numbers.Real) and math.isfinite(bound)
        require(is_number, f"The limit on {key!r} must be a number, not {bound!r}.")
        if not isinstance(key, str) or key in names:
            return cls(names[place_of(key, names)], sign, float(bound), place_of(key, names))
        places = [place_of(part, names) for part in objectives_in(key)]
        if _PROBABILITY.fullmatch(key.strip()):
            require(0 <= bound <= 1, f"{key} is a probability, so its limit cannot be {bound:g}.")
            return cls(f"P({names[places[0]]})", sign, float(bound), places[0], None, True)
        name = " / ".join(names[place] for place in places)
        return cls(name, sign, float(bound), places[0], places[1] if places[1:] else None)

    def slacks(self, returns: np.ndarray) -> np.ndarray:
        """[episodes, K] -> [episodes]. Their mean is at least 0 where the limit holds."""
        own, per = self._parts(returns)
        return self.sign * (own - self.bound * per)

    def excess(self, returns: np.ndarray) -> float:
        """How far it is broken, as a share of the bound if that is not 0."""
        per = abs(self.bound * self._parts(returns)[1].mean()) or 1.0
        return max(-float(self.slacks(returns).mean()), 0.0) / per

    def measure(self, returns: np.ndarray, errors: np.ndarray | None = None) -> dict[str, Any]:
        """Its entry in `result.json`, with a 95% interval.

        That is Wilson's for a probability, and else Student's, for a ratio by the delta method.
        `errors`, [draws, K], are samples of what fitted returns may be off by.
        """
        own, per = self._parts(returns)
        value = own.mean() / per.mean() if per.mean() else math.nan
        half: Any = half_interval(own - value * per) if len(own) > 1 else math.inf
        if errors is not None:
            off = errors[:, self.objective]
            off = off if self.denominator is None else off - value * errors[:, self.denominator]
            half = math.hypot(half, student_quantile(len(off)) * math.sqrt(np.mean(off**2)))
        half /= abs(per.mean()) or math.nan
        low, high = value - half, value + half
        if self.is_probability:
            low, high = scipy.stats.binomtest(int(own.sum()), len(own)).proportion_ci(
                0.95, "wilson"
            )
        return {
            "name": self.name,
            "at_least" if self.sign > 0 else "at_most": self.bound,
            "value": float(value),
            "low": float(low),
            "high": float(high),
            "holds": not self.excess(returns),
            "is_clear": bool(low == high or not low <= self.bound <= high),
        }

    def _parts(self, returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = np.asarray(returns[:, self.objective], float)
        per = np.ones(len(own)) if self.denominator is None else returns[:, self.denominator]
        return (own > 0) * 1.0 if self.is_probability else own, per


def objectives_in(key: str) -> list[str]:
    event = _PROBABILITY.fullmatch(key.strip())
    return [part.strip() for part in ([event[1]] if event else key.split("/", 1))]


def place_of(key: str | int, names: Sequence[str]) -> int:
    name = names[key] if isinstance(key, int) and 0 <= key < len(names) else key
    require(
        name in names,
        f"ConstrainedUtility names {name!r}; the objectives are {list(names)}."
        f"{suggestion(str(name), names)} For an entry of `info`, add it to "
        "load_environment.objectives.",
    )
    return list(names).index(str(name))


def title(entry: Mapping[str, Any]) -> str:
    """Of what `Limit.measure` gave, as are the functions below."""
    return f"{entry['name']} {'>=' if 'at_least' in entry else '<='} {bound_of(entry):.10g}"


def bound_of(entry: Mapping[str, Any]) -> float:
    return entry.get("at_least", entry.get("at_most"))


def verdict(entry: Mapping[str, Any]) -> str:
    word = "holds" if entry["holds"] else "BROKEN"
    value, low, high = (shown(entry[key]) for key in ("value", "low", "high"))
    return f"{word}{'' if entry['is_clear'] else ', within noise'}: {value} ({low} to {high})"


def over_seeds(entries: Sequence[Mapping[str, Any]]) -> str:
    """On how many a limit holds, with the mean of their values and its interval."""
    if not entries[1:]:
        return verdict(entries[0])
    values = np.array([entry["value"] for entry in entries], float)
    broken, mean, half = sum(not x["holds"] for x in entries), values.mean(), half_interval(values)
    word = f"BROKEN on {broken} of {len(values)}" if broken else "holds"
    return f"{word}: {shown(mean)} ({shown(mean - half)} to {shown(mean + half)})"


def sentence(entry: Mapping[str, Any]) -> str:
    """With the price, if the entry has one."""
    line, price = f"Limit {title(entry)} {verdict(entry)}.", entry.get("price")
    if price is None:
        return line
    if " / " in entry["name"] and (entry["value"] or 0) <= 1 < bound_of(entry) <= 100:
        line += f" Did you mean {bound_of(entry):g}%?" * (not entry["holds"])
    if entry["is_at_highest_price"] and not entry["holds"]:
        return f"{line} No price met it: either it is impossible, or the run was too short."
    if not price:
        return line + " It does not bind." * entry["holds"]
    paid, bought = entry["price_in"], entry["price_of"]
    return f"{line} Its price is {price:.3g} of {paid} for each unit of {bought}."
