"""The learner's newest policy weights, and the news that a run is over, on a Reverb server."""

from collections.abc import Sequence
from typing import Any

import tfa_ext._libraries  # noqa: F401

import tensorflow as tf
from tf_agents.experimental.distributed.reverb_variable_container import ReverbVariableContainer

from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext.agents import ModularAgent
from tfa_ext.replay.connection import Connection, import_reverb
from tfa_ext.replay.store import ReverbStore


class RunIsOver(Exception):
    """The learner has finished."""


@configurable
def per_actor(values: Sequence[Any], task: int = 0) -> Any:
    """Entry `task` of `values`, going round: `dqn.epsilon = @per_actor()`. Actors set `task`."""
    require(values, "per_actor.values needs at least one entry.")
    return values[task % len(values)]


class WeightBoard:
    """Carries only what acting reads, and the counters that schedules follow.

    Attributes:
      priority: what actors give to new items of a prioritised table.
    """

    def __init__(self, agent: ModularAgent, store: ReverbStore) -> None:
        wanted = {id(x) for x in (*agent.collect_policy.variables(), *agent.counters.variables)}
        self.priority = tf.Variable(1.0, dtype=tf.float64)
        self._variables = {k: x for k, x in agent.named_variables().items() if id(x) in wanted}
        self._variables["priority"] = self.priority
        self._name, self._over = store.table_name("variables"), store.table_name("over")

    def tables(self) -> list[Any]:
        reverb = import_reverb()
        signature = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in self._variables.items()}
        kinds = reverb.selectors.Uniform(), reverb.selectors.Fifo(), 1
        return [
            reverb.Table(name, *kinds, reverb.rate_limiters.MinSize(1), signature=spec)
            for name, spec in ((self._name, signature), (self._over, None))
        ]

    def connect(self, connection: Connection) -> None:
        connection.require_tables(self.tables())
        self.connection = connection
        container = connection.call(
            lambda: ReverbVariableContainer(connection.address, [self._name])
        )
        self._push = tf.function(
            lambda: container.push(self._variables, self._name), autograph=False
        )
        self._pull = tf.function(
            lambda: container.update(self._variables, self._name), autograph=False
        )

    def push(self) -> None:
        self.connection.call(self._push)

    def pull(self) -> None:
        self.connection.call(self._pull)

    def pushes(self) -> int:
        """A number that grows with every push. Raises `RunIsOver`."""
        tables = self.connection.info()
        self.raise_if_over(tables)
        return tables[self._name].rate_limiter_info.insert_stats.completed

    def raise_if_over(self, tables: dict[str, Any]) -> None:
        if self._over in tables and tables[self._over].current_size:
            raise RunIsOver

    def announce_over(self, connection: Connection) -> None:
        connection.call(lambda: connection.client.insert([0], {self._over: 1.0}))
