import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.trajectories import time_step as ts

from tests.helpers import (
    SCALAR,
    choices,
    column,
    experience,
    first_steps,
    linear,
    make_agent,
    predict,
    sgd,
)
from tests.toys import Toy
from tfa_ext import presets, schedules
from tfa_ext.environments import load
from tfa_ext.estimators import Estimator, GreedyBootstrap
from tfa_ext.networks import EnsembleQNetwork, QTableNetwork, Trunk
from tfa_ext.objectives import ActionValue
from tfa_ext.optimizers import Gradient, Synchronization
from tfa_ext.replay import PrioritizedMemory, UniformMemory
from tfa_ext.train import Trainer, UpdateSchedule

SPEC = ts.time_step_spec(SCALAR)
NEXT = np.array([[1, 2, 0], [2, 0, 3], [3, 1, 0], [0, -1, 2]])  # -1 is a true end.
REWARD = np.array([[0, -1, 9], [1, 0, -2], [9, -1, 0.5], [-3, 1, 9]])
ALLOWED = REWARD < 9


class Graph(Toy):
    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(3)

    def draw(self):
        self.place = self.np_random.integers(4)

    def see(self):
        return max(self.place, 0), {"action_mask": ALLOWED[self.place]}

    def pay(self, action):
        assert ALLOWED[self.place, action]
        reward, self.place = REWARD[self.place, action], NEXT[self.place, action]
        return reward, self.place < 0


@pytest.mark.parametrize(("memory", "double"), [(UniformMemory, True), (PrioritizedMemory, False)])
def test_q_values_match_value_iteration(memory, double, tmp_path):
    q = np.zeros((4, 3))
    for _ in range(200):
        q = REWARD + 0.8 * np.append(np.where(ALLOWED, q, -np.inf).max(1), 0)[NEXT]
    network = QTableNetwork(linear(), dueling=double)
    options = {"epsilon": 1.0, "discount": 0.8, "target_period": 20, "double": double}

    def agent(*specs):
        made = presets.dqn(
            *specs, network=network, learning_rate=schedules.Linear(0.05, 0, 4000), **options
        )
        for each in made.networks.values():  # Forbidden actions look best, and are never corrected.
            each._q.kernel.assign(20.0 * ~ALLOWED)
        return made

    trainer = Trainer(
        tmp_path,
        lambda: gymnasium.wrappers.TimeLimit(Graph(), 3),
        agent,
        lambda agent: UpdateSchedule(
            agent, memory(), batch_size=32, frequency=8, start=50, repeats=4
        ),
        steps=4000,
        progress=False,
    )
    trainer.run()
    steps = network.example(choices(3))[0]._replace(
        observation=tf.range(4), is_first=tf.ones(4, bool)
    )
    assert_allclose(network(steps, ())[0].table[:, 0, 0][ALLOWED], q[ALLOWED], atol=0.02)


def test_a_self_loop_reaches_its_value_through_target_copies():
    options = {"discount": 0.9, "huber": None, "target_period": 10, "optimizer": sgd(0.2)}
    agent = presets.dqn(SPEC, choices(0), network=linear(), **options)
    train, window, targets = tf.function(agent.train), experience([1]), []
    for _ in range(800):
        train(window)
        targets.append(agent.networks["baseline"].weights[0].numpy().item())
    assert_allclose(predict(agent, "policy", column(1)).value, 10, 1e-3)
    assert np.flatnonzero(np.diff(targets[:35])).tolist() == [9, 19, 29]


def test_a_relu_network_has_a_linear_output():
    agent = presets.dqn(SPEC, choices(1), network=Trunk((16,), "relu"), learning_rate=0.02, seed=0)
    batch = experience([-1], ends={0: 0}, copies=2)
    batch.action[1], batch.reward[1, 0] = 1, -5
    for _ in range(300):
        agent.train(batch)
    assert_allclose(predict(agent, "policy", column(1)).table[0, 0, 0], [-1, -5], 1e-3)


class Spy(ActionValue):
    def metrics(self, outputs, estimates, reference):
        return {"targets": estimates.returns}

    def loss(self, outputs, estimates, reference):
        if outputs._mode.training:
            self.seen.assign(tf.reshape(self.prediction(outputs), [-1]))
        return super().loss(outputs, estimates, reference)


