"""Which pairs of rows are a transition. Training, the memories and the observers all ask here.

A row is a transition unless it is a boundary row (LAST), or its episode was abandoned: it does not
end, and yet the following row is FIRST. An abandoned row serves as the final observation of an
episode that ends as if at a time limit.

An episode's last step need not have a boundary row after it. Then its final observation is unknown.
Everything here takes arrays or tensors.
"""

from typing import Any, NamedTuple

import numpy as np

from tfa_ext._core.constants import FIRST, LAST

NO_FINAL_OBSERVATION = (
    "An episode's last step has no LAST row after it, but its return bootstraps from that final "
    "observation: record the row, or give the step a discount of 0 if the episode truly ended."
)


def is_transition(step_type: Any, next_step_type: Any, following: Any) -> Any:
    """`following` is the `step_type` of the next row."""
    is_untyped = (step_type == FIRST) & (next_step_type == FIRST)  # Zeros, in rows made by hand.
    return (step_type != LAST) & ((next_step_type == LAST) | (following != FIRST) | is_untyped)


def lacks_final_observation(step_type: Any, next_step_type: Any, following: Any) -> Any:
    return (step_type != LAST) & (next_step_type == LAST) & (following != LAST)


def steps_and_episodes(step_type: Any, count: Any = None) -> tuple[Any, Any]:
    """How many of these rows are steps, and how many episodes' boundary rows are among them.

    For tensors, give TensorFlow's `count_nonzero`.
    """
    if count:
        return count(step_type != LAST), count(step_type == LAST)
    boundaries = int(np.count_nonzero(step_type == LAST))
    return step_type.size - boundaries, boundaries


class Bootstrapping(NamedTuple):
    """Where an agent reads an episode's final observation."""

    at_time_limits: bool = True
    at_true_ends: bool = False

    def applies(self, discount: Any) -> Any:
        return ((discount != 0) & self.at_time_limits) | ((discount == 0) & self.at_true_ends)
