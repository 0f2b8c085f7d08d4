"""`data.json`: the specs of a run from logs, so that its folder opens when the logs are gone."""

import contextlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import struct_pb2
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step

from tfa_ext._core.tensors import unwrapped
from tfa_ext._files import filesystem
from tfa_ext.agents import ModularAgent

_log = logging.getLogger("tfa_ext")
NAME, _TRAINED = "data.json", "weights/trained_episodes.npy"


def write(folder: Path, specs: tuple[Any, Any], fingerprint: str, columns: Any) -> dict[str, Any]:
    steps, action = unwrapped(specs[0]), unwrapped(specs[1])
    named = {"observation": steps.observation, "reward": steps.reward, "action": action}
    text = text_format.MessageToString(tensor_spec.to_proto(unwrapped(named)), as_one_line=True)
    about = {"fingerprint": fingerprint, "columns": columns, "specs": text}
    content = f"{json.dumps(about, indent=2)}\n".encode()
    filesystem.write_atomically(folder / NAME, lambda file: file.write(content))
    return about


def write_trained_episodes(folder: Path, digests: np.ndarray) -> None:
    (folder / _TRAINED).parent.mkdir(exist_ok=True)
    filesystem.write_atomically(folder / _TRAINED, lambda file: np.save(file, digests))


def trained_episodes(folder: Path) -> np.ndarray | None:
    """Their digests, which format 2 lacks."""
    return np.load(folder / _TRAINED) if (folder / _TRAINED).exists() else None


def read(folder: Path) -> dict[str, Any] | None:
    """None if the run has no such file, or it is damaged."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, text_format.ParseError):
        about = json.loads((folder / NAME).read_bytes())
        specs_in(about)
        return about
    return None


def specs_in(about: Mapping[str, Any]) -> tuple[Any, Any]:
    specs = tensor_spec.from_proto(text_format.Parse(about["specs"], struct_pb2.StructuredValue()))
    return time_step.time_step_spec(specs["observation"], specs["reward"]), specs["action"]


def warn_of_other_bounds(agent: ModularAgent, source: Any) -> None:
    """A network's float actions are in units of the bounds, which logs alone can only guess."""
    if about := read(Path(source)):
        pairs = zip(*map(tf.nest.flatten, (specs_in(about)[1], agent.action_spec)))
        for theirs, mine in (x for x in pairs if all(hasattr(y, "maximum") for y in x)):
            if theirs.shape == mine.shape and not all(
                np.allclose(getattr(theirs, x), getattr(mine, x), 0.02)
                for x in ("minimum", "maximum")
            ):
                _log.warning(
                    "'%s' had actions from %s to %s, and they are stretched to this run's bounds. "
                    "To keep them, train it with --env.",
                    *(source, theirs.minimum, theirs.maximum),
                )
