"""Atari games as they are usually played."""

import importlib.util
from typing import Any

import gymnasium

from tfa_ext._core.errors import require

MISSING = "Atari games need ale-py and OpenCV: install tfa_ext with its atari extra."
_ARGUMENTS = {"frameskip": 1, "obs_type": "grayscale"}


def preprocess_atari(
    task: Any, frame_skip: int = 4, screen_size: int = 84, noop_max: int = 30
) -> Any:
    """Wraps an ALE game in Gymnasium's `AtariPreprocessing`, for `load_environment.wrappers`.

    An observation is one grey frame, for `Preprocessing.frames` to stack. An episode is a whole
    game, and rewards are its own (Machado et al., 2018). The game's sticky actions are drawn from
    the environment's generator, and not the emulator's, so that an episode can be replayed on
    resuming.
    """
    emulator = getattr(task.unwrapped, "ale", None)
    require(emulator, f"{task.unwrapped} is no Atari game: name one such as ALE/Pong-v5.")
    require(importlib.util.find_spec("cv2"), MISSING)
    assert emulator
    require(
        task.spec.kwargs.get("frameskip") == 1,
        f"The wrapper skips frames itself: give load_environment.env_kwargs = {_ARGUMENTS}.",
    )
    stickiness = emulator.getFloat("repeat_action_probability")
    emulator.setFloat("repeat_action_probability", 0.0)  # The first, seeded reset applies it.
    if stickiness:
        task = gymnasium.wrappers.StickyAction(task, stickiness)
    if task.unwrapped.get_action_meanings()[0] != "NOOP":  # Backgammon has no way to wait.
        noop_max = 0
    return gymnasium.wrappers.AtariPreprocessing(task, noop_max, frame_skip, screen_size)


def state_of(task: Any) -> bytes:
    """The emulator's memory, which outlasts a reset, and its generator."""
    return task.unwrapped.ale.cloneState(include_rng=True).serialize()


def restore(task: Any, state: bytes) -> None:
    from ale_py import ALEState

    task.unwrapped.ale.restoreState(ALEState(state))
