"""The DeepMind Control Suite (Tassa et al., 2018) as Gymnasium environments."""

import importlib
import importlib.util
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfa_ext import _stack
from tfa_ext._core.errors import InputError, require

PREFIX = "dm_control/"


def register() -> None:
    """Gives each environment an id such as `dm_control/cartpole-swingup-v0`."""
    require(
        importlib.util.find_spec("dm_control"),
        f"DeepMind Control's environments need tfa_ext's dm-control extra.{_stack.DM_CONTROL_STEP}",
    )
    for domain, task in _suite().ALL_TASKS:
        if (name := f"{PREFIX}{domain}-{task}-v0") not in gymnasium.registry:
            arguments = {"domain": domain, "task": task}
            gymnasium.register(name, f"{__name__}:ControlTask", kwargs=arguments)


class ControlTask(gymnasium.Env):
    """Observations are a dict of float32 arrays. `options` go to the suite's environment."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, domain: str, task: str, render_mode: str | None = None, **options: Any):
        random = np.random.RandomState(0)
        self._load = lambda seed: _suite().load(domain, task, {"random": seed, **options})
        self._task, self.render_mode = self._load(random), render_mode
        # LQR draws its springs when it is built, and a seed comes only with the first reset.
        self._draws_its_model = random.rand() != np.random.RandomState(0).rand()
        self.observation_space = spaces.Dict(
            {
                name: spaces.Box(-np.inf, np.inf, spec.shape or (1,))
                for name, spec in self._task.observation_spec().items()
            }
        )
        action = self._task.action_spec()
        low, high = (np.full(action.shape, x, "f") for x in (action.minimum, action.maximum))
        self.action_space = spaces.Box(low, high)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None and self._draws_its_model:
            self._task = self._load(seed % 2**32)
        self._task.task.random.seed(self.np_random.integers(2**32))
        return _observation(self._task.reset()), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._task.step(action)
        is_end = bool(step.last() and step.discount == 0)
        return _observation(step), float(step.reward), is_end, step.last() and not is_end, {}

    def render(self) -> Any:
        import mujoco

        try:
            return self._task.physics.render(camera_id=0)
        except (mujoco.FatalError, RuntimeError) as error:
            raise InputError(
                "MuJoCo cannot draw. Without a display, set MUJOCO_GL to egl or osmesa."
            ) from error

    def close(self) -> None:
        self._task.close()


def _suite() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # GLFW says that there is no display.
        return importlib.import_module("dm_control.suite")


def _observation(step: Any) -> dict[str, np.ndarray]:
    return {name: np.array(x, np.float32, ndmin=1) for name, x in step.observation.items()}
