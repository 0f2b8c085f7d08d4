"""A policy's decisions as a table, and how they change with its inputs."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core.constants import MID
from tfa_ext._core.tensors import Nest, unwrapped
from tfa_ext.agents import ModularAgent
from tfa_ext.evaluation.inputs import Inputs
from tfa_ext.evaluation.players import Player
from tfa_ext.networks.ordered import FEWEST_VALUES

_LEVELS, _SAME = 41, 0.02


class Component(NamedTuple):
    """One entry of an action. A few discrete values are categories, and the rest quantities."""

    name: str
    is_whole: bool
    low: float
    high: float

    @property
    def is_quantity(self) -> bool:
        return bool(not self.is_whole or self.high - self.low + 1 >= FEWEST_VALUES)

    def differs(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """Real actions are the same within 2% of their range, or without one of their spread."""
        span = self.high - self.low if self.high - self.low < 1e30 else np.ptp(ours)
        return np.abs(ours - theirs) > (0 if self.is_whole else _SAME * span)


class Decisions:
    """What a player without a state does, in the situations `observation`, [N].

    Attributes:
      table: those situations' inputs, [N, inputs].
    """

    def __init__(self, agent: ModularAgent, observation: Nest) -> None:
        self._agent, self._observation = agent, observation
        self.inputs = Inputs(agent.time_step_spec.observation)
        self.table, self._actions = (
            self.inputs.table(observation),
            Inputs(agent.action_spec, "action"),
        )
        specs = tf.nest.flatten(agent.action_spec)
        low, high = (
            self._actions.table([np.broadcast_to(getattr(x, end, usual), x.shape) for x in specs])[
                0
            ]
            for end, usual in (("minimum", -np.inf), ("maximum", np.inf))
        )
        self.components = list(
            map(Component, self._actions.names, self._actions.is_whole, low, high)
        )
        act = tf.function(agent.greedy_policy.action, autograph=False, reduce_retracing=True)
        self.policy: Player = lambda now: list(map(np.asarray, tf.nest.flatten(act(now).action)))

    def of(self, player: Player, table: np.ndarray | None = None) -> np.ndarray:
        """[N, components]. `table` replaces the inputs of the first situations."""
        table = self.table if table is None else table
        count, reward_spec = len(table), unwrapped(self._agent.time_step_spec.reward)
        seen = tf.nest.map_structure(lambda x: x[:count], self._observation)
        reward = tf.nest.map_structure(np.asarray, tensor_spec.zero_spec_nest(reward_spec, [count]))
        types, discounts = np.full(count, MID, np.int32), np.ones(count, np.float32)
        return self._actions.table(
            player(TimeStep(types, reward, discounts, self.inputs.with_table(seen, table)))
        )

    def as_leaves(self, actions: np.ndarray) -> list[np.ndarray]:
        """The reverse of what `of` does to a player's answer."""
        return self._actions.with_table(tf.nest.flatten(self._agent.action_spec), actions)

    def importances(self) -> np.ndarray:
        """[inputs, components]: the mean change when one input is shuffled (Breiman, 2001).

        For a category that is the share of the decisions that change.
        """
        usual, random, changes = self.of(self.policy), np.random.default_rng(0), []
        is_quantity = [component.is_quantity for component in self.components]
        for i, column in enumerate(self.table.T):
            shuffled = self.table.copy()
            shuffled[:, i] = random.permutation(column)
            change = np.abs(self.of(self.policy, shuffled) - usual)
            changes.append(np.where(is_quantity, change, change > 0).mean(0))
        return np.array(changes)

    def along(self, i: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Levels of input `i`, and the policy's actions at each, [levels, count, components].

        The other inputs are those of `count` situations: a partial dependence (Friedman, 2001).
        """
        levels = np.unique(self.table[:, i])
        if len(levels) > _LEVELS:
            levels = np.linspace(levels[0], levels[-1], _LEVELS)
            levels = np.unique(levels.round()) if self.inputs.is_whole[i] else levels
        tables = np.stack([self.table[:count]] * len(levels))
        tables[..., i] = levels[:, np.newaxis]
        return levels, np.stack([self.of(self.policy, table) for table in tables])
