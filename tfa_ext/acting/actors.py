"""A policy as a function from flat lists of arrays to flat lists of arrays."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import tf_policy
from tf_agents.specs import tensor_spec

from tfa_ext._core.tensors import as_input_errors, unwrapped
from tfa_ext._runtime import compilers, devices
from tfa_ext._runtime.calls import DirectCall
from tfa_ext.acting.comparison import require_agreement
from tfa_ext.acting.numpy_graph import NumpyGraph
from tfa_ext.acting.reading import Untranslatable

_log = logging.getLogger("tfa_ext")
_MOST_NUMPY_WEIGHTS, _MOST_BESIDE_AN_ACCELERATOR = 2**20, 2**17


class Actor:
    """Calls the policy's graph once a step, and so always has its present weights.

    The input is the flattened (time step, state), and the output the flattened (action, state,
    info), all with outer shape [B].

    Args:
      random: a NumPy generator, for every draw.
      constants: values for entries of the info that need not be worked out.
      takes_seed: whether the policy takes a tensor as its seed. A stock one makes its own draws.
    """

    def __init__(
        self,
        policy: tf_policy.TFPolicy,
        batch_size: int,
        random: Any,
        constants: Mapping[str, float] | None = None,
        takes_seed: bool = True,
    ) -> None:
        self._takes_seed = takes_seed
        self._policy, self._random, self._constants = policy, random, constants
        self._structure = unwrapped((policy.time_step_spec, policy.policy_state_spec))
        self._bounded = tensor_spec.add_outer_dim(tf.nest.flatten(self._structure), batch_size)
        self._specs = [tf.TensorSpec(spec.shape, spec.dtype) for spec in self._bounded]
        self._build()

    def __call__(self, inputs: list[np.ndarray]) -> Sequence[np.ndarray]:
        seed = self._random.integers(2**31, size=2, dtype=np.int32) if self._takes_seed else (0, 0)
        with as_input_errors():
            return self._call(seed, *inputs)

    def snapshot(self) -> tf.Tensor:
        """What `load` needs of the variables, float32 [n]. It can be called inside a graph."""
        return tf.zeros([0])

    def load(self, snapshot: np.ndarray) -> None:
        """Acts from now on as the policy did when `snapshot` was taken."""

    def refresh(self) -> None:
        with compilers.spared():
            self.load(self.snapshot().numpy())

    def get_state(self) -> Any:
        return None

    def fits(self, state: Any) -> bool:
        """Whether snapshots that were taken by the actor of that state suit this one."""
        return False

    def set_state(self, state: Any) -> None:
        """Call it after the policy's variables are restored."""

    def _build(self) -> None:
        self._call = DirectCall(self._act, [tf.TensorSpec([2], tf.int32), *self._specs])

    def _act(self, seed: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
        time_step, state = tf.nest.pack_sequence_as(self._structure, inputs)
        step = self._policy.action(time_step, state, seed if self._takes_seed else None)
        for name, value in (self._constants or {}).items():
            fixed = tf.constant(value, shape=step.info[name].shape)
            step = step._replace(info={**step.info, name: fixed})
        return tf.nest.flatten(step)


class NumpyActor(Actor):
    """Runs the same graph in NumPy, on the weights that were last loaded.

    Raises:
      Untranslatable: if that cannot be done, or gives other results than the graph does.
    """

    def _build(self) -> None:
        self._graph = NumpyGraph(self._act, self._specs, self._random, not self._takes_seed)
        self.refresh()
        with compilers.spared():
            require_agreement(self._graph, self._bounded)

    def __call__(self, inputs: list[np.ndarray]) -> Sequence[np.ndarray]:
        return self._graph(inputs)

    def snapshot(self) -> tf.Tensor:
        return self._graph.snapshot()

    def load(self, snapshot: np.ndarray) -> None:
        self._graph.buffer[:] = snapshot

    def get_state(self) -> Any:
        # A fresh snapshot could differ: counters have moved, and XLA rounds in its own way.
        return {"layout": self._graph.layout, "snapshot": self._graph.buffer.copy()}

    def fits(self, state: Any) -> bool:
        return bool(state) and state["layout"] == self._graph.layout

    def set_state(self, state: Any) -> None:
        if self.fits(state):
            self.load(state["snapshot"])
        else:
            self.refresh()


def is_for_graph(policy: tf_policy.TFPolicy) -> bool:
    """Whether it is too large, or too much work, for NumPy."""
    most = _MOST_BESIDE_AN_ACCELERATOR if devices.has_accelerator() else _MOST_NUMPY_WEIGHTS
    is_large = sum(x.shape.num_elements() for x in policy.variables()) > most
    return is_large or getattr(policy, "acts_in_graph", False)


def make_actor(
    policy: tf_policy.TFPolicy,
    batch_size: int,
    random: np.random.Generator,
    quiet: bool = False,
    constants: Mapping[str, float] | None = None,
) -> Actor:
    """The NumPy actor if the policy allows it, else the graph one, with a line in the log.

    A large policy acts faster in TensorFlow, which also spares a copy of it after each update.
    """
    if is_for_graph(policy):
        return Actor(policy, batch_size, random)
    try:
        return NumpyActor(policy, batch_size, random, constants)
    except Untranslatable as reason:
        if not quiet:
            _log.warning("Acting goes by the slower graph path, because of %s.", reason)
        return Actor(policy, batch_size, random, constants)
