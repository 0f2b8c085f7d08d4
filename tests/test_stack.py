"""What differs between the two stacks, and the private names on which we rely."""

import functools
import importlib.util
import inspect

import gin
import gymnasium
import numpy as np
import optuna
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal
from tf_agents.environments import py_environment
from tf_agents.networks.q_network import QNetwork

import tfa_ext.configurables
from tests.helpers import ROOT, SCALAR, choices, make_agent, run
from tfa_ext import InputError, _stack, cli
from tfa_ext._runtime import calls
from tfa_ext.acting import Actor, make_actor
from tfa_ext.config.reader import Config
from tfa_ext.environments import load
from tfa_ext.networks import Preprocessing
from tfa_ext.objectives import Imitation
from tfa_ext.optimizers import Gradient
from tfa_ext.replay import ReverbStore

AS_A_USER = (
    "import os; [os.environ.pop(x, 0) for x in ('TF_USE_LEGACY_KERAS', 'TF_CPP_MIN_LOG_LEVEL')]\n"
)
TRAINS_A_MODEL = """
from tests.helpers import experience, make_agent
from tfa_ext.objectives import Imitation
from tensorflow.keras import layers
from tensorflow.keras.models import Sequential
model, optimizer = Sequential([layers.Dense(2), tf.keras.layers.ReLU()]), tf.optimizers.SGD(1.0)
agent = make_agent(network=model, objective=Imitation(), optimizer=optimizer)
print(int(agent.train(experience([0])).extra.metrics["policy/steps"]))
"""


def test_the_import_is_quiet():
    assert run("-c", f"{AS_A_USER}import tfa_ext.presets") == ("", "")


@pytest.mark.parametrize(
    "first", ["tf.keras.layers; import tfa_ext", "import gin.tf.external_configurables, tf_agents"]
)
def test_other_libraries_may_be_imported_first(first):
    assert run("-c", f"{AS_A_USER}import tensorflow as tf\n{first}\n{TRAINS_A_MODEL}")[0] == "1\n"


def test_a_user_without_tf_agents_is_told_the_command(tmp_path):
    script = (
        "import importlib.util as u; find = u.find_spec\n"
        "u.find_spec = lambda name: None if name == 'tf_agents' else find(name)\n"
        "from tfa_ext import cli; cli.main()"
    )
    _, error = run("-c", script, "train", "--gin_file=ppo", "--root_dir", tmp_path, succeeds=False)
    command = error.strip().partition("Run: ")[2]
    assert error.count("\n") == 1 and "tf-agents==0.19.0" in command
    assert (command in (ROOT / "README.md").read_text()) == _stack.IS_CURRENT


def test_reverb_is_there_or_its_python_is_named(tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: None if x == "reverb" else find(x))
    with pytest.raises(InputError, match=r"Python 3\.10 and 3\.11"):
        ReverbStore()
    address = "--replay_buffer_server_address=localhost:1"
    for command in (
        "train --actors=2",
        "train --gin_file=reverb",
        "server --port=1",
        f"learner {address}",
        f"actor {address}",
    ):
        flags = cli._parser().parse_args(
            [*command.split(), "--gin_file=dqn", f"--root_dir={tmp_path}"]
        )
        with pytest.raises(InputError, match=r"Python 3\.10 and 3\.11"):
            flags.command(flags)


