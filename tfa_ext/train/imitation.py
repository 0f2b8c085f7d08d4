"""Starts a run from a user's rule, and keeps to it while the critics catch up."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core import seeding
from tfa_ext._core.constants import LAST, MID
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest
from tfa_ext._runtime.calls import DirectCall
from tfa_ext.agents import ModularAgent
from tfa_ext.distributions import Categorical, Packed
from tfa_ext.distributions.families import pick
from tfa_ext.evaluation import players
from tfa_ext.evaluation.scoring import Scoring
from tfa_ext.networks.ordered import FEWEST_VALUES
from tfa_ext.optimizers.adam import FlatAdam
from tfa_ext.train.callbacks import Intervention

_FEWEST_STEPS, _MOST_STEPS, _STRAY_SHARE = 2_000, 20_000, 0.1
_BATCH, _FIT_STEPS, _FIT_RATE, _REHEARSAL_RATE = 128, 2_000, 3e-3, 1e-3
REHEARSED_SHARE, _STEPS_BETWEEN, _STEPS_FOR_EACH = 1 / 3, 32, 16


class Imitation(Intervention):
    """Clones the rule before the first step, and rehearses it at a rate that falls to 0.

    The rule plays a tenth of the run's steps. One action in ten is random, so that the clone also
    learns to recover, but the rule's own is always the label (Laskey et al., 2017). The rehearsal
    comes between updates, over the first third of the run. Only the policy's network gets
    gradients: of a cross-entropy with smoothed labels, of a real action's squared error, or for a
    Q table of a margin by which the label must lead (Hester et al., 2018).
    """

    def __init__(
        self, rule: Callable[..., Any] | str, agent: ModularAgent, scoring: Scoring, steps: int
    ) -> None:
        require(
            scoring.has_plain_episodes,
            "To imitate a rule, a run needs an environment with one player, and one goal.",
        )
        require(
            not agent.greedy_policy.policy_state_spec,
            "A rule sees one observation, so a policy with a state cannot imitate it.",
        )
        self._rule, self._agent, self._scoring, self._steps = rule, agent, scoring, steps
        self._network = agent.networks["policy"]
        self._weights = list(self._network.trainable_variables)
        self._adam, self._last, self._updates = FlatAdam(self._weights), -1, 0
        self._fit: Any = None
        self._until = REHEARSED_SHARE * steps  # It stays, or a longer run would rehearse again.

    @property
    def due_at(self) -> float:
        if self._last < 0:
            return 0
        return self._last + _STEPS_BETWEEN if self._last < self._until else math.inf

    def intervene(self, run: Any, steps: int) -> bool:
        has_played, updates = self._fit is None, run.schedule.clock.counts["updates"]
        self._fit = self._fit or self._prepared(run.environment)
        seed = np.array(seeding.as_pair(seeding.derive(steps, "imitation")), np.int32)
        if self._last < 0:
            self._fit(seed, np.int32(_FIT_STEPS), np.array([_FIT_RATE, 0], "f"))
            for stage in self._agent.update.stages:
                stage.copy_sources(self._agent.networks)
        else:
            rate = _REHEARSAL_RATE * max(1 - steps / self._until, 0)
            count = max((steps - self._last) // _STEPS_FOR_EACH, updates - self._updates, 4)
            self._fit(seed, np.int32(count), np.full(2, rate, "f"))
        self._last, self._updates = steps, updates
        return has_played and self._scoring.interrupts_training

    def get_state(self) -> Any:
        return [
            self._last,
            self._updates,
            self._until,
            [x.numpy() for x in self._adam.named_parts().values()],
        ]

    def set_state(self, state: Any) -> None:
        self._last, self._updates, self._until, slots = state
        for variable, value in zip(self._adam.named_parts().values(), slots):
            variable.assign(value)

    def _prepared(self, environment: Any) -> DirectCall:
        observation, action = tf.nest.map_structure(tf.constant, self._demonstrations(environment))
        preprocessing, count = self._agent.preprocessing, len(action[0])
        if self._last < 0:
            windows = tf.nest.map_structure(lambda x: x[:, tf.newaxis], observation)
            preprocessing.update(windows, tf.ones([count, 1]))

        def fit(seed: tf.Tensor, steps: tf.Tensor, rates: tf.Tensor) -> list[tf.Tensor]:
            def step(i: tf.Tensor) -> list[tf.Tensor]:
                rows = tf.cast(seeding.uniform([_BATCH], seeding.fold(seed, i)) * count, tf.int32)
                batch = tf.nest.map_structure(
                    lambda x: tf.gather(x, rows % count), (observation, action)
                )
                with tf.GradientTape() as tape:
                    loss = self._loss(*batch)
                slopes = tape.gradient(loss, self._weights, unconnected_gradients="zero")
                share = tf.cast(i / steps, tf.float32)
                self._adam.apply(
                    zip(map(tf.convert_to_tensor, slopes), self._weights),
                    rates[0] + share * (rates[1] - rates[0]),
                )
                return [i + 1]

            return tf.while_loop(lambda i: i < steps, step, [0])

        specs = [tf.TensorSpec([2], tf.int32), tf.TensorSpec([], tf.int32), tf.TensorSpec([2])]
        return DirectCall(fit, specs, self._agent.jit_compile)

    def _demonstrations(self, environment: Any) -> tuple[Nest, list[np.ndarray]]:
        """The same at each call, so that a checkpoint need not hold them."""
        agent, random = self._agent, np.random.default_rng(0)
        rule, chance = (
            players.RulePlayer(self._rule, agent, environment),
            players.random_player(agent),
        )
        seen: list[Any] = []

        def act(now: TimeStep) -> list[np.ndarray]:
            action, is_step = rule(now), now.step_type != LAST
            seen.append(tf.nest.map_structure(lambda x: x[is_step], (now.observation, action)))
            strays = random.random(len(is_step)) < _STRAY_SHARE
            return [np.where(strays, x.T, y.T).T for x, y in zip(chance(now), action)]

        wanted = min(max(self._steps // 10, _FEWEST_STEPS), _MOST_STEPS)
        while sum(len(action[0]) for _, action in seen) < wanted:
            players.play(agent, self._scoring, act, f"imitation from step {len(seen)}", 1)
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *seen)

    def _loss(self, observation: Nest, action: list[tf.Tensor]) -> tf.Tensor:
        layout = self._network.layout
        steps = self._agent.preprocessing.steps(observation, tf.fill([_BATCH], MID))
        own, label = self._network(steps, ())[0].distribution, layout.pack(action)
        losses = []
        if layout.has_reals:
            reals = own.to_action(own.mode()).reals
            losses.append(tf.square((reals - label.reals) / layout.center_and_radius()[1]) * 20)
        if layout.has_choices:
            is_allowed = steps.mask if tf.is_tensor(steps.mask) else layout.in_range
            rank = _margin_loss if "table" in self._network.gives else _cross_entropy
            losses.append(rank(own.choices, label, is_allowed, layout.counts))
        return tf.reduce_mean(tf.reduce_sum(tf.concat(losses, -1), -1))


def _nearness(label: Packed, counts: np.ndarray) -> tf.Tensor:
    """[N, C, n]: 1 at the label, and for a quantity a bell round it."""
    distances = tf.cast(tf.range(int(counts.max())) - label.choices[..., tf.newaxis], tf.float32)
    widths = np.where(counts >= FEWEST_VALUES, counts / 30, 0.1).astype("f")[:, np.newaxis]
    return tf.exp(-tf.square(distances / widths) / 2)


def _cross_entropy(own: Categorical, label: Packed, is_allowed: Any, counts: Any) -> tf.Tensor:
    """Other actions keep some probability, or nothing better could be found."""
    near = _nearness(label, counts)
    target = near + tf.square(tf.floor(near)) + (0.2 / counts[:, np.newaxis]).astype("f")
    target = tf.where(is_allowed, target, 0.0)
    logs = tf.where(is_allowed, tf.nn.log_softmax(own.logits), 0.0)
    return -tf.reduce_sum(target * logs, -1) / tf.reduce_sum(target, -1)


def _margin_loss(own: Categorical, label: Packed, is_allowed: Any, counts: Any) -> tf.Tensor:
    """The margin is a hundredth of Q's size, so that it does not fight the values for long."""
    q = pick(own.logits, label.choices)
    margin = 0.01 * tf.stop_gradient(tf.maximum(tf.reduce_mean(tf.abs(q)), 10.0))
    leads = own.logits - q[..., tf.newaxis] + margin * (1 - _nearness(label, counts))
    return tf.reduce_max(tf.where(is_allowed, leads, 0.0), -1)
