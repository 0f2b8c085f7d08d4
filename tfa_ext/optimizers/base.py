"""The contract between an optimizer and what it optimizes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfa_ext._core import seeding
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest, dimensions

Vector = list[tf.Tensor]  # One tensor for each variable.


@dataclasses.dataclass(frozen=True)
class Problem:
    """What to minimise. Optimizers reach the loss and its derivatives only through this.

    Attributes:
      variables: what may move.
      loss_fn: maps (arguments, seed) to a scalar; None if there is nothing to minimise.
      arguments: tensors whose first axis is the batch, with any reference values frozen among
        them, so that every nesting of wrappers sees the same ones.
      seed: int32 [2]. The loss keeps it for a whole step, so two losses can be compared.
      kl_fn: maps arguments to the mean KL divergence from where the update began.
      curvature_fn: maps arguments to a scalar whose Hessian is the Fisher matrix here.
      sources: a variable to copy from for each of `variables`.
      mass_fn: maps arguments to how much they count in the loss, which is a mean. Across replicas,
        each takes the gradient of its share of the rows, and this weighs the shares.
    """

    variables: Sequence[tf.Variable]
    loss_fn: Callable[[Nest, tf.Tensor], tf.Tensor] | None = None
    arguments: Nest = ()
    seed: tf.Tensor = dataclasses.field(default_factory=lambda: seeding.as_pair(0))
    kl_fn: Callable[[Nest], tf.Tensor] | None = None
    curvature_fn: Callable[[Nest], tf.Tensor] | None = None
    sources: Sequence[tf.Variable] | None = None
    mass_fn: Callable[[Nest], tf.Tensor] | None = None

    def offers(self) -> frozenset[str]:
        parts = {
            "loss": self.loss_fn,
            "kl": self.kl_fn,
            "fisher": self.kl_fn,
            "sources": self.sources,
        }
        return frozenset(name for name, part in parts.items() if part is not None)

    def loss(self) -> tf.Tensor:
        assert self.loss_fn
        return self.loss_fn(self.arguments, self.seed)

    def kl(self) -> tf.Tensor:
        assert self.kl_fn
        return self.kl_fn(self.arguments)

    def gradients(self) -> Vector:
        return self._over_replicas(lambda part: part._gradient_of(part.loss))

    def fisher_product(self, vector: Vector) -> Vector:
        curvature = self.curvature_fn or self.kl_fn
        assert curvature

        def product(part: Problem) -> Vector:
            return part._gradient_of(
                lambda: dot(part._gradient_of(lambda: curvature(part.arguments)), vector)
            )

        return self._over_replicas(product)

    @property
    def size(self) -> Any:
        """The number of rows in the batch."""
        return dimensions(tf.nest.flatten(self.arguments)[0])[0]

    def subset(self, rows: tf.Tensor) -> "Problem":
        taken = tf.nest.map_structure(lambda x: tf.gather(x, rows), self.arguments)
        return dataclasses.replace(self, arguments=taken)

    def reseeded(self, index: int | tf.Tensor) -> "Problem":
        return dataclasses.replace(self, seed=seeding.fold(self.seed, index))

    def read(self) -> Vector:
        return [variable.read_value() for variable in self.variables]

    def write(self, values: Vector) -> None:
        """Sets the variables, each within its Keras constraint if it has one."""
        for variable, value in zip(self.variables, values):
            variable.assign(constrained(variable, value), read_value=False)

    def moved_since(self, start: Vector) -> Vector:
        return [variable - value for variable, value in zip(self.variables, start)]

    def place(self, start: Vector, direction: Vector, scale: Any) -> None:
        """Sets the variables to start + scale * direction; exactly `start` if scale is 0."""
        steps = [tf.math.multiply_no_nan(d, tf.cast(scale, d.dtype)) for d in direction]
        self.write([x + step for x, step in zip(start, steps)])

    def _over_replicas(self, derivative: Callable[["Problem"], Vector]) -> Vector:
        """The derivative of a mean, of which each replica works out its own rows' share."""
        strategy, mass_fn = tf.distribute.get_strategy(), self.mass_fn
        if not (mass_fn and tf.distribute.in_cross_replica_context()):
            return derivative(self)

        def of_share() -> Vector:
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            rows = tf.range(self.size)[
                tf.get_static_value(replica) :: strategy.num_replicas_in_sync
            ]
            part = self.subset(rows).reseeded(replica)
            share = tf.math.divide_no_nan(mass_fn(part.arguments), mass_fn(self.arguments))
            return [tf.cast(share, each.dtype) * each for each in derivative(part)]

        return [strategy.reduce("sum", each, None) for each in strategy.run(of_share)]

    def _gradient_of(self, function: Callable[[], tf.Tensor]) -> Vector:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.variables)
            result = function()
        gradients = tape.gradient(result, list(self.variables))
        return [
            tf.zeros(variable.shape, variable.dtype)
            if gradient is None
            else tf.convert_to_tensor(gradient)
            for variable, gradient in zip(self.variables, gradients)
        ]


class Metrics(NamedTuple):
    """Float32 counts and sums over the inner steps of one step."""

    steps: Any = 0.0
    skipped: Any = 0.0  # Steps that were dropped or undone.
    gradient_norm: Any = 0.0  # Before clipping.
    halted: Any = 0.0  # Above zero once loops should stop.

    def plus(self, other: "Metrics") -> "Metrics":
        return Metrics(*(mine + theirs for mine, theirs in zip(self, other)))

    def as_tensors(self) -> "Metrics":
        return Metrics(*(tf.cast(metric, tf.float32) for metric in self))


class Optimizer(tf.Module):
    """A subclass implements `move`, and `build` if it has state.

    Attributes:
      needs: which of "loss", "kl", "fisher" and "sources" the problem must offer.
      draws_rows: whether it may step on some of the batch's rows alone.
    """

    needs = frozenset({"loss"})
    draws_rows = True

    def build(self, variables: Sequence[tf.Variable]) -> None:
        """Creates any state. Call it once, before the first step and outside any graph."""

    def move(self, problem: Problem) -> Metrics:
        """Changes the variables. It must work in a graph with autograph off."""
        raise NotImplementedError

    def step(self, problem: Problem) -> tuple[Vector, Metrics]:
        """Moves the variables, and returns new minus old for each, with the metrics."""
        missing = self.needs - problem.offers()
        require(not missing, f"{type(self).__name__} needs a problem with {sorted(missing)}.")
        start = problem.read()
        metrics = self.move(problem)
        return problem.moved_since(start), metrics.as_tensors()


def constrained(variable: tf.Variable, value: tf.Tensor) -> tf.Tensor:
    return variable.constraint(value) if variable.constraint else value


def dot(a: Vector, b: Vector) -> tf.Tensor:
    return tf.add_n([tf.cast(tf.reduce_sum(x * y), tf.float32) for x, y in zip(a, b)])


def flatten(vector: Vector) -> tf.Tensor:
    return tf.concat([tf.reshape(tf.cast(part, tf.float32), [-1]) for part in vector], 0)


def unflatten(flat: tf.Tensor, like: Vector) -> Vector:
    parts = tf.split(flat, [x.shape.num_elements() for x in like])
    return [tf.cast(tf.reshape(part, x.shape), x.dtype) for part, x in zip(parts, like)]


def one_step(succeeded: tf.Tensor, gradient_norm: Any = 0.0) -> Metrics:
    return Metrics(1.0, tf.cast(~succeeded, tf.float32), tf.where(succeeded, gradient_norm, 0.0))
