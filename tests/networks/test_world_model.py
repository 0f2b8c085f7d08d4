"""The model against the Kalman filter, and imagination against a hand calculation."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.trajectories import time_step as ts

from tests.helpers import (
    FIRST,
    LAST,
    MID,
    SCALAR,
    choices,
    column,
    experience,
    floats,
    linear,
    masked,
    set_weights,
    sgd,
    weights_of,
)
from tfa_ext import InputError, presets, returns, scalarizers
from tfa_ext.agents import Imagination, ModularAgent, Stage
from tfa_ext.distributions import Packed
from tfa_ext.estimators import Estimator, ValueBootstrap
from tfa_ext.evaluation.beliefs import real_and_imagined
from tfa_ext.networks import PolicyNetwork, Preprocessing, StateValueNetwork, Trunk, WorldModel
from tfa_ext.networks.dynamics import Imagined
from tfa_ext.networks.outputs import Outputs
from tfa_ext.networks.steps import Mode
from tfa_ext.objectives import LatentKl, ObservationPrediction, PolicyGradient, StateValue
from tfa_ext.optimizers import Gradient

SPEC = ts.time_step_spec(SCALAR)


def small(**options):
    return WorldModel(
        Trunk([8]), **{"memory_size": 8, "code_size": 2, "hidden_size": 16, **options}
    )


def outputs_on(agent, window):
    window = tf.nest.map_structure(tf.constant, window)
    return Outputs(agent.networks, agent.update._reader.read(window), tf.constant([1, 2]), Mode())


def linear_gaussian(random, count, length=16):
    """x' = 0.9 x + u + N(0, 0.5^2), seen through N(0, 1). Also gives Kalman's forecasts."""
    pushes, seen, forecasts = random.uniform(-1, 1, (count, length)), [], []
    state, mean, variance = random.normal(0, 1.5, count), np.zeros(count), 1.5**2
    for push in pushes.T:
        seen.append(state + random.normal(size=count))
        gain = variance / (variance + 1)
        mean = 0.9 * (mean + gain * (seen[-1] - mean)) + push
        variance = 0.81 * (1 - gain) * variance + 0.25
        state = 0.9 * state + push + random.normal(0, 0.5, count)
        forecasts.append(mean)
    window = experience([0.0] * (length - 1), copies=count)
    window.step_type[:, 0] = FIRST
    observation, action = np.float32(seen).T[..., None], np.float32(pushes)[..., None]
    return window._replace(observation=observation, action=action), np.transpose(forecasts)


def test_the_learned_filter_forecasts_nearly_as_well_as_kalmans():
    model, random = small(), np.random.default_rng(0)
    objective, windows = ObservationPrediction() + LatentKl(1.0, 0.0), Estimator(0.0)
    stage = Stage(Gradient(None, 5e-3), objective, windows)
    agent = ModularAgent(SPEC, floats(), network=model, stages=[stage], summaries=(), seed=0)
    train = tf.function(agent.train)
    for _ in range(600):
        train(linear_gaussian(random, 32)[0])
    window, kalman = linear_gaussian(random, 500)
    latent = tf.reshape(outputs_on(agent, window).extra("latent"), [-1, 10])
    imagined = model.imagine(latent, Packed(reals=window.action.reshape(-1, 1))).latent
    learned = model.decoder.means(imagined)[0].numpy().reshape(500, -1)
    seen = window.observation[..., 0]
    unfiltered = 0.9 * seen + window.action[..., 0]
    errors = [np.mean((x[:, :-1] - seen[:, 1:]) ** 2) for x in (kalman, learned, unfiltered)]
    assert errors[0] < errors[1] < 1.05 * errors[0] and errors[2] > 1.25 * errors[0]


class Ramp(WorldModel):
    """Both entries of its latent are x, which starts at 1. x' = x / 2 + u pays x' + 2 u."""

    def __init__(self, goes_on=1.0):
        super().__init__(linear(), 1, 1, 1)
        self.goes_on = goes_on

    def _filter(self, inputs, state):
        (latent, posterior), after = super()._filter(inputs, state)
        return (tf.ones_like(latent), posterior), after

    def imagine(self, latent, action, seed=None):
        latent = latent / 2 + action.reals
        reward = latent[:, :1] + 2 * action.reals
        return Imagined(latent, reward, self.goes_on * tf.ones_like(reward[:, 0]))


def dreaming(model, horizon=2):
    """The actor draws u from N(0.2 x, 1), and the critic says 3 x."""
    actor, critic = PolicyNetwork(linear()), StateValueNetwork(linear())
    model.attach(actor, critic)
    objective = PolicyGradient() + StateValue().on("critic")
    estimator = Estimator(0.9, None, ValueBootstrap("critic"), 0.5, advantage=True)
    stages = [
        Stage(sgd(0.0), ObservationPrediction(), name="model"),
        Stage(sgd(1.0), objective, estimator, ["actor", "critic"], data=Imagination(horizon)),
    ]
    options = {"networks": {"actor": actor, "critic": critic}, "jit_compile": False, "seed": 0}
    agent = ModularAgent(SPEC, floats(-np.inf, np.inf), network=model, stages=stages, **options)
    set_weights(actor, 0.1)
    set_weights(critic, 1.5)
    return agent


def test_imagined_returns_and_the_steps_on_them_match_a_hand_calculation(monkeypatch):
    # Every draw is one deviation above its mean.
    monkeypatch.setattr("tfa_ext._core.seeding.normal", lambda shape, seed: tf.ones(shape))
    agent = dreaming(Ramp())
    actor, critic = agent.networks["actor"], agent.networks["critic"]
    before = weights_of(actor), weights_of(critic), weights_of(agent.networks["policy"])
    metrics = agent.train(experience([0.0], actions=column(0, 0))).extra.metrics
    # u = 1.2, 1.34; x = 1, 1.7, 2.19; r = 4.1, 4.87; V = 3, 5.1, 6.57.
    later = 4.87 + 0.9 * 6.57
    targets = np.array([4.1 + 0.9 * (0.5 * 5.1 + 0.5 * later), later])
    x, advantages = np.array([1, 1.7]), targets - [3, 5.1]
    assert_allclose(metrics["actor/return"], targets.mean(), 1e-6)
    # Both steps are the mean of advantage * input. At one deviation, that of log_std is 0.
    step = [(advantages * x).mean()] * 2 + [advantages.mean()]
    assert_allclose(weights_of(critic) - before[1], step, 1e-5)
    assert_allclose(weights_of(actor) - before[0], [0, *step], 1e-5, 1e-5)
    assert_array_equal(weights_of(agent.networks["policy"]), before[2])


def test_the_gradient_of_an_imagined_return_passes_through_the_model():
    agent = presets.planet(SPEC, floats(), model=small(), seed=0)
    model = agent.networks["policy"]
    for layer in model._outcome:
        layer.kernel.assign(np.random.default_rng(0).normal(size=layer.kernel.shape))

    def imagined_return(model, latent, actions):
        steps = []
        for action in tf.unstack(actions):
            steps.append(model.imagine(latent, Packed(reals=tf.reshape(action, [1, 1]))))
            latent = steps[-1].latent
        reward = tf.concat([step.reward[:, 0] for step in steps], 0)
        value = 3 * tf.concat([[0.0], *(step.latent[:, 0] for step in steps)], 0)
        return returns.lambda_return(reward, value[:-1], value[-1], 0.9, 0.5, 0, False)[0]

    def gradient(model, latent):
        with tf.GradientTape() as tape:
            tape.watch(actions)
            total = imagined_return(model, latent, actions)
        return tape.gradient(total, actions)

    actions, latent = tf.constant([0.3, -0.2]), tf.ones([1, 10]) / 2
    # G = r0 + 0.45 * 3 x1 + 0.45 (r1 + 0.9 * 3 x2), where u0 moves x1 by 1 and x2 by a half.
    by_hand = [3 + 1.35 + 0.45 * (0.5 + 1.35), 0.45 * (3 + 2.7)]
    assert_allclose(gradient(Ramp(), tf.ones([1, 2])), by_hand, 1e-6)
    ups, downs = (
        np.array([imagined_return(model, latent, actions + size * row) for row in np.eye(2)])
        for size in (0.01, -0.01)
    )
    assert_allclose(gradient(model, latent), (ups - downs) / 0.02, 2e-2)


def test_imagined_steps_count_as_often_as_they_would_occur():
    agent = dreaming(Ramp(goes_on=0.6), horizon=3)
    window = experience([0.0, 0.0], actions=column(0, 0, 0), ends={0: 0}, copies=1500)
    batch = agent.update.stages[1].data(outputs_on(agent, window))
    assert_allclose(np.mean(batch.step_type == MID, 0), 2 / 3 * 0.6 ** np.arange(4), atol=0.02)
    assert_allclose(batch.discount, 0.6)


def test_imagined_actions_obey_the_real_mask_and_then_the_predicted_one():
    agent = presets.dreamer(ts.time_step_spec(masked([3])), choices(2), model=small(), horizon=2)
    model = agent.networks["policy"]
    model._outcome[-1].kernel.assign(tf.zeros_like(model._outcome[-1].kernel))
    seen = {"observation": column(1, 1), "action_mask": np.bool_([[1, 1, 0]] * 2)}
    for logits, allowed in ([-1, 1, 1], {1, 2}), ([-2, -3, -1], {2}):
        model._outcome[-1].bias.assign([0, 9, *logits])
        batch = agent.update.stages[1].data(outputs_on(agent, experience([0.0], seen, copies=40)))
        first, *later = (set(column.ravel()) for column in batch.steps.action.choices.numpy().T[0])
        assert first == {0, 1} and later == [allowed] * 2


@pytest.fixture(scope="module")
def taught():
    """It has seen episodes of two steps, from 0 to 1 and then to 2 for a time limit, or to 3 for
    a true end, as the action says. The last step pays [100, -0.01] times that number."""
    spec = ts.time_step_spec(masked([2], observation=choices(3)), tf.TensorSpec([2]))
    options = {"scalarizer": scalarizers.LinearUtility([1, 1]), "learning_rate": 0.02, "seed": 0}
    agent = presets.planet(spec, choices(1), model=small(), trained_steps=5, **options)
    places = np.int32([0, 1, 2, 0, 1, 3])
    seen = {"observation": places, "action_mask": np.stack([places >= 0, places == 1], 1)}
    rewards = np.outer([0, 2, 0, 0, 3], [100, -0.01])
    window = experience(rewards, seen, np.int32([0, 0, 0, 0, 1, 0]), {1: 1, 4: 0}, copies=8)
    window.step_type[:, 0] = FIRST
    train = tf.function(agent.train)
    return agent, window, [train(window).extra.metrics for _ in range(250)]


@pytest.mark.slow
def test_it_learns_each_reward_the_masks_and_which_ends_are_true(taught):
    agent, window, _ = taught
    model, start = agent.networks["policy"], outputs_on(agent, window).extra("latent")[:2, 0]
    middle = model.imagine(start, Packed(tf.constant([[0], [0]])))
    last = model.imagine(middle.latent, Packed(tf.constant([[0], [1]])))
    assert_allclose(last.reward, np.outer([2, 3], [100, -0.01]), 0.1)
    assert_allclose([middle.discount, last.discount], [[1, 1], [1, 0]], atol=0.05)
    assert_array_equal([middle.mask[:, 0], last.mask[:, 0]], [[[1, 1]] * 2, [[1, 0]] * 2])
    assert_array_equal(np.argmax(model.decoder.means(last.latent)[0], 1), [2, 3])


@pytest.mark.slow
def test_its_errors_are_logged_and_drawn_within_episodes(taught):
    agent, window, metrics = taught
    for name in ("observation", "reward"):
        assert metrics[-1][f"model/{name}_error/1"] < 0.2 * metrics[0][f"model/{name}_error/1"]
        assert np.isnan(metrics[-1][f"model/{name}_error/5"])
    real, imagined = real_and_imagined(agent, tf.nest.map_structure(lambda x: x[:1, 3:], window), 1)
    assert_array_equal(real.observation[0], np.eye(4)[[1, 3]])
    assert_allclose(imagined.observation[0], real.observation[0], atol=0.1)
    assert_allclose(imagined.reward[:, 0], [0, 300], atol=30)


def test_logged_errors_match_a_hand_calculation():
    options = {"model": Ramp(), "trained_steps": 5, "preprocessing": Preprocessing()}
    agent = presets.planet(SPEC, floats(), learning_rate=0.0, **options)
    agent.jit_compile, pushes = False, column(1, 0, 0, 0, 0, 0)
    metrics = agent.train(experience([0.0] * 5, actions=pushes)).extra.metrics
    # From x = 1, the push leads to 1.5 and pays 3.5. Without one, x halves, and pays itself.
    assert_allclose(metrics["model/reward_error/1"], np.sqrt((3.5**2 + 4 * 0.5**2) / 5), 1e-6)
    assert_allclose(metrics["model/reward_error/5"], 1.5 / 16, 1e-6)


def test_a_last_step_without_its_final_observation_is_refused():
    agent = presets.planet(SPEC, choices(1), model=small(), trained_steps=2)
    agent.jit_compile, window = False, experience([0.0, 0.0], ends={0: 0})
    window.step_type[0], window.next_step_type[0] = [MID, FIRST, MID], [LAST, MID, MID]
    with pytest.raises(InputError, match="no LAST row"):
        agent.train(window)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"model": Trunk(cell="gru")}, "has its own memory"),
        (lambda: {"network": Trunk(cell="gru")}, "drop the networks' cells"),
        (lambda: {"network": StateValueNetwork()}, "cannot be the actor"),
        (lambda: {"horizon": 0}, "horizon must be from 1"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        presets.dreamer(SPEC, choices(1), **options())
