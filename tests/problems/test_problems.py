"""The decision problems, played through Gymnasium, against their dynamic programs."""

import gymnasium
import numpy as np
import pytest

from tests.helpers import slow
from tfa_ext.problems.limited import LimitedProblem
from tfa_ext.problems.solving import LimitedSolution, Solution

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


def test_the_linear_program_mixes_two_policies_to_meet_a_limit():
    class Ovens(LimitedProblem):
        """Running n ovens costs n^2, so 1.5 on average cost (1 + 4) / 2, at a margin of 3."""

        sizes, start, horizon, action_space = (1,), (0,), 10, gymnasium.spaces.Discrete(4)
        objectives, at_least = ("cost", "loaves"), {"loaves": 15.0}

        def probabilities(self, state, action):
            return np.ones(1)

        def advance(self, state, action, event):
            return state, {"cost": action**2, "loaves": action}

    solution = LimitedSolution(Ovens())
    assert (solution.best, *solution.prices) == pytest.approx((25, 3))


def test_the_program_finds_more_than_constant_actions_do_and_no_policy_at_its_prices_beats_it():
    solution = LimitedSolution(gymnasium.make("tfa_ext.problems:Servers-v0").unwrapped)
    assert solution.best < 0.95 * solution.constant
    for slope in (0.3, 0.5, 1.0):
        cost, waiting = solution.returns_of(lambda x, k=slope: (3 + k * x[:, 0]).clip(0, 15))
        assert cost + solution.prices[0] * (waiting - 300) > solution.best
