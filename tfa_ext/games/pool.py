"""Past selves of a policy, and its Elo rating among them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.acting.actors import Actor, NumpyActor
from tfa_ext.acting.reading import Untranslatable
from tfa_ext.agents import ModularAgent
from tfa_ext.games.players import PolicyPlayer
from tfa_ext.games.setting import Setting
from tfa_ext.games.table import Player, Table

_ELO_STEP = 4.0  # Small, as games are many: the rating then wanders by about 20.


class PastSelf(Player):
    """Keeps the `rating` that the policy had when it joined, at so many `steps`."""

    def __init__(self, player: PolicyPlayer, snapshot: np.ndarray, record: dict[str, Any]) -> None:
        self._player, self._snapshot, self.record = player, snapshot, record
        self.steps, self.rating = record["steps"], record["rating"]

    def act(self, tables: Sequence[Table]) -> Iterable[Any]:
        self._player.actor.load(self._snapshot)
        return self._player.act(tables)


class Pool:
    """Past selves act as the collect policy did, at `width` of so many `tables`.

    Attributes:
      members: the newest `size`, oldest first.
      rating: of the present policy. It starts at 0.
    """

    def __init__(
        self, agent: ModularAgent, setting: Setting, width: int, tables: int, size: int, random: Any
    ) -> None:
        policy, self._size, self._random = agent.collect_policy, size, random
        read = set(map(id, policy.variables()))
        self._variables = {k: x for k, x in agent.named_variables().items() if id(x) in read}
        actor: Actor
        try:
            actor = NumpyActor(policy, width, random)
        except Untranslatable:
            actor = _SwappingActor(policy, width, random, self._variables.values())
        self.player = PolicyPlayer(
            policy, actor, setting.reader(width), tables, len(setting.players)
        )
        self.members, self.rating = list[PastSelf](), 0.0
        # A rival stays for some games, so that few distinct ones are at the tables at once.
        self._games_each, self._games_left = 2 * width, 0
        self._rival: Any = None

    def add(self, steps: int) -> None:
        weights = {name: x.numpy() for name, x in self._variables.items()}
        member = self._member({"steps": steps, "rating": self.rating, "weights": weights})
        self.members = [*self.members, member][-self._size :]

    def rival(self) -> PastSelf:
        """For a new game."""
        if not self._games_left:
            self._rival = self.members[self._random.integers(len(self.members))]
            self._games_left = self._games_each
        self._games_left -= 1
        return self._rival

    def rate(self, rival: PastSelf, points: float) -> None:
        expected = 1 / (1 + 10 ** ((rival.rating - self.rating) / 400))
        self.rating += _ELO_STEP * (points - expected)

    def get_state(self, playing: Iterable[PastSelf]) -> dict[str, Any]:
        """A past self may finish its games after it has left the pool."""
        everyone = {x.steps: x.record for x in (*self.members, *playing, self._rival)}
        return {
            "everyone": list(everyone.values()),
            "members": [member.steps for member in self.members],
            "rival": [self._rival.steps, self._games_left],
            "rating": self.rating,
            "player": self.player.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> dict[int, PastSelf]:
        """Returns every past self that was saved, by its steps."""
        everyone = {record["steps"]: self._member(record) for record in state["everyone"]}
        self.members, self.rating = [everyone[x] for x in state["members"]], state["rating"]
        self._rival, self._games_left = everyone[state["rival"][0]], state["rival"][1]
        self.player.set_state(state["player"])
        return everyone

    def _member(self, record: dict[str, Any]) -> PastSelf:
        """Weights are kept by name, as a snapshot's layout may change between releases."""
        present = {name: x.numpy() for name, x in self._variables.items()}
        self._assign(record["weights"])
        snapshot = self.player.actor.snapshot().numpy()
        self._assign(present)
        return PastSelf(self.player, snapshot, record)

    def _assign(self, values: dict[str, np.ndarray]) -> None:
        for name, variable in self._variables.items():
            variable.assign(values[name])


class _SwappingActor(Actor):
    """For a policy that NumPy cannot run: the graph borrows its variables for each call."""

    def __init__(self, policy: Any, width: int, random: Any, variables: Iterable[Any]) -> None:
        self._variables = [x for x in variables if x.dtype.is_floating]
        self._held = tf.Variable(self.snapshot(), trainable=False)
        self._loaded: Any = None
        super().__init__(policy, width, random)

    def snapshot(self) -> tf.Tensor:
        return tf.concat([tf.reshape(tf.cast(x, tf.float32), [-1]) for x in self._variables], 0)

    def load(self, snapshot: np.ndarray) -> None:
        if snapshot is not self._loaded:
            self._held.assign(snapshot)
            self._loaded = snapshot

    def _act(self, seed: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
        present = [x.read_value() for x in self._variables]
        parts = tf.split(self._held, [x.shape.num_elements() for x in present])
        for variable, part in zip(self._variables, parts):
            variable.assign(tf.cast(tf.reshape(part, variable.shape), variable.dtype))
        outputs = super()._act(seed, *inputs)
        for variable, value in zip(self._variables, present):
            variable.assign(value)
        return outputs
