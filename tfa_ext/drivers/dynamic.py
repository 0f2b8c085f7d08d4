"""Stand-ins for TF-Agents' step and episode drivers."""

from collections.abc import Sequence
from typing import Any

from tf_agents.drivers import dynamic_episode_driver, dynamic_step_driver
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core.configurable import configurable
from tfa_ext._core.tensors import Nest
from tfa_ext.drivers.rollouts import Goal, rollouts_for


@configurable
class StepDriver(dynamic_step_driver.DynamicStepDriver):
    """A `DynamicStepDriver` that plays a `TFPyEnvironment` in NumPy, eagerly or in a graph.

    The observers get the same rows in the same order, but only after up to 1,024 of them have been
    played, with the weights that the policy had before those. An observer that reads the
    environment or changes the policy at each step needs the stock driver.

    Attributes:
      uses_numpy: False if the environment or the policy needs TensorFlow. It then runs as the stock
        driver does, and has logged why.
    """

    def __init__(
        self,
        env: Any,
        policy: Any,
        observers: Sequence[Any] | None = None,
        transition_observers: Sequence[Any] | None = None,
        num_steps: Any = 1,
    ) -> None:
        super().__init__(env, policy, observers, transition_observers, num_steps)
        self._goal = Goal(num_steps, False)
        self._rollouts = rollouts_for(self, dynamic_step_driver.is_bandit_env(env))
        self.uses_numpy = self._rollouts is not None

    def run(
        self,
        time_step: TimeStep | None = None,
        policy_state: Nest = None,
        maximum_iterations: Any = None,
    ) -> tuple[TimeStep, Nest]:
        """Takes `num_steps` steps over the whole batch. Boundary rows do not count."""
        if self._rollouts is None:
            return super().run(time_step, policy_state, maximum_iterations)
        time_step = self.env.current_time_step() if time_step is None else time_step
        return self._rollouts.run(time_step, policy_state, self._goal, maximum_iterations)


@configurable
class EpisodeDriver(dynamic_episode_driver.DynamicEpisodeDriver):
    """A `DynamicEpisodeDriver` that plays in NumPy, in the way of `StepDriver`."""

    def __init__(
        self,
        env: Any,
        policy: Any,
        observers: Sequence[Any] | None = None,
        transition_observers: Sequence[Any] | None = None,
        num_episodes: Any = 1,
    ) -> None:
        super().__init__(env, policy, observers, transition_observers, num_episodes)
        self._goal = Goal(num_episodes, True)
        self._rollouts = rollouts_for(self, dynamic_episode_driver.is_bandit_env(env))
        self.uses_numpy = self._rollouts is not None

    def run(
        self,
        time_step: TimeStep | None = None,
        policy_state: Nest = None,
        num_episodes: Any = None,
        maximum_iterations: Any = None,
    ) -> tuple[TimeStep, Nest]:
        """Plays until so many boundary rows have passed. Without a `time_step`, it resets first."""
        if self._rollouts is None:
            return super().run(time_step, policy_state, num_episodes, maximum_iterations)
        time_step = self.env.reset() if time_step is None else time_step
        goal = self._goal if num_episodes is None else Goal(num_episodes, True)
        return self._rollouts.run(time_step, policy_state, goal, maximum_iterations)
