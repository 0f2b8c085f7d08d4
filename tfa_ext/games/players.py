"""Players that read their turns as a batch: policies, functions and exports."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import tf_policy
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core.constants import FIRST, MASK_KEY
from tfa_ext._core.errors import InputError, require
from tfa_ext._core.tensors import as_input_errors, unwrapped
from tfa_ext._files import filesystem
from tfa_ext._gym.reading import Outcome, Reader, has_mask_entry
from tfa_ext._gym.tasks import unstack
from tfa_ext._runtime.calls import DirectCall
from tfa_ext.acting import Actor
from tfa_ext.distributions import split_mask
from tfa_ext.export import export_folder
from tfa_ext.games import moves
from tfa_ext.games.table import Player, Table


class TurnReader:
    """Joins turns that have the spaces of `example`'s. The first is repeated up to `width`."""

    def __init__(self, example: Table, width: int) -> None:
        self.width, (seen, self.action_space) = width, example.game.spaces_of(example.turn.seat)
        self._reads_masks = not has_mask_entry(seen)
        mask = example.turn.mask if self._reads_masks else None
        self.reader = Reader(seen, self.action_space, None, mask, width, is_listed=True)

    def outcome(self, tables: Sequence[Table]) -> Outcome:
        turns = [table.turn for table in tables]
        turns += turns[:1] * (self.width - len(turns))
        _, observations, masks, rewards, ends, cuts = map(list, zip(*turns))
        begun = [i for i, table in enumerate(tables) if table.is_first]
        ended = {i: not cuts[i] for i, is_last in enumerate(ends) if is_last}
        masks = masks if self._reads_masks else []
        return self.reader.read(observations, rewards, masks, begun, ended)

    def time_step(self, tables: Sequence[Table]) -> TimeStep:
        *rest, observation, mask = self.outcome(tables)
        if self.reader.description.mask is not None:
            observation = {"observation": observation, MASK_KEY: mask}
        return TimeStep(*rest, observation)


class Memories:
    """A recurrent state for each seat at each table, as flat arrays. It starts from `initial`."""

    def __init__(self, initial: Sequence[np.ndarray], tables: int, seats: int) -> None:
        self.arrays = [np.tile(x[np.newaxis], [tables, seats, *[1] * x[0].ndim]) for x in initial]

    def read(self, tables: Sequence[Table], width: int) -> list[np.ndarray]:
        if not self.arrays:
            return []
        places = self._places([*tables] + [tables[0]] * (width - len(tables)))
        return [x[places] for x in self.arrays]

    def write(self, tables: Sequence[Table], state: Sequence[np.ndarray]) -> None:
        for held, new in zip(self.arrays, state):
            held[self._places(tables)] = new[: len(tables)]

    @staticmethod
    def _places(tables: Sequence[Table]) -> tuple[list[int], list[int]]:
        return [table.number for table in tables], [table.turn.seat for table in tables]


class PolicyPlayer(Player):
    """Plays by an actor as wide as `turns`, at any of so many `tables` with so many `seats`.

    Attributes:
      on_act: if set, it gets the tables, and the actor's flat inputs and outputs.
    """

    def __init__(
        self, policy: tf_policy.TFPolicy, actor: Actor, turns: TurnReader, tables: int, seats: int
    ) -> None:
        self.actor, self._turns = actor, turns
        self._action_spec = unwrapped(policy.action_spec)
        self._is_nested = tf.nest.is_nested(self._action_spec)
        self._actions = len(tf.nest.flatten(self._action_spec))
        initial = list(map(np.asarray, tf.nest.flatten(policy.get_initial_state(1))))
        self.memories = Memories(initial, tables, seats)
        self.on_act: Callable[..., None] | None = None

    def act(self, tables: Sequence[Table]) -> Iterable[Any]:
        now = tf.nest.flatten(self._turns.time_step(tables))
        outputs = self.actor(now + self.memories.read(tables, self._turns.width))
        self.memories.write(tables, outputs[self._actions :])
        if self.on_act:
            self.on_act(tables, now, outputs)
        action = outputs[0]
        if self._is_nested:
            action = tf.nest.pack_sequence_as(self._action_spec, outputs[: self._actions])
        return unstack(self._turns.action_space, action)

    def get_state(self) -> Any:
        return [x.copy() for x in self.memories.arrays]

    def set_state(self, state: Any) -> None:
        self.memories.arrays = [x.copy() for x in state]


