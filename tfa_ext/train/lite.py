"""Converts an export to TFLite, and checks both forms against the policy."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext import _paths
from tfa_ext._errors import InputError, require
from tfa_ext._names import LAST
from tfa_ext.agents import ModularAgent
from tfa_ext.train.interface import interface_of, named

_STEPS = 100


def convert_and_check(agent: ModularAgent, environment: Any, folder: Path) -> int:
    """Writes `policy.tflite` into the export. Returns how many steps all three agreed on."""
    with _paths.literal(folder) as loadable:
        model, saved = _converted(loadable), tf.saved_model.load(str(loadable))
    interface, policy = interface_of(agent), agent.policy
    forms = (
        saved.signatures["serving_default"],
        tf.lite.Interpreter(model_content=model).get_signature_runner(),
    )
    act = tf.function(policy.action, autograph=False)
    now, state = environment.reset(), policy.get_initial_state(environment.batch_size)
    for _ in range(_STEPS):
        inputs, step = interface.named_inputs(now, state), act(now, state)
        action = tf.nest.map_structure(np.asarray, step.action)
        wanted = {"action": action}
        if interface.is_mixed:  # Draws differ, but their chances must not.
            wanted = {"probabilities": interface.functions()["action_probabilities"](now, state)}
        for form in forms:
            outputs = form(**inputs)
            for name, expected in named(wanted).items():
                is_same = np.allclose(outputs[name], expected, 1e-3, 1e-3)
                require(is_same, f"The export in '{folder}' differs from the policy in {name}.")
        now, state = _playable(environment.step(action), now), step.state
    _paths.write_atomically(folder / "policy.tflite", lambda file: file.write(model))
    return _STEPS * environment.batch_size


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
