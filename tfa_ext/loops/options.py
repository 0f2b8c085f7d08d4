"""Checks the options of an `UpdateSchedule` that may take several forms."""

import numbers
from typing import Any

from tf_agents.policies.py_policy import PyPolicy
from tf_agents.policies.tf_policy import TFPolicy

from tfa_ext._core.errors import require
from tfa_ext.agents import ModularAgent
from tfa_ext.replay import Memory


def warmup_of(given: Any, agent: ModularAgent, memory: Memory) -> Any:
    require(given is None or not memory.is_on_policy, "An on-policy agent has no warm-up.")
    if getattr(agent.collect_policy, "records_probabilities", False) and not memory.is_on_policy:
        require(
            given in (None, "collect"),
            "Recorded probabilities need UpdateSchedule.warmup='collect'.",
        )
        return "collect"
    given = given(agent.time_step_spec, agent.action_spec) if callable(given) else given
    require(
        isinstance(given, TFPolicy | PyPolicy) or given in (None, "random", "collect"),
        f"UpdateSchedule.warmup must be 'random', 'collect' or a policy, not {given!r}.",
    )
    return given


def check_frequency(frequency: Any) -> None:
    is_number = isinstance(frequency, numbers.Real) and float(frequency) > 0
    require(
        frequency in (None, "never")
        or callable(frequency)
        or (is_number and (frequency <= 1 or float(frequency).is_integer())),
        f"UpdateSchedule.frequency must be a count, a share in (0, 1] or 'never': {frequency!r}.",
    )
