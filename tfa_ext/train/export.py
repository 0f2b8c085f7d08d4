"""The greedy policy as a SavedModel that needs nothing but TensorFlow."""

import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext import _paths
from tfa_ext._names import FIRST, MASK_KEY, MID
from tfa_ext._tensors import Nest, unwrapped
from tfa_ext.agents import ModularAgent
from tfa_ext.distributions import split_mask
from tfa_ext.policies.base import ACCRUED, PREFERENCE
from tfa_ext.train import export_folder


def export_policy(agent: ModularAgent, path: str | os.PathLike) -> None:
    """Writes the agent's greedy policy, with its preprocessing, to the folder `path`.

    `act(observation=...)` maps a batch of raw observations to the environment's own actions. Where
    they apply it also takes `mask`, `state`, `preference` and `reward`. With a state, which starts
    as `initial_state(batch_size)`, it returns (action, state).
    Only an earlier export of tfa_ext, with nothing else in its folder, is ever replaced.
    """
    _paths.require_loadable(path)
    path = Path(path).resolve()
    export_folder.require_replaceable(path)
    partial = path.with_name(f".{path.name}.partial")
    export_folder.require_replaceable(partial, is_a_runs=True)
    with _paths.writing(path, tf.errors.OpError):
        try:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            with _paths.literal(partial) as folder:
                Interface(agent.policy).save(folder)
            if path.exists():
                shutil.rmtree(path)
            partial.replace(path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


class Interface:
    """Translates between the arguments of an export and those of the policy."""

    def __init__(self, policy: Any) -> None:
        self._policy, self._state_spec = policy, dict(unwrapped(policy.policy_state_spec))
        self._preference_spec = self._state_spec.pop(PREFERENCE, None)
        self._sizes = [spec.shape.num_elements() for spec in tf.nest.flatten(self._state_spec)]
        self._has_mask = policy.observation_and_action_constraint_splitter is split_mask
        self._observation_spec = unwrapped(policy.time_step_spec.observation)
        self._reward_spec = unwrapped(policy.time_step_spec.reward)
        self._forms = self._ways_to_call()

    def save(self, path: Path) -> None:
        # Only variables are attached: layers and specs would need their libraries to load.
        module, width = tf.Module(), sum(self._sizes)
        module.act = tf.function(self._act, autograph=False)
        traced = [module.act.get_concrete_function(**form) for form in self._forms]
        module.weights = list(traced[0].variables)
        parts = tf.train.TrackableView(self._policy).descendants()
        if tables := [
            x for x in parts if isinstance(x, tf.saved_model.experimental.TrackableResource)
        ]:
            module.tables = tables  # Those of lookup layers.
        if width:
            module.initial_state = tf.function(
                lambda batch_size: tf.zeros([tf.cast(batch_size, tf.int32), width]), autograph=False
            )
            for dtype in (tf.int64, tf.int32):
                module.initial_state.get_concrete_function(tf.TensorSpec([], dtype))
        specs = {k: tf.TensorSpec(s.shape, s.dtype, k) for k, s in _named(self._forms[0]).items()}

        def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            arguments = tf.nest.pack_sequence_as(self._forms[0], [inputs[name] for name in specs])
            result = module.act(**arguments)
            return _named(dict(zip(("action", "state"), result if width else [result])))

        signature = tf.function(serve, autograph=False).get_concrete_function(**specs)
        tf.saved_model.save(module, str(path), signature)

    def named_inputs(self, time_step: TimeStep, state: Nest) -> dict[str, np.ndarray]:
        """What the serving signature takes for this step of the policy."""
        parts = {"observation": time_step.observation, "preference": dict(state).get(PREFERENCE)}
        if self._has_mask:
            parts["observation"], parts["mask"] = split_mask(time_step.observation)
        if self._sizes:
            is_first = np.asarray(time_step.step_type)[:, np.newaxis] == FIRST
            parts["state"] = np.where(is_first, 0, self._pack(state))
        parts["reward"] = np.column_stack(tf.nest.flatten(time_step.reward))
        given, specs = _named({key: parts[key] for key in self._forms[0]}), _named(self._forms[0])
        return {name: np.asarray(x, specs[name].dtype.as_numpy_dtype) for name, x in given.items()}

    def named_outputs(self, action: Nest) -> dict[str, Any]:
        return _named({"action": action})

    def _ways_to_call(self) -> list[dict[str, Nest]]:
        """A Dict observation may keep its mask entry or lose it."""
        whole = tf.nest.map_structure(_batched, self._observation_spec)
        forms, rest = [{"observation": whole}], {}
        if self._has_mask:
            bare, mask = split_mask(whole)
            mask = tf.nest.map_structure(lambda spec: tf.TensorSpec(spec.shape, tf.bool), mask)
            others = {key: spec for key, spec in whole.items() if key != MASK_KEY}
            given = [bare, whole] if bare == others else [bare, whole, others]
            forms = [*({"observation": form, "mask": mask} for form in given), *forms]
        if self._preference_spec:
            rest["preference"] = _batched(self._preference_spec)
        if self._sizes:
            rest["state"] = tf.TensorSpec([None, sum(self._sizes)])
            if per_objective := self._preference_spec or self._state_spec.get(ACCRUED):
                rest["reward"] = _batched(per_objective)
        return [{**form, **rest} for form in forms]

    def _act(
        self,
        observation: Nest,
        mask: Nest = None,
        state: Nest = None,
        preference: Nest = None,
        reward: Nest = None,
    ) -> Nest:
        observation = observation if mask is None else self._with_mask(observation, mask)
        size = tf.shape(tf.nest.flatten(observation)[0])[0]
        if reward is None:
            reward = tensor_spec.zero_spec_nest(self._reward_spec, outer_dims=[size])
        elif tf.nest.is_nested(self._reward_spec):
            reward = tf.nest.pack_sequence_as(self._reward_spec, tf.unstack(reward, axis=1))
        carried = {} if state is None else self._unpack(state)
        carried |= {} if preference is None else {PREFERENCE: preference}
        # A zero state is an episode's start, so every step can count as a middle one.
        time_step = TimeStep(tf.fill([size], MID), reward, tf.ones([size]), observation)
        step = self._policy.action(time_step, carried or ())
        action = unwrapped(step.action)
        return action if state is None else (action, self._pack(step.state))

    def _with_mask(self, observation: Nest, mask: Nest) -> Nest:
        keys = set(self._observation_spec) - {MASK_KEY}
        if not (isinstance(observation, dict) and set(observation) - {MASK_KEY} == keys):
            observation = {"observation": observation}
        mask = tf.nest.map_structure(
            lambda x, spec: tf.cast(x, spec.dtype), mask, self._observation_spec[MASK_KEY]
        )
        return {**observation, MASK_KEY: mask}

    def _pack(self, state: Nest) -> tf.Tensor:
        leaves = zip(tf.nest.flatten({key: state[key] for key in self._state_spec}), self._sizes)
        return tf.concat([tf.reshape(tf.cast(x, tf.float32), [-1, n]) for x, n in leaves], 1)

    def _unpack(self, state: tf.Tensor) -> dict[str, Nest]:
        parts = zip(tf.split(state, self._sizes, 1), tf.nest.flatten(self._state_spec))
        leaves = [tf.cast(tf.reshape(x, [-1, *spec.shape]), spec.dtype) for x, spec in parts]
        return tf.nest.pack_sequence_as(self._state_spec, leaves)


def _batched(spec: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec([None, *spec.shape], spec.dtype)


def _named(parts: dict[str, Nest]) -> dict[str, Any]:
    """Serving and TFLite take named tensors: a nest's leaves are numbered in sorted order."""
    return {
        f"{name}_{i}" if tf.nest.is_nested(nest) else name: leaf
        for name, nest in sorted(parts.items())
        for i, leaf in enumerate(tf.nest.flatten(nest))
    }
