"""An ensemble of Q networks with fixed random priors, evaluated as one batched network."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfa_ext._core import seeding
from tfa_ext._core.configurable import configurable
from tfa_ext._core.errors import require
from tfa_ext._core.limits import require_layer
from tfa_ext._core.tensors import Nest
from tfa_ext.distributions import ActionLayout, Packed
from tfa_ext.networks import encoding
from tfa_ext.networks.heads import Heads
from tfa_ext.networks.steps import Mode, Steps
from tfa_ext.networks.trunks import BaseTrunk, merge_outer
from tfa_ext.networks.values import QTableNetwork

_PRIOR_SCALE = 3.0


@configurable
class EnsembleQNetwork(QTableNetwork):
    """`members` ReLU networks that share no weights, each Q_i = f_i + prior_scale * p_i.

    The prior p_i has the design of f_i and is never trained, so members disagree wherever data is
    scarce. Each is a value head with its own targets. The greedy policy follows their mean.
    See Osband et al. (2018), Randomized Prior Functions for Deep Reinforcement Learning.
    """

    def __init__(
        self, members: int = 10, hidden: Sequence[int] = (64, 64), prior_scale: float = _PRIOR_SCALE
    ) -> None:
        require(members >= 2, f"An ensemble needs at least 2 members, not {members}.")
        require(all(size > 0 for size in hidden), f"hidden sizes must be positive: {hidden}.")
        super().__init__(_Members(members, hidden, prior_scale), False, trunk_gives_q=True)
        self._members, self.has_own_unit = members, prior_scale != _PRIOR_SCALE

    def _choose_heads(self, rewards: Heads) -> Heads:
        require(rewards.count == 1, "An ensemble needs a scalar reward: use a QTableNetwork.")
        return Heads(self._members, act_apart=True)


class _Members(BaseTrunk):
    def __init__(self, members: int, hidden: Sequence[int], prior_scale: float) -> None:
        super().__init__()
        self._members, self._hidden, self._prior_scale = members, hidden, prior_scale

    def copy(self) -> "_Members":
        return _Members(self._members, tuple(self._hidden), self._prior_scale)

    def named_parts(self) -> dict[str, Any]:
        return {"learned": self._learned, "prior": self._prior}

    def describe(self) -> str:
        return f"{self._members} members, each dense {list(self._hidden)} beside a fixed prior"

    def build(self, observation_spec: Nest, layout: ActionLayout, seed: int) -> None:
        self._specs = tf.nest.flatten(observation_spec)
        widths = [s.shape.num_elements() * (encoding.category_count(s) or 1) for s in self._specs]
        sizes = [sum(widths), *self._hidden, layout.in_range.size]
        self._learned = _Stack(self._members, sizes, seeding.derive(seed, "learned"), True)
        self._prior = _Stack(self._members, sizes, seeding.derive(seed, "prior"), False)

    def __call__(
        self, steps: Steps, state: Nest, mode: Mode, action: Packed | None = None
    ) -> tuple[tf.Tensor, Nest]:
        leaves = merge_outer(tf.nest.flatten(steps.observation), steps)
        inputs = encoding.join([encoding.as_vector(*each) for each in zip(leaves, self._specs)])
        q = self._learned(inputs) + self._prior_scale * self._prior(inputs)
        return tf.transpose(q, [1, 0, 2]), ()


class _Stack(tf.Module):
    """Maps [N, inputs] to [members, N, outputs]."""

    def __init__(self, members: int, sizes: list[int], seed: int, trainable: bool) -> None:
        super().__init__()
        self._kernels, self._biases = [], []
        for i, (inputs, outputs) in enumerate(zip(sizes, sizes[1:])):
            # All members read the same input, so their first layers are one wide matrix.
            shape = [members, inputs, outputs] if i else [inputs, members * outputs]
            require_layer((members, inputs, outputs))
            draw = seeding.normal(shape, seeding.fold(seeding.as_pair(seed), i))
            self._kernels.append(tf.Variable(draw / inputs**0.5, trainable, name="kernel"))
            self._biases.append(
                tf.Variable(tf.zeros([members, 1, outputs]), trainable, name="bias")
            )

    def named_parts(self) -> dict[str, Any]:
        return {"bias": self._biases, "kernel": self._kernels}

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        members, _, size = self._biases[0].shape
        wide = tf.reshape(tf.matmul(inputs, self._kernels[0]), [-1, members, size])
        hidden = tf.transpose(wide, [1, 0, 2]) + self._biases[0]
        for kernel, bias in zip(self._kernels[1:], self._biases[1:]):
            hidden = tf.matmul(tf.nn.relu(hidden), kernel) + bias
        return hidden
