"""The decision problems, played through Gymnasium, against their dynamic programs."""

import gymnasium
import numpy as np
import pytest

from tests.helpers import slow
from tfa_ext.problems.solving import Solution

NAMES = [
    "Queue",
    "Machine",
    "Fishery",
    "Seats",
    *map(slow, ("Spares", "Stock", "Battery", "Heating")),
]


@pytest.mark.parametrize("name", NAMES)
def test_the_best_policy_earns_what_was_computed(name):
    environment = gymnasium.make(f"tfa_ext.problems:{name}-v0")
    problem, returns = environment.unwrapped, np.zeros(150)
    solution = Solution(problem)
    states = np.indices(problem.sizes).reshape(len(problem.sizes), -1)
    table = dict(zip(map(bytes, problem.observations(states).copy()), solution.actions))
    for episode in range(len(returns)):
        (seen, _), is_over = environment.reset(seed=episode), False
        while not is_over:
            seen, reward, *ends, _ = environment.step(table[bytes(seen)])
            returns[episode], is_over = returns[episode] + reward, any(ends)
    assert abs(returns.mean() - solution.best) < 3.5 * returns.std() / len(returns) ** 0.5
    assert solution.best > solution.constant


def test_the_best_queue_policy_is_a_threshold_that_rises_with_the_pay():
    solution = Solution(gymnasium.make("tfa_ext.problems:Queue-v0").unwrapped)
    takes = solution.actions.reshape(21, 4)[:20]
    assert (np.diff(takes, axis=0) <= 0).all() and (np.diff(takes.sum(0)) >= 0).all()
    assert takes[:, 0].sum() < takes[:, 2].sum() < takes[:, 3].sum()
    assert solution.score(solution.return_of(lambda seen: np.zeros(len(seen)))) == 0
