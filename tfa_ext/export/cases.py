"""Inputs with what the trained policy does for them, to which every format is held."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.utils import nest_utils

from tfa_ext._core.constants import FIRST, LAST, MASK_KEY, MID
from tfa_ext._core.tensors import Nest, unwrapped
from tfa_ext.agents import ModularAgent
from tfa_ext.export.interface import interface_of
from tfa_ext.export.signatures import named
from tfa_ext.policies.base import POLICY

STEPS, _DRAWN_STEPS, _MOST_ENTRIES, _TOLERANCE = 100, 5, 2**24, 1e-4


class Cases(NamedTuple):
    """Arrays by their names, [N, ...]. Where `is_tied`, rounding may choose another action."""

    inputs: dict[str, np.ndarray]
    wanted: dict[str, np.ndarray]
    is_tied: np.ndarray
    scales: dict[str, Any]  # Of each float output, for its tolerance.

    def first(self, count: int) -> "Cases":
        inputs, wanted, is_tied = tf.nest.map_structure(lambda x: x[:count], self[:3])
        return Cases(inputs, wanted, is_tied, self.scales)

    def difference(self, outputs: Mapping[str, Any]) -> str | None:
        """The name of an output that is not as wanted."""
        for name, wanted in self.wanted.items():
            given = np.asarray(outputs[name])
            if wanted.dtype == object:
                given, wanted = (
                    np.vectorize(tf.compat.as_str, [object])(x) for x in (given, wanted)
                )
            if given.shape != wanted.shape:
                return name
            if wanted.dtype.kind == "f":
                scale = self.scales.get(name, 10 * (1 + np.abs(wanted)))
                is_same = np.abs(given - wanted) <= _TOLERANCE * scale
            else:
                is_same = given == wanted
            if not is_same[~self.is_tied].all():
                return name
        return None


def played(agent: ModularAgent, environment: Any) -> Cases:
    """Without an `environment`, the observations are random."""
    recorder, random = _Recorder(agent), np.random.default_rng(0)
    if not environment and agent.codec:
        return of_observations(agent, agent.codec.examples(STEPS))
    spec, width = agent.time_step_spec, STEPS // _DRAWN_STEPS
    now = environment.reset() if environment else _drawn(spec, random, width, FIRST)
    state = agent.policy.get_initial_state(len(now.step_type))
    size = sum(np.size(x) for x in tf.nest.flatten(now.observation))
    for _ in range(np.clip(_MOST_ENTRIES // size, 2, STEPS if environment else _DRAWN_STEPS)):
        action, state = recorder.add(now, state)
        after = environment.step(action) if environment else _drawn(spec, random, width, MID)
        now = _playable(after, now)
    return recorder.cases()


def of_observations(agent: ModularAgent, observations: Nest) -> Cases:
    """Each is an episode's first. For a run from a table, they are its cells."""
    recorder, count = _Recorder(agent), len(tf.nest.flatten(observations)[0])
    now = _drawn(
        agent.time_step_spec._replace(observation=()), np.random.default_rng(0), count, FIRST
    )
    recorder.add(now._replace(observation=observations), agent.policy.get_initial_state(count))
    return recorder.cases()


class _Recorder:
    def __init__(self, agent: ModularAgent) -> None:
        self._agent, self._interface, self._steps = agent, interface_of(agent), list[Any]()
        self._step = tf.function(self._outputs, autograph=False)

    def add(self, now: TimeStep, state: Nest) -> tuple[Nest, Nest]:
        """Returns the action, and the next state."""
        action, after, *rest = tf.nest.map_structure(np.asarray, self._step(now, state))
        self._steps.append((named(self._interface.arguments_for(now, state)), *rest))
        return action, after

    def cases(self) -> Cases:
        inputs, wanted, is_tied = tf.nest.map_structure(
            lambda *parts: np.concatenate(parts), *self._steps
        )
        specs = named({"action": unwrapped(self._agent.action_spec)})
        ranges = {
            name: np.float64(x.maximum) - x.minimum
            for name, x in specs.items()
            if hasattr(x, "maximum")
        }
        is_plain = not self._agent.codec
        return Cases(
            inputs,
            wanted,
            is_tied,
            {k: x for k, x in ranges.items() if is_plain and np.all(x < 1e30)},
        )

    def _outputs(self, now: TimeStep, state: Nest) -> tuple[Any, ...]:
        agent, interface, policy = self._agent, self._interface, self._agent.greedy_policy
        if agent.codec:
            now = now._replace(observation=agent.codec.encode(now.observation))
        step, is_tied = agent.policy.action(now, state), tf.zeros_like(now.step_type, tf.bool)
        wanted = {
            "action": agent.codec.decode(step.action) if agent.codec else unwrapped(step.action)
        }
        wanted |= {"state": interface.packed(step.state)} if interface.state_size else {}
        if interface.is_mixed:  # Draws differ, but their probabilities must not.
            probabilities = interface.functions().get("action_probabilities")
            wanted = {"probabilities": probabilities(now, state) if probabilities else ()}
        elif interface.layout.has_choices and interface.layout.width > 1:
            steps, states = policy.read(now, state)
            logits = policy.network(steps, states.get(POLICY, ()))[0].distribution.choices.logits
            best, second = tf.unstack(tf.math.top_k(logits, 2).values, axis=-1)
            is_near = (best > second) & (best - second < _TOLERANCE / 10 * tf.abs(best))
            is_tied = tf.reduce_any(is_near, -1)
        return step.action, step.state, named(wanted), is_tied


def _drawn(specs: TimeStep, random: np.random.Generator, count: int, step_type: int) -> TimeStep:
    """Unbounded floats are positive, in case the policy takes their logarithms."""

    def leaf(path: tuple[Any, ...], spec: Any) -> np.ndarray:
        shape, dtype = (count, *spec.shape), spec.dtype.as_numpy_dtype
        low, high = (np.float64(getattr(spec, *x)) for x in (("minimum", -1e9), ("maximum", 1e9)))
        if MASK_KEY in path:
            return np.ones(shape, dtype)
        anywhere = np.clip(random.uniform(0.1, 3, shape), low, high)
        low, high = np.maximum(low, -1e9), np.minimum(high, 1e9) + spec.dtype.is_integer
        within = random.uniform(low, high, shape)
        within = within if spec.dtype.is_floating else np.floor(within)
        return np.where(high - low < 1e8, within, anywhere).astype(dtype)

    leaves = [leaf(*pair) for pair in nest_utils.flatten_with_tuple_paths(specs)]
    drawn = tf.nest.pack_sequence_as(unwrapped(specs), leaves)
    return drawn._replace(step_type=np.full(count, step_type, np.int32))


def _playable(now: Any, before: Any) -> Any:
    """An episode's final mask may allow nothing, which an export refuses."""
    is_last = np.asarray(now.step_type) == LAST

    def leaf(new: Any, old: Any) -> np.ndarray:
        return np.where(is_last.reshape(-1, *[1] * (np.ndim(new) - 1)), old, new)

    return now._replace(
        observation=tf.nest.map_structure(leaf, now.observation, before.observation)
    )
