import csv
import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose
from tf_agents.bandits.multi_objective import multi_objective_scalarizer as bandits
from tf_agents.trajectories import time_step as ts

from examples import constrained
from tests.helpers import SCALAR, choices, column, experience, floats, linear, sgd, slow, weights_of
from tests.toys import Toy
from tfa_ext import InputError, presets, schedules
from tfa_ext import scalarizers as u
from tfa_ext.agents import ModularAgent, rewards
from tfa_ext.environments import load
from tfa_ext.estimators import Estimator
from tfa_ext.networks import Trunk
from tfa_ext.objectives import PolicyGradient
from tfa_ext.train import Front, Trainer, UpdateSchedule

PAIR = ts.time_step_spec(SCALAR, tf.TensorSpec([2]))


@pytest.mark.parametrize(("discount", "expected"), [(0.5, [1, 1]), ({"1": 1.0, "0": 0.5}, [1, 2])])
def test_each_objective_has_its_own_return(discount, expected):
    options = {
        "objective": PolicyGradient(),
        "estimator": Estimator(discount),
        "jit_compile": False,
    }
    agent = ModularAgent(PAIR, choices(1), scalarizer=u.LinearUtility([1, 10]), **options)
    metrics = agent.train(experience([[1, 0], [0, 2]], ends={1: 0})).extra.metrics
    means = (np.array(expected) + [0, 2]) / 2  # The second step's return is [0, 2].
    assert_allclose([metrics["policy/return/0"], metrics["policy/return/1"]], means)
    assert_allclose(metrics["policy/advantage"], means @ [1, 10], 1e-6)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: u.LinearUtility({"b": 2, "a": -1}), 5),
        (lambda: u.ChebyshevUtility([5, 5], [1, 3]), -3 - 0.05),
        (lambda: u.ThresholdUtility([2]), 4),
        (lambda: u.ThresholdUtility([3.5]), 4 - 500),
        (lambda: lambda returns: returns[:, 0] * returns[:, 1], 12),
        (lambda: bandits.ChebyshevScalarizer([1, 3], [5, 5]), -3),
    ],
)
def test_utilities_see_what_is_accrued_plus_what_is_to_come(make, expected):
    scalarizer = rewards.fitted(make(), ["a", "b"])
    accrued = tf.constant([[1.0, 1.0]])
    values, trade_off = tf.constant([[[2.0, 3.0]]]), u.TradeOff(accrued=accrued)
    if scalarizer.is_linear:
        values, trade_off = values + accrued, u.TradeOff()
    assert_allclose(scalarizer(values, trade_off), [[expected]], 1e-6)


@pytest.mark.parametrize("name", ["ppo", slow("a2c"), "dqn", slow("sac")])
def test_one_hot_weights_give_the_scalar_agents_update(name):
    random, is_real = np.random.default_rng(0), name == "sac"
    steps = 8 if name in ("ppo", "a2c") else 1
    seen, paid = column(*random.normal(size=steps + 1)), random.normal(size=(steps, 2)) * [50, 1]
    taken = column(0.3, -0.5) if is_real else random.integers(2, size=steps + 1, dtype=np.int32)
    results = []
    for spec, reward, scalarizer in (
        (ts.time_step_spec(SCALAR), paid[:, 1], None),
        (PAIR, paid, u.LinearUtility([0, 1])),
    ):
        options = {"network": Trunk((8,)), "seed": 0, "scalarizer": scalarizer}
        options |= {"critic": Trunk((8,))} if is_real else {}
        agent = getattr(presets, name)(spec, floats() if is_real else choices(1), **options)
        trunks = [network.trunk for network in agent.networks.values() if hasattr(network, "trunk")]
        before = np.concatenate(list(map(weights_of, trunks)))
        for _ in range(3):
            agent.train(experience(reward, seen, taken, copies=4))
        results.append(np.concatenate(list(map(weights_of, trunks))) - before)
    assert np.abs(results[0]).max() > 1e-3
    assert_allclose(*results, atol=2e-5)


@pytest.mark.parametrize(
    ("scalarizer", "message"),
    [
        (lambda: None, r"\['energy', 'speed'\].*ModularAgent.scalarizer = @LinearUtility"),
        (lambda: u.LinearUtility([1, 2, 3]), r"\['energy', 'speed'\].*LinearUtility.weights = "),
        (lambda: u.ConstrainedUtility("speed", {"cost": 1}), "'cost'.*'energy'"),
    ],
)
def test_refusals_name_the_objectives_and_the_binding(scalarizer, message):
    spec = ts.time_step_spec(SCALAR, dict.fromkeys(("speed", "energy"), tf.TensorSpec([])))
    with pytest.raises(InputError, match=message):
        presets.ppo(spec, choices(1), scalarizer=scalarizer())


class Choose(Toy):
    """Shows once which of actions 0 and 1 pays "=a"; the other pays "b". Action 2 is forbidden."""

    action_space = spaces.Discrete(3)
    reward_space = spaces.Dict({"=a": spaces.Box(0, 1, ()), "b": spaces.Box(0, 1, ())})

    def draw(self):
        self.cue = self.np_random.integers(2)

    def see(self):
        return np.float32([(2 * self.cue - 1) * (self.age == 0)]), {
            "action_mask": np.int8([1, 1, 0])
        }

    def pay(self, action):
        assert action != 2
        return {
            "=a": self.age * (action == self.cue),
            "b": self.age * (action != self.cue),
        }, self.age


