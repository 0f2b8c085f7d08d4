import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.networks.encoding_network import EncodingNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.trajectories import time_step as ts

from tests.helpers import SCALAR, choices, experience, first_steps, make_agent, masked, slow
from tests.toys import Toy
from tfa_ext import InputError, environments, presets
from tfa_ext.estimators import Estimator, GreedyBootstrap
from tfa_ext.networks import EnsembleQNetwork, PriorDropoutQNetwork, Trunk
from tfa_ext.objectives import ActionValue
from tfa_ext.optimizers import Gradient, Synchronization
from tfa_ext.policies import DropoutThompsonPolicy
from tfa_ext.replay import PrioritizedMemory, ReverbStore
from tfa_ext.train import Trainer, UpdateSchedule, export_policy, load_run

STATES = np.eye(5, dtype=np.float32)
KNOWN, START, MIDDLE, EDGE, UNSEEN = range(5)


def relu(*hidden, **options):
    return Trunk(hidden, "relu", orthogonal=False, **options)


def statistics(agent, observation):
    specs = agent.time_step_spec, agent.action_spec
    policy = DropoutThompsonPolicy(*specs, agent.networks["policy"], emit_q_statistics=True)
    info = policy.action(first_steps(observation)).info
    return info["q_mean"].numpy(), info["q_std"].numpy()


class WithoutDropout(GreedyBootstrap):
    """The mean over the masks, which is the network with its dropout off."""

    def __call__(self, outputs):
        return tf.reduce_max(tf.reduce_mean(outputs.table("baseline"), 2), [2, 3])[..., tf.newaxis]


def spreads_after_fixed_data(prior_scale=1.0, bootstrap=None):
    """KNOWN pays 1 and ends. START leads to MIDDLE, and that to EDGE, where time ran out."""
    network = PriorDropoutQNetwork(relu(64), prior_scale=prior_scale)
    specs, options = (ts.time_step_spec(tf.TensorSpec([5])), choices(0)), {"seed": 0}
    if bootstrap is None:
        agent = presets.deep_thompson_dqn(
            *specs, network=network, discount=1.0, learning_rate=3e-3, **options
        )
    else:
        agent = make_agent(
            specs[0].observation,
            specs[1],
            network=network,
            objective=ActionValue(),
            optimizer=Gradient(None, 3e-3),
            estimator=Estimator(1.0, 2, bootstrap, trained_steps=1),
            baseline=network.copy(),
            baseline_optimizer=Synchronization(4),
        )
    windows = [
        experience([1.0, 0.0], STATES[[KNOWN, KNOWN, KNOWN]], ends={0: 0.0}),
        experience([0.0, 0.0], STATES[[START, MIDDLE, EDGE]], ends={1: 1.0}),
        experience([0.0, 0.0], STATES[[MIDDLE, EDGE, KNOWN]], ends={0: 1.0}),
    ]
    batch = tf.nest.map_structure(lambda *x: tf.concat(x, 0), *windows)
    agent.jit_compile = False
    train = tf.function(agent.train)
    for _ in range(400):
        train(batch)
    mean, after = statistics(agent, STATES)
    assert_allclose(mean[KNOWN], 1.0, atol=0.02)
    return after[:, 0]


def assert_spread_follows_the_data(after):
    assert after[KNOWN] < 0.02, "data"
    assert_allclose(after[[EDGE, UNSEEN]], 1.0, 0.5, err_msg="no data")  # The prior's scale.
    assert_allclose(after[[START, MIDDLE]], after[EDGE], 0.05, err_msg="carried back")


def test_spread_goes_with_data_stays_without_and_is_carried_back():
    assert_spread_follows_the_data(spreads_after_fixed_data())


@pytest.mark.parametrize(
    ("options", "lost"),
    [({"prior_scale": 0.0}, "no data"), ({"bootstrap": WithoutDropout()}, "carried back")],
)
def test_that_takes_both_the_prior_and_dropout_in_targets(options, lost):
    with pytest.raises(AssertionError, match=lost):
        assert_spread_follows_the_data(spreads_after_fixed_data(**options))


@pytest.mark.parametrize("size", [0.0, 1e-2, 1e3])
def test_the_prior_has_its_scale_whatever_the_inputs_size(size):
    network = PriorDropoutQNetwork(relu(32, 32), prior_scale=0.5)
    spec = ts.time_step_spec(tf.TensorSpec([6]))
    policy = DropoutThompsonPolicy(spec, choices(99), network, emit_q_statistics=True, seed=0)
    steps = first_steps(size * np.random.default_rng(0).normal(size=(20, 6)).astype("f4"))
    assert_allclose(np.sqrt(np.mean(policy.action(steps).info["q_std"] ** 2)), 0.5, 0.15)


def test_the_heads_are_the_masks_that_the_policy_draws():
    network = PriorDropoutQNetwork(relu(8), units=3)
    policy = DropoutThompsonPolicy(ts.time_step_spec(SCALAR), choices(4), network, seed=0)
    steps = first_steps(tf.ones([1, 1]))
    table = network(policy.read(steps, ())[0], ())[0].table[0, :, 0]
    shares = np.bincount(np.argmax(table, 1), minlength=5) / 8
    assert (shares > 0).sum() > 1
    assert_allclose(policy.distribution(steps).action.probs_parameter()[0], shares, atol=1e-6)