def test_dropout_is_on_in_the_loss_alone():
    network, spy = QTableNetwork(Trunk((32,), hidden_dropout=0.5)), Spy()
    spy.seen = tf.Variable(tf.zeros([500]), trainable=False)
    agent = make_agent(
        action=choices(3),
        network=network,
        objective=spy,
        estimator=Estimator(0.9, 1, GreedyBootstrap()),
        baseline=network.copy(),
        baseline_optimizer=Synchronization(),
    )
    targets = agent.train(experience([0], copies=500)).extra.metrics["policy/targets"]
    assert np.ptp(targets) < 1e-6
    assert len(np.unique(spy.seen)) > 490


def test_a_soft_target_starts_as_a_copy_and_takes_untrained_weights_too():
    layers = tf.keras.layers
    model = tf.keras.Sequential([layers.BatchNormalization(), layers.Dense(2)])
    agent = presets.dqn(SPEC, choices(1), network=model, target_period=1, target_rate=0.25)
    online, target = (agent.networks[name].weights for name in ("policy", "baseline"))
    for weight, copy in zip(online, target, strict=True):
        assert_array_equal(weight, copy)
        weight.assign_add(4 * tf.ones_like(weight))
    expected = [copy + 1 for copy in target]
    agent.train(experience([0]))
    tf.nest.map_structure(functools.partial(assert_allclose, rtol=1e-5), target, expected)


def test_burn_in_warms_the_state_but_is_not_trained_on():
    network = Trunk((), cell="gru", cell_size=4, previous_action=True)
    agent = presets.dqn(SPEC, choices(1), network=network, burn_in=2, trained_steps=2, seed=0)

    def loss(rewards, first_observation=1.0):
        return agent.loss(experience(rewards, column(first_observation, 1, 1, 1, 1))).loss

    assert loss([50, 50, 1, 1]) == loss([0, 0, 1, 1]) != loss([0, 0, 1, 1], -3.0)


@pytest.mark.slow
def test_a_recurrent_q_network_learns_to_recall(tmp_path):
    network = Trunk((), cell="gru", cell_size=8)
    options = {
        "trained_steps": 4,
        "epsilon": 0.3,
        "target_period": 20,
        "optimizer": Gradient(None, 0.01),
    }
    result = Trainer(
        tmp_path,
        functools.partial(load, "tests.toys:Recall-v0", batch_size=4, env_kwargs={"delay": 2}),
        functools.partial(presets.dqn, network=network, **options),
        functools.partial(UpdateSchedule, batch_size=32, frequency=8, start=200),
        steps=3000,
        eval_episodes=40,
        progress=False,
    ).run()
    assert result["eval_return_mean"] == 1


def test_the_previous_action_is_an_input_that_each_episode_clears():
    network, sensors = QTableNetwork(linear(previous_action=True)), tf.TensorSpec([2, 3])
    policy = presets.dqn(ts.time_step_spec(sensors), choices(2), network=network).policy
    network._q.kernel.assign(np.vstack([np.zeros((6, 3)), np.roll(np.eye(3), 1, 1)]))
    state, actions = policy.get_initial_state(1), []
    for step_type in (0, 1, 1, 1, 1, 0, 1):
        action, state, _ = policy.action(first_steps(tf.ones([1, 2, 3]), step_type), state)
        actions.append(int(action))
    assert actions == [0, 1, 2, 0, 1, 0, 1]


def test_an_ensemble_member_acts_for_a_whole_episode_and_its_prior_never_moves():
    network = EnsembleQNetwork(4, (8,))
    agent = presets.bootstrapped_dqn(SPEC, choices(9), network=network, seed=0)
    first = agent.collect_policy.action(first_steps(tf.ones([400, 1])))
    later = agent.collect_policy.action(first_steps(tf.ones([400, 1]), 1), first.state)
    best = predict(agent, "policy", column(1)).table[0, :, 0].numpy().argmax(-1)
    assert set(first.state["exploration"].numpy()) == {0, 1, 2, 3} and len(set(best)) > 1
    assert_array_equal([first.action, later.action], [best[first.state["exploration"]]] * 2)
    before = [w.numpy() for w in network.weights]
    agent.train(experience([1]))
    assert [(w.numpy() != old).any() for w, old in zip(network.weights, before)] == [
        w.trainable for w in network.weights
    ]
