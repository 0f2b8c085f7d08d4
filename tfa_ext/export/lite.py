"""Converts an export to TFLite, and checks both forms against the policy."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.utils import nest_utils

from tfa_ext._core.constants import FIRST, LAST, MASK_KEY, MID
from tfa_ext._core.errors import InputError, require
from tfa_ext._files import filesystem
from tfa_ext.agents import ModularAgent
from tfa_ext.export.interface import interface_of, named

_STEPS = 100


def convert_and_check(agent: ModularAgent, environment: Any, folder: Path) -> int:
    """Writes `policy.tflite` into the export. Returns how many steps all three agreed on.

    With an `environment` of None, the observations are random.
    """
    with filesystem.literal(folder) as loadable:
        model, saved = _converted(loadable), tf.saved_model.load(str(loadable))
    interface, policy = interface_of(agent), agent.policy
    forms = (
        saved.signatures["serving_default"],
        tf.lite.Interpreter(model_content=model).get_signature_runner(),
    )
    act = tf.function(policy.action, autograph=False)
    random, width = np.random.default_rng(0), environment.batch_size if environment else 1
    now = environment.reset() if environment else _drawn(agent.time_step_spec, random, FIRST)
    state = policy.get_initial_state(width)
    for _ in range(_STEPS):
        inputs, step = interface.named_inputs(now, state), act(now, state)
        action = tf.nest.map_structure(np.asarray, step.action)
        wanted = {"action": action}
        if interface.is_mixed:  # Draws differ, but their probabilities must not.
            wanted = {"probabilities": interface.functions()["action_probabilities"](now, state)}
        for form in forms:
            outputs = form(**inputs)
            for name, expected in named(wanted).items():
                is_same = np.allclose(outputs[name], expected, 1e-3, 1e-3)
                require(is_same, f"The export in '{folder}' differs from the policy in {name}.")
        after = environment.step(action) if environment else _drawn(agent.time_step_spec, random)
        now, state = _playable(after, now), step.state
    filesystem.write_atomically(folder / "policy.tflite", lambda file: file.write(model))
    return _STEPS * width


def _drawn(specs: TimeStep, random: np.random.Generator, step_type: int = MID) -> TimeStep:
    def leaf(path: tuple[Any, ...], spec: Any) -> np.ndarray:
        low, high = getattr(spec, "minimum", -3), getattr(spec, "maximum", 3)
        values = np.clip(random.normal(size=(1, *spec.shape)), low, high)
        return (np.ones_like(values) if MASK_KEY in path else values).astype(spec.dtype.name)

    leaves = [leaf(*pair) for pair in nest_utils.flatten_with_tuple_paths(specs)]
    return tf.nest.pack_sequence_as(specs, leaves)._replace(
        step_type=np.full(1, step_type, np.int32)
    )


def _playable(now: Any, before: Any) -> Any:
    """An episode's final mask may allow nothing, which an export refuses."""
    is_last = np.asarray(now.step_type) == LAST

    def leaf(new: Any, old: Any) -> np.ndarray:
        return np.where(is_last.reshape(-1, *[1] * (np.ndim(new) - 1)), old, new)

    return now._replace(
        observation=tf.nest.map_structure(leaf, now.observation, before.observation)
    )


def _converted(folder: Path) -> bytes:
    try:
        return tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()
    except Exception as error:  # The converter's own exception class is not public.
        reason = str(error).strip().splitlines()[-1][:200]
        raise InputError(
            f"The SavedModel is written, but TFLite cannot convert it: {reason}"
        ) from None
