"""Eight small networks, each fitted to half of the rows, and stopped by the rows that it lacks."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core.tensors import Nest
from tfa_ext._runtime import compilers
from tfa_ext.data.episodes import taken
from tfa_ext.optimizers.adam import FlatAdam
from tfa_ext.tables.schema import RANKS, SIGNALS

MEMBERS = 8
_WIDTH, _BATCH, _RAMPS, _RATE, _LASSO, _RIDGE = 64, 128, 6, 1.5e-3, 0.7, 0.07
_STEPS_PER_CALL, _FEWEST_STEPS, _MOST_STEPS, _LEAST_GAIN = 50, 300, 6000, 3e-4
_CHECKED_ROWS, _ROWS_AT_ONCE = 8192, 4096
Loss = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]


def squared_error(outputs: tf.Tensor, action: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    return tf.square(tf.reduce_sum(outputs * tf.one_hot(action, outputs.shape[-1]), -1) - target)


def cross_entropy(outputs: tf.Tensor, action: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(tf.nn.log_softmax(outputs) * tf.one_hot(action, outputs.shape[-1]), -1)


class Ensemble:
    """Maps an observation to a number for each action, in each member.

    Two members share the rows between them, so the members' spread is about the sampling error of
    their mean (McCarthy, 1969). A group lasso on the first layer drops inputs that do not matter.
    A rank also enters through ramps, so that a threshold is as easy to learn as a slope.

    Args:
      spec: of the observation.
      basis: [k, actions]. The last layer gives its k weights, so actions share what they learn.
    """

    def __init__(
        self, spec: Nest, basis: np.ndarray, weights: list[np.ndarray] | None = None
    ) -> None:
        self._spec, self._basis = spec, basis.astype(np.float32)
        self.weights = weights or []
        self._predict = tf.function(self._for_all_members, autograph=False, reduce_retracing=True)

    def __call__(self, observations: Nest) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows, and their outputs, [members, rows, actions]."""
        weights = list(map(tf.constant, self.weights))
        for start in range(0, len(tf.nest.flatten(observations)[0]), _ROWS_AT_ONCE):
            block = slice(start, start + _ROWS_AT_ONCE)
            yield block, self._predict(weights, taken(observations, block)).numpy()

    def fit(
        self,
        observations: Nest,
        action: np.ndarray,
        target: np.ndarray,
        loss: Loss,
        seed: int,
        importance: Any = 1.0,
    ) -> np.ndarray:
        """Keeps a running mean of the weights, from when it did best out of sample.

        A row is drawn, and counts in that check, in proportion to its `importance`.
        Returns [members, N]: how much each member's output counts in that prediction of each row.
        """
        random, count = np.random.default_rng(seed), len(action)
        sides = [random.permutation(count) % 2 for _ in range(MEMBERS // 2)]
        is_own = np.array([side == which for side in sides for which in (0, 1)])
        importance, shares = (
            np.broadcast_to(importance, count),
            (~is_own).astype(np.float32) / (MEMBERS // 2),
        )
        totals = [np.cumsum(x * importance) for x in is_own]
        data = observations, action.astype(np.int32), target.astype(np.float32)
        some = random.permutation(count)[:_CHECKED_ROWS]
        checked = tf.nest.map_structure(tf.constant, taken(data, some))
        mean, train = self._trainer(random, loss, (count / 2) ** -0.5)
        best, best_at, steps = np.inf, 0, 0
        while steps < min(1.5 * best_at + _FEWEST_STEPS, _MOST_STEPS):
            draws = 1 - random.random((MEMBERS, _STEPS_PER_CALL, _BATCH))
            rows = np.stack([np.searchsorted(x, y * x[-1]) for x, y in zip(totals, draws)], 1)
            train(taken(data, rows), np.float32(steps))
            steps, weights = steps + _STEPS_PER_CALL, [x.read_value() for x in mean]
            outputs = np.einsum("mn,mna->na", shares[:, some], self._predict(weights, checked[0]))
            error = importance[some] @ loss(outputs, *checked[1:]).numpy() / importance[some].sum()
            best_at = steps if error < best - _LEAST_GAIN else best_at
            if error < best:
                best, self.weights = error, [x.numpy() for x in weights]
        return shares

    def _trainer(self, random: np.random.Generator, loss: Loss, penalty: float) -> tuple[Any, Any]:
        """The running mean of new weights, and a function that makes some steps."""
        groups = self._groups()
        members = np.bincount(groups).astype(np.float32)[:, np.newaxis]
        sizes, variables = [len(groups), _WIDTH, _WIDTH, len(self._basis)], []
        for inputs, outputs, gain in zip(sizes, sizes[1:], (0.5, 1, 0)):
            kernel = random.normal(0, gain * inputs**-0.5, (MEMBERS, inputs, outputs))
            variables += [tf.Variable(np.float32(x)) for x in (kernel, kernel[:, :1] * 0)]
        mean, adam = [tf.Variable(x) for x in variables], FlatAdam(variables)

        def steps(batches: Nest, done: tf.Tensor) -> None:
            def step(i: tf.Tensor) -> list[tf.Tensor]:
                seen, action, target = tf.nest.map_structure(lambda x: tf.gather(x, i), batches)
                with tf.GradientTape() as tape:
                    errors = loss(self._outputs(variables, self._features(seen)), action, target)
                    squares = tf.transpose(tf.reduce_sum(tf.square(variables[0]), 2))
                    squares = tf.math.unsorted_segment_sum(squares, groups, len(members))
                    total = tf.reduce_sum(errors) / _BATCH
                    lasso = tf.reduce_sum(tf.sqrt(squares * members + 1e-8))
                    ridge = tf.add_n([tf.nn.l2_loss(x) for x in variables[2::2]])
                    total += penalty * (_LASSO * lasso + _RIDGE * ridge)
                adam.apply(zip(tape.gradient(total, variables), variables), _RATE)
                share = 6 / (6 + done + tf.cast(i, tf.float32))
                for average, variable in zip(mean, variables):
                    average.assign_add(share * (variable - average))
                return [i + 1]

            tf.while_loop(lambda i: i < _STEPS_PER_CALL, step, [0], parallel_iterations=1)

        compilers.start_xla_quietly()
        return mean, tf.function(steps, autograph=False, jit_compile=True)

    def _for_all_members(self, weights: list[tf.Tensor], observation: Nest) -> tf.Tensor:
        return self._outputs(weights, self._features(observation)[tf.newaxis])

    def _outputs(self, weights: list[Any], features: tf.Tensor) -> tf.Tensor:
        for kernel, bias in zip(weights[:-2:2], weights[1::2]):
            features = tf.nn.relu(features @ kernel + bias)
        return (features @ weights[-2] + weights[-1]) @ self._basis

    def _features(self, observation: Mapping[str, tf.Tensor]) -> tf.Tensor:
        parts = []
        for key, spec in sorted(self._spec.items()):
            if (x := observation[key]).dtype.is_integer:
                parts.append(2 * tf.one_hot(x, int(spec.maximum) + 1))
            elif key == SIGNALS:
                parts.append(2 * x)
            else:
                centers = (2 * np.arange(_RAMPS) + 1) / _RAMPS - 1
                parts += [2 * x, *(tf.clip_by_value((x - c) * _RAMPS, -1, 1) for c in centers)]
        return tf.concat(parts, -1)

    def _groups(self) -> np.ndarray:
        """[features]: the group of each. A rank's ramps are dropped together."""
        groups: list[int] = []
        for key, spec in sorted(self._spec.items()):
            size = spec.shape[0] if spec.shape.rank else int(spec.maximum) + 1
            start = max(groups, default=-1) + 1
            groups += range(start, start + size)
            groups += [*range(start + size, start + 2 * size)] * _RAMPS * (key == RANKS)
        return np.array(groups)
