"""Whether a policy has learned anything, and if not, what its parts give as the cause."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy
import tensorflow as tf

from tfa_ext._core import descriptions
from tfa_ext._core.constants import MASK_KEY
from tfa_ext._core.evidence import Evidence
from tfa_ext._core.intervals import half_interval, student_quantile
from tfa_ext.acting import make_actor
from tfa_ext.agents import ModularAgent
from tfa_ext.evaluation.recording import play_episodes
from tfa_ext.evaluation.scoring import Scoring, own_global_randomness
from tfa_ext.loops.collection import Collector
from tfa_ext.policies.warmup import WarmupPolicy
from tfa_ext.replay import streams

_MOST_CONSTANTS = 7


class Diagnosis(NamedTuple):
    """`str` gives all its lines."""

    findings: list[str]
    causes: list[str]
    went_badly: bool

    def __str__(self) -> str:
        return "\n".join([*self.findings, *(f"- {cause}" for cause in self.causes)])


def diagnose(
    agent: ModularAgent, scoring: Scoring, metrics: dict[str, Any], episodes: int, seconds: float
) -> Diagnosis:
    """A run went badly if its policy does not clearly beat random play and every constant action.

    All of them play the same episodes. Constant actions are tried for at most `seconds`.
    """
    evidence = Evidence(metrics, None, None, descriptions.describe(agent)[""])
    if not scoring.has_plain_episodes:
        findings = ["Only a run with one player, one reward and an environment can be diagnosed."]
        return Diagnosis(findings, [], False)

    def play(policy: Any, change: Callable[..., Any] = lambda actor: actor) -> tuple[Any, Any]:
        with own_global_randomness(), scoring.environment("diagnosis") as environment:
            collector, random = Collector(environment, policy), np.random.default_rng(0)
            if id(policy) not in actors:
                actors[id(policy)] = make_actor(policy, collector.width, random, quiet=True)
            actor = change(actors[id(policy)])
            played = play_episodes(collector, actor, episodes, scoring.evaluator.step_cap)
        steps = collector.format.unpack(streams.joined([rows[:-1] for rows in played]))
        return np.array([rows["reward"][:-1].sum(dtype=float) for rows in played]), steps

    actors: dict[int, Any] = {}
    chance = WarmupPolicy(agent.greedy_policy, 0)
    (own, played), (random, of_random) = play(agent.policy), play(chance)
    rivals, deadline = {"random play": random}, time.monotonic() + seconds
    constants = [
        (play(chance, lambda actor, x=action: _holding(actor, x, agent))[0], action)
        for action in _constants(agent)
        if time.monotonic() < deadline
    ]
    if constants:
        returns, action = max(constants, key=lambda pair: pair[0].mean())
        shown = np.array2string(action, formatter={"all": "{:.5g}".format}, threshold=8)
        rivals[f"the best constant action of {len(constants)} tried, {shown},"] = returns
    findings, went_badly = [f"The policy returns {own.mean():.4g} over {len(own)} episodes."], False
    for name, returns in rivals.items():
        lead, doubt = (own - returns).mean(), half_interval(own - returns)
        went_badly |= not lead > doubt
        verb = "beats" if lead > doubt else "does not clearly beat" if lead > 0 else "does not beat"
        findings.append(f"It {verb} {name} at {returns.mean():.4g}: {lead:+.3g} ± {doubt:.2g}.")
    findings += _trend(evidence.column("episode_return"))
    if _has_fallen(evidence.column("eval_return_mean"), own, random.mean()):
        findings.append("Earlier evaluations were much better: try best/, or a longer run.")
    if _has_fallen(np.sort(evidence.column("episode_return")[-5:])[:1], own, random.mean()):
        findings.append(
            "It did much better in training, where it explored: its greedy action may be stuck in "
            "a loop. Try a longer run, or the export's `sample`."
        )
    evidence = evidence._replace(played=played, random=of_random)
    causes = list(dict.fromkeys(_causes(agent, evidence))) if went_badly else []
    return Diagnosis(findings, causes, went_badly)


def _causes(agent: ModularAgent, evidence: Evidence) -> Iterator[str]:
    for stage in agent.update.stages:
        parts: list[Any] = [stage.estimator, *(term.objective for term in stage.terms)]
        for part in (x for x in parts if x):
            yield from part.causes(evidence._replace(stage=stage.label))
    for part in (agent.networks["policy"], agent.preprocessing):
        yield from part.causes(evidence) if hasattr(part, "causes") else ()


def _trend(returns: np.ndarray) -> list[str]:
    """By a straight line through the last two fifths of the run."""
    last = returns[-max(4, len(returns) * 2 // 5) :]
    if len(last) < 4:
        return []
    line = scipy.stats.linregress(np.linspace(0, 1, len(last)), last)
    doubt, small = student_quantile(len(last) - 2) * line.stderr, 0.03 * np.ptp(returns)
    if line.slope > max(doubt, small):
        return ["Its training return is still improving, so more steps should help."]
    if -line.slope > max(doubt, small):
        return ["Its training return has been falling: try best/."]
    if line.slope + doubt > 5 * small:
        return ["Its training return is too noisy to tell whether it still improves."]
    return ["Its training return has stopped improving."]


def _has_fallen(returns: np.ndarray, own: np.ndarray, floor: float) -> bool:
    """Whether a fifth of the gain of the best of `returns` is gone, beyond what luck explains."""
    best = returns.max(initial=floor)
    return best > floor and best - own.mean() > max(0.2 * (best - floor), own.std())


def _constants(agent: ModularAgent) -> list[np.ndarray]:
    """Evenly spaced from bound to bound. A nest of actions gets none."""
    spec = agent.action_spec
    if tf.nest.is_nested(spec) or not hasattr(spec, "maximum") or np.max(spec.maximum) > 1e30:
        return []
    low, high = (np.broadcast_to(x, spec.shape) for x in (spec.minimum, spec.maximum))
    levels = np.linspace(low, high, _MOST_CONSTANTS).astype(spec.dtype.as_numpy_dtype)
    return list(np.unique(levels, axis=0)) if np.min(low) > -1e30 else []


def _holding(random_actor: Any, action: np.ndarray, agent: ModularAgent) -> Callable[..., Any]:
    """Acts at random only where a mask forbids `action`."""
    spec, count = agent.time_step_spec, len(tf.nest.flatten(agent.time_step_spec))

    def act(inputs: list[np.ndarray]) -> list[np.ndarray]:
        drawn, *rest = random_actor(inputs)
        held = np.broadcast_to(action, drawn.shape).copy()
        if agent.preprocessing.splitter:
            now = tf.nest.pack_sequence_as(spec, inputs[:count])
            held = np.where(_allows(agent, now, held), held.T, drawn.T).T
        return [held, *rest]

    return act


def _allows(agent: ModularAgent, now: Any, action: np.ndarray) -> np.ndarray:
    """[B]."""
    if action.ndim == 1 and isinstance(now.observation, dict) and MASK_KEY in now.observation:
        return now.observation[MASK_KEY][:, action[0] - agent.action_spec.minimum] > 0
    mask = np.asarray(agent.preprocessing.mask_of(now.observation, tf.constant(now.step_type)))
    chosen = np.asarray(agent.preprocessing.layout.pack(tf.constant(action)).choices)
    return np.take_along_axis(mask, chosen[..., np.newaxis], -1).all((1, 2))
