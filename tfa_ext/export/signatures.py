"""A policy as a function from named tensors to named tensors, which every format serves."""

import keyword
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.utils import nest_utils

from tfa_ext._core import seeding
from tfa_ext._core.tensors import Nest
from tfa_ext.agents import ModularAgent
from tfa_ext.export.interface import interface_of

NOISE, _EDGE = "noise", 1e-7
NEXT_STATE = "next_state"  # In ONNX, an output cannot have an input's name.
_RESERVED = re.compile(
    r"(mask|action|probabilities)(_.*)?|(next_)?state|preference|reward|noise|\d.*|self|args|kwargs|"
    + "|".join(keyword.kwlist)  # TensorFlow makes each name a Python parameter.
)


class Signature:
    """With `draws`, it samples from the policy, or for a Q network from its dropout.

    All its random numbers then come from the input "noise", uniform in [0, 1].

    Attributes:
      specs: of the inputs, by their names.
    """

    def __init__(self, agent: ModularAgent, draws: bool = False) -> None:
        self.interface, self._agent, self._draws = interface_of(agent), agent, draws
        self.specs = named(self.interface.forms[0])
        if draws:
            sizes: list[int] = []

            def counting(shape: Any) -> tf.Tensor:
                sizes.append(int(np.prod(shape[1:])))
                return tf.fill(shape, 0.5)

            with seeding.supplied(counting):
                tf.function(self._outputs, autograph=False).get_concrete_function(self.specs)
            self.specs |= {NOISE: tf.TensorSpec([None, sum(sizes)])}

    @staticmethod
    def can_draw(agent: ModularAgent) -> bool:
        network = agent.greedy_policy.network
        has_dropout = any(layer.rate for layer in network.dropout_layers)
        return not agent.codec and (has_dropout or "table" not in network.gives)

    def __call__(self, inputs: dict[str, tf.Tensor], act: Any = None) -> dict[str, tf.Tensor]:
        """`act` stands in for the interface's, with the export's keyword arguments."""
        if not self._draws:
            return self._outputs(inputs, act)
        with seeding.supplied(_taking_from(inputs[NOISE])):
            return self._outputs(inputs)

    def _outputs(self, inputs: dict[str, tf.Tensor], act: Any = None) -> dict[str, tf.Tensor]:
        interface, form = self.interface, self.interface.forms[0]
        arguments = tf.nest.pack_sequence_as(form, [inputs[name] for name in named(form)])
        functions, probabilities = interface.functions(), ()
        wants_probabilities = (self._draws or interface.is_mixed) and not interface.layout.has_reals
        given = interface.arguments(**arguments) if wants_probabilities or not act else ()
        if self._draws and "table" in self._agent.greedy_policy.network.gives:
            result, probabilities = interface.thompson(*given)
        else:
            if self._draws:
                result = functions["sample"](*given, tf.constant(0))
            else:
                result = act(**arguments) if act else functions["act"](*given)
            probabilities = functions["action_probabilities"](*given) if wants_probabilities else ()
        outputs = dict(zip(("action", "state"), result if interface.state_size else [result]))
        if self._agent.action_repeat > 1:  # Only a SavedModel shows variables.
            size = tf.shape(next(iter(inputs.values())))[:1]
            outputs["action_repeat"] = tf.fill(size, self._agent.action_repeat)
        return named(outputs | {"probabilities": probabilities})


def named(parts: dict[str, Nest]) -> dict[str, Any]:
    return {name: leaf for name, (_, leaf) in located(parts).items()}


def located(parts: dict[str, Nest]) -> dict[str, tuple[tuple[Any, ...], Any]]:
    """Each leaf's path and value by its name, in the order of `tf.nest.flatten`.

    An observation's entry has its own key, unless that is taken. Others have their role in front.
    A key that no name can hold, or that gives the same name as another, gets its number.
    """
    found: dict[str, Any] = {}
    for role, nest in sorted(parts.items()):
        leaves = nest_utils.flatten_with_tuple_paths(nest)
        keys = [
            _plain("_".join(map(str, path))) or (str(i) if path else "")
            for i, (path, _) in enumerate(leaves)
        ]
        folded = [key.lower() for key in keys]
        keys = [f"{x}_{i}" if folded.count(x.lower()) > 1 else x for i, x in enumerate(keys)]
        is_own = role == "observation"
        names = [
            x if is_own and x and not _RESERVED.fullmatch(x) else f"{role}_{x}".rstrip("_")
            for x in keys
        ]
        found |= {name: ((role, *path), leaf) for name, (path, leaf) in zip(names, leaves)}
    return found


def _plain(key: str) -> str:
    bare = "".join(x for x in unicodedata.normalize("NFKD", key) if not unicodedata.combining(x))
    return re.sub(r"\W+", "_", bare, flags=re.ASCII).strip("_")


def _taking_from(noise: tf.Tensor) -> Callable[[Any], tf.Tensor]:
    """Hands out each column once. At 0 or 1, Gumbel noise would be infinite, and beat a mask."""
    noise, start = tf.clip_by_value(noise, _EDGE, 1 - _EDGE), 0

    def take(shape: Any) -> tf.Tensor:
        nonlocal start
        start += (size := int(np.prod(shape[1:])))
        return tf.reshape(noise[:, start - size : start], [-1, *shape[1:]])

    return take
