"""What an agent's stages need of experience, which its policies, memory and trainer must supply."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfa_ext._core.errors import require
from tfa_ext._core.transitions import Bootstrapping
from tfa_ext.agents.stage import Stage
from tfa_ext.estimators import Estimator


class Needs(NamedTuple):
    """A stage that has its own `data` has no say in them."""

    lead: Estimator  # It says which steps of a window are trained on.
    early: Estimator | None  # It bootstraps as experience enters the memory.
    state_owners: dict[str, str]  # For each recurrent network, whose recorded state it reads.
    accepts_stale_data: bool
    reads_log_probability: (
        bool  # Whether the collect policy records the probability of each action.
    )
    bootstrapping: Bootstrapping
    history: int  # How many leading rows of a window only supply earlier frames.

    @classmethod
    def of(cls, networks: Mapping[str, Any], stages: Sequence[Stage], history: int) -> "Needs":
        sharing = [stage for stage in stages if stage.data is None]
        estimators = distinct_estimators(sharing)
        require(
            len({(e.window, e.burn_in, e.window and e.horizon) for e in estimators}) <= 1,
            "Stages share one batch, so their estimators need the same window and burn_in.",
        )
        early = [estimator for estimator in distinct_estimators(stages) if estimator.early]
        require(len(early) <= 1, "Only one estimator can be early: let the stages share it.")
        require(not (early and history), "An early bootstrap sees single rows, and so no frames.")
        require(
            len(estimators) == 1 or not any(e.stored for e in distinct_estimators(stages)),
            "Stored estimates serve all stages: let the stages share that one estimator.",
        )
        accepts_stale_data = any(each.accepts_stale_data for each in estimators)
        has_ratio = any(t.objective.is_relative_to_collector for s in sharing for t in s.terms)
        reads_ends = any(t.objective.needs_final_observations for s in sharing for t in s.terms)
        return cls(
            estimators[0] if estimators else Estimator(0.0),
            early[0] if early else None,
            _state_owners(networks, stages),
            accepts_stale_data,
            accepts_stale_data or has_ratio,
            Bootstrapping(
                reads_ends or any(each.bootstrap for each in estimators),
                reads_ends or any(each.bootstrap_at_end for each in estimators),
            ),
            history,
        )

    @property
    def window(self) -> int | None:
        """The number of rows that every window must have, or None."""
        return self.lead.window and self.lead.window + self.history

    @property
    def reads_single_steps(self) -> bool:
        """Whether a step is trained on with nothing from any other row, as a bandit's is."""
        return self.window == 2 and not (any(self.bootstrapping) or self.state_owners)

    @property
    def burn_in(self) -> int:
        """How many leading rows are not trained on."""
        return self.lead.burn_in + self.history


def distinct_estimators(stages: Sequence[Stage]) -> list[Estimator]:
    return list(
        {id(stage.estimator): stage.estimator for stage in stages if stage.estimator}.values()
    )


def _state_owners(networks: Mapping[str, Any], stages: Sequence[Stage]) -> dict[str, str]:
    """A second name for a network, and a target copy of one, read that network's state."""
    first_names = {id(network): name for name, network in reversed(list(networks.items()))}
    sources = {a: b for stage in stages for a, b in zip(stage.moved, stage.sources)}
    return {
        name: first_names[id(networks[sources.get(name, name)])]
        for name, network in networks.items()
        if getattr(network, "state_spec", ()) and network.records_state
    }
