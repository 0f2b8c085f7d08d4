"""Whether an agent's update runs under XLA, and what happens when XLA cannot compile it."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfa_ext._core.errors import require
from tfa_ext._core.tensors import op_types
from tfa_ext._runtime import compilers, devices
from tfa_ext._runtime.stderr import muted
from tfa_ext.networks import Network, Preprocessing
from tfa_ext.networks.external import ExternalTrunk

_Result = TypeVar("_Result")
_log = logging.getLogger("tfa_ext")
_WIDEST_XLA_MATRIX = 200 * 200


class Compilation:
    """Holds the choice. If it was ours, it is taken back when XLA fails.

    Attributes:
      uses_xla: the choice as it now stands.
    """

    def __init__(self, asked: bool | None, is_faster: bool, obstacle: str | None) -> None:
        require(not (asked and obstacle), f"{obstacle}: drop jit_compile.")
        self.uses_xla = is_faster and not obstacle if asked is None else asked
        self._is_ours = asked is None

    @property
    def is_optional(self) -> bool:
        """Whether XLA is used, but was not asked for."""
        return self.uses_xla and self._is_ours

    def attempt(self, first_call: Callable[[], _Result]) -> _Result:
        """Makes a call that follows `uses_xla`, and makes it again without XLA if that fails.

        XLA fails before it runs anything, so no variable has changed by then.
        """
        compilers.start_xla_quietly()  # The return functions use it in any case.
        if not self.is_optional:
            return first_call()
        try:
            return first_call()
        except (tf.errors.OpError, _CannotLower) as error:
            self.uses_xla, reason = False, _reason(str(error))
        result = first_call()
        _log.warning("Updates continue without XLA, which cannot compile them: %s", reason)
        return result

    def call(self, present_function: Callable[[], Any], *arguments: Any) -> Any:
        """Calls the `tf.function` for the present choice, eagerly or inside a graph."""

        def call() -> Any:
            function = present_function()
            if self.is_optional and not tf.executing_eagerly():
                _lower(function, arguments)  # An outer graph would fail later, out of our reach.
            return function(*arguments)

        return self.attempt(call)


class _CannotLower(Exception):
    """XLA refused a trial."""


def is_faster_under_xla(
    networks: Mapping[str, Any], stages: Sequence[Any], has_state: bool
) -> bool:
    if has_state and any("fisher" in stage.optimizer.needs for stage in stages):
        return False  # Second derivatives of a recurrent loop take minutes to compile.
    if devices.has_accelerator():  # What follows holds for XLA's CPU kernels.
        return True
    shapes = [w.shape for network in networks.values() for w in network.weights]
    return all(len(shape) < 4 and np.prod(shape) <= _WIDEST_XLA_MATRIX for shape in shapes)


def obstacle_to_xla(
    networks: Mapping[str, Any], preprocessing: Preprocessing, observation_spec: Any
) -> str | None:
    if tf.distribute.get_strategy().num_replicas_in_sync > 1:
        return "XLA cannot span devices"
    theirs = [
        network
        for network in networks.values()
        if isinstance(network, Network) and isinstance(network.trunk, ExternalTrunk)
    ]

    def evaluate() -> None:
        preprocessing.steps(tensor_spec.zero_spec_nest(observation_spec, [2]), tf.zeros(2, "int32"))
        for network in theirs:
            network(*network.example(network.observation_spec))

    if theirs or preprocessing.maps_observations:
        graph = tf.function(evaluate, autograph=False).get_concrete_function().graph
        if any(kind.startswith("Stateless") and "Random" in kind for kind in op_types(graph)):
            return "Under XLA, a model's stateless draws would not be those that it acts with"
    return None


def _lower(function: Any, arguments: Sequence[Any]) -> None:
    def example(leaf: Any) -> Any:
        if not tf.is_tensor(leaf):
            return leaf
        return tf.zeros([2 if size is None else size for size in leaf.shape], leaf.dtype)

    # It is traced out here, since no gradient tape records within `init_scope`. The call that
    # follows finds this very trace.
    concrete = function.get_concrete_function(*arguments)
    with tf.init_scope():
        if tf.executing_eagerly():
            examples = tf.nest.map_structure(example, arguments)
            trial = tf.function(lambda *given: concrete(*given), autograph=False, jit_compile=True)
            try:
                with muted():  # It logs an error about stream priorities, which a CPU lacks.
                    trial.experimental_get_compiler_ir(*examples)(stage="hlo_serialized")
            except (ValueError, RuntimeError) as error:
                raise _CannotLower(str(error)) from None


def _reason(message: str) -> str:
    found = re.search(r"[^\n]*(compile-time constant|unsupported op|No registered)[^\n]*", message)
    return (found[0] if found else message.strip().splitlines()[-1]).strip()[:200]
