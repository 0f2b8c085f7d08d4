"""Plays episodes, and writes them as logs with the probability of each action."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfa_ext._core import seeding
from tfa_ext._core.constants import LAST
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest, dimensions, unwrapped
from tfa_ext.acting import make_actor
from tfa_ext.agents import ModularAgent
from tfa_ext.data import Dataset, decisions, files, fitting
from tfa_ext.data.episodes import Recording, taken
from tfa_ext.distributions import ActionLayout, Categorical, Packed
from tfa_ext.environments.sources import EnvironmentSource
from tfa_ext.loops.collection import Collector, require_finite
from tfa_ext.networks import Preprocessing
from tfa_ext.networks.steps import Steps
from tfa_ext.policies import MaskedRandomPolicy
from tfa_ext.policies.base import EXPLORATION, POLICY, AgentContext, Choice, NetworkPolicy
from tfa_ext.replay import streams

_ROWS_AT_ONCE = 256


def record(
    environment: Any,
    output: str | os.PathLike,
    episodes: int,
    agent: ModularAgent | None = None,
    *,
    noise: float = 0.0,
    seed: int = 0,
    step_cap: int = 10_000,
) -> np.ndarray:
    """Writes the play of an agent's `policy`, or of uniform allowed actions. Returns the returns.

    Args:
      environment: as `Trainer` takes it.
      output: a new `.npz`, `.csv`, `.tsv`, `.parquet` or `.tfrecord` file, or without a suffix a
        new folder for a Minari dataset, whose name gets "-v0" unless it has a version.
      noise: the probability that each discrete component is a uniform allowed value, and the
        deviation of normal noise on floats, in units of half their range and cut off at their
        bounds. With floats, a probability is a density, and without noise there is none.
      step_cap: an episode is cut off after this many steps.
    """
    require(episodes >= 1 and step_cap >= 1, "episodes and step_cap must be at least 1.")
    require(0 <= noise <= 1, f"The noise must be in [0, 1], not {noise}.")
    require(agent or not noise, "Noise needs a policy to add it to.")
    files.require_writable(path := files.output_path(output))
    with EnvironmentSource(environment).opened(seeding.derive(seed, "logs")) as task:
        policy = _NoisyPolicy(agent, noise) if agent else _random_policy(task)
        collector = Collector(task, policy)
        actor = make_actor(policy, task.batch_size, np.random.default_rng(seed % 2**63), quiet=True)
        played = play_episodes(collector, actor, episodes, step_cap)
    recording = _as_recording(played, collector, policy)
    files.write(recording, path)
    return Dataset(recording).returns()


class _NoisyPolicy(NetworkPolicy):
    """An agent's `policy` with noise, which reports the exact probability of what it does."""

    def __init__(self, agent: ModularAgent, noise: float) -> None:
        self._noise, self._is_mixed = noise, agent.policy is not agent.greedy_policy
        self._greedy = agent.greedy_policy
        network, context = agent.networks[POLICY], AgentContext(agent.preprocessing, {}, False)
        self._has_density = not network.layout.has_reals or (noise > 0 and not self._is_mixed)
        super().__init__(agent.time_step_spec, agent.action_spec, network, seed=0, context=context)

    def _exploration_spec(self) -> Nest:
        return dict(unwrapped(self._greedy.policy_state_spec)).get(EXPLORATION, ())

    def _report_spec(self) -> dict[str, tf.TensorSpec]:
        return {"probability": tf.TensorSpec([])} if self._has_density else {}

    def _choose(self, steps: Steps, state: Mapping[str, Nest], seed: Any) -> Choice:
        greedy = self._greedy.choose(steps, state)
        own, logs = greedy.distribution, []
        choices, reals = own.sample(seeding.fold(seed, 0)) if self._is_mixed else own.mode()
        if own.choices:
            best = tf.one_hot(choices, self._layout.width)
            best = tf.nn.softmax(own.choices.logits) if self._is_mixed else best
            uniform = tf.nn.softmax(own.choices.uniform().logits)
            shares = (1 - self._noise) * best + self._noise * uniform
            mixture = Categorical.masked(tf.math.log(tf.maximum(shares, 1e-30)), shares > 0)
            choices = mixture.sample(seeding.fold(seed, 1))
            logs.append(mixture.log_prob(choices))
        if own.reals and self._noise:
            center = tf.clip_by_value(
                own.reals.to_action(reals), self._layout.low, self._layout.high
            )
            kernel = decisions.noisy(self._layout, center, self._noise)
            level = seeding.uniform(dimensions(center), seeding.fold(seed, 2))
            action = kernel.quantile(tf.clip_by_value(level, 1e-6, 1 - 1e-6))
            reals = own.reals.to_sample(action)
            logs.append(kernel.log_prob(action))
        info = {"probability": tf.reduce_sum(tf.concat(logs, -1), -1)} if self._has_density else {}
        return Choice(own, Packed(choices, reals), greedy.state, info)


def _random_policy(task: Any) -> MaskedRandomPolicy:
    specs = tensor_spec.from_spec((task.time_step_spec(), task.action_spec()))
    for spec in tf.nest.flatten(specs[1]):
        bounds = [getattr(spec, name, np.inf) for name in ("minimum", "maximum")]
        is_bounded = spec.dtype == tf.bool or all(np.all(np.abs(x) < 1e30) for x in bounds)
        require(is_bounded, "Random actions need bounds: bound the action space.")
    reading = Preprocessing(None, None, False, 1)  # It knows of masks, and of absent entities.
    reading.build(specs[0], ActionLayout(specs[1]), None)
    return MaskedRandomPolicy(
        specs[0],
        specs[1],
        emit_log_probability=True,
        observation_and_action_constraint_splitter=reading.splitter,
        seed=0,
    )


def play_episodes(
    collector: Collector, actor: Any, episodes: int, step_cap: int
) -> list[np.ndarray]:
    """Each episode's records, with its boundary row. Short episodes are not favoured."""
    played: list[np.ndarray] = []
    while len(played) < episodes:
        parts, is_over, count = [], np.zeros(collector.width, bool), 0
        while not is_over.all() and count <= step_cap:
            parts.append(collector.collect(actor, min(_ROWS_AT_ONCE, step_cap + 1 - count), True))
            is_over, count = (
                is_over | (parts[-1]["step_type"] == LAST).any(0),
                count + len(parts[-1]),
            )
        rows = streams.joined(parts)
        require_finite(rows, collector.format)
        for stream, has_ended in zip(rows.T, is_over):
            played.append(
                stream[: np.argmax(stream["step_type"] == LAST) + 1] if has_ended else stream
            )
        collector.reset()
    return played[:episodes]


def _as_recording(played: list[np.ndarray], collector: Collector, policy: Any) -> Recording:
    steps, finals = (
        collector.format.unpack(streams.joined([episode[part] for episode in played]))
        for part in (np.s_[:-1], np.s_[-1:])
    )
    fields = {"observation": steps.observation, "action": steps.action, "reward": steps.reward}
    if logs := tf.nest.flatten(steps.policy_info):
        fields["probability"] = np.exp(np.sum(logs, 0))
    ends = np.cumsum([len(episode) - 1 for episode in played])
    recording = Recording(
        unwrapped(fields),
        ends,
        taken(steps.discount, ends - 1) == 0,
        {"observation": finals.observation},
        np.ones(len(ends), bool),
        lambda role, step, entry: f"Step {step}, {role}[{entry}]",
    )
    fitting.fit(recording, fitting.by_role(policy.time_step_spec, policy.action_spec))
    return recording
