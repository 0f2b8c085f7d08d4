"""An agent's policy as a SavedModel that needs nothing but TensorFlow."""

import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfa_ext._core import seeding
from tfa_ext._core.tensors import Nest, unique
from tfa_ext._files import filesystem, output_files
from tfa_ext._runtime.calls import traced_once
from tfa_ext.agents import ModularAgent
from tfa_ext.export import export_folder
from tfa_ext.export.interface import Interface, interface_of, named


def export_policy(agent: ModularAgent, path: str | os.PathLike) -> None:
    """Writes the agent's `policy`, with its preprocessing, to the folder `path`.

    `act(observation=...)` maps a batch of raw observations to the environment's own actions. Where
    they apply it also takes `mask`, `state`, `preference` and `reward`. With a state, which starts
    as `initial_state(batch_size)`, it returns (action, state).
    `sample` takes a `seed` too, and draws from the policy. For discrete actions,
    `action_probabilities` gives the probabilities of that draw. For a Q network with dropout, or an
    ensemble, `q_statistics` gives the "mean" and "std" of Q.
    If the agent is not `greedy`, `act` draws afresh at each call, and there is an `is_mixed`.
    The variable `action_repeat` says for how many of the environment's steps to hold an action.
    Only an earlier export of tfa_ext, with nothing else in its folder, is ever replaced, and never
    a run's own.
    """
    output_files.require_outside_runs(Path(path))
    Exporter(agent).write(Path(path))


class Exporter:
    """Traces the policy once, however often its weights are written."""

    def __init__(self, agent: ModularAgent) -> None:
        self.trace = functools.cache(functools.partial(_module_and_signature, agent))

    def write(self, path: Path) -> None:
        def save(folder: Path) -> None:
            module, signature = self.trace()
            tf.saved_model.save(module, str(folder), signature)

        filesystem.require_loadable(path)
        export_folder.replace(path, save)


def _module_and_signature(agent: ModularAgent) -> tuple[tf.Module, Any]:
    # Only variables are attached: layers and specs would need their libraries to load.
    module, policy, interface = tf.Module(), agent.greedy_policy, interface_of(agent)
    module.action_repeat = tf.Variable(agent.action_repeat, trainable=False)
    if interface.is_mixed:
        module.is_mixed = tf.Variable(True, trainable=False)
    for name, function in interface.functions().items():
        setattr(module, name, _traced(interface, name, function))
    readers = [getattr(module, x) for x in ("act", "q_statistics") if hasattr(module, x)]
    traces = [reader.get_concrete_function(**interface.forms[0]) for reader in readers]
    module.weights = unique([variable for trace in traces for variable in trace.variables])
    parts = tf.train.TrackableView(policy).descendants()
    if tables := [x for x in parts if isinstance(x, tf.saved_model.experimental.TrackableResource)]:
        module.tables = tables  # Those of lookup layers.
    if width := interface.state_size:
        module.initial_state = tf.function(
            lambda batch_size: tf.zeros([tf.cast(batch_size, tf.int32), width]), autograph=False
        )
        for dtype in (tf.int64, tf.int32):
            module.initial_state.get_concrete_function(tf.TensorSpec([], dtype))
    specs = {k: tf.TensorSpec(s.shape, s.dtype, k) for k, s in named(interface.forms[0]).items()}

    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        arguments = tf.nest.pack_sequence_as(interface.forms[0], [inputs[name] for name in specs])
        result = module.act(**arguments)
        outputs = dict(zip(("action", "state"), result if width else [result]))
        if interface.is_mixed and not interface.layout.has_reals:
            outputs["probabilities"] = module.action_probabilities(**arguments)
        if agent.action_repeat > 1:  # Serving and TFLite show no variables.
            size = tf.shape(next(iter(inputs.values())))[:1]
            outputs["action_repeat"] = tf.fill(size, agent.action_repeat)
        return named(outputs)

    return module, tf.function(serve, autograph=False).get_concrete_function(**specs)


def _traced(interface: Interface, name: str, function: Callable[..., Nest]) -> Any:
    """`function` for every form of its arguments. The networks are traced once for them all."""
    inner = traced_once(function)

    def _act(
        observation: Nest,
        mask: Nest = None,
        state: Nest = None,
        preference: Nest = None,
        reward: Nest = None,
    ) -> Nest:
        return inner(*interface.arguments(observation, mask, state, preference, reward))

    def _sample(
        observation: Nest,
        mask: Nest = None,
        state: Nest = None,
        preference: Nest = None,
        reward: Nest = None,
        *,
        seed: tf.Tensor,
    ) -> Nest:
        pair = tf.reshape(seeding.as_pair(seed), [2])
        return inner(*interface.arguments(observation, mask, state, preference, reward), pair)

    outer = tf.function(_sample if name == "sample" else _act, autograph=False)
    seeds = [{"seed": tf.TensorSpec(None, dtype)} for dtype in (tf.int64, tf.int32)]
    for form, seed in itertools.product(interface.forms, seeds if name == "sample" else [{}]):
        outer.get_concrete_function(**form, **seed)
    return outer
