"""Problems whose action picks one of the things at hand. Each draws a new instance at reset."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class SetProblem(gymnasium.Env):
    """`left` numbers the entities that are shown, and the action is a place in that list."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 4}  # type: ignore[misc]
    horizon = None
    name: str
    features: int
    shared = 0

    def __init__(self, size: int, render_mode: str | None) -> None:
        self.size, self.render_mode, self.action_space = size, render_mode, spaces.Discrete(size)
        parts: Any = {self.name: spaces.Sequence(_numbers(self.features), stack=True)}
        self.observation_space = spaces.Dict(
            parts | ({"now": _numbers(self.shared)} if self.shared else {})
        )
        self.left, self.taken = list[int](), list[int]()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.left, self.taken = list(range(self.start())), []
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.taken.append(self.left.pop(action))
        reward = self.take(self.taken[-1])
        return self._observation(), float(reward), not self.left, False, {}

    def render(self) -> Any:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        canvas = FigureCanvasAgg(Figure((4, 3), layout="constrained"))
        self.draw(canvas.figure.subplots())
        canvas.draw()
        return np.array(canvas.buffer_rgba())[..., :3]

    def start(self) -> int:
        """Draws an instance, and returns how many entities it has."""
        raise NotImplementedError

    def take(self, entity: int) -> float:
        """Returns the reward. The entity is no longer in `left`."""
        raise NotImplementedError

    def observe(self) -> tuple[Any, Any]:
        """A row for each of `left`, and any inputs that they share."""
        raise NotImplementedError

    def draw(self, axes: Any) -> None:
        raise NotImplementedError

    def _observation(self) -> dict[str, np.ndarray]:
        rows, shared = (np.asarray(x, np.float32) for x in self.observe())
        return {self.name: rows} | ({"now": shared} if self.shared else {})


class Sequencing(SetProblem):
    """One machine does `fewest` to `size` jobs. Each takes some hours, and costs euros for each
    hour until it is done. The best order is by cost over hours (Smith's rule)."""

    name, features = "jobs", 2

    def __init__(self, size: int = 10, fewest: int = 3, render_mode: str | None = None) -> None:
        super().__init__(size, render_mode)
        self._fewest = min(fewest, size)

    def start(self) -> int:
        count = int(self.np_random.integers(self._fewest, self.size + 1))
        self.jobs = self.np_random.uniform([1, 10], [20, 200], (count, 2))
        return count

    def take(self, entity: int) -> float:
        return -self.jobs[entity, 0] * self.jobs[[entity, *self.left], 1].sum()

    def observe(self) -> tuple[Any, Any]:
        return self.jobs[self.left], ()

    def draw(self, axes: Any) -> None:
        hours, costs = self.jobs[self.taken].T
        axes.bar(hours.cumsum() - hours, costs, hours, align="edge", edgecolor="white")
        axes.set(xlabel="hours", ylabel="cost of an hour", xlim=(0, self.jobs[:, 0].sum()))


class Tour(SetProblem):
    """The shortest round trip through `size` cities in the unit square. A city shows where it is
    from here and from home, and how far from each."""

    name, features, shared = "cities", 6, 2

    def __init__(self, size: int = 20, render_mode: str | None = None) -> None:
        super().__init__(size - 1, render_mode)

    def start(self) -> int:
        self.cities = self.np_random.random((self.size + 1, 2))  # The last is home.
        return self.size

    def take(self, entity: int) -> float:
        stops = [-1, *self.taken][-2:] + [-1] * (not self.left)
        return -np.linalg.norm(np.diff(self.cities[stops], axis=0), axis=1).sum()

    def observe(self) -> tuple[Any, Any]:
        ends = self.cities[[self.taken[-1] if self.taken else -1, -1]]
        offsets = self.cities[self.left, np.newaxis] - ends
        return np.c_[offsets.reshape(-1, 4), np.linalg.norm(offsets, axis=2)], ends[1] - ends[0]

    def draw(self, axes: Any) -> None:
        axes.plot(*self.cities[[-1, *self.taken, *[-1] * (not self.left)]].T)
        axes.scatter(*self.cities.T)