@pytest.mark.parametrize(
    "trunk",
    [
        lambda: relu(8, hidden_dropout=0.2),
        lambda: tf.keras.Sequential(
            [tf.keras.layers.Dense(8), tf.keras.layers.BatchNormalization()]
        ),
        lambda: EncodingNetwork(SCALAR, fc_layer_params=[8]),
    ],
)
def test_training_moves_all_but_the_prior_which_the_target_shares(trunk):
    agent = presets.deep_thompson_dqn(ts.time_step_spec(SCALAR), choices(1), network=trunk())
    agent.jit_compile, variables = False, agent.named_variables()
    before = {name: x.numpy() for name, x in variables.items() if "networks/policy" in name}
    agent.train(experience([1.0, 1.0], copies=2))
    priors = [name for name in before if "/prior" in name]
    assert len(priors) >= 3
    for name in priors:
        assert_array_equal(variables[name], before[name])
        assert_array_equal(variables[name.replace("policy", "baseline")], before[name])
    assert (variables["networks/policy/q/bias"] != before["networks/policy/q/bias"]).numpy().any()


def test_a_model_that_gives_q_values_is_refused():
    specs = ts.time_step_spec(SCALAR), choices(2)
    for model in (QNetwork(SCALAR, specs[1]), tf.keras.Sequential([tf.keras.layers.Dense(3)])):
        with pytest.raises(InputError, match="needs features"):
            presets.deep_thompson_dqn(*specs, network=model)


@pytest.mark.parametrize(
    ("preset", "network"),
    [
        (presets.deep_thompson_dqn, lambda: PriorDropoutQNetwork(relu(8))),
        (presets.thompson_dqn, lambda: relu(4, hidden_dropout=0.3)),
    ],
)
def test_the_export_gives_the_mean_and_spread_of_q(preset, network, tmp_path):
    agent = preset(ts.time_step_spec(masked([3])), choices(2), network=network(), seed=0)
    given = {"observation": np.float32([[1], [-2]]), "action_mask": np.eye(3, dtype=bool)[:2] == 0}
    export_policy(agent, tmp_path / "policy")
    export_policy(agent, tmp_path / "policy")  # It is still known as ours.
    exported = tf.saved_model.load(str(tmp_path / "policy"))
    found = exported.q_statistics(observation=given)
    mean, std = statistics(agent, given)
    assert std.max() > 0.01
    assert_allclose(found["mean"], np.where(given["action_mask"], mean, -np.inf), atol=1e-5)
    assert_allclose(found["std"], std * given["action_mask"], atol=1e-5)


def test_an_ensembles_spread_is_that_of_its_members(tmp_path):
    network = EnsembleQNetwork(3, (4,))
    agent = presets.bootstrapped_dqn(ts.time_step_spec(SCALAR), choices(2), network=network)
    export_policy(agent, tmp_path)
    table = network(agent.policy.read(first_steps(tf.ones([1, 1])), ())[0], ())[0].table
    exported = tf.saved_model.load(str(tmp_path))
    found = exported.q_statistics(observation=tf.ones([1, 1]))
    assert_allclose(found["std"], np.std(table, 1)[:, 0], atol=1e-5)


class Lock(Toy):
    """Pays 1 for the right one of two dials' allowed settings, five times in a row.

    By chance that happens once in 4 ** 5 episodes. It shows its step as a picture.
    """

    observation_space = spaces.Box(0, 1, (6, 6, 1))
    action_space = spaces.MultiDiscrete([3, 2])
    CODE = np.array([[0, 1], [2, 1], [2, 0], [0, 0], [2, 1]])

    def see(self):
        picture = np.zeros((6, 6, 1), np.float32)
        picture[self.age, self.age] = 1
        return picture, {"action_mask": (np.int8([1, 0, 1]), np.int8([1, 1]))}

    def pay(self, action):
        assert action[0] != 1, "an illegal action was played"
        is_right = (action == self.CODE[self.age]).all()
        return float(is_right and self.age == 4), self.age == 4 or not is_right


gymnasium.register("Lock-v0", Lock)


def trained(folder, task, steps, schedule=None, **options):
    agent = functools.partial(presets.deep_thompson_dqn, **options)
    sizes = {"batch_size": 32, "frequency": 16, "repeats": 8, "start": 64}
    schedule = functools.partial(UpdateSchedule, **sizes, **(schedule or {}))
    environment = functools.partial(environments.load, task, batch_size=4)
    options = {"steps": steps, "eval_interval": 0, "eval_episodes": 20, "progress": False}
    trainer = Trainer(folder, environment, agent, schedule, **options)
    return trainer, trainer.run()["eval_return_mean"]


@pytest.mark.slow
def test_opens_a_lock_with_masks_vector_actions_convolutions_and_priorities(tmp_path):
    trainer, score = trained(tmp_path, "Lock-v0", 2500, {"memory": PrioritizedMemory()})
    assert score == 1
    picture, mask = Lock().reset()[0][None], np.array([[1, 0, 1, 1, 1]], bool)
    run = load_run(tmp_path, agent=trainer.agent)
    found = run.q_statistics(picture, mask)
    assert_allclose(found["mean"], run.q_values(picture, mask), atol=1e-5)
    is_allowed = np.array([[[1, 0, 1], [1, 1, 0]]], bool)
    assert found["std"][is_allowed].max() < 0.3 and (found["std"][~is_allowed] == 0).all()


@pytest.mark.parametrize("where", [slow("here"), slow("reverb")])
def test_recalls_with_a_recurrent_trunk(where, tmp_path):
    if where == "reverb":
        pytest.importorskip("reverb")
    trunk = relu(32, cell="gru", cell_size=16, previous_action=True)
    schedule = {"store": ReverbStore()} if where == "reverb" else {}
    options = {"network": trunk, "trained_steps": 8, "learning_rate": 3e-3}
    assert trained(tmp_path, "tests.toys:Recall-v0", 4000, schedule, **options)[1] == 1