def test_only_keras_2_parts_are_taken():
    import keras  # Keras 2 beside TensorFlow 2.15, and else Keras 3.

    class Holder(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = keras.layers.Dense(2)

        def call(self, x):
            return self.inner(x)

    agent = functools.partial(make_agent, objective=Imitation())
    for call in (
        lambda: agent(network=keras.Sequential([keras.layers.Dense(2)])),
        lambda: agent(network=Holder()),
        lambda: Gradient(keras.optimizers.Adam()),
        lambda: Preprocessing(keras.layers.Rescaling(2.0)),
    ):
        if _stack.IS_CURRENT:
            with pytest.raises(InputError, match="import tf_keras as keras"):
                call()
        else:
            assert call()


def test_gin_knows_tensorflows_names():
    written = ["Trunk.activation = @tf.nn.relu", "Gradient.optimizer = @Adam()", "A = %tf.float32"]
    Config([], ["import gin.tf.external_configurables", *written]).apply()
    assert isinstance(gin.get_bindings(Gradient)["optimizer"], tf.keras.optimizers.Adam)
    assert gin.get_bindings(tfa_ext.networks.Trunk)["activation"](-1.0) == 0
    assert not _stack.IS_CURRENT or not hasattr(tf, "estimator")


def test_taxi_has_both_of_its_names():
    (there,) = _stack.SAME_TASKS.keys() & gymnasium.registry.keys()
    for name in _stack.SAME_TASKS:
        taxi = load(name, seed=0)
        seen = [taxi.reset(), *(taxi.step(np.array([t % 4])) for t in range(5))]
        # As Gymnasium 1.2.3 plays Taxi-v3.
        assert [int(step.observation["observation"][0]) for step in seen] == [
            27,
            127,
            27,
            27,
            7,
            107,
        ]
    with pytest.raises(InputError, match="is_rainy"):
        load(_stack.SAME_TASKS[there], env_kwargs={"is_rainy": True})


def test_the_direct_call_is_the_private_one_and_has_a_public_fallback(monkeypatch):
    total = tf.Variable(0.0)
    make = functools.partial(
        calls.DirectCall, lambda x: [total.assign_add(x), 2 * x], [tf.TensorSpec([])]
    )
    private = make()
    monkeypatch.delattr(importlib.import_module("tensorflow.python.eager.execute"), "quick_execute")
    public = make()
    monkeypatch.undo()
    assert (private.start.__name__, public.start.__name__) == ("start", "_start_publicly")
    assert_array_equal([private(np.float32(1)), public(np.float32(2))], [[1, 2], [3, 4]])
    assert [private.start([np.float32(1)], True)[0].numpy() for _ in range(2)] == [4, 5]


def test_the_other_private_names_are_still_there():
    gin.parse_config("Trunk.cell = 'gru'\nA = 1")
    assert gin.config._CONFIG[("", "tfa_ext.Trunk")] == {"cell": "gru"}
    assert ("A", "gin.macro") in gin.config._CONFIG
    tfa_ext.networks.Trunk()
    assert ("", "tfa_ext.Trunk") in gin.config._OPERATIVE_CONFIG
    assert "tfa_ext.ppo" in gin.config._REGISTRY._selector_map
    assert gin.config._CONSTANTS.matching_selectors("float32") == ["tf.float32"]
    assert all(isinstance(getattr(gin.config, x), dict | set) for x in ("_SINGLETONS", "_IMPORTS"))
    assert optuna.create_study().ask()._trial_id == 0
    assert "" in gin.config._LOCATION_PREFIXES
    assert tf.Module()._no_dependency([]) is not None
    layer = tf.keras.layers.ReLU()
    assert list(tf.keras.Sequential([layer])._flatten_layers())[1] is layer
    assert (
        QNetwork(SCALAR, choices(1), preprocessing_layers=layer)._saved_kwargs[
            "preprocessing_layers"
        ]
        is layer
    )
    assert "_could_use_gpu_kernel" in vars(tf.keras.layers.LSTM(1))
    assert "_random_generator" in vars(tf.keras.layers.GaussianNoise(1.0))
    schedule = tf.keras.optimizers.schedules.PolynomialDecay(1.0, 9)
    assert tf.keras.optimizers.SGD(schedule)._learning_rate is schedule
    assert tf.keras.optimizers.legacy.SGD(schedule)._hyper["learning_rate"] is schedule
    assert "_current_time_step" in inspect.getsource(py_environment.PyEnvironment.current_time_step)


@pytest.mark.parametrize("has_accelerator", [False, True])
def test_xla_acting_and_calls_follow_the_device(has_accelerator, monkeypatch):
    monkeypatch.setattr("tfa_ext._runtime.devices.has_accelerator", lambda: has_accelerator)
    task, wide = load("CartPole-v1"), tfa_ext.networks.Trunk((400, 400), orthogonal=False)
    agent = tfa_ext.presets.dqn(task.time_step_spec(), task.action_spec(), network=wide)
    actor = make_actor(agent.policy, 1, np.random.default_rng(0))
    call = calls.DirectCall(tf.negative, [tf.TensorSpec([])])
    choices = agent.jit_compile, type(actor) is Actor, call.start.__name__ == "_start_publicly"
    assert choices == (has_accelerator,) * 3


def test_the_command_line_puts_off_rare_imports_and_loses_none():
    program = """
import sys
from tfa_ext.cli import startup
startup.load_library()
assert not {"cv2", "ale_py"} & set(sys.modules)
from tf_agents.environments import suite_atari
assert suite_atari.ale_py.ALEInterface is __import__("ale_py").ALEInterface
import scipy.linalg
print(scipy.linalg.det([[2.0]]), type(scipy.linalg).__name__)
"""
    assert run("-c", program)[0].split() == ["2.0", "module"]