class Knapsack(SetProblem):
    """Of `size` items, those that still fit show their weight and value. It holds size / 4."""

    name, features, shared = "items", 2, 1

    def __init__(self, size: int = 50, render_mode: str | None = None) -> None:
        super().__init__(max(size, 4), render_mode)

    def start(self) -> int:
        self.items, self.room = self.np_random.random((self.size, 2)), self.size / 4
        return self.size

    def take(self, entity: int) -> float:
        self.room -= self.items[entity, 0]
        self.left = [i for i in self.left if self.items[i, 0] <= self.room]
        return self.items[entity, 1]

    def observe(self) -> tuple[Any, Any]:
        return self.items[self.left], [self.room]

    def draw(self, axes: Any) -> None:
        axes.scatter(
            *self.items.T, c=np.isin(range(self.size), self.taken), cmap="coolwarm", vmax=1
        )
        axes.set(xlabel="weight", ylabel="value")


class JobShop(SetProblem):
    """`size` jobs visit `size` machines, each in its own order, for 1 to 99 minutes a visit.

    No machine idles while a job waits for it, so the jobs shown are those that can start soonest.
    Each has its next visit's minutes, and in proportion to the others its work left, its visits
    left, and the work left for its next two machines. The return is minus the makespan.
    """

    name, features = "jobs", 5

    def __init__(self, size: int = 6, render_mode: str | None = None) -> None:
        super().__init__(size, render_mode)

    def start(self) -> int:
        size = self.size
        self.minutes = self.np_random.integers(1, 100, (size, size))
        self.routes = self.np_random.permuted(np.tile(np.arange(size), (size, 1)), axis=1)
        self.done, self._job_free, self._machine_free = np.zeros((3, size), int)
        self._load = np.bincount(self.routes.ravel(), self.minutes.ravel())
        self.work, self._visits = self.minutes.sum(1), list[tuple[int, ...]]()
        self._bound = 0.0
        return size

    def take(self, entity: int) -> float:
        machine, minutes = (x[entity, self.done[entity]] for x in (self.routes, self.minutes))
        start = max(self._job_free[entity], self._machine_free[machine])
        self._job_free[entity] = self._machine_free[machine] = start + minutes
        self._visits.append((machine, minutes, start, entity))
        self.done[entity] += 1
        self.work[entity] -= minutes
        self._load[machine] -= minutes
        jobs = np.flatnonzero(self.done < self.size)
        starts = np.maximum(
            self._job_free[jobs], self._machine_free[self.routes[jobs, self.done[jobs]]]
        )
        self.left = jobs[starts == starts.min(initial=2**31)].tolist()
        # Each step pays the rise of a lower bound on the makespan, which ends at the makespan.
        before, self._bound = (
            self._bound,
            max(*self._job_free + self.work, *self._machine_free + self._load),
        )
        return before - self._bound

    def observe(self) -> tuple[Any, Any]:
        jobs, done = self.left, self.done[self.left]
        machines, minutes = self.routes[jobs, done], self.minutes[jobs, done]
        following = self.routes[jobs, np.minimum(done + 1, self.size - 1)]
        loads = (self._load[x] / max(self._load.max(), 1) for x in (machines, following))
        work = self.work[jobs] / max(self.work.max(), 1)
        return np.column_stack([minutes, work, 1 - done / self.size, *loads]), ()

    def draw(self, axes: Any) -> None:
        for machine, minutes, start, job in self._visits:
            axes.barh(machine, minutes, left=start, color=f"C{job % 10}", edgecolor="white")
        axes.set(xlabel="minutes", ylabel="machine")


def _numbers(count: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (count,))
