"""What a policy would have done at each logged row."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest, as_input_errors, shapes_and_types, unwrapped
from tfa_ext.data.dataset import Dataset, Spans
from tfa_ext.data.episodes import taken
from tfa_ext.distributions import ActionLayout, Packed
from tfa_ext.policies.base import ACCRUED, PREFERENCE

KERNEL_WIDTH = 0.1  # In units of half a float action's range.
_ENTRIES_AT_ONCE, _MOST_ROWS = 2**22, 2**14


class LoggedRows:
    """A dataset's steps and boundary rows, numbered episode after episode.

    Attributes:
      episode, time: [rows].
      firsts: [episodes], the number of each one's first row.
      actions: [rows], as they were logged.
      situation_spec: of `situations`.
    """

    def __init__(self, dataset: Dataset, policy: TFPolicy) -> None:
        state = unwrapped(policy.policy_state_spec)
        require(
            not state or (isinstance(state, Mapping) and set(state) <= {PREFERENCE, ACCRUED}),
            "A policy with memory cannot be judged from logs: put what it must remember into the "
            "observations.",
        )
        given, wanted = (
            shapes_and_types((x.time_step_spec, x.action_spec)) for x in (dataset, policy)
        )
        require(
            given == wanted,
            "The logs do not have the policy's specs: give its time_step_spec and action_spec "
            "when you load them.",
        )
        self.spans, self.layout = Spans(dataset), ActionLayout(unwrapped(policy.action_spec))
        self.episode, self.time = map(np.concatenate, zip(*self.spans.streams()))
        self.firsts = np.flatnonzero(self.time == 0)
        logged = taken(
            self.spans.recording.steps["action"], self.spans.index(self.episode, self.time)
        )
        self.actions = as_arrays(self.layout.pack(tf.nest.map_structure(tf.constant, logged)))
        self._accrued = ACCRUED in state and self.spans.accrued(policy.preprocessing.rewards)
        observation_spec = unwrapped(policy.time_step_spec.observation)
        self.situation_spec = observation_spec, state[ACCRUED] if self._accrued else ()

    def situations(self, rows: Any) -> Nest:
        """All that the policy sees: the observation, and any rewards accrued."""
        episode, time = self.episode[rows], self.time[rows]
        accrued = self._accrued(episode, time) if self._accrued else ()
        return self.spans.observations(episode, time), accrued

    def blocks(self) -> Iterator[slice]:
        entries = sum(x.shape.num_elements() for x in tf.nest.flatten(self.situation_spec))
        size = int(np.clip(_ENTRIES_AT_ONCE // entries, 1, _MOST_ROWS))
        return (slice(start, start + size) for start in range(0, len(self.time), size))


def decide(
    policy: TFPolicy, rows: LoggedRows, seed: int, wants_probabilities: bool
) -> tuple[Packed, Any]:
    """An action drawn at each row, and if wanted and known, the probability of the logged one.

    No float that was logged is exactly the policy's. So there the probability is the density under
    normal noise round the policy's action, cut off at the bounds (Kallus and Zhou, 2018).
    """

    @tf.function(autograph=False, reduce_retracing=True)
    def at(time_step: TimeStep, accrued: Any, logged: Nest) -> tuple[Any, Any]:
        state = policy.get_initial_state(tf.shape(time_step.step_type)[0])
        state = {**state, ACCRUED: accrued} if tf.is_tensor(accrued) else state
        action = rows.layout.pack(policy.action(time_step, state, seed).action)
        if not wants_probabilities:
            return action, ()
        try:
            distributions = policy.distribution(time_step, state).action
        except NotImplementedError:
            return action, ()
        pairs = zip(tf.nest.flatten(distributions), tf.nest.flatten(logged))
        parts = [_probability(*pair) for pair in pairs if not pair[1].dtype.is_floating]
        if rows.layout.has_reals:
            kernel = noisy(rows.layout, action.reals, KERNEL_WIDTH)
            parts.append(kernel.prob(rows.layout.pack(logged).reals))
        flat = [tf.reshape(part, [tf.shape(part)[0], -1]) for part in parts]
        return action, tf.reduce_prod(tf.cast(tf.concat(flat, 1), tf.float64), 1)

    found = []
    for block in rows.blocks():
        given = rows.spans.rows(rows.episode[block], rows.time[block])
        no_reward = tf.nest.map_structure(np.zeros_like, given.reward)
        time_step = TimeStep(given.step_type, no_reward, given.discount, given.observation)
        arguments = time_step, rows.situations(block)[1], given.action
        with as_input_errors():
            found.append(as_arrays(at(*arguments)))
    action, probabilities = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *found)
    return action, probabilities if len(probabilities) else None


def noisy(layout: ActionLayout, reals: tf.Tensor, width: float) -> Any:
    """Normal noise of `width` half-ranges round float actions, within their bounds."""
    scale = np.float32(width * layout.center_and_radius()[1])
    low, high = np.maximum(layout.low, -1e15), np.minimum(layout.high, 1e15)
    return tfp.distributions.TruncatedNormal(reals, scale, low - 1e-4 * scale, high + 1e-4 * scale)


def as_arrays(nest: Nest) -> Nest:
    return tf.nest.map_structure(np.asarray, nest)


def _probability(distribution: Any, logged: tf.Tensor) -> tf.Tensor:
    if isinstance(distribution, tfp.distributions.Deterministic):
        return tf.cast(tf.equal(distribution.loc, logged), tf.float32)
    return tf.cast(distribution.prob(logged), tf.float32)
