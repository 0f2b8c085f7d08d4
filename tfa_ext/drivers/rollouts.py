"""Plays many steps in one call from a graph into NumPy, and then hands the rows to observers."""

import logging
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.environments import tf_py_environment
from tf_agents.trajectories import trajectory
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core.constants import FIRST, LAST
from tfa_ext._core.tensors import Nest, unwrapped
from tfa_ext.acting.actors import NumpyActor, is_for_graph
from tfa_ext.acting.reading import Untranslatable
from tfa_ext.drivers import bulk
from tfa_ext.drivers.stepping import stepper

_log = logging.getLogger("tfa_ext")
_MOST_ROWS = 1024


class Goal(NamedTuple):
    """When a run ends: after `count` steps or episodes, summed over the batch."""

    count: Any
    in_episodes: bool


def rollouts_for(driver: Any, is_bandit: bool) -> "Rollouts | None":
    """None, with a line in the log, if the driver has to stay in TensorFlow."""
    environment = driver.env
    try:
        if type(environment) is not tf_py_environment.TFPyEnvironment:
            raise Untranslatable("an environment that is no plain TFPyEnvironment")
        if vars(environment).get("_pool", True) or "_time_step" not in vars(environment):
            raise Untranslatable("an environment that is isolated in a thread")
        if is_for_graph(driver.policy):
            raise Untranslatable("the size of the policy")
        with tf.init_scope():
            if not tf.executing_eagerly():
                raise Untranslatable("TensorFlow 1's graph mode")
            return Rollouts(driver, is_bandit)
    except Untranslatable as reason:
        _log.warning("The driver stays in TensorFlow, because of %s.", reason)
        return None


class Rollouts:
    """The fast path of a driver.

    Raises:
      Untranslatable: if NumPy cannot stand in for the policy.
    """

    def __init__(self, driver: Any, is_bandit: bool) -> None:
        self._driver, self._is_bandit = driver, is_bandit
        self._policy, self._width = driver.policy, driver.env.batch_size
        self._random = np.random.Generator(np.random.Philox(0))
        self._start = self._random.bit_generator.state
        takes_seed = hasattr(self._policy, "next_seed")
        try:
            self._actor = NumpyActor(self._policy, self._width, self._random, takes_seed=takes_seed)
        except (AttributeError, TypeError) as error:  # It reads a tensor's value in Python.
            raise Untranslatable(f"a policy that cannot be traced ({error!s:.80})") from None
        self._step = stepper(driver.env)
        self._specs = unwrapped((driver.env.time_step_spec(), self._policy.policy_step_spec))
        self._step_size, self._actions, self._states = (
            len(tf.nest.flatten(x)) for x in (self._specs[0], *self._specs[1][:2])
        )

    def run(self, time_step: TimeStep, state: Nest, goal: Goal, most: Any) -> tuple[TimeStep, Nest]:
        """Returns the time step and the policy's state to resume from."""
        state = self._policy.get_initial_state(self._width) if state is None else state
        time_step, state = tf.nest.map_structure(tf.convert_to_tensor, (time_step, state))
        most = 2**31 - 1 if most is None else most

        def chunk(now: list[tf.Tensor], left: tf.Tensor, rows_left: tf.Tensor) -> tuple[Any, ...]:
            steps, chosen, counted = self._played(now, left, rows_left, goal.in_episodes)
            self._observe(steps, chosen)
            after = [x[-1] for x in tf.nest.flatten((steps, chosen.state))]
            return after, left - counted, rows_left - (tf.shape(steps.step_type)[0] - 1)

        start = tf.nest.flatten((time_step, state)), *(tf.cast(x, "int32") for x in (goal[0], most))
        is_short = isinstance(goal.count, int) and 0 < 2 * goal.count < _MOST_ROWS
        if is_short and not goal.in_episodes and isinstance(most, int) and most > 0:
            end = chunk(*start)[0]  # At least every other row is a step, so one chunk will do.
        else:
            end = tf.while_loop(
                lambda _, left, rows: (left > 0) & (rows > 0), chunk, start, parallel_iterations=1
            )[0]
        return tf.nest.pack_sequence_as((time_step, state), end)

    def _played(self, now: list[Any], left: Any, rows_left: Any, in_episodes: bool) -> Any:
        """Time steps, [T + 1, B], policy steps, [T, B], and how much they count."""
        if hasattr(self._policy, "next_seed"):
            seed = self._policy.next_seed()
        else:  # It follows `tf.random.set_seed`, as a stock policy's own draws do.
            seed = tf.random.uniform([2], maxval=2**31 - 1, dtype=tf.int32)
        seed = tf.zeros([2], tf.int32) if seed is None else seed
        specs = tf.nest.flatten(self._specs)
        counted, *leaves = tf.numpy_function(
            lambda *given: self._play(in_episodes, *given),
            [self._actor.snapshot(), seed, left, rows_left, *now],
            [tf.int32, *(spec.dtype for spec in specs)],
        )
        leaves = [tf.ensure_shape(x, [None, self._width, *s.shape]) for x, s in zip(leaves, specs)]
        return *tf.nest.pack_sequence_as(self._specs, leaves), tf.ensure_shape(counted, [])

    def _play(
        self, in_episodes: bool, snapshot: Any, seed: Any, left: Any, rows_left: Any, *given: Any
    ) -> list[np.ndarray]:
        self._actor.load(snapshot)
        self._start["state"]["key"] = seed.astype(np.uint64)
        self._random.bit_generator.state = self._start
        now, state = list(given[: self._step_size]), list(given[self._step_size :])
        steps, chosen, counted, left = [now], [], 0, int(left)
        for _ in range(min(int(rows_left), _MOST_ROWS)):
            outputs = self._actor(now + state)
            ends = 0 if self._is_bandit else now[0].tolist().count(LAST)
            counted += ends if in_episodes and not self._is_bandit else self._width - ends
            now = self._step(outputs[: self._actions])
            state = list(outputs[self._actions : self._actions + self._states])
            steps.append(now)
            chosen.append(outputs)
            if counted >= left:
                break
        self._step.finish()
        return [np.array(counted, np.int32), *map(np.array, (*zip(*steps), *zip(*chosen)))]

    def _observe(self, steps: TimeStep, chosen: Any) -> None:
        before = tf.nest.map_structure(lambda x: x[:-1], steps)
        after = tf.nest.map_structure(lambda x: x[1:], steps)
        if self._is_bandit:  # Each of its steps is a whole episode.
            before = before._replace(step_type=tf.fill(tf.shape(before.step_type), FIRST))
        rows = trajectory.from_transition(before, chosen, after)
        others = [x for x in self._driver.observers if not bulk.observe(x, rows)]
        if not (others or self._driver.transition_observers):
            return

        def observe_row(t: tf.Tensor) -> list[tf.Tensor]:
            transition = tf.nest.map_structure(lambda x: x[t], (before, chosen, after))
            for observer in others:
                observer(trajectory.from_transition(*transition))
            for observer in self._driver.transition_observers:
                observer(transition)
            return [t + 1]

        count = tf.shape(rows.step_type)[0]
        tf.while_loop(lambda t: t < count, observe_row, [tf.constant(0)], parallel_iterations=1)
