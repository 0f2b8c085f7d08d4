"""Ratios, bootstraps and stages, against numbers worked out by hand."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from tf_agents.trajectories import time_step as ts

from tests.helpers import (
    choices,
    column,
    experience,
    first_steps,
    floats,
    linear,
    make_agent,
    masked,
    predict,
    set_weights,
    sgd,
    weights_of,
)
from tfa_ext import estimators as e
from tfa_ext import networks as n
from tfa_ext import objectives as o
from tfa_ext import presets, returns
from tfa_ext.agents import Stage
from tfa_ext.optimizers import Minibatches, MultiStep
from tfa_ext.train import UpdateSchedule


def clipping(optimizer):
    objective, estimator = o.PolicyGradient(clip=0.2), e.Estimator(0.0)
    agent = make_agent(
        network=linear(), objective=objective, estimator=estimator, optimizer=optimizer
    )
    set_weights(agent.networks["policy"], 0.0)
    return agent


def probability_of_the_first_action(agent):
    return tf.nn.softmax(predict(agent, "policy", column(1)).distribution.choices.logits)[0, 0, 0]


@pytest.mark.parametrize("way", ["repeats", "update", "train"])
def test_the_ratio_is_to_the_policy_that_collected(way):
    window, together, agent = (
        experience([1] * 4),
        clipping(MultiStep(sgd(0.5), 4)),
        clipping(sgd(0.5)),
    )
    together.train(window)
    if way == "repeats":
        schedule = UpdateSchedule(agent, batch_size=4, repeats=4)
        for t in range(5):
            schedule(tf.nest.map_structure(lambda x, t=t: x[:, t], window))
    elif way == "update":
        schedule = UpdateSchedule(agent, batch_size=4)
        schedule.experience(window)
        assert [schedule.update() for _ in range(4)][-1].updates == 4
    else:
        info = agent.collect_policy.action(first_steps(column(*[1] * 5))).info
        for _ in range(4):
            agent.train(window._replace(policy_info=tf.nest.map_structure(lambda x: x[None], info)))
    # One step takes the logits' gap to 1 and the ratio past 1.2, where the gradient ends.
    assert_allclose(
        [probability_of_the_first_action(x) for x in (agent, together)], 1 / (1 + np.e**-1), 1e-5
    )


@pytest.mark.parametrize("options", [{"double": False}, {}, {"retrace": 1.0, "horizon": 2}])
def test_a_final_mask_that_allows_nothing_counts_as_allowing_everything(options):
    network = n.QTableNetwork(linear())
    spec = ts.time_step_spec(masked([2]))
    agent = presets.dqn(spec, choices(1), network=network, discount=0.5, huber=None, **options)
    for name in ("policy", "baseline"):
        set_weights(agent.networks[name], 0.0, [2.0, 10.0])
    count = agent.train_sequence_length
    seen = {
        "observation": column(*[1] * count),
        "action_mask": np.arange(2 * count).reshape(-1, 2) != 3,
    }
    seen["action_mask"][1] = False
    window = experience([1, 0][: count - 1], seen, ends={0: 1})
    assert_allclose(agent.loss(window).extra.td_error, [1 + 0.5 * 10 - 2])


class Witness(o.Objective):
    """Notes the shapes it gets, and the estimates. Its loss reads along time."""

    needs = "value"

    def __init__(self, needs_sequences=None):
        super().__init__()
        self.needs_sequences, self.note = needs_sequences, (shapes := set()).add
        self.shapes = lambda: shapes

    def reference(self, outputs):
        self.note(tuple(outputs.batch.steps.is_first.shape))
        return ()

    def loss(self, outputs, estimates, reference):
        self.note(tuple(estimates.weights.shape))
        return tf.square(outputs.value()[..., 0] - tf.cumsum(estimates.returns[..., 0], 1))


@pytest.mark.parametrize(
    ("needs_sequences", "count", "shapes", "value"),
    [
        (None, 1, {(2, 5)}, 3),
        (True, 2, {(2, 5), (1, 5)}, 3),
        (False, 1, {(10, 1)}, 1),
        (None, 2, {(10, 1), (5, 1)}, 1),
    ],
)
def test_an_objective_sees_one_time_axis_throughout(needs_sequences, count, shapes, value, caplog):
    witness, optimizer = Witness(needs_sequences), Minibatches(sgd(0.25), 1, count)
    agent = make_agent(
        network=linear(), objective=witness, estimator=e.Estimator(0.0), optimizer=optimizer
    )
    agent.train(experience([1] * 5, copies=2))
    assert witness.shapes() == shapes
    assert_allclose(predict(agent, "policy", column(1)).value, value, 1e-5)
    assert ("needs_sequences" in caplog.text) == (needs_sequences is None and count > 1)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_short_floats_are_summed_in_long_ones(dtype):
    result = returns.discounted_return(tf.ones([5000], dtype), 0.9999, None, 0)
    assert result.dtype == dtype and result[0] == tf.cast((1 - 0.9999**5000) / 1e-4, dtype)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_nothing_behind_a_discount_of_zero_is_read(is_compiled):
    reward, discount = np.ones(20, "f"), np.float32([1, 1, 0] + [1] * 17)

    def everything(hidden):
        value = tf.concat([tf.ones(3), tf.fill([17], hidden)], 0)
        common, ones = (reward, value, hidden, discount), np.ones(20, "f")
        results = [
            returns.discounted_return(reward, discount, hidden, 0),
            returns.lambda_return(*common, 0.5, 0),
            returns.gae(*common, 0.5, 0),
            returns.n_step_return(*common, 4, 0),
            returns.fixed_step_return(reward, value, discount, 4, 0),
            *returns.vtrace(*common, ones, 0.5, 1.0, 1.0, 0),
            returns.retrace(reward, value, *common[1:], ones, 0.5, 0),
        ]
        return tf.stack([result[:3] for result in results])

    call = tf.function(everything, jit_compile=True) if is_compiled else everything
    clean = call(tf.constant(5.0))
    assert clean[0].numpy().tolist() == [3, 2, 1]
    for hidden in (np.nan, np.inf):
        assert_allclose(call(tf.constant(hidden)), clean, equal_nan=False)


def targets(bootstrap, critics, log_std=0.0, count=20_000):
    """b(s) for `count` steps. The policy is centred on 1 in [-4, 6]. A critic is (slope, bias)."""
    found = []

    class Record(o.ActionValue):
        def loss(self, outputs, estimates, reference):
            tf.numpy_function(found.append, [estimates.returns], [], stateful=True)
            return super().loss(outputs, estimates, reference)

    named = {f"q{i}": n.ActionValueNetwork(linear()) for i in range(len(critics))}
    fit = o.WeightedSum([Record().on(name) for name in named])
    agent = make_agent(
        action=floats(-4, 6),
        network=n.PolicyNetwork(linear(), "squashed", log_std),
        networks={**named, "temperature": n.Temperature(0.5)},
        stages=[
            Stage(sgd(0), fit, e.Estimator(1.0, 1, bootstrap, trained_steps=1), list(named)),
            Stage(sgd(0), o.Imitation()),
        ],
    )
    set_weights(agent.networks["policy"], 0.0)
    for network, (slope, bias) in zip(named.values(), critics):
        set_weights(network, [[0], [slope]], bias)  # It reads the action scaled to [-1, 1].
    window = experience([0], actions=column(1, 1))
    agent.loss(tf.nest.map_structure(lambda x: np.repeat(x, count, 0), window))
    return found[0].ravel()


def test_twin_critics_give_their_minimum():
    for critics in ([(0, 3), (0, -2)], [(0, -2), (0, 3)]):
        assert_allclose(targets(e.GreedyBootstrap(["q0", "q1"]), critics, count=2), -2)


def test_target_noise_is_normal_in_half_ranges_and_clipped():
    noise = targets(e.GreedyBootstrap(["q0"], noise=0.2, noise_clip=0.3), [(1, 0)])
    assert_allclose([noise.min(), noise.max()], [-0.3, 0.3], 1e-5)
    # Normal tables: 13.36% lie beyond 1.5 deviations, and 68.27% within one.
    shares = [np.mean(np.abs(noise) > 0.2999), np.mean(np.abs(noise) < 0.2), np.mean(noise > 0)]
    assert_allclose(shares, [0.1336, 0.6827, 0.5], atol=0.012)
    wide = targets(e.GreedyBootstrap(["q0"], noise=9.0, noise_clip=9.0), [(1, 0)], count=99)
    assert_allclose([wide.min(), wide.max()], [-1, 1], 1e-5)  # The action's own bounds.


def test_the_soft_bootstrap_adds_the_entropy_to_the_lower_critic():
    drawn = targets(e.SoftBootstrap(["q0", "q1"]), [(2, 1), (-2, 1)], log_std=-0.5)
    u = np.linspace(-6, 6, 100_001)
    density = np.exp(-((u / np.exp(-0.5)) ** 2) / 2) / np.sqrt(2 * np.pi) / np.exp(-0.5)
    worth = 1 - 2 * np.abs(np.tanh(u)) - 0.5 * np.log(density / (1 - np.tanh(u) ** 2))
    mean = np.average(worth, weights=density)
    deviation = np.sqrt(np.average((worth - mean) ** 2, weights=density))
    assert_allclose([drawn.mean(), drawn.std()], [mean, deviation], atol=0.015)


def test_a_stage_runs_in_the_first_update_and_then_once_in_each_period():
    agent = make_agent(network=linear(), stages=[Stage(sgd(0.1), o.Imitation(), period=3)])
    seen = [weights_of(agent.networks["policy"])]
    for _ in range(7):
        agent.train(experience([0]))
        seen.append(weights_of(agent.networks["policy"]))
    assert np.diff(seen, axis=0).any(1).tolist() == [1, 0, 0, 1, 0, 0, 1]
