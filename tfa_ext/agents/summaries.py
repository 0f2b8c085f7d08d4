"""The metrics that describe an update. They only read, so logging never changes training."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import tensorflow as tf

from tfa_ext._core.tensors import run_if, weighted_mean
from tfa_ext.agents.counters import find_schedules
from tfa_ext.agents.stage import Arguments, Stage
from tfa_ext.agents.stage_pass import StagePass
from tfa_ext.distributions import ActionDistribution, ActionLayout, Packed
from tfa_ext.networks.outputs import Outputs
from tfa_ext.optimizers import Metrics
from tfa_ext.optimizers.base import flatten

Group = Literal[
    "losses",
    "rewards",
    "entropies",
    "kl",
    "gradients",
    "updates",
    "variables",
    "parameters",
    "distributions",
    "histograms",
]
DEFAULT_GROUPS: tuple[Group, ...] = ("losses", "rewards", "entropies", "kl", "gradients")


class Summaries:
    """Works out the chosen `groups`. `scheduled` holds the parts whose schedules are logged."""

    def __init__(self, groups: Sequence[str], networks: Mapping[str, Any], scheduled: Any) -> None:
        self.groups, self._networks, self._scheduled = groups, networks, scheduled

    def before(self, stages: StagePass, is_wanted: Any) -> tuple[Any, dict[str, tf.Tensor]]:
        """What `after` compares with: the policy and the weights before any stage moves."""
        outputs = stages.start if is_wanted is True else stages.start.afresh()
        previous = run_if(is_wanted, outputs.distribution) if "kl" in self.groups else ()
        return previous, flat_weights(self.groups, self._networks)

    def after(self, stages: StagePass, before: tuple[Any, Any]) -> dict[str, tf.Tensor]:
        groups, now, weights = self.groups, stages.outputs(), stages.weights
        metrics = of_schedules(groups, self._scheduled)
        metrics |= of_weights(groups, before[1], flat_weights(groups, self._networks))
        if {"entropies", "kl", "distributions"} & set(groups):
            layout = self._networks["policy"].layout
            metrics |= of_policy(groups, before[0], now.distribution(), weights, layout)
        if "rewards" in groups:
            metrics |= by_objective("reward", now.batch.reward, weights, now)
        for stage, arguments, steps in stages.moved:
            outputs = stages.outputs_for(stage, arguments, now)
            metrics |= of_stage(groups, stage, outputs, arguments, steps)
        return metrics


def of_stage(
    groups: Collection[str], stage: Stage, outputs: Outputs, arguments: Arguments, steps: Metrics
) -> dict[str, tf.Tensor]:
    """`outputs` are those after the stage's step."""
    metrics, estimates = {}, arguments.estimates
    if "losses" in groups and stage.terms:
        losses = stage.losses(outputs, arguments)
        metrics = {"loss": stage.total(losses), **dict(zip(stage.term_names(), losses))}
        if any(term.objective.is_regularizer for term in stage.terms):
            kept = [x * float(t.objective.is_regularizer) for x, t in zip(losses, stage.terms)]
            metrics["regularization_loss"] = stage.total(kept)
            metrics["objective_loss"] = metrics["loss"] - metrics["regularization_loss"]
        for term, name, reference in zip(stage.terms, stage.term_names(), arguments.references):
            extra = term.objective.metrics(outputs.about(term.subject), estimates, reference)
            metrics |= {f"{name}_{key}" if key in metrics else key: x for key, x in extra.items()}
    if "rewards" in groups and stage.estimator:
        returns = stage.estimator.in_reward_units(estimates.returns)
        metrics |= by_objective("return", returns, estimates.weights, outputs)
        metrics["advantage"] = weighted_mean(estimates.advantages, estimates.weights)
    if "gradients" in groups and stage.terms:
        metrics["gradient_norm"] = tf.math.divide_no_nan(steps.gradient_norm, steps.steps)
        metrics["steps"] = steps.steps
    return {f"{stage.label}/{key}": metric for key, metric in metrics.items()}


