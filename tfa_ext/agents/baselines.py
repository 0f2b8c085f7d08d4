"""Turns `baseline`, `baseline_objective` and `baseline_optimizer` into stages."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext._core.errors import require
from tfa_ext._core.tensors import Nest
from tfa_ext.agents.stage import Stage
from tfa_ext.estimators import Estimates, Estimator, ValueBootstrap
from tfa_ext.networks.outputs import Outputs
from tfa_ext.objectives import L2, Objective
from tfa_ext.objectives.base import Term
from tfa_ext.objectives.value import Regression
from tfa_ext.optimizers.direct import as_optimizer

VALUE_KINDS = ("value", "action_value")


def usual_stages(
    objective: Objective,
    optimizer: Any,
    estimator: Estimator | None,
    has_baseline: bool,
    baseline_objective: Objective | None,
    baseline_optimizer: Any,
    baseline_first: bool | None,
) -> list[Stage]:
    """The main stage, and the baseline's own if it has an optimizer."""
    if estimator is None:
        uses = has_baseline or baseline_objective is not None or baseline_optimizer is not None
        estimator = Estimator(bootstrap=ValueBootstrap() if uses else None, advantage=uses)
    is_weight = isinstance(baseline_optimizer, int | float) or callable(baseline_optimizer)
    if baseline_optimizer is not None and not is_weight:
        own = _own_stage(objective, estimator, baseline_objective, baseline_optimizer)
        main = Stage(optimizer, objective, estimator, ["policy"], (), 1, None)
        if baseline_first is None:
            baseline_first = not own.terms
        return [own, main] if baseline_first else [main, own]
    require(
        baseline_first is not False,
        "baseline_first=False needs a baseline_optimizer with its own stage.",
    )
    weight = 1.0 if baseline_optimizer is None else baseline_optimizer
    if baseline_objective is not None:
        require(
            not (_has_l2(objective) and _has_l2(baseline_objective)),
            "L2 in `objective` already covers a joint baseline: take it out of baseline_objective.",
        )
        objective = objective + _on_returns(baseline_objective.terms()).on("baseline") * weight
    elif weight != 1:
        warnings.warn(
            "baseline_optimizer weighs nothing without a baseline_objective.", stacklevel=2
        )
    if has_baseline and baseline_objective is None:
        objective = _on_live_advantage(objective, estimator)
    return [Stage(optimizer, objective, estimator, ["policy", "baseline"], (), 1, None)]


def readers(stages: Sequence[Stage]) -> set[tuple[str, str]]:
    """(network, kind) for each value that a bootstrap or an objective's critic supplies."""
    found = set()
    for stage in stages:
        if stage.estimator and stage.estimator.bootstrap:
            found |= set(stage.estimator.bootstrap.reads.items())
        for term in stage.terms:
            found |= {(name, "action_value") for name in getattr(term.objective, "critics", ())}
    return {(name, kind) for name, kind in found if kind in VALUE_KINDS}


def require_trained(networks: Mapping[str, Any], stages: Sequence[Stage]) -> None:
    """Refuses an agent that would rely on values which nothing teaches."""
    taught = {id(networks[name]) for stage in stages if stage.sources for name in stage.moved}
    for term in (term for stage in stages for term in stage.terms):
        if term.objective.needs in (*VALUE_KINDS, None) and not term.objective.is_regularizer:
            taught |= {
                id(networks[n]) for n in (term.subject, *getattr(term.objective, "also", ()))
            }
    for name, _ in sorted(readers(stages)):
        require(
            id(networks[name]) in taught or not networks[name].trainable_variables,
            f"Nothing trains the values of '{name}': give baseline_objective=StateValue() or "
            "ActionValue(), or add a stage for it.",
        )
    require(
        any(networks["policy"] is networks[name] for stage in stages for name in stage.moved),
        "No stage moves the network 'policy', so the agent cannot learn: add one.",
    )


