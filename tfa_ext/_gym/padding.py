"""Gymnasium's `Sequence` and `Graph` as arrays of a fixed size, beside a mask of what is there."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from tfa_ext._core import pointers
from tfa_ext._core.constants import EDGE_LINKS, EDGE_PRESENT, EDGES, ENTITIES, MASK_KEY, PRESENT
from tfa_ext._core.errors import InputError, require, suggestion
from tfa_ext._core.limits import require_within
from tfa_ext._gym.fields import bounds_of, fields_of, read_nest
from tfa_ext._gym.reading import has_mask_entry

MOST_ENTITIES, _EDGES_FOR_A_NODE = 2**12, 10
_VARYING = spaces.Sequence, spaces.Graph
_FLAG: Any = bool
_BINDING = "load_environment.most_entities"
_OTHERS = (
    " If the last action is no entity, as waiting is, bind load_environment.other_actions = 1."
)


class _Rows:
    """Pads up to `size` values of a space. `key` is the entry of `most_entities` that says so."""

    def __init__(self, space: spaces.Space, size: int, key: str) -> None:
        require_within(f"{_BINDING}[{key!r}]", size, 1, MOST_ENTITIES * _EDGES_FOR_A_NODE)
        self._fields, self._size, self._key = fields_of(space, f"entity in {key!r}"), size, key
        self.space, self.mask_space = batch_space(space, size), spaces.Box(0, 1, (size,), _FLAG)
        self._blank = _mapped(
            lambda x: np.clip(np.zeros(x.shape, x.dtype), *bounds_of(x)).astype(x.dtype), self.space
        )

    def __call__(self, values: Any, is_stacked: bool) -> tuple[Any, np.ndarray]:
        """(the padded nest, its mask)."""
        first = values
        while is_stacked and isinstance(first, Mapping | tuple):
            first = next(iter(first.values() if isinstance(first, Mapping) else first))
        count = 0 if values is None else len(first)
        if count > self._size:
            raise InputError(
                f"The observation has {count:,} in {self._key!r}, and there is room for "
                f"{self._size:,}: bind {_BINDING} = {{{self._key!r}: the most that it can have}}."
                + " An action that points at them needs as many values."
                * (EDGES not in self._key)
            )
        padded = _mapped(np.copy, self._blank)
        if count:
            given = read_nest(
                self._fields, values if is_stacked else list(values), count, not is_stacked
            )
            _mapped(lambda whole, part: np.copyto(whole[:count], part), padded, given)
        return padded, np.arange(self._size) < count


class _Set:
    """`count` is how many entities it was last given."""

    def __init__(self, space: Any, name: str, sizes: Mapping[str, int]) -> None:
        self.size = size = sizes[name]
        self._space, self.count = space, 0
        require_within(f"{_BINDING}[{name!r}]", size, 1, MOST_ENTITIES)
        self._is_graph = isinstance(space, spaces.Graph)
        self._rows = _Rows(space.node_space if self._is_graph else space.feature_space, size, name)
        parts = {ENTITIES: self._rows.space, PRESENT: self._rows.mask_space}
        if self._is_graph:
            key = f"{name}/{EDGES}"
            count = sizes.get(key, _EDGES_FOR_A_NODE * size)
            self._links = _Rows(spaces.Box(0, size - 1, (2,), np.int32), count, key)
            parts |= {EDGE_LINKS: self._links.space, EDGE_PRESENT: self._links.mask_space}
            if space.edge_space is not None:
                self._edges = _Rows(space.edge_space, count, key)
                parts[EDGES] = self._edges.space
        self.space = spaces.Dict(parts)

    def padded(self, value: Any) -> dict[str, Any]:
        nodes, edges, links = value if self._is_graph else (value, None, None)
        rows, is_there = self._rows(nodes, self._is_graph or self._space.stack)
        parts, self.count = {ENTITIES: rows, PRESENT: is_there}, np.count_nonzero(is_there)
        if not self._is_graph:
            return parts
        if links is not None and len(links) and np.shape(links)[1:] != (2,):
            raise InputError(
                f"A graph's edge_links have the shape (edges, 2), not {np.shape(links)}."
            )
        parts[EDGE_LINKS], parts[EDGE_PRESENT] = self._links(links, True)
        if parts[EDGE_PRESENT].any() and not 0 <= np.min(links) <= np.max(links) < len(nodes):
            raise InputError(f"An edge links a node that is not among the graph's {len(nodes)}.")
        if self._space.edge_space is not None:
            parts[EDGES], is_given = self._edges(edges, True)
            require((is_given == parts[EDGE_PRESENT]).all(), "A graph needs a link for each edge.")
        return parts

    def unpadded(self, parts: Mapping[str, Any]) -> Any:
        def cut(key: str, mask: str) -> Any:
            return _mapped(lambda x: x[parts[mask]], parts[key]) if key in parts else None

        if self._is_graph:
            edges = (cut(key, EDGE_PRESENT) for key in (EDGES, EDGE_LINKS))
            return spaces.GraphInstance(cut(ENTITIES, PRESENT), *edges)
        if self._space.stack:
            return cut(ENTITIES, PRESENT)
        rows = np.flatnonzero(parts[PRESENT])
        return tuple(_mapped(lambda x, i=i: x[i], parts[ENTITIES]) for i in rows)


class PaddedSets(gymnasium.Wrapper):
    """Each set has room for its entry in `most`, or else for its action's values less `others`.

    A mask may have an entry for just the entities that there are, and then for any other values.
    """

    def __init__(self, task: gymnasium.Env, most: Any, others: int) -> None:
        super().__init__(task)
        space: Any = task.observation_space
        self._has_mask_entry = has_mask_entry(space) and isinstance(space[MASK_KEY], _VARYING)
        if self._has_mask_entry:
            space = spaces.Dict({key: x for key, x in space.items() if key != MASK_KEY})
        found = dict(_sets_in(space))
        counts = {
            k: int(np.asarray(x.n))
            for k, x in _leaves(task.action_space)
            if isinstance(x, spaces.Discrete)
        }
        pointed = pointers.by_name(list(counts), list(found))
        sizes = _sizes(list(found), {x: counts[k] - others for k, x in pointed.items()}, most)
        made = {name: _Set(each, name, sizes) for name, each in found.items()}
        self._pointed = {k: made[x] for k, x in pointed.items() if sizes[x] <= counts[k]}
        in_order = iter(made.values())
        self._sets = _mapped(lambda x: next(in_order) if isinstance(x, _VARYING) else x, space)
        self.observation_space = _as_space(self._sets)
        vars(self.observation_space)["unpadded"] = functools.partial(_unpadded, self._sets)
        if task.has_wrapper_attr("action_masks"):
            ask = task.get_wrapper_attr("action_masks")
            self.action_masks = lambda: self._full(ask(), self.action_space, "")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._padded(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation, info = self._padded(observation, info)
        return observation, reward, terminated, truncated, info

    def _padded(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        try:
            padded = _mapped(
                lambda x, y: x.padded(y) if isinstance(x, _Set) else y, self._sets, observation
            )
            mask = observation[MASK_KEY] if self._has_mask_entry else info.get(MASK_KEY)
        except KeyError as error:
            raise InputError(f"The observation lacks {error}, which its space has.") from None
        return padded, info if mask is None else info | {
            MASK_KEY: self._full(mask, self.action_space, "")
        }

    def _full(self, mask: Any, space: Any, name: str) -> Any:
        if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
            return {
                k: self._full(x, space.spaces.get(k), f"{name}/{k}".lstrip("/"))
                for k, x in mask.items()
            }
        if name not in self._pointed or np.ndim(mask) != 1:
            return mask
        count, room = self._pointed[name].count, self._pointed[name].size
        if len(mask) != space.n:
            require(
                len(mask) in (count, count + space.n - room),
                f"A mask has {len(mask)} entries, for {count} entities and {space.n} actions."
                + _OTHERS,
            )
            rest = mask[count:] if len(mask) > count else np.ones(space.n - room, bool)
            return np.concatenate([mask[:count], np.zeros(room - count, bool), rest])
        if count < room - 1 and mask[room - 1] and not mask[room - 2]:
            raise InputError(
                f"The mask allows action {room - 1}, but there are {count} entities.{_OTHERS}"
            )
        return mask


def with_padding(task: gymnasium.Env, most: Any, others: int) -> gymnasium.Env:
    has_sets = any(_sets_in(getattr(task, "observation_space", None)))
    require(has_sets or not (most or others), "The observation has no Sequence or Graph to pad.")
    return PaddedSets(task, most, others) if has_sets else task


def _unpadded(sets: Any, observation: Any) -> Any:
    """As the environment gave it."""
    return _mapped(lambda x, y: x.unpadded(y) if isinstance(x, _Set) else y, sets, observation)


def _sizes(names: list[str], usual: dict[str, int], most: Any) -> dict[str, int]:
    given = dict(most) if isinstance(most, Mapping) else dict.fromkeys(names, most) if most else {}
    for key in (key for key in given if key.removesuffix(f"/{EDGES}") not in names):
        raise InputError(
            f"{_BINDING} names {key!r}, but the sets are {names}.{suggestion(key, names)}"
        )
    sizes = usual | given
    lacking = ", ".join(f"{name!r}: 20" for name in names if name not in sizes)
    require(
        not lacking,
        f"No action tells how large each set can be: bind {_BINDING} = {{{lacking}}}, with "
        "your numbers.",
    )
    return sizes


def _sets_in(space: Any) -> Iterator[tuple[str, Any]]:
    pairs = _leaves(space)
    return ((name or "observation", x) for name, x in pairs if isinstance(x, _VARYING))


def _leaves(space: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield name, space
        return
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from _leaves(part, f"{name}/{key}".lstrip("/"))


def _mapped(function: Any, nest: Any, *others: Any) -> Any:
    """Over the leaves of a space, or of dicts and tuples."""
    if isinstance(nest, spaces.Dict | dict):
        return {k: _mapped(function, x, *(each[k] for each in others)) for k, x in nest.items()}
    if isinstance(nest, spaces.Tuple | tuple):
        return tuple(_mapped(function, *parts) for parts in zip(nest, *others))
    return function(nest, *others)


def _as_space(nest: Any) -> spaces.Space:
    if isinstance(nest, dict):
        return spaces.Dict({key: _as_space(part) for key, part in nest.items()})
    if isinstance(nest, tuple):
        return spaces.Tuple(map(_as_space, nest))
    return nest.space if isinstance(nest, _Set) else nest
