"""The parts of a run that has only logs: its loop, its evaluator, and a stand-in for its task."""

import hashlib
import logging
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import py_environment
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._errors import require
from tfa_ext._names import FIRST, MID
from tfa_ext._tensors import Nest, unwrapped
from tfa_ext.agents import ModularAgent
from tfa_ext.data import Dataset, fitting
from tfa_ext.data.dataset import Spans
from tfa_ext.data.estimation import Judge
from tfa_ext.policies.base import ACCRUED
from tfa_ext.replay import Sample, UniformMemory
from tfa_ext.replay.rows import RowFormat
from tfa_ext.train.evaluation import Evaluator, Scores
from tfa_ext.train.loops import Loop
from tfa_ext.train.schedule import UpdateSchedule
from tfa_ext.train.updates import CompiledUpdates, Outcome

_log = logging.getLogger("tfa_ext")
_UPDATES_PER_CALL, _BYTES_PER_CALL = 50, 2**25


class OfflineLoop(Loop):
    """Makes updates on windows that are drawn uniformly from a dataset, until there are `total`.

    Of the schedule, only `batch_size` counts. The agent's counter of timesteps moves with the
    updates, so a rate that is scheduled over the run's steps does what it says.
    """

    follows_schedule = False

    def __init__(self, schedule: UpdateSchedule, dataset: Dataset, total: int, seed: int) -> None:
        super().__init__(schedule)
        agent = schedule.agent
        self._spans, self._total = Spans(dataset, agent.needs.bootstrapping), total
        info = unwrapped(agent.collect_data_spec.policy_info)
        info = {ACCRUED: info[ACCRUED]} if ACCRUED in info else ()
        self._accrued = info and self._spans.accrued(agent.preprocessing.rewards)
        self._format = RowFormat(agent.collect_data_spec._replace(policy_info=info))
        self._updates = CompiledUpdates(agent, self._format, wants_errors=False)
        self._random, self._length = np.random.default_rng(seed), agent.needs.window or 0

    @property
    def steps(self) -> int:
        return self.schedule.clock.counts["updates"]

    def most_steps(self) -> int:
        size = self.schedule.batch_size * self._length * self._format.dtype.itemsize
        return max(min(_UPDATES_PER_CALL, _BYTES_PER_CALL // size, self._total - self.steps), 1)

    def iterate(self, summarize: bool) -> tuple[None, Outcome]:
        count = self.most_steps()
        episode, time = self._spans.draw(self._random, (count, self.schedule.batch_size, 1))
        time = np.maximum(time + np.arange(self._length) - self.schedule.agent.needs.history, 0)
        windows = self._spans.rows(episode, time)
        if self._accrued:
            windows = windows._replace(policy_info={ACCRUED: self._accrued(episode, time)})
        outcome = self._updates.start(Sample(self._format.pack(windows)), (0, 0), summarize)()
        self.schedule.agent.counters.timesteps.assign_add(count)
        self.schedule.clock.add(updates=count)
        return None, outcome

    def get_state(self) -> dict[str, Any]:
        return {"random": self._random.bit_generator.state}

    def set_state(self, state: dict[str, Any]) -> bool:
        self._random.bit_generator.state = state["random"]
        return True


def require_offline(schedule: UpdateSchedule) -> None:
    needs = schedule.agent.needs
    require(needs.window, "This agent learns from its own play. For logs, use iql, cql or bc.")
    require(
        not (schedule.agent.has_memory or needs.lead.burn_in),
        "Logs hold no recurrent state: put what must be remembered into the observations.",
    )
    require(
        type(schedule.memory) is UniformMemory and not schedule.transforms,
        "Logs are drawn uniformly, as they are: drop the memory, store or transforms.",
    )


def only_imitates(agent: ModularAgent) -> bool:
    return all(x.only_imitates or x.is_regularizer for x in _objectives_of(agent))


def require_conservative(agent: ModularAgent) -> None:
    require(
        any(objective.keeps_to_logs for objective in _objectives_of(agent)),
        "From logs alone, this agent would overrate actions that were never logged: use iql.gin, "
        "or for discrete actions cql.gin. If an objective of your own prevents that, set its "
        "keeps_to_logs = True.",
    )


def _objectives_of(agent: ModularAgent) -> list[Any]:
    return [term.objective for stage in agent.update.stages for term in stage.terms]


def held_out_of(dataset: Dataset, share: float) -> Dataset | None:
    part = dataset.split(share)[1]
    if not part.episodes:
        _log.warning("No episode was held out of training, so the estimates may flatter.")
    return part if part.episodes else None


class FittedQEvaluator(Evaluator):
    """In place of episodes' returns, gives the fitted value of each held-out episode's start."""

    has_fresh_episodes = False

    def __init__(
        self, policy: Any, step_cap: int, load: Any, discount: float, held_out: float
    ) -> None:
        super().__init__(policy, step_cap)
        self._load, self._discount, self._share = load, discount, held_out
        self._judge: Judge | None = None
        self._known: dict[bytes, Any] = {}  # The best policy is asked for again at the end.

    def __call__(self, environment: Any, episodes: int, preference: Any = None) -> Scores:
        if self._judge is None:
            held_out = held_out_of(self._load(), self._share)
            self._judge = Judge(self._policy, self._load(), held_out, self._discount, 1, 0)
        weights = b"".join(np.asarray(x).tobytes() for x in self._policy.variables())
        if (key := hashlib.sha256(weights).digest()) not in self._known:
            values, share = self._judge.start_values()
            self._known[key] = values.mean(0), share
        returns, self.metrics["eval_uncovered_share"] = self._known[key]
        return Scores(returns if returns.shape[1] > 1 else returns[:, 0], 0)


class StandIn(py_environment.PyEnvironment):
    """Has the logs' specs and pays nothing. Its random observations serve to check an export."""

    def __init__(self, time_step_spec: TimeStep, action_spec: Nest) -> None:
        super().__init__()
        self._spec, self._action_spec = tensor_spec.to_nest_array_spec(
            (time_step_spec, action_spec)
        )
        self._random = np.random.default_rng(0)

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return 1

    def time_step_spec(self) -> TimeStep:
        return self._spec

    def observation_spec(self) -> Nest:
        return self._spec.observation

    def action_spec(self) -> Nest:
        return self._action_spec

    def _reset(self) -> TimeStep:
        return self._step(())._replace(step_type=np.asarray([FIRST], np.int32))

    def _step(self, action: Nest) -> TimeStep:
        def drawn(spec: Any) -> np.ndarray:
            low, high = getattr(spec, "minimum", -3), getattr(spec, "maximum", 3)
            return np.clip(self._random.normal(size=(1, *spec.shape)), low, high).astype(spec.dtype)

        parts = fitting.mask_apart(
            {"observation": tf.nest.map_structure(drawn, self._spec.observation)}
        )
        parts |= (
            {"mask": tf.nest.map_structure(np.ones_like, parts["mask"])} if "mask" in parts else {}
        )
        reward = tf.nest.map_structure(
            lambda x: np.zeros((1, *x.shape), x.dtype), self._spec.reward
        )
        observation = fitting.with_mask(parts, self._spec.observation if "mask" in parts else None)
        return TimeStep(
            np.asarray([MID], np.int32), reward, np.asarray([1], np.float32), observation
        )
