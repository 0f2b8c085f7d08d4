"""Several copies of a Gymnasium task, stepped as one batch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from tfa_ext._errors import InputError, require
from tfa_ext._names import FIRST, LAST, MASK_KEY, MID

_LONGEST_RECORDED_EPISODE = 100_000


class Description(NamedTuple):
    observation_space: spaces.Space
    action_space: spaces.Space
    no_reward: Any  # A zero, a vector of zeros, or a dict of zeros.
    mask: Any  # An example, or None unless the task gives one beside its observations.


class Outcome(NamedTuple):
    """One entry per task in each field; `mask` is () if there is none."""

    step_type: np.ndarray
    reward: Any
    discount: np.ndarray
    observation: Any
    mask: Any


class Tasks:
    """A task that has ended is reset by the next `step`, which ignores its action."""

    def __init__(self, make: Callable[[], gymnasium.Env], seeds: Sequence[int]) -> None:
        self._envs, self._seeds = [make() for _ in seeds], list(seeds)
        first = self._envs[0]
        self._observation_space, self._action_space = first.observation_space, first.action_space
        self._read_mask = self._find_mask_source(first, first.reset(seed=seeds[0])[1])
        self._no_reward = no_reward(first)
        self._has_ended = [True] * len(seeds)
        # Many tasks lose their state in a pickle, so an episode is saved as how it came about.
        self._origins: list[Any] = [None] * len(seeds)
        self._histories: list[list[Any]] = [[] for _ in seeds]

    def describe(self) -> Description:
        mask = all_allowed(self._action_space, self._example_mask) if self._read_mask else None
        return Description(self._observation_space, self._action_space, self._no_reward, mask)

    def reset(self) -> Outcome:
        self._has_ended = [True] * len(self._envs)
        return self._advance([None] * len(self._envs))

    def step(self, actions: Any) -> Outcome:
        return self._advance(unstack(self._action_space, actions))

    def get_state(self) -> list[dict[str, Any]]:
        return [
            {"origin": origin, "actions": stack(self._action_space, history), "observation": seen}
            for origin, history, seen in zip(self._origins, self._histories, self._observations)
        ]

    def set_state(self, states: list[dict[str, Any]]) -> bool:
        """Replays each episode. Returns whether all led to the observations that were saved."""
        is_same = True
        for i, (env, state) in enumerate(zip(self._envs, states)):
            observation, _ = self._begin(i, state["origin"])
            for action in unstack(self._action_space, state["actions"]):
                if self._has_ended[i]:
                    return False
                observation, _, terminated, truncated, _ = env.step(action)
                self._histories[i].append(action)
                self._has_ended[i] = terminated or truncated
            ours, saved = [
                stack(self._observation_space, [x]) for x in (observation, state["observation"])
            ]
            is_same &= data_equivalence(ours, saved, exact=True)
        self._observations = [state["observation"] for state in states]
        return is_same

    def render(self) -> Any:
        return self._envs[0].render()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _begin(self, i: int, origin: Any = None) -> tuple[Any, dict[str, Any]]:
        """Starts an episode from `origin`, a seed or a generator's state; by default, the next."""
        env = self._envs[i]
        if origin is None:
            is_new = self._origins[i] is None
            origin = self._seeds[i] if is_new else env.np_random.bit_generator.state
        elif not isinstance(origin, int):
            env.np_random.bit_generator.state = origin
        self._origins[i], self._histories[i], self._has_ended[i] = origin, [], False
        return env.reset(seed=origin if isinstance(origin, int) else None)

    def _advance(self, actions: Iterable[Any]) -> Outcome:
        size, has_ended, read_mask = len(self._envs), self._has_ended, self._read_mask
        step_types, rewards, discounts = [MID] * size, [self._no_reward] * size, [1.0] * size
        observations, masks = [], []
        for i, (env, action, history) in enumerate(zip(self._envs, actions, self._histories)):
            if has_ended[i]:
                (observation, info), step_types[i] = self._begin(i), FIRST
            else:
                observation, rewards[i], terminated, truncated, info = env.step(action)
                if len(history) < _LONGEST_RECORDED_EPISODE:
                    history.append(action)
                if terminated or truncated:
                    has_ended[i], step_types[i], discounts[i] = True, LAST, float(not terminated)
            observations.append(observation)
            if read_mask:
                masks.append(self._mask(read_mask(env, info), has_ended[i]))
        self._observations = observations
        return Outcome(
            np.array(step_types, np.int32),
            stack_rewards(rewards, self._no_reward),
            np.array(discounts, np.float32),
            stack(self._observation_space, observations),
            combine(np.array, masks) if masks else (),
        )

    def _mask(self, given: Any, has_ended: bool) -> Any:
        if given is not None:
            return as_mask(self._action_space, given)
        require(has_ended, f"info['{MASK_KEY}'] came with reset but not with step: give it always.")
        return all_allowed(self._action_space, self._example_mask)

    def _find_mask_source(self, env: gymnasium.Env, info: Mapping[str, Any]) -> Any:
        if isinstance(env.observation_space, spaces.Dict) and MASK_KEY in env.observation_space:
            return None
        if MASK_KEY in info:
            read = lambda env, info: info.get(MASK_KEY)  # noqa: E731
        elif env.has_wrapper_attr("action_masks"):
            read = lambda env, info: env.get_wrapper_attr("action_masks")()  # noqa: E731
        else:
            return None
        self._example_mask = read(env, info)
        return read


