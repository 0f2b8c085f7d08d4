"""Whether a policy has learned anything, and if not, what its parts give as the cause."""

import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
import tensorflow as tf

from tfa_ext._core import constraints, descriptions
from tfa_ext._core.evidence import Evidence
from tfa_ext._core.intervals import half_interval, student_quantile
from tfa_ext.agents import ModularAgent
from tfa_ext.evaluation import players
from tfa_ext.evaluation.scoring import Scoring

_MOST_CONSTANTS = 7


class Diagnosis(NamedTuple):
    """`str` gives all its lines."""

    findings: list[str]
    causes: list[str]
    went_badly: bool
    limits: Sequence[str] = ()

    def __str__(self) -> str:
        return "\n".join([*self.limits, *self.findings, *(f"- {cause}" for cause in self.causes)])


def diagnose(
    agent: ModularAgent,
    scoring: Scoring,
    metrics: dict[str, Any],
    episodes: int,
    seconds: float,
    limits: list[dict[str, Any]],
) -> Diagnosis:
    """A run went badly if its policy does not clearly beat random play and every constant action.

    All of them play the same episodes. Constant actions are tried for at most `seconds`.
    It also went badly if one of `limits`, as a longer evaluation found them, is clearly broken.
    """
    if not scoring.has_plain_episodes:
        findings = ["Only a run with one player, one goal and an environment can be diagnosed."]
        return Diagnosis(findings, [], False)
    play = functools.partial(players.play, agent, scoring, purpose="diagnosis", episodes=episodes)
    chance = players.random_player(agent)
    own, random = play(players.PolicyPlayer(agent.policy)), play(chance)
    rivals, deadline = {"random play": random.returns}, time.monotonic() + seconds
    constants = [
        (play(players.where_allowed(agent, _holding(action), chance)).returns, action)
        for action in _constants(agent)
        if time.monotonic() < deadline
    ]
    if constants:
        returns, action = max(constants, key=lambda pair: scoring.of_returns(pair[0]))
        shown = np.array2string(action, formatter={"all": "{:.5g}".format}, threshold=8)
        rivals[f"the best constant action of {len(constants)} tried, {shown},"] = returns
    findings, went_badly = _against(rivals, own.returns, agent, scoring)
    went_badly |= any(entry["is_clear"] and not entry["holds"] for entry in limits)
    evidence = Evidence(metrics, own.steps, random.steps, descriptions.describe(agent)[""])
    if not agent.scalarizer:
        findings += _course(evidence, own.returns, random.returns.mean())
    causes = list(dict.fromkeys(_causes(agent, evidence))) if went_badly else []
    return Diagnosis(findings, causes, went_badly, list(map(constraints.sentence, limits)))


def _against(
    rivals: dict[str, np.ndarray], own: np.ndarray, agent: ModularAgent, scoring: Scoring
) -> tuple[list[str], bool]:
    """The findings, and whether it went badly. A rival that breaks a limit is out of the race."""
    utility: Any = agent.scalarizer
    main, sign = (
        (utility.names[utility.main], utility.sign) if utility and utility.limits else ("", 1)
    )
    verb, mean = f"has a {main} of" if main else "returns", sign * scoring.worth(own).mean() + 0.0
    findings, went_badly = [f"The policy {verb} {mean:.4g} over {len(own)} episodes."], False
    for name, returns in rivals.items():
        if not all(entry["holds"] for entry in scoring.limits(returns)):
            findings.append(f"{name[0].upper()}{name[1:]} breaks a limit.")
            continue
        leads = scoring.worth(own) - scoring.worth(returns)
        lead, doubt, mean = leads.mean(), half_interval(leads), sign * scoring.worth(returns).mean()
        went_badly |= not lead > doubt
        verb = "beats" if lead > doubt else "does not clearly beat" if lead > 0 else "does not beat"
        findings.append(f"It {verb} {name} at {mean + 0.0:.4g}: {sign * lead:+.3g} ± {doubt:.2g}.")
    return findings, went_badly


def _course(evidence: Evidence, own: np.ndarray, floor: float) -> Iterator[str]:
    yield from _trend(evidence.column("episode_return"))
    if _has_fallen(evidence.column("eval_return_mean"), own, floor):
        yield "Earlier evaluations were much better: try best/, or a longer run."
    if _has_fallen(np.sort(evidence.column("episode_return")[-5:])[:1], own, floor):
        yield (
            "It did much better in training, where it explored: its greedy action may be stuck in "
            "a loop. Try a longer run, or the export's `sample`."
        )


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


def _holding(action: np.ndarray) -> players.Player:
    return lambda now: [np.stack([action] * len(now.step_type))]
