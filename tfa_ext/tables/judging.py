"""A policy's gain over what was done, and over the best single action, from rows that it lacks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories import policy_step, time_step

from tfa_ext._core.errors import require
from tfa_ext._core.intervals import half_interval
from tfa_ext._core.numbers import aligned, shown
from tfa_ext._core.tensors import Nest
from tfa_ext.data import estimates, estimation
from tfa_ext.data.episodes import taken
from tfa_ext.tables.actions import UNKNOWN
from tfa_ext.tables.knowledge import Knowledge
from tfa_ext.tables.models import Propensities
from tfa_ext.tables.rows import Rows
from tfa_ext.tables.steps import Steps

_ROWS_AT_ONCE, _MOST_SINGLES, _MOST_LAG = 2**15, 4, 0.05


class Gain(dict):
    """`gain` in `result.json`. "policy", "logged", "over_logged" and "over_single" are each a mean
    with the ends of its 95% interval."""

    def table(self) -> list[list[str]]:
        names = {
            "logged": "What was done",
            "policy": "The policy",
            "over_logged": "Its gain over what was done",
            "over_single": f"Its gain over the best single action, {self['single']}",
        }
        rows = [
            [x, shown(self[k][0]), " to ".join(map(shown, self[k][1:]))] for k, x in names.items()
        ]
        return [["", f"{self['reward']} for each {self['unit']}", "95% interval"], *rows]

    def verdict(self) -> str:
        def word(key: str) -> str:
            _, low, high = self[key]
            return "better" if low > 0 else "worse" if high < 0 else "not clearly better or worse"

        return (
            f"On {self['count']:,} {self['unit']}s that it was not trained on, the policy is "
            f"{word('over_logged')} than what was done, and {word('over_single')} than always "
            f"taking {self['single']}."
        )

    def caveats(self) -> list[str]:
        assumption = (
            f"For {self['estimated_share']:.0%} of the rows, the action's probability was not "
            "logged, and is estimated. That assumes that whoever decided knew nothing about the "
            "outcome beyond the observation's columns. If they did, these figures are biased."
        )
        lag = (
            f"The policy falls {shown(self.get('lag'))} a row short of the best actions, by "
            "the run's own model. Unless it imitates the logs, train it for more --steps."
        )
        share = self["uncovered_share"]
        return [
            *[assumption] * bool(self["estimated_share"]),
            *[estimates.uncovered(share)] * (share > estimates.MOST_UNCOVERED),
            *[lag] * ("lag" in self),
        ]

    def __str__(self) -> str:
        return "\n".join([aligned(self.table()), self.verdict(), *self.caveats()])


def actions_of(policy: TFPolicy) -> Callable[[Nest], np.ndarray]:
    """For any number of observations."""
    specs = {
        k: tf.TensorSpec([None, *x.shape], x.dtype)
        for k, x in policy.time_step_spec.observation.items()
    }

    def act(seen: Nest) -> tf.Tensor:
        zeros = tf.zeros(tf.shape(tf.nest.flatten(seen)[0])[:1])
        now = time_step.TimeStep(tf.cast(zeros, tf.int32), zeros, zeros + 1, seen)
        return policy.action(now).action

    graph = tf.function(act, autograph=False).get_concrete_function(specs)

    def call(observations: Nest) -> np.ndarray:
        count = len(tf.nest.flatten(observations)[0])
        blocks = (np.s_[x : x + _ROWS_AT_ONCE] for x in range(0, count, _ROWS_AT_ONCE))
        given = (tf.nest.map_structure(tf.constant, taken(observations, x)) for x in blocks)
        return np.concatenate(list(map(graph, given)))

    return call


def judge(
    policy: TFPolicy, known: Knowledge, rows: Rows | None = None, discount: float = 1.0
) -> Gain:
    """By those rows without any that the run was trained on, or else by its held-out ones."""
    schema = known.schema
    if rows is None or not (rows := _unseen(rows, known)).is_finished.any():
        steps, pool = known.held_out, known.training
        usual = np.concatenate(list(known.outcomes.propensities(steps.observations)))
    else:
        steps = pool = Steps.of(rows, schema)
        require(len(steps.ends) > 1, "An estimate needs at least two episodes with an outcome.")
        usual = Propensities(schema).fit(steps.observations, steps.action, 0)
        usual *= np.mean(steps.action != UNKNOWN)
    logged = schema.actions.probabilities(steps.rows)
    probability = np.where(np.isnan(logged), _estimated(known, steps, pool, usual), logged)
    if schema.roles.episode:
        found = _of_episodes(
            policy, known, steps.dataset(schema, steps.reward, probability), discount
        )
    else:
        found = _of_rows(actions_of(policy)(steps.observations), known, steps, probability, usual)
    unit = "episode" if schema.roles.episode else "row"
    about = {"count": len(steps.ends), "unit": unit, "reward": schema.roles.reward}
    return Gain(found | about, estimated_share=float(np.isnan(logged).mean()))


def _unseen(rows: Rows, known: Knowledge) -> Rows:
    if "episode" not in rows.columns:
        rows = rows[rows.is_finished]
        return rows[~(rows.repeats(known.rows)[1] | rows.is_part_of(known.rows))]
    theirs, mine = known.rows.columns["episode"], rows.columns["episode"]
    trained = set(theirs.folded()[np.unique(theirs.codes[~known.rows.columns["is_held"]])])
    return rows[np.array([key not in trained for key in mine.folded()])[mine.codes]]


def _estimated(known: Knowledge, steps: Steps, pool: Steps, usual: np.ndarray) -> np.ndarray:
    """Of each logged action. Rows with a logged probability came from another policy."""
    is_lacking = np.isnan(known.schema.actions.probabilities(pool.rows))
    if is_lacking.sum() > 1 and not is_lacking.all():
        model = Propensities(known.schema)
        model.fit(taken(pool.observations, is_lacking), pool.action[is_lacking], 0)
        usual = np.concatenate(list(model(steps.observations)))
    return np.maximum(usual[np.arange(len(usual)), steps.action], known.outcomes.rarest)


def _of_rows(
    chosen: np.ndarray, known: Knowledge, steps: Steps, probability: np.ndarray, usual: np.ndarray
) -> dict[str, Any]:
    """Doubly robust: Q(s, b) + [a = b] (r - Q(s, a)) / p for an action b (Dudík et al., 2011).

    Where the logs hardly take b, no row corrects Q, so the interval grows by Q's own deviation.
    """
    beliefs, each = known.outcomes.beliefs(steps.observations), np.arange(len(chosen))
    errors = (steps.reward - beliefs.mean[each, steps.action]) / probability
    doubts = beliefs.std * (usual < known.outcomes.rarest)
    single = np.full_like(chosen, beliefs.cautious().mean(0).argmax())

    def scores(action: np.ndarray) -> np.ndarray:
        return beliefs.mean[each, action] + (steps.action == action) * errors

    def interval(values: np.ndarray, doubt: Any) -> list[float]:
        return _interval(values.mean(), np.hypot(half_interval(values), 2 * np.mean(doubt)))

    own, doubt = scores(chosen), doubts[each, chosen]
    both = (doubt + doubts[each, single]) * (chosen != single)
    values = beliefs.cautious()
    lag, room = (float(np.mean(values.max(1) - x)) for x in (values[each, chosen], values.mean(1)))
    return {
        **({"lag": lag} if lag > _MOST_LAG * room else {}),
        "policy": interval(own, doubt),
        "logged": interval(steps.reward, 0),
        "over_logged": interval(own - steps.reward, doubt),
        "over_single": interval(own - scores(single), both),
        "single": known.schema.actions.labels[single[0]],
        "uncovered_share": float(np.mean(doubt > 0)),
    }


def _of_episodes(
    policy: TFPolicy, known: Knowledge, dataset: Any, discount: float
) -> dict[str, Any]:
    """The single actions that are tried are those with the highest rewards."""

    def figures(found: estimates.ReturnEstimates) -> estimates.Estimate:
        is_enough = (found.effective_sample_size or 0) >= estimates.FEWEST_EFFECTIVE
        return found.doubly_robust if is_enough and found.doubly_robust else found.fitted_q

    def lead(ours: estimates.Estimate, theirs: estimates.Estimate) -> list[float]:
        half = np.hypot(ours.high - ours.value, theirs.high - theirs.value)
        return _interval(ours.value - theirs.value, half)

    stand_in = _OrAlways(policy)
    judging, singles = estimation.Judge(stand_in, dataset, None, discount, estimation.PAIRS, 0), {}
    found = judging.estimates()
    rewards = known.outcomes.beliefs(known.held_out.observations).cautious().mean(0)
    for action in np.argsort(-rewards)[:_MOST_SINGLES]:
        stand_in.always.assign(action)
        singles[known.schema.actions.labels[action]] = figures(judging.estimates())
    single = max(singles, key=lambda label: singles[label].value)
    return {
        "policy": list(figures(found)),
        "logged": list(found.logged),
        "over_logged": lead(figures(found), found.logged),
        "over_single": lead(figures(found), singles[single]),
        "single": single,
        "uncovered_share": found.uncovered_share,
    }


class _OrAlways(TFPolicy):
    """That policy, until `always` is an action. One `Judge` then serves them all."""

    def __init__(self, policy: TFPolicy) -> None:
        super().__init__(policy.time_step_spec, policy.action_spec)
        self._policy, self.always = policy, tf.Variable(-1, dtype=tf.int32)

    def _distribution(self, time_step: Any, policy_state: Mapping) -> policy_step.PolicyStep:
        action = tf.where(self.always < 0, self._policy.action(time_step).action, self.always)
        return policy_step.PolicyStep(tfp.distributions.Deterministic(action), policy_state)


def _interval(value: Any, half: Any) -> list[float]:
    return [float(value), float(value - half), float(value + half)]
