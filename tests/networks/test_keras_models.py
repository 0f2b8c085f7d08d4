"""A user's Keras model is trained as Keras would train it, and any observation gets a trunk."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step as ts

from tests.helpers import (
    SCALAR,
    choices,
    column,
    experience,
    first_steps,
    floats,
    linear,
    make_agent,
    sgd,
    slow,
)
from tests.train.test_trainer import trainer
from tfa_ext import InputError, presets
from tfa_ext.estimators import Estimator
from tfa_ext.networks import QTableNetwork, Trunk
from tfa_ext.objectives import ActionValue, Imitation
from tfa_ext.optimizers import Evolution, Gradient, NaturalGradient
from tfa_ext.train import UpdateSchedule, export_policy

K, L = tf.keras, tf.keras.layers
VECTOR = tf.TensorSpec([3])
SEEN = np.random.default_rng(0).normal(1, 2, (9, 3)).astype(np.float32)
REWARDS = np.arange(8.0) % 3


class Branching(L.Layer):
    def call(self, x):
        self.add_loss(tf.reduce_mean(x**2))
        if tf.reduce_sum(x) > 0:
            return 2 * x
        return x


def frozen(layer):
    layer.build([None, 3])
    layer.trainable = False
    return layer


LAYERS = {
    "frozen": lambda: frozen(L.Dense(4)),
    "frozen as a whole": lambda: frozen(K.Sequential([L.Dense(4), L.BatchNormalization()])),
    "regularizers": lambda: L.Dense(
        4, kernel_regularizer=K.regularizers.L2(3), bias_regularizer="l1"
    ),
    "activity": lambda: L.Dense(4, activity_regularizer=K.regularizers.L2(0.5)),
    "constraints": lambda: L.Dense(4, kernel_constraint=K.constraints.MinMaxNorm(0, 0.1, 0.5)),
    "batch normalisation": lambda: L.BatchNormalization(momentum=0.5),
    "a loss and a branch": lambda: K.Sequential([L.Dense(4), Branching()]),
    "float64": lambda: L.Dense(4, dtype="float64", kernel_regularizer="l2"),
}


@pytest.mark.parametrize("case", LAYERS)
def test_training_equals_fit(case):
    K.utils.set_random_seed(0)
    ours, theirs = (K.Sequential([K.Input([3]), LAYERS[case](), L.Dense(1)]) for _ in range(2))
    theirs.set_weights(start := ours.get_weights())
    agent = make_agent(
        VECTOR,
        choices(0),
        network=QTableNetwork(ours, trunk_gives_q=True),
        objective=2.0 * ActionValue(),
        estimator=Estimator(0.0),
        optimizer=Gradient(None, 0.05),
        jit_compile=None,
        summaries=(),
    )
    theirs.compile(K.optimizers.legacy.Adam(0.05, epsilon=1e-5), "mse")
    for _ in range(3):
        loss = agent.train(experience(REWARDS, SEEN)).loss
        expected = theirs.train_on_batch(SEEN[:-1], REWARDS)
    if case != "batch normalisation":  # The loss that `train` reports is measured as in evaluation.
        assert_allclose(loss, expected, 1e-4)
    for mine, wanted in zip(ours.get_weights(), theirs.get_weights()):
        assert_allclose(mine, wanted, atol=2e-5)
    assert not np.allclose(ours.get_weights()[-2], start[-2])


@pytest.mark.parametrize("optimizer", [NaturalGradient, Evolution, K.optimizers.AdamW])
def test_every_optimizer_honours_freezing_and_constraints(optimizer):
    model = K.Sequential([frozen(L.Dense(4)), L.Dense(4, kernel_constraint="non_neg")])
    agent = make_agent(VECTOR, network=model, objective=Imitation(), optimizer=optimizer())
    before = model.get_weights()
    agent.train(experience(REWARDS, SEEN))
    assert_array_equal(model.get_weights()[0], before[0])
    assert model.get_weights()[2].min() == 0 > before[2].min()


def test_a_layer_that_two_models_share_is_regularised_once():
    shared = L.Dense(2, kernel_initializer="ones", kernel_regularizer=K.regularizers.L2(1))
    models = {name: K.Sequential([K.Input([3]), shared]) for name in ("network", "baseline")}
    agent = presets.a2c(ts.time_step_spec(VECTOR), choices(1), learning_rate=0.0, **models)
    assert agent.train(experience(REWARDS, SEEN)).extra.metrics["policy/model_losses"] == 6


def test_twins_and_targets_get_the_frozen_parts_and_only_a_critics_stage_moves_its_statistics():
    scaling = L.Normalization()
    scaling.adapt(SEEN)
    seen, action = K.Input([3]), K.Input([1])
    encoder, statistics = frozen(L.Dense(4)), L.BatchNormalization(momentum=0.5)
    features = L.Concatenate()([statistics(encoder(scaling(seen))), action])
    critic = K.Model([seen, action], L.Dense(1)(features))
    critic.compile("adam", "mse", ["mae"])
    critic.evaluate([SEEN, SEEN[:, :1]], SEEN[:, 0], verbose=0)
    agent = presets.sac(ts.time_step_spec(VECTOR), floats(), network=linear(), critic=critic)
    expected = encoder(scaling(SEEN))
    for name in ("q2", "q1_target", "q2_target"):
        twin = agent.networks[name].trunk.model
        assert_allclose(twin.layers[2](twin.layers[1](SEEN)), expected, 1e-5)
        assert not twin.layers[2].trainable
    agent.train(experience([1], SEEN[:2], column(0, 0)))
    assert_allclose(statistics.moving_mean, 0.5 * expected[0], 1e-4)


class SubclassedCritic(K.Model):
    def __init__(self):
        super().__init__()
        self.table = L.Dense(3, kernel_initializer="identity")
        self.hidden, self.last = L.Dense(8, "tanh"), L.Dense(1)
        self.mixing = self.add_weight("mixing", [8, 8])

    def call(self, inputs):
        seen, action = inputs
        return self.last(self.hidden(tf.concat([self.table(seen), action], 1)) @ self.mixing)


def seeded_critic():
    seen, action = K.Input([3]), K.Input([1])
    last = L.Dense(1, kernel_initializer=K.initializers.GlorotUniform(seed=1))
    return K.Model([seen, action], last(L.Concatenate()([seen, action])))


@pytest.mark.parametrize("make", [SubclassedCritic, seeded_critic])
def test_twins_start_from_different_weights(make):
    (critic := make())((SEEN, SEEN[:, :1]))
    specs = ts.time_step_spec(VECTOR), floats()
    agent = presets.sac(*specs, network=linear(), critic=critic, critic_count=3)
    weights = [agent.networks[name].trunk.model.weights for name in ("q1", "q2", "q3", "q2_target")]
    for first, second, third, target in zip(*weights):
        assert_array_equal(second, target)
        is_fixed = first.shape.rank == 1 or np.array_equal(first, np.eye(3))
        assert len({x.numpy().tobytes() for x in (first, second, third)}) == (1 if is_fixed else 3)


NOISES = {
    "normal": lambda: [L.GaussianNoise(1.0), L.GaussianDropout(0.5), L.AlphaDropout(0.5)],
    "channels": lambda: [L.Reshape([1, 3]), L.SpatialDropout1D(0.5)],
    "recurrent": lambda: [L.Reshape([3, 1]), L.GRU(2, dropout=0.5, recurrent_dropout=0.5)],
    "images": lambda: [L.Reshape([1, 3, 1]), L.RandomFlip(), L.RandomBrightness(1, (-9, 9))],
}


@pytest.mark.parametrize("kind", NOISES)
def test_noise_layers_follow_the_checkpointed_state_alone(kind):
    model = K.Sequential([K.Input([3]), *NOISES[kind](), L.Flatten()])
    agent = make_agent(VECTOR, network=model, objective=Imitation(), optimizer=sgd(0.1))
    saved = {name: x.numpy() for name, x in agent.named_variables().items()}

    def after_an_update(updates_before):
        for name, variable in agent.named_variables().items():
            variable.assign(saved[name])
        agent.counters.updates.assign(updates_before)
        agent.train(experience(REWARDS, SEEN))
        return agent.networks["policy"].weights[0].numpy()

    first = after_an_update(0)
    assert_array_equal(after_an_update(0), first)
    assert (after_an_update(1) != first).any()


def test_what_keras_would_do_and_we_cannot_is_refused():
    with pytest.raises(InputError, match="stateful"):
        make_agent(network=K.Sequential([L.LSTM(2, stateful=True)]), objective=Imitation())
    model = K.Sequential([L.Dense(2)])
    agent = make_agent(network=model, objective=Imitation())
    model.trainable = False
    with pytest.raises(InputError, match="`trainable` has changed"):
        agent.train(experience([0]))


@pytest.mark.parametrize("way", [slow("eagerly"), slow("in a graph"), "by a schedule"])
def test_an_update_that_xla_cannot_compile_goes_on_without_it(way, caplog):
    network = QRnnNetwork(
        SCALAR, choices(1), input_fc_layer_params=(3,), lstm_size=(3,), output_fc_layer_params=(3,)
    )
    agent = presets.dqn(ts.time_step_spec(SCALAR), choices(1), network=network, trained_steps=2)
    before, window = network.get_weights(), experience([1, 1])
    assert agent.jit_compile
    if way == "by a schedule":
        schedule = UpdateSchedule(agent, batch_size=2)
        schedule.experience(window)
        schedule.update()
    else:
        (agent.train if way == "eagerly" else tf.function(agent.train))(window)
    assert agent.train_step_counter == 1 and not np.allclose(network.get_weights()[-1], before[-1])
    (record,) = (record for record in caplog.records if record.name == "tfa_ext")
    assert "without XLA" in record.message and "\n" not in record.message


def test_fixed_random_features_are_the_same_in_training_and_in_acting():
    features = L.Lambda(lambda x: tf.sin(x @ tf.random.stateless_normal([1, 8], [1, 2])))
    model = K.Sequential([features, L.Dense(2)])
    agent = presets.dqn(ts.time_step_spec(SCALAR), choices(1), network=model, discount=0.0)
    assert_allclose(agent.loss(experience([0])).extra.td_error, [abs(model(column(1))[0, 0])], 1e-5)


@pytest.mark.parametrize("is_dict", [False, True])
def test_a_q_model_with_an_output_for_each_component(is_dict):
    def build(*sizes):
        outputs = [
            L.Dense(size, kernel_initializer="zeros")(seen := K.Input([1])) for size in sizes[:1]
        ]
        outputs.append(L.Dense(sizes[1], kernel_initializer="zeros")(seen))
        model = K.Model(seen, dict(zip("ab", outputs)) if is_dict else outputs)
        spec = {"a": choices(2), "b": choices(1)} if is_dict else choices([2, 1], shape=[2])
        return model, presets.dqn(
            ts.time_step_spec(SCALAR), spec, network=model, optimizer=sgd(1), discount=0.0
        )

    model, agent = build(3, 2)
    taken = (
        {"a": np.int32([2, 0]), "b": np.int32([1, 0])} if is_dict else np.int32([[2, 1], [0, 0]])
    )
    agent.train(experience([0.5], actions=taken))
    assert_allclose(np.hstack(tf.nest.flatten(model(column(1)))), [[0, 0, 0.5, 0, 0.5]])
    greedy = agent.policy.action(first_steps(column(1))).action
    assert np.ravel(tf.nest.flatten(greedy)).tolist() == [2, 1]
    with pytest.raises(InputError, match=r"sizes \[2, 3\].*\[3, 2\] values"):
        build(2, 3)


def test_a_model_with_several_outputs_and_a_lookup_table_gives_features_and_exports(tmp_path):
    tf.keras.utils.set_random_seed(0)
    seen = K.Input([], dtype=tf.int32)
    code = L.IntegerLookup(vocabulary=[70_000, 5], output_mode="one_hot")(seen)
    model = K.Model(seen, [L.Dense(2)(code), L.Dense(3)(code)])
    agent = make_agent(
        choices(99_999), network=model, objective=Imitation(), optimizer=sgd(1), jit_compile=None
    )
    for _ in range(30):
        agent.train(experience([0, 0], np.int32([70_000, 5, 5]), np.int32([1, 0, 0])))
    export_policy(agent, tmp_path)
    served = tf.saved_model.load(str(tmp_path))
    assert_array_equal(served.act(observation=np.int32([5, 70_000])), [0, 1])


@pytest.mark.parametrize(
    ("shape", "first_kernel"),
    [
        ((2, 3, 40, 40), (8, 8, 6, 32)),
        ((4, 40, 40, 1), (8, 8, 4, 32)),
        ((2, 2, 9, 9, 3), (3, 3, 12, 16)),
        ((64, 20, 40), (3, 3, 40, 16)),
        ((2, 2, 2, 2), (16, 4)),
    ],
)
def test_the_default_trunk_builds_for_every_shape(shape, first_kernel):
    spec = BoundedTensorSpec(shape, tf.uint8, 0, 255)
    agent = make_agent(spec, network=Trunk([4]), objective=Imitation())
    assert first_kernel in [weight.shape for weight in agent.networks["policy"].weights]


def test_stacked_frames_keep_their_pixels_together_and_the_run_says_what_it_built(tmp_path):
    agent = functools.partial(presets.ppo, network=Trunk((), convolutions=[(1, 1, 1)]), epochs=1)
    made = trainer(tmp_path, "tests.stored_parts:Frames-v0", agent, steps=1)
    network = made.agent.networks["policy"]
    network.trunk.variables[0].assign(np.ones((1, 1, 6, 1)))
    frames = np.zeros((2, 2, 3, 6, 6), np.uint8)
    frames[..., 1, 4] = 255
    steps, _ = network.example(tf.TensorSpec(frames.shape[1:], tf.uint8))
    features, _ = network.trunk(steps._replace(observation=frames), (), None)
    assert_allclose(features[0], 6 * np.eye(36)[1 * 6 + 4])
    said = made.run()["networks"]
    assert said["policy"] == "uint8 [2, 3, 6, 6] through 1 convolution; 81 weights"


@pytest.mark.parametrize(("highest", "is_warned"), [(65_535, False), (65_536, True)])
def test_a_category_that_enters_as_a_number_is_reported(highest, is_warned, caplog):
    presets.ppo(
        ts.time_step_spec(choices(highest)), choices(1), network=linear(), baseline=linear()
    )
    assert caplog.text.count("Embedding") == is_warned
