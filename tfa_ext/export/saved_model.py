"""An agent's policy as a SavedModel that needs nothing but TensorFlow."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfa_ext._core import seeding
from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest, unique
from tfa_ext._files import filesystem
from tfa_ext._runtime.calls import traced_once
from tfa_ext.agents import ModularAgent
from tfa_ext.export import export_folder
from tfa_ext.export.base import Format, Job
from tfa_ext.export.interface import Interface, interface_of
from tfa_ext.export.signatures import Signature


class SavedModel(Format):
    """`act(observation=...)` maps a batch of raw observations to the environment's own actions.

    Where they apply it also takes `mask`, `state`, `preference` and `reward`. With a state, which
    starts as `initial_state(batch_size)`, it returns (action, state).
    `sample` takes a `seed` too, and draws from the policy. For discrete actions,
    `action_probabilities` gives the probabilities of that draw. For a Q network with dropout, or an
    ensemble, `q_statistics` gives the "mean" and "std" of Q.
    If the agent is not `greedy`, `act` draws afresh at each call, and there is an `is_mixed`.
    The variable `action_repeat` says for how many of the environment's steps to hold an action.
    """

    file = "saved_model.pb"

    def write(self, job: Job) -> None:
        Exporter(job.agent).save(job.folder)
        saved = tf.saved_model.load(str(job.folder))
        serve = saved.signatures["serving_default"]
        name = job.cases.difference(serve(**tf.nest.map_structure(tf.constant, job.cases.inputs)))
        require(
            not name, f"The SavedModel differs from the policy in '{name}': nothing is written."
        )


class Exporter:
    """Traces the policy once, however often its weights are written."""

    def __init__(self, agent: ModularAgent) -> None:
        self.trace = functools.cache(functools.partial(_module_and_signature, agent))

    def save(self, folder: Path) -> None:
        module, signature = self.trace()
        tf.saved_model.save(module, str(folder), signature)

    def write(self, path: Path) -> None:
        filesystem.require_loadable(path)
        export_folder.replace(path, self.save)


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
    signature = Signature(agent)
    specs = {name: tf.TensorSpec(x.shape, x.dtype, name) for name, x in signature.specs.items()}

    def serve(**kwargs: tf.Tensor) -> dict[str, tf.Tensor]:
        return signature(kwargs, module.act)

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
