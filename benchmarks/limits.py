"""Limits under the general files, untuned: `python -m benchmarks.limits [STUDY ...]`.

Each run is kept in the folder as it ends, so a stopped study resumes.
"""

import functools
import statistics

import gymnasium
import numpy as np

from benchmarks.untuned import STEPS, main, train
from examples import call_centre
from tfa_ext.problems.solving import LimitedSolution

OFF_POLICY = {"Pharmacy": "dqn", "Servers": "dqn", "Microgrid": "sac"}
DAYS = 3000


@functools.cache
def solution_of(problem):
    return LimitedSolution(make(problem).unwrapped)


def make(problem, cost_unit=1, other_unit=1):
    def convert(reward):
        return {k: x * (cost_unit if k == "cost" else other_unit) for k, x in reward.items()}

    task = gymnasium.make(f"{problem}-v0", disable_env_checker=True)
    return gymnasium.wrappers.TransformReward(task, convert)


def goal(**limits):
    given = {"minimize": "cost", **limits}
    bindings = [f"ConstrainedUtility.{name} = {value!r}" for name, value in given.items()]
    return ["ModularAgent.scalarizer = @ConstrainedUtility()", *bindings]


def exported(run):
    import tensorflow as tf

    policy = tf.saved_model.load(str(run.folder / "policy"))
    return lambda seen: policy.act(observation=seen)


def problems(over_seeds, units=(1, 1)):
    def one(problem, preset, seed):
        def measure(run):
            solution = solution_of(problem)
            returns = solution.returns_of(exported(run))
            shares = [x.measure(returns[np.newaxis])["value"] / x.bound for x in solution.limits]
            excesses = [x.sign * (1 - share) for x, share in zip(solution.limits, shares)]
            return [returns[solution.cost] / solution.best - 1, max(excesses)]

        task = make(problem).unwrapped
        limits = goal(
            at_most={k: x * units[1] for k, x in task.at_most.items()}, at_least=task.at_least
        )
        return train(
            preset, functools.partial(make, problem, *units), STEPS[preset], seed, measure, limits
        )

    for problem, other in OFF_POLICY.items():
        for preset in ("ppo", other):
            costs, excesses = zip(*over_seeds(one, problem, preset))
            each = ", ".join(f"{x:+.1%}" for x in excesses)
            yield problem, f"`{preset}.gin`", f"{statistics.median(costs):+.1%}", each


def units(over_seeds):
    return problems(over_seeds, (1000, 0.001))


def ends(over_seeds):
    """Servers, where nobody can wait for only 0.001 hours, and nobody needs 10,000."""

    def one(preset, bound, seed):
        def measure(run):
            (limit,), solution = run.result["limits"], solution_of("Servers")
            is_impossible = limit["is_at_highest_price"] and not limit["holds"]
            return [is_impossible, limit["price"] == 0, solution.returns_of(exported(run))[0]]

        limits = goal(at_most={"waiting": bound})
        return train(preset, "Servers-v0", STEPS[preset], seed, measure, limits)

    for bound in (0.001, 10_000):
        impossible, free, costs = zip(*over_seeds(one, "ppo", bound))
        yield str(bound), f"{sum(impossible)} impossible", f"{sum(free)} free", f"{max(costs):.1f}"


def staffing(over_seeds):
    def days(rule):
        """The cost of a day, and the service."""
        task, totals = call_centre.CallCentre(), np.zeros(3)
        for day in range(DAYS):
            seen, is_over = task.reset(seed=day)[0], False
            while not is_over:
                seen, _, is_over, _, info = task.step(rule(seen))
                totals += info["cost"], info["answered"], info["calls"]
        return [totals[0] / DAYS, totals[1] / totals[2]]

    def one(start, seed):
        def measure(run):
            act = exported(run)
            return days(lambda seen: int(act({key: x[np.newaxis] for key, x in seen.items()})[0]))

        limits = goal(at_least={"answered / calls": 0.95})
        limits += ["load_environment.objectives = ['answered', 'calls', 'cost']"]
        limits += ["Trainer.imitate = 'examples.call_centre:erlang_c'"] * (start == "Erlang C")
        return train("ppo", "CallCentre-v0", STEPS["ppo"], seed, measure, limits)

    targets = np.arange(0.9, 0.97, 0.005)
    costs, services = np.transpose(
        [days(functools.partial(call_centre.erlang_c, service=x)) for x in targets]
    )
    for start in ("scratch", "Erlang C"):
        cost, service = np.transpose(over_seeds(one, start))
        assert services[0] < service.min() and service.max() < services[-1]
        leads = cost / np.interp(service, services, costs) - 1
        each = ", ".join(f"{x:+.1%} at {y:.1%}" for x, y in zip(leads, service))
        yield start, f"{np.median(leads):+.1%}", each


if __name__ == "__main__":
    main(__doc__, "runs/limits", [problems, units, ends, staffing])