class _Outsider(Player):
    """May sit at seats with any spaces. Its moves are checked, as nothing is known of it."""

    def __init__(self, name: str) -> None:
        self._name, self._readers = name, dict[tuple[int, int], TurnReader]()

    def act(self, tables: Sequence[Table]) -> Iterable[Any]:
        chosen: dict[Table, Any] = {}
        for seat in sorted({table.turn.seat for table in tables}):
            group = [table for table in tables if table.turn.seat == seat]
            if (key := (seat, len(group))) not in self._readers:
                self._readers[key] = TurnReader(group[0], len(group))
            answer = self._choose(group, self._readers[key].time_step(group))
            chosen |= dict(zip(group, self._checked(group, answer)))
        return [chosen[table] for table in tables]

    def _choose(self, tables: Sequence[Table], time_step: TimeStep) -> Any:
        raise NotImplementedError

    def _checked(self, tables: Sequence[Table], answer: Any) -> list[Any]:
        space = tables[0].action_space
        try:
            actions = list(unstack(space, answer))
        except (TypeError, ValueError, KeyError):
            actions = []
        if len(actions) != len(tables):
            raise InputError(
                f"The opponent {self._name} gets a batch of {len(tables)} and must give as many "
                f"actions, not {answer!r:.60}."
            )
        for table, action in zip(tables, actions):
            if not moves.is_legal(space, table.turn, action):
                raise InputError(
                    f"The opponent {self._name} chose {action!r:.60}, an illegal move."
                )
        return actions


class FunctionPlayer(_Outsider):
    def __init__(self, name: str, function: Callable[[Any, Any], Any]) -> None:
        super().__init__(name)
        self._function = function

    def _choose(self, tables: Sequence[Table], time_step: TimeStep) -> Any:
        seen = _forms(tables[0], time_step.observation)[0]
        if not (isinstance(seen, Mapping) and MASK_KEY in seen):
            return self._function(seen, None)
        observation, mask = split_mask(seen)
        return self._function(observation, tf.nest.map_structure(lambda x: x != 0, mask))


class ExportPlayer(_Outsider):
    """An export whose `act` samples gets its seeds from `random`, so that a run can be repeated."""

    def __init__(self, folder: Path, random: np.random.Generator) -> None:
        super().__init__(f"'{folder}'")
        _require_plain_maths(folder)
        with filesystem.literal(folder) as loadable:
            self._export = tf.saved_model.load(str(loadable))
        require(hasattr(self._export, "act"), f"'{folder}' is no export of tfa_ext.")
        self._random, self._calls = random, dict[int, Any]()
        has_state = hasattr(self._export, "initial_state")
        self._initial = [self._export.initial_state(tf.constant(1)).numpy()[0]] if has_state else []
        self._states: dict[tuple[int, int], list[np.ndarray]] = {}

    def get_state(self) -> Any:
        return [[*place, state] for place, state in self._states.items()]

    def set_state(self, state: Any) -> None:
        self._states = {(number, seat): arrays for number, seat, arrays in state}

    def _choose(self, tables: Sequence[Table], time_step: TimeStep) -> Any:
        seat, is_first = tables[0].turn.seat, time_step.step_type == FIRST
        places = [(table.number, seat) for table in tables]
        held = [self._initial if x else self._states[at] for at, x in zip(places, is_first)]
        state = list(map(np.stack, zip(*held)))
        forms = [(seen, state) for seen in _forms(tables[0], time_step.observation)]
        if seat not in self._calls:
            self._calls[seat] = self._first_that_fits(forms, tables[0].game.players[seat])
        form, call, structure = self._calls[seat]
        given = forms[form]
        seed = self._random.integers(2**31, size=2, dtype=np.int32)
        with as_input_errors():
            action, state = tf.nest.pack_sequence_as(structure, call(seed, *tf.nest.flatten(given)))
        self._states |= {at: [x[i] for x in state] for i, at in enumerate(places)}
        return action

    def _first_that_fits(self, forms: list[Any], player: str) -> tuple[int, Any, Any]:
        for number, example in enumerate(forms):
            with contextlib.suppress(ValueError, TypeError):
                return number, *self._traced(example)
        raise InputError(
            f"The opponent {self._name} was trained on other observations than {player} has."
        )

    def _traced(self, example: Any) -> tuple[Any, Any]:
        """A call on flat arrays, and the structure of its (action, [state])."""
        export, results = self._export, []

        def act(seed: tf.Tensor, *leaves: tf.Tensor) -> Any:
            observation, state = tf.nest.pack_sequence_as(example, leaves)
            given = dict(zip(("observation", "state"), [observation, *state]))
            is_mixed = hasattr(export, "is_mixed")
            result = export.sample(**given, seed=seed) if is_mixed else export.act(**given)
            results.append((result[0], [result[1]]) if state else (result, []))
            return tf.nest.flatten(results[-1])

        specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in tf.nest.flatten(example)]
        return DirectCall(act, [tf.TensorSpec([2], tf.int32), *specs]), results[-1]


def _forms(table: Table, seen: Any) -> list[Any]:
    """See `Game.forms_of`."""
    if not (isinstance(seen, Mapping) and "observation" in seen):
        return [seen]
    forms = table.game.forms_of(seen["observation"], table.turn.seat)
    return [{**seen, "observation": form} for form in forms]


def _require_plain_maths(folder: Path) -> None:
    """A SavedModel is a program. An opponent's may reach nothing but its own variables."""
    reaching = export_folder.ops_that_reach_outside(folder)
    require(not reaching, f"'{folder}' is no export of tfa_ext: it has the ops {reaching[:3]}.")
