"""The greedy policy as a SavedModel that needs nothing but TensorFlow."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._errors import require
from tfa_ext._names import MASK_KEY, MID
from tfa_ext._tensors import Nest, unwrapped
from tfa_ext.agents import ModularAgent
from tfa_ext.distributions import split_mask


def export_policy(agent: ModularAgent, path: str | os.PathLike) -> None:
    """Writes the agent's greedy policy, with its preprocessing, to the folder `path`.

    `act(observation=...)` maps a batch of raw observations to the environment's own actions. A
    masked policy also takes `mask`. One with memory takes `state`, float32 [B, n], which starts as
    `initial_state(batch_size)`, and returns (action, state). An earlier export there is replaced.
    """
    path = Path(path)
    is_export = (path / "saved_model.pb").exists()
    require(
        is_export or not path.exists() or (path.is_dir() and not any(path.iterdir())),
        f"'{path}' holds something other than an exported policy: choose another folder.",
    )
    module, signatures = _Export(agent.policy).build()
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    tf.saved_model.save(module, str(partial), signatures)
    if is_export:
        shutil.rmtree(path)
    partial.replace(path)


class _Export:
    def __init__(self, policy: Any) -> None:
        self._policy, self._state_spec = policy, unwrapped(policy.policy_state_spec)
        self._sizes = [spec.shape.num_elements() for spec in tf.nest.flatten(self._state_spec)]
        self._has_mask = policy.observation_and_action_constraint_splitter is split_mask
        self._observation_spec = unwrapped(policy.time_step_spec.observation)

    def build(self) -> tuple[tf.Module, dict[str, Any]]:
        # Only variables are attached: layers and specs would need their libraries to load.
        module, forms = tf.Module(), self._forms()
        module.act = tf.function(self._act_function(), autograph=False)
        traced = [module.act.get_concrete_function(**form) for form in forms]
        module.weights = list(traced[0].variables)
        signatures = {"serving_default": _with_flat_names(module.act, forms[0])}
        if self._sizes:
            width = sum(self._sizes)
            module.initial_state = tf.function(
                lambda batch_size: tf.zeros([tf.cast(batch_size, tf.int32), width]), autograph=False
            )
            for dtype in (tf.int64, tf.int32):
                module.initial_state.get_concrete_function(tf.TensorSpec([], dtype))
        return module, signatures

    def _forms(self) -> list[dict[str, Nest]]:
        """The ways to call `act`. A Dict observation may keep its mask entry or lose it."""
        whole = tf.nest.map_structure(_batched, self._observation_spec)
        forms = [{"observation": whole}]
        if self._has_mask:
            rest, mask = split_mask(whole)
            mask = tf.nest.map_structure(lambda spec: tf.TensorSpec(spec.shape, tf.bool), mask)
            others = {key: spec for key, spec in whole.items() if key != MASK_KEY}
            given = [rest, whole] if rest == others else [rest, whole, others]
            forms = [*({"observation": form, "mask": mask} for form in given), *forms]
        state = {"state": tf.TensorSpec([None, sum(self._sizes)])} if self._sizes else {}
        return [{**form, **state} for form in forms]

    def _act_function(self) -> Callable[..., Any]:
        def act(observation: Nest, mask: Nest = None, state: Nest = None) -> Nest:
            if mask is not None:
                observation = self._with_mask(observation, mask)
            size = tf.shape(tf.nest.flatten(observation)[0])[0]
            spec = self._policy.time_step_spec
            reward = tensor_spec.zero_spec_nest(unwrapped(spec.reward), outer_dims=[size])
            # A zero state is an episode's start, so every step can count as a middle one.
            time_step = TimeStep(tf.fill([size], MID), reward, tf.ones([size]), observation)
            step = self._policy.action(time_step, self._unpack(state))
            action = unwrapped(step.action)
            return action if state is None else (action, self._pack(step.state))

        return act

    def _with_mask(self, observation: Nest, mask: Nest) -> Nest:
        keys = set(self._observation_spec) - {MASK_KEY}
        if not (isinstance(observation, dict) and set(observation) - {MASK_KEY} == keys):
            observation = {"observation": observation}
        mask = tf.nest.map_structure(
            lambda x, spec: tf.cast(x, spec.dtype), mask, self._observation_spec[MASK_KEY]
        )
        return {**observation, MASK_KEY: mask}

    def _pack(self, state: Nest) -> tf.Tensor:
        leaves = zip(tf.nest.flatten(state), self._sizes)
        return tf.concat([tf.reshape(tf.cast(x, tf.float32), [-1, n]) for x, n in leaves], 1)

    def _unpack(self, state: tf.Tensor | None) -> Nest:
        if state is None:
            return ()
        parts = zip(tf.split(state, self._sizes, 1), tf.nest.flatten(self._state_spec))
        leaves = [tf.cast(tf.reshape(x, [-1, *spec.shape]), spec.dtype) for x, spec in parts]
        return tf.nest.pack_sequence_as(self._state_spec, leaves)


def _batched(spec: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec([None, *spec.shape], spec.dtype)


def _with_flat_names(act: Callable[..., Any], form: dict[str, Nest]) -> Any:
    """Serving and TFLite take named tensors: a nest's leaves are numbered in sorted order."""

    def named(parts: dict[str, Nest]) -> dict[str, Any]:
        return {
            f"{name}_{i}" if tf.nest.is_nested(nest) else name: leaf
            for name, nest in sorted(parts.items())
            for i, leaf in enumerate(tf.nest.flatten(nest))
        }

    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        result = act(**tf.nest.pack_sequence_as(form, [inputs[name] for name in named(form)]))
        return named(
            dict(zip(("action", "state"), result)) if "state" in form else {"action": result}
        )

    specs = {name: tf.TensorSpec(s.shape, s.dtype, name) for name, s in named(form).items()}
    return tf.function(serve, autograph=False).get_concrete_function(**specs)
