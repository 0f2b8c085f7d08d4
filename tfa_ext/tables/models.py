"""What logs say of each action in each row: how likely it was to be taken, and what it pays."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy

from tfa_ext._core.tensors import Nest
from tfa_ext.tables import ensembles
from tfa_ext.tables.ensembles import MEMBERS, Ensemble
from tfa_ext.tables.schema import Schema

FLOOR = 0.03  # The share of explored decisions that are uniform, so that any policy can be judged.
_RAREST, _ENOUGH_ROWS, _UNKNOWN_SPREAD = 0.03, 100, 0.5
_SIGNS = np.array(list(itertools.product((-1, 1), repeat=MEMBERS)), np.float32) / MEMBERS**0.5
_ENTRIES_AT_ONCE = 2**22


class Beliefs(NamedTuple):
    """Of N rows, in the reward's unit. `is_covered` says whether the logs take the action there."""

    mean: np.ndarray  # [N, actions]
    std: np.ndarray
    is_covered: np.ndarray

    def cautious(self) -> np.ndarray:
        """The means, with each action that is not covered below all that are."""
        lowest = np.where(self.is_covered, self.mean, np.inf).min(1, keepdims=True)
        return np.where(self.is_covered, self.mean, lowest - self.std)


class Propensities:
    """The probability with which the logs take each action (Rosenbaum and Rubin, 1983)."""

    def __init__(self, schema: Schema, weights: Any = None) -> None:
        basis = _basis(len(schema.actions.labels), schema.actions.levels is not None)[1:]
        self.ensemble = Ensemble(schema.specs()[0].observation, basis, weights)

    def fit(self, observations: Nest, action: np.ndarray, seed: int) -> np.ndarray:
        """Returns those of these rows, [N, actions], each from members that have not seen it."""
        shares = self.ensemble.fit(observations, action, action, ensembles.cross_entropy, seed)
        logits = (np.einsum("mn,mna->na", shares[:, x], y) for x, y in self.ensemble(observations))
        return scipy.special.softmax(np.concatenate(list(logits)), 1)

    def __call__(self, observations: Nest) -> Iterator[np.ndarray]:
        return (scipy.special.softmax(x.mean(0), 1) for _, x in self.ensemble(observations))


class Outcomes:
    """Q(s, a; z) = m(s, a) + sum over j of (2 z_j - 1) u_j(s, a) / sqrt(8).

    m is the mean of an `Ensemble`, u_j the deviation of member j from it, and z a dropout mask of
    rate 1/2. So Q varies over the 256 masks as the members do. Members agree for no reason on an
    action that the logs hardly take in such rows: there the deviations are widened to half the
    target's own.
    """

    def __init__(self, schema: Schema, propensities: Propensities, weights: Any = None) -> None:
        self._count, self.propensities = len(schema.actions.labels), propensities
        basis = _basis(self._count, schema.actions.levels is not None)
        self.ensemble = Ensemble(schema.specs()[0].observation, basis, weights)
        self._center, self._unit, self.rarest = 0.0, 1.0, 0.0

    def fit(self, observations: Nest, action: np.ndarray, target: np.ndarray, seed: int) -> None:
        self._center, self._unit = float(target.mean()), float(target.std()) or 1.0
        self.rarest = min(_RAREST / self._count, _ENOUGH_ROWS / len(target))
        scaled = (target - self._center) / self._unit
        taken = np.concatenate(list(self.propensities(observations)))[
            np.arange(len(action)), action
        ]
        importance = np.maximum(taken, self.rarest) ** -0.5  # A full correction is too noisy.
        self.ensemble.fit(observations, action, scaled, ensembles.squared_error, seed, importance)

    def beliefs(self, observations: Nest) -> Beliefs:
        blocks = [(m, np.sqrt(np.mean(u**2, 0)), x) for m, u, x in self._blocks(observations)]
        return Beliefs(*map(np.concatenate, zip(*blocks)))

    def thompson(self, observations: Nest) -> np.ndarray:
        """[N, actions]: the share of the masks under which each action is best, over a `FLOOR`."""
        shares, size = [], _ENTRIES_AT_ONCE // (len(_SIGNS) * self._count)
        for mean, deviations, _ in self._blocks(observations):
            for x in (slice(start, start + size) for start in range(0, len(mean), size)):
                winners = (np.tensordot(_SIGNS, deviations[:, x], 1) + mean[x]).argmax(2)
                cells = winners + np.arange(winners.shape[1]) * self._count
                wins = np.bincount(cells.ravel(), minlength=mean[x].size)
                shares.append(wins.reshape(-1, self._count) / len(_SIGNS))
        return (1 - FLOOR) * np.concatenate(shares) + FLOOR / self._count

    def as_arrays(self) -> dict[str, np.ndarray]:
        parts = {"outcomes": self.ensemble, "propensities": self.propensities.ensemble}
        arrays = {f"{k}/{i}": x for k, part in parts.items() for i, x in enumerate(part.weights)}
        return arrays | {"scales": np.array([self._center, self._unit, self.rarest])}

    @classmethod
    def from_arrays(cls, schema: Schema, arrays: Mapping[str, np.ndarray]) -> "Outcomes":
        def weights(name: str) -> list[np.ndarray]:
            return [arrays[key] for key in sorted(arrays) if key.startswith(f"{name}/")]

        made = cls(schema, Propensities(schema, weights("propensities")), weights("outcomes"))
        made._center, made._unit, made.rarest = arrays["scales"].tolist()
        return made

    def _blocks(self, observations: Nest) -> Iterator[tuple[np.ndarray, ...]]:
        for (_, tables), taken in zip(self.ensemble(observations), self.propensities(observations)):
            mean, is_covered = (
                tables.mean(0),
                taken >= np.minimum(self.rarest, taken.max(1)[:, None]),
            )
            deviations = tables - mean
            widening = _UNKNOWN_SPREAD / np.sqrt(np.mean(deviations**2, 0) + 1e-20)
            deviations *= np.where(is_covered, 1, np.maximum(widening, 1))
            yield self._center + self._unit * mean, self._unit * deviations, is_covered


def _basis(count: int, is_ordered: bool) -> np.ndarray:
    """A term for all actions, smooth ones over a long list of quantities, and one for each."""
    if not is_ordered or count < 6:
        return np.vstack([np.ones(count), np.eye(count)])
    curves = np.cos(np.pi * np.outer(np.arange(4), (np.arange(count) + 0.5) / count))
    return np.vstack([curves, 0.3 * np.eye(count)])