def no_reward(env: Any) -> Any:
    """A task declares several rewards as MO-Gymnasium does, by a `reward_space`."""
    has_space = hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr("reward_space")
    space = (
        env.get_wrapper_attr("reward_space") if has_space else getattr(env, "reward_space", None)
    )
    if isinstance(space, spaces.Dict):
        return dict.fromkeys(space, 0.0)
    return np.zeros(space.shape) if space is not None and space.shape else 0.0


def stack_rewards(rewards: list[Any], zero: Any) -> Any:
    try:
        if isinstance(zero, float):
            return np.array(rewards, np.float32).reshape(len(rewards))
        if isinstance(zero, dict):
            return {key: stack_rewards([reward[key] for reward in rewards], 0.0) for key in zero}
        return np.array(rewards, np.float32).reshape(len(rewards), *zero.shape)
    except (ValueError, TypeError, KeyError):
        raise InputError(
            f"The environment paid {rewards[0]!r}, but declares rewards like {zero!r}: "
            "give it a `reward_space`, a Box or a Dict, that fits."
        ) from None


def as_mask(space: spaces.Space, given: Any) -> Any:
    """Bool arrays in the structure of the actions. A MultiDiscrete's rows are laid end to end."""
    if isinstance(space, spaces.Dict):
        require(isinstance(given, Mapping), "The mask of Dict actions must be a dict of masks.")
        return {key: as_mask(space[key], part) for key, part in given.items() if part is not None}
    if isinstance(space, spaces.Tuple):
        return tuple(() if part is None else as_mask(s, part) for s, part in zip(space, given))
    if isinstance(space, spaces.MultiDiscrete) and isinstance(given, tuple | list):
        given = np.concatenate([np.ravel(row) for row in given])
    return np.asarray(given) != 0


def all_allowed(space: spaces.Space, example: Any) -> Any:
    return combine(lambda parts: np.ones_like(parts[0]), [as_mask(space, example)])


def combine(join: Callable[[list[Any]], Any], items: list[Any]) -> Any:
    """Joins the matching arrays of several dicts and tuples that have the same structure."""
    first = items[0]
    if isinstance(first, dict):
        return {key: combine(join, [item[key] for item in items]) for key in first}
    if isinstance(first, tuple):
        return tuple(combine(join, list(parts)) for parts in zip(*items))
    return join(items)


def stack(space: Any, items: list[Any]) -> Any:
    if space.dtype is None:
        if isinstance(space, spaces.Dict):
            return {key: stack(part, [item[key] for item in items]) for key, part in space.items()}
        return tuple(stack(part, [item[i] for item in items]) for i, part in enumerate(space))
    try:
        return np.array(items, space.dtype).reshape(len(items), *space.shape)
    except ValueError:
        shapes = sorted({np.shape(item) for item in items})
        raise InputError(f"The environment gave shapes {shapes} for the space {space}.") from None


def unstack(space: spaces.Space, batch: Any) -> Iterable[Any]:
    if isinstance(space, spaces.Discrete):
        return np.asarray(batch).tolist()
    if isinstance(space, spaces.Dict):
        columns = [unstack(part, batch[key]) for key, part in space.items()]
        return [dict(zip(space.keys(), row)) for row in zip(*columns)]
    if isinstance(space, spaces.Tuple):
        return list(zip(*map(unstack, space, batch)))
    return np.array(batch, space.dtype)


def make_task(source: Any, arguments: dict[str, Any], wrappers: Sequence[Any]) -> gymnasium.Env:
    """Builds one task from a registry entry or a function."""
    try:
        env = source(**arguments) if callable(source) else gymnasium.make(source, **arguments)
    except gymnasium.error.DependencyNotInstalled as error:
        raise InputError(f"{error} (the box2d and mujoco extras of tfa_ext bring those).") from None
    except TypeError as error:
        if not arguments:
            raise
        raise InputError(f"env_kwargs do not fit: {str(error).split(' was raised')[0]}.") from None
    require(isinstance(env, gymnasium.Env), f"Expected a Gymnasium environment, but got {env!r}.")
    for wrapper in wrappers:
        env = wrapper(env)
    return env