def by_objective(
    key: str, values: tf.Tensor, weights: tf.Tensor, outputs: Outputs
) -> dict[str, Any]:
    """The mean of `values`, [B, T, H]; for vector rewards, one under each objective's name."""
    if outputs.scalarizer is None:
        return {key: weighted_mean(tf.reduce_mean(values, -1), weights)}
    parts = zip(outputs.scalarizer.names, tf.unstack(values, axis=-1))
    return {f"{key}/{name}": weighted_mean(part, weights) for name, part in parts}


def of_policy(
    groups: Collection[str],
    before: ActionDistribution,
    after: ActionDistribution,
    weights: tf.Tensor,
    layout: ActionLayout,
) -> dict[str, tf.Tensor]:
    """Entropy and KL(updated || previous), in all and, if there are several, for each action."""
    per_component: dict[str, Packed] = {}
    if "entropies" in groups:
        per_component["entropy"] = after.each(lambda part: part.entropy())
    if "kl" in groups:
        per_component["kl_divergence"] = after.each(lambda new, old: new.kl(old), before)
    metrics = {}
    for key, packed in per_component.items():
        means = [weighted_mean(tf.reduce_sum(part, -1), weights) for part in layout.split(packed)]
        metrics[key] = tf.add_n(means)
        if len(means) > 1:
            metrics |= {f"{key}/{name}": mean for name, mean in zip(layout.names, means)}
    if "distributions" in groups and after.choices:
        largest = tf.reduce_mean(tf.reduce_max(tf.nn.softmax(after.choices.logits), -1), -1)
        metrics["distributions/largest_probability"] = weighted_mean(largest, weights)
    if "distributions" in groups and after.reals:
        for key, values in getattr(after.reals, "base", after.reals)._asdict().items():
            metrics[f"distributions/{key}"] = weighted_mean(tf.reduce_mean(values, -1), weights)
    return metrics


def flat_weights(groups: Collection[str], networks: Mapping[str, Any]) -> dict[str, tf.Tensor]:
    """Each distinct network's trainable weights as one vector, if a requested group reads them."""
    if not {"updates", "variables", "histograms"} & set(groups):
        return {}
    names = {id(network): name for name, network in reversed(list(networks.items()))}
    weights = {name: list(networks[name].trainable_variables) for name in names.values()}
    return {name: flatten(parts) for name, parts in weights.items() if parts}


def of_weights(
    groups: Collection[str], before: Mapping[str, tf.Tensor], after: Mapping[str, tf.Tensor]
) -> dict[str, tf.Tensor]:
    """A metric that is not a scalar is to be logged as a histogram."""
    metrics = {}
    for name, weights in after.items():
        for group, values in (("variables", weights), ("updates", weights - before[name])):
            if group in groups:
                metrics[f"{group}/{name}/norm"] = tf.norm(values)
                metrics[f"{group}/{name}/mean"] = tf.reduce_mean(values)
                metrics[f"{group}/{name}/variance"] = tf.math.reduce_variance(values)
            if "histograms" in groups:
                metrics[f"{group}/{name}/histogram"] = values
    return metrics


def of_schedules(groups: Collection[str], parts: Any) -> dict[str, tf.Tensor]:
    found = find_schedules(parts) if "parameters" in groups else []
    return {f"parameters/{i}_{schedule.name}": schedule() for i, schedule in enumerate(found)}


def write(metrics: Mapping[str, tf.Tensor], step: Any) -> None:
    """Writes to the active TensorBoard writer, if there is one."""
    scope = tf.get_current_name_scope()  # A branch would add its own name to each tag.

    def write_all() -> None:
        now = tf.cast(step, tf.int64)
        with tf.summary.record_if(True), tf.name_scope(scope and f"{scope}/"):
            for name, metric in metrics.items():
                (tf.summary.histogram if metric.shape.rank else tf.summary.scalar)(
                    name, metric, now
                )

    # Asked once, since each summary would ask again, at the cost of a branch.
    is_due = tf.summary.should_record_summaries()
    if (known := tf.get_static_value(is_due)) is None:
        tf.cond(is_due, write_all, lambda: None)
    elif known:
        write_all()
