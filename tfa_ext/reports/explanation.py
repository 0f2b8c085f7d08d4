"""The page that `tfa-ext explain` writes."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfa_ext._core import constraints
from tfa_ext._core.errors import require
from tfa_ext._core.intervals import half_interval
from tfa_ext._core.numbers import shown
from tfa_ext._files import filesystem
from tfa_ext.agents import ModularAgent
from tfa_ext.evaluation import players
from tfa_ext.evaluation.comparison import Comparison
from tfa_ext.evaluation.inputs import MOST_INPUTS, Inputs
from tfa_ext.evaluation.scoring import Scoring
from tfa_ext.networks.sets import Sets
from tfa_ext.reports import figures, page
from tfa_ext.reports.decisions import Component, Decisions
from tfa_ext.reports.page import Section, Table
from tfa_ext.reports.trees import Tree
from tfa_ext.runs import results
from tfa_ext.runs.rivals import Rival

_SITUATIONS, _FOR_A_CURVE, _MOST_CURVES, _MOST_COMPONENTS = 10_000, 300, 12, 12
_LEAVES, _LEAVES_OF_DISAGREEMENT = 10, 5


class Source(NamedTuple):
    """`logged` gives so many observations from the logs, for a run without an environment."""

    folder: Path
    agent: ModularAgent
    scoring: Scoring
    logged: Callable[[int], Any]
    weights: str  # A sentence on which of the run's these are.


def write(
    path: Path, source: Source, rival: Rival | None, names: Sequence[str], episodes: int
) -> None:
    """`names` replace those of the inputs."""
    _check(source, names, episodes)
    about = _Explanation(source, rival, names, episodes)
    sections = {
        "How well it does": about.results(),
        "Which inputs matter": about.importances(),
        "What it does as each input varies": about.dependence(),
        "A small decision tree in its place": about.tree(),
        f"Where it disagrees with {rival.name if rival else ''}": about.disagreement(),
        "What training saw": about.ranges(),
    }
    filled = [Section(title, list(blocks)) for title, blocks in sections.items()]
    title = f"What the policy does: {filesystem.printable(Path(source.folder.resolve().name))}"
    page.write(path, title, [section for section in filled if section.blocks])


def _check(source: Source, names: Sequence[str], episodes: int) -> None:
    agent, scoring = source.agent, source.scoring
    count, components = (
        Inputs(agent.time_step_spec.observation).count,
        Inputs(agent.action_spec).count,
    )
    require(episodes >= 2, "An explanation needs at least 2 episodes.")
    require(
        count <= MOST_INPUTS and components <= _MOST_COMPONENTS,
        f"A page explains up to {MOST_INPUTS} inputs and {_MOST_COMPONENTS} entries of an action, "
        f"and this run has {count:,} and {components:,}.",
    )
    require(
        not agent.greedy_policy.policy_state_spec,
        "This policy has a state, so one observation does not explain its action.",
    )
    require(not Sets(agent.preprocessing.output_spec), "A policy over sets cannot be explained.")
    require(scoring.evaluator.plays_alone, "A game's policy cannot be explained.")
    require(len(names) in (0, count), f"There are {count} inputs, but {len(names)} names.")


class _Explanation:
    """Each public method yields the blocks of a section."""

    def __init__(
        self, source: Source, rival: Rival | None, names: Sequence[str], episodes: int
    ) -> None:
        self._source, self._rival, agent = source, rival, source.agent
        self._play = functools.partial(players.play, agent, source.scoring, episodes=episodes)
        self._returns: Any = None
        if source.scoring.has_environment:
            policy = players.PolicyPlayer(agent.policy)
            self._returns = self._play(policy, "comparison 0").returns
            steps = self._play(policy, "situations").steps
            rows = np.random.default_rng(0).permutation(len(steps.step_type))[:_SITUATIONS]
            seen = tf.nest.map_structure(lambda x: x[rows], steps.observation)
        else:
            seen = source.logged(_SITUATIONS)
        self._decisions = decisions = Decisions(agent, seen)
        self._names, self._actions = (
            list(names or decisions.inputs.names),
            decisions.of(decisions.policy),
        )
        self._changes = decisions.importances()
        shares = self._changes / np.maximum(self._changes.max(0), 1e-30)
        self._order = np.argsort(-shares.max(1), kind="stable")

    def results(self) -> Iterator[Any]:
        yield self._source.weights
        if self._returns is None:
            yield "This run learned from logs alone, so the situations below are logged ones."
            result = results.read_result(self._source.folder) or {}
            limits = result.get("limits", ())
            yield from (
                f"At the end of training, by fitted Q evaluation: {constraints.sentence(x)}"
                for x in limits
            )
            return
        utility: Any = self._source.agent.scalarizer
        yield f"Means over {len(self._returns):,} fresh episodes, with 95% intervals."
        if self._rival:
            comparison = self._beside(self._rival.player, self._rival.name)
            yield from (Table(comparison.rows()), comparison.verdict())
        else:
            columns = map(np.ravel, (self._returns.mean(0), half_interval(self._returns)))
            each = zip(utility.names if utility else ["return"], *columns)
            yield Table(
                [["", "the policy"], *([x, f"{shown(y)} ± {shown(z)}"] for x, y, z in each)]
            )
        for entry in self._source.scoring.limits(self._returns):
            yield constraints.sentence(entry)

    def importances(self) -> Iterator[Any]:
        yield "Each input in turn was shuffled among the situations, while the others stayed."
        components = self._decisions.components
        header = [
            f"mean change in {x.name}" if x.is_quantity else f"how often {x.name} changes"
            for x in components
        ]
        rows = [
            [
                self._names[i],
                *(
                    shown(x) if y.is_quantity else f"{x:.1%}"
                    for x, y in zip(self._changes[i], components)
                ),
            ]
            for i in self._order
        ]
        yield Table([["input", *header], *rows])

    def dependence(self) -> Iterator[Any]:
        varying = [i for i in self._order if np.ptp(self._decisions.table[:, i])][:_MOST_CURVES]
        curves = [(self._names[i], *self._decisions.along(i, _FOR_A_CURVE)) for i in varying]
        if not curves:
            return
        yield (
            "One input is set to each level, while the others are as in real situations. Where "
            "inputs move together, some of these combinations never occur."
            + " A line is the mean decision, and its band holds the middle 80%."
            * any(x.is_quantity for x in self._decisions.components)
        )
        for j, component in enumerate(self._decisions.components):
            yield figures.dependence(component, [(x, y, z[..., j]) for x, y, z in curves])

    def tree(self) -> Iterator[Any]:
        decisions, agent = self._decisions, self._source.agent
        pairs = list(zip(decisions.components, self._actions.T))
        trees = [Tree(decisions.table, column, x.is_quantity, _LEAVES) for x, column in pairs]

        def guesses(table: np.ndarray) -> np.ndarray:
            each = zip(decisions.components, (tree(table) for tree in trees))
            return np.stack([x.round() if y.is_whole else x for y, x in each], 1)

        for (component, column), tree, guess in zip(pairs, trees, guesses(decisions.table).T):
            yield self._outline(tree, functools.partial(_decision, component))
            yield f"It takes the policy's {component.name} {_agreement(component, column, guess)}."
        if self._returns is not None:

            def by_tree(now: Any) -> list[np.ndarray]:
                return decisions.as_leaves(guesses(decisions.inputs.table(now.observation)))

            comparison = self._beside(
                players.where_allowed(agent, by_tree, decisions.policy), "this tree"
            )
            yield (
                "The tree then played the same episodes as the policy."
                + " Where a mask forbade its action, the policy acted."
                * bool(agent.preprocessing.splitter)
            )
            yield from (Table(comparison.rows()), comparison.verdict())

    def disagreement(self) -> Iterator[Any]:
        if not self._rival:
            return
        if getattr(self._rival.player, "has_state", False):
            yield "That policy has a state, so it cannot be asked about single situations."
            return
        decisions, name = self._decisions, self._rival.name
        for component, ours, theirs in zip(
            decisions.components, self._actions.T, decisions.of(self._rival.player).T
        ):
            yield (
                f"In the situations that the policy meets, {name} takes the same {component.name} "
                f"{_agreement(component, ours, theirs)}."
            )
            if not (differs := component.differs(ours, theirs)).any():
                continue
            if component.is_quantity:
                tree = Tree(decisions.table, ours - theirs, True, _LEAVES_OF_DISAGREEMENT)
                yield self._outline(tree, _difference)
            else:
                tree = Tree(decisions.table, differs * 1.0, True, _LEAVES_OF_DISAGREEMENT)
                yield self._outline(tree, lambda share: f"they differ {share:.0%} of the time")
                pairs, counts = np.unique(np.c_[ours, theirs][differs], axis=0, return_counts=True)
                rows = [
                    [*(f"{x:g}" for x in pairs[i]), f"{counts[i] / len(ours):.1%}"]
                    for i in np.argsort(-counts)[:5]
                ]
                yield Table([["the policy takes", f"{name} takes", "share of steps"], *rows])

    def ranges(self) -> Iterator[Any]:
        trained = (results.read_result(self._source.folder) or {}).get("input_ranges")
        yield (
            "Outside the range that training saw, the policy is guessing."
            if trained
            else "This run has no record of the range that training saw."
        )
        columns = {
            "in the situations above": np.c_[
                self._decisions.table.min(0), self._decisions.table.max(0)
            ]
        }
        columns = {"in training": list(trained.values()), **columns} if trained else columns
        rows = [
            [name, *(f"{low:.6g} to {high:.6g}" for low, high in ends)]
            for name, *ends in zip(self._names, *columns.values())
        ]
        yield Table([["input", *columns], *rows])

    def _beside(self, player: players.Player, name: str) -> Comparison:
        theirs = self._play(player, "comparison 0").returns
        return Comparison(self._returns, theirs, self._source.agent, name)

    def _outline(self, tree: Tree, say: Callable[[float], str]) -> page.Outline:
        return tree.outline(self._names, self._decisions.inputs.is_whole, say)


def _decision(component: Component, value: float) -> str:
    return f"{component.name} = {round(value) if component.is_whole else shown(value)}"


def _difference(lead: float) -> str:
    if not lead:
        return "they agree"
    size = shown(float(f"{abs(lead):.2g}"))
    return f"the policy takes {size} {'more' if lead > 0 else 'less'} on average"


def _agreement(component: Component, ours: np.ndarray, theirs: np.ndarray) -> str:
    share = f"in {1 - component.differs(ours, theirs).mean():.0%} of steps"
    off = f", and is off by {np.abs(ours - theirs).mean():.2g} on average"
    return share + off * component.is_quantity
