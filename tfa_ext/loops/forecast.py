"""Looks ahead, before the first step: how much will a run learn, and will it learn at all?"""

import logging

import numpy as np

from tfa_ext.agents import ModularAgent
from tfa_ext.loops.schedule import LONGEST_CHUNK, UpdateSchedule
from tfa_ext.optimizers import Gradient
from tfa_ext.schedules import Schedule

_log = logging.getLogger("tfa_ext")
_SAMPLES, _MOST_IDLE_SHARE = 21, 0.1


def updates_and_rows(schedule: UpdateSchedule, steps: int, width: int) -> tuple[float, int]:
    """About how many updates `steps` bring, and the rows of each. It is infinite if unknown."""
    if schedule.unit == "episodes" or schedule.has_schedules:
        return np.inf, 1
    per_unit = width if schedule.unit == "rows" else 1
    calls = max(steps / per_unit - schedule.start, 0) / schedule.frequency
    rows = schedule.batch_size * per_unit * max((schedule.agent.needs.window or 0) - 1, 1)
    return calls * schedule.repeats, rows


def warn_if_no_update(schedule: UpdateSchedule, steps: int, width: int) -> bool:
    """Returns whether it warned. `width` is the number of environments."""
    if schedule.clock.counts["updates"] or schedule.frequency == np.inf:
        return False
    needs = {"batch_size": schedule.batch_size} if schedule.memory.is_on_policy else {}
    is_default = schedule.frequency == schedule.batch_size
    needs["batch_size" if is_default else "frequency"] = schedule.frequency
    name, count = max({**needs, "start": schedule.start}.items(), key=lambda pair: pair[1])
    # A rollout is played to its end, but a long one is collected in chunks.
    is_rows = schedule.unit == "rows"
    if ((count - 1) // LONGEST_CHUNK * LONGEST_CHUNK * width if is_rows else count - 1) < steps:
        return False
    unit = f"rows of {width} steps" if is_rows else schedule.unit
    _log.warning(
        "UpdateSchedule.%s is %d %s, but the run ends after %d steps: it will learn nothing.",
        *(name, count, unit, steps),
    )
    return True


def warn_if_none_was_made(schedule: UpdateSchedule) -> None:
    """For the end of a run, since it is not known beforehand how long episodes take."""
    counts = schedule.clock.counts
    if not (counts["updates"] or schedule.frequency == np.inf):
        _log.warning(
            "The run ended at %d steps, before a batch of %d %s was ready to learn from.",
            *(counts["timesteps"], schedule.batch_size, schedule.unit),
        )


def warn_of_spent_rates(agent: ModularAgent, remaining_steps: int) -> None:
    for stage in agent.update.stages:
        for part in (part for part in stage.submodules if isinstance(part, Gradient)):
            schedule = part.rate_schedule()
            spent_at = schedule and _spent_at(schedule, remaining_steps)
            if schedule and spent_at is not None:
                _log.warning(
                    "The learning rate of the stage '%s', the schedule %s, is 0 from %d %s on, and "
                    "%d have passed. Updates then change no weight: give it more steps.",
                    *(stage.label, schedule.label, spent_at, schedule.unit, int(schedule.counter)),
                )


def _spent_at(schedule: Schedule, remaining_steps: int) -> int | None:
    """A count from which the schedule stays at 0, unless that is near the run's end."""
    counts = int(schedule.counter) + np.linspace(0, remaining_steps, _SAMPLES)
    if float(schedule.at(counts[-1])) > 0:
        return None
    # How far the other counters will get is not known, so only their present value is judged.
    is_known = schedule.unit == "timesteps"
    latest = int((1 - _MOST_IDLE_SHARE) * (_SAMPLES - 1)) if is_known else 0
    idle = _SAMPLES - 1
    while idle and float(schedule.at(counts[idle - 1])) <= 0:
        idle -= 1
    return int(counts[idle]) if idle <= latest else None