def _own_stage(
    objective: Objective, estimator: Estimator, baseline_objective: Objective | None, optimizer: Any
) -> Stage:
    optimizer = as_optimizer(optimizer)
    sources = ["policy"] if "sources" in optimizer.needs else []
    if "loss" not in optimizer.needs:
        return Stage(optimizer, baseline_objective, None, ["baseline"], sources, 1, None)
    # Entropy and KL regularise the policy alone.
    borrowed = [
        t for t in objective.terms() if not (t.objective.is_regularizer and t.objective.needs)
    ]
    terms = baseline_objective.terms() if baseline_objective else borrowed
    return Stage(optimizer, _on_returns(terms), estimator, ["baseline"], sources, 1, None)


def _has_l2(objective: Objective) -> bool:
    return any(isinstance(term.objective, L2) for term in objective.terms())


def _on_returns(terms: list[Term]) -> Objective:
    """A baseline's target is the return, even for an objective that reads advantages."""

    def retarget(outputs: Outputs, estimates: Estimates) -> Estimates:
        return estimates._replace(advantages=outputs.utility(estimates.returns))

    return _Terms(terms, lambda objective: not isinstance(objective, Regression), retarget)


def _on_live_advantage(objective: Objective, estimator: Estimator) -> Objective:
    """Fits the policy's values to G - b(s) with b differentiable, which is all that trains b."""
    require(
        estimator.advantage and any(isinstance(t.objective, Regression) for t in objective.terms()),
        "Nothing trains `baseline`: give baseline_objective=StateValue(). Without one, a joint "
        "baseline needs a value objective and Estimator(advantage=True).",
    )

    def retarget(outputs: Outputs, estimates: Estimates) -> Estimates:
        assert estimator.bootstrap
        return estimates._replace(returns=estimates.returns - estimator.bootstrap.baseline(outputs))

    return _Terms(objective.terms(), lambda o: isinstance(o, Regression), retarget, ["baseline"])


class _Terms(Objective):
    """Gives `retarget(outputs, estimates)` to each term that `is_chosen` selects.

    `also` names other networks that those terms then train.
    """

    def __init__(
        self, terms: list[Term], is_chosen: Callable, retarget: Callable, also: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self._objectives = [
            _Retargeted(t.objective, retarget, also)
            if t.objective.needs_returns and is_chosen(t.objective)
            else t.objective
            for t in terms
        ]
        self._factors, self._subjects = [t.factors for t in terms], [t.subject for t in terms]

    def terms(self) -> list[Term]:
        return [Term(*parts) for parts in zip(self._objectives, self._factors, self._subjects)]


class _Retargeted(Objective):
    def __init__(self, inner: Objective, retarget: Callable, also: Sequence[str]) -> None:
        super().__init__()
        self._inner, self._retarget, self.also = inner, retarget, also
        self.needs, self.is_regularizer = inner.needs, inner.is_regularizer
        self.needs_sequences = inner.needs_sequences
        self.needs_final_observations = inner.needs_final_observations
        self.is_relative_to_collector = inner.is_relative_to_collector
        self.keeps_to_logs = inner.keeps_to_logs

    @property
    def is_shipped(self) -> bool:
        return self._inner.is_shipped

    @property
    def label(self) -> str:
        return self._inner.label

    def named_parts(self) -> dict[str, Any]:
        return {"": self._inner}

    def check(self, networks: Mapping[str, Any], subject: str) -> None:
        self._inner.check(networks, subject)

    def reference(self, outputs: Outputs) -> Nest:
        return self._inner.reference(outputs)

    def loss(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> tf.Tensor:
        return self._inner.loss(outputs, self._retarget(outputs, estimates), reference)

    def errors(self, outputs: Outputs, estimates: Estimates) -> tf.Tensor | None:
        return self._inner.errors(outputs, self._retarget(outputs, estimates))

    def metrics(self, outputs: Outputs, estimates: Estimates, reference: Nest) -> dict[str, Any]:
        return self._inner.metrics(outputs, self._retarget(outputs, estimates), reference)
