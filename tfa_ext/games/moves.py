"""Which actions a turn allows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfa_ext._core.constants import MASK_KEY
from tfa_ext._core.errors import InputError
from tfa_ext._gym.masks import MaskFormat
from tfa_ext.games.rules import Turn


def random_move(space: spaces.Space, turn: Turn, random: np.random.Generator) -> Any:
    """Uniform over the allowed actions."""
    return _drawn(space, _mask_of(space, turn), random)


def is_legal(space: spaces.Space, turn: Turn, action: Any) -> bool:
    return space.contains(action) and _allows(space, _mask_of(space, turn), action)


def legal_moves(space: spaces.Discrete, turn: Turn) -> list[int]:
    return _values(space.start, space.n, _mask_of(space, turn))


def _mask_of(space: spaces.Space, turn: Turn) -> Any:
    """Flat arrays in the structure of the actions, and None where all is allowed."""
    is_inside = isinstance(turn.observation, Mapping) and MASK_KEY in turn.observation
    mask = turn.observation[MASK_KEY] if is_inside else turn.mask
    if mask is None or isinstance(space, spaces.Discrete):
        return mask
    return MaskFormat(space, mask).read([mask], ())


def _values(start: Any, count: Any, mask: Any) -> list[int]:
    if mask is not None and np.size(mask) != count:
        raise InputError(f"A mask has {np.size(mask)} entries, but the action has {count} values.")
    allowed = np.arange(count) if mask is None else np.flatnonzero(mask)
    if not allowed.size:
        raise InputError("The action mask allows nothing: let it allow a pass, or end the game.")
    return (allowed + start).tolist()


def _components(space: spaces.MultiDiscrete, mask: np.ndarray) -> list[list[int]]:
    counts = space.nvec.ravel()
    rows = np.split(mask.ravel(), np.cumsum(counts)[:-1])
    if mask.size == counts.size * counts.max():  # They may be padded to one length.
        rows = [row[:count] for row, count in zip(mask.reshape(counts.size, -1), counts)]
    return list(map(_values, space.start.ravel(), counts, rows))


def _parts(space: Any, mask: Any) -> dict[Any, tuple[Any, Any]]:
    """The space and the mask of each part of a Dict or Tuple."""
    masks = mask if isinstance(mask, Mapping) else dict(enumerate(mask or ()))
    masks = {key: x for key, x in masks.items() if not isinstance(x, tuple) or x}
    keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
    return {key: (space[key], masks.get(key)) for key in keys}


def _drawn(space: Any, mask: Any, random: np.random.Generator) -> Any:
    if isinstance(space, spaces.Discrete):
        values = _values(space.start, space.n, mask)
        return values[int(random.random() * len(values))]
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = {key: _drawn(*part, random) for key, part in _parts(space, mask).items()}
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    if mask is None:
        space.seed(int(random.integers(2**31)))
        return space.sample()
    drawn = [random.choice(values) for values in _components(_as_multi(space), mask)]
    return np.array(drawn, space.dtype).reshape(space.shape)


def _allows(space: Any, mask: Any, action: Any) -> bool:
    if mask is None:
        return True
    if isinstance(space, spaces.Discrete):
        return action in _values(space.start, space.n, mask)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(_allows(*part, action[key]) for key, part in _parts(space, mask).items())
    return all(x in values for x, values in zip(action.flat, _components(_as_multi(space), mask)))


def _as_multi(space: Any) -> spaces.MultiDiscrete:
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiDiscrete(np.full(space.shape, 2))
    if not isinstance(space, spaces.MultiDiscrete):
        raise InputError(f"An action from {space} cannot have a mask: use a discrete space.")
    return space