@pytest.mark.slow
def test_preferences_masks_and_recurrence_learn_together_and_reach_the_export(tmp_path):
    networks = {"network": Trunk((16,), cell="gru", cell_size=8), "baseline": Trunk((16,))}
    result = Trainer(
        tmp_path,
        functools.partial(load, Choose, batch_size=16),
        functools.partial(
            presets.ppo, scalarizer=u.LinearUtility(), learning_rate=5e-3, minibatches=1, **networks
        ),
        functools.partial(UpdateSchedule, batch_size=12),
        steps=10_000,
        front=Front(6, reference_point=[-1, -1]),
        progress=False,
    ).run()
    front = np.loadtxt(tmp_path / "front.csv", delimiter=",", skiprows=1)
    assert_allclose(front[:, 2:], front[:, :2].round())
    assert (result["objectives"], result["hypervolume"]) == (["=a", "b"], 3)
    assert result["expected_utility"] == pytest.approx(0.8)
    header = next(csv.reader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert "episode_return/=a" in header and not any(name.startswith("=") for name in header)
    policy = tf.saved_model.load(str(tmp_path / "policy"))
    state, same = (
        policy.initial_state(2),
        {"mask": np.array([[1, 1, 0]] * 2, bool), "reward": tf.zeros([2, 2])},
    )
    for seen in (column(1, 1), column(0, 0)):
        action, state = policy.act(observation=seen, state=state, preference=tf.eye(2), **same)
    assert action.numpy().tolist() == [1, 0]


class Balance(Toy):
    """Chance pays one objective at the first step, and the agent picks one at the second."""

    reward_space = spaces.Box(0, 1, (2,))

    def see(self):
        return np.float32([self.age / 2]), {}

    def pay(self, action):
        return np.eye(2)[action if self.age else self.np_random.integers(2)], self.age


@pytest.mark.parametrize("name", ["ppo", slow("thompson_dqn")])
def test_a_non_linear_utility_applies_to_the_whole_return(name, tmp_path):
    """min(a, b) is 0 for every single reward, and 1 only if the agent evens out what it has."""
    smaller = functools.partial(tf.reduce_min, axis=1)
    options = {"horizon": 1} if "dqn" in name else {"epochs": 2}
    agent = functools.partial(
        getattr(presets, name), scalarizer=smaller, learning_rate=5e-3, **options
    )
    schedule = functools.partial(UpdateSchedule, batch_size=16, start=200 * ("dqn" in name))
    balances = functools.partial(load, Balance, batch_size=8)
    result = Trainer(
        tmp_path, balances, agent, schedule, steps=4000, eval_episodes=40, progress=False
    ).run()
    assert result["eval_return_std"] == [0, 0] and result["eval_return_mean"] == [1, 1]


class Aim(Toy):
    """For weights w, the best action is w_0 - w_1."""

    action_space, reward_space = spaces.Box(-1, 1, (1,)), spaces.Box(-4, 0, (2,))

    def pay(self, action):
        return -((action - [1, -1]) ** 2), True


@pytest.mark.slow
def test_relabelling_teaches_sac_every_preference(tmp_path):
    networks = {"network": linear(), "critic": Trunk((32, 32), "relu")}
    rate = schedules.Linear(0.01, 0, 2000)
    Trainer(
        tmp_path,
        functools.partial(load, Aim, batch_size=8),
        functools.partial(
            presets.sac, scalarizer=u.LinearUtility(), learning_rate=rate, **networks
        ),
        functools.partial(UpdateSchedule, batch_size=64, frequency=8, repeats=8, start=200),
        steps=2000,
        front=Front(5),
        progress=False,
    ).run()
    front = np.loadtxt(tmp_path / "front.csv", delimiter=",", skiprows=1)
    assert_allclose(1 - np.sqrt(-front[:, 2]), front[:, 0] - front[:, 1], atol=0.2)


def test_replayed_preferences_are_relabelled_on_request():
    def losses(relabel):
        scalarizer = u.LinearUtility(relabel=relabel)
        agent = presets.dqn(
            PAIR, choices(1), network=linear(), optimizer=sgd(0.0), scalarizer=scalarizer, seed=0
        )
        window = experience([[1, 0]])._replace(
            policy_info={"preference": np.full((1, 2, 2), 0.5, np.float32)}
        )
        return {float(agent.train(window).loss) for _ in range(3)}

    assert (len(losses(0.0)), len(losses(1.0))) == (1, 3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_constraint_ends_at_its_known_optimum(seed, tmp_path):
    assert_allclose(constrained.run(tmp_path, constrained.budget(), seed), [7, 4.9], 0.05)


def test_without_the_constraint_the_limit_is_broken(tmp_path):
    assert constrained.run(tmp_path, u.LinearUtility([1, 0]), steps=10_000)[1] > 20
