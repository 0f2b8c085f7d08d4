"""Sizes past a limit and senseless values are refused at once."""

import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.trajectories import time_step as ts

from tests import toys
from tests.helpers import SCALAR, choices, experience, linear, make_agent, run, sgd, weights_of
from tests.train.test_trainer import small_agent
from tfa_ext import InputError, cli, presets
from tfa_ext import optimizers as o
from tfa_ext.config.reader import Config
from tfa_ext.environments import CompiledCartPole, load
from tfa_ext.estimators import Estimator
from tfa_ext.networks import EnsembleQNetwork, Trunk
from tfa_ext.objectives import Imitation, PolicyGradient
from tfa_ext.replay import UniformMemory
from tfa_ext.schedules import Linear
from tfa_ext.train import Front, Trainer, UpdateSchedule

UNDER_A_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (6 * 2**30,) * 2)
from tests.agents.test_limits import *
try:
    eval(sys.argv[1])
except InputError as error:
    print(error)
"""


def dqn(observation=SCALAR, **options):
    return presets.dqn(ts.time_step_spec(observation), choices(1), **options)


def rollouts(batch_size):
    environment = load("CartPole-v1", batch_size=64)
    return Trainer(
        "unused", environment, small_agent, lambda a: UpdateSchedule(a, None, None, batch_size)
    )


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    "call",
    [
        lambda: load("CartPole-v1", batch_size=1e9),
        lambda: load("CartPole-v1", batch_size=9999, workers=9999),
        lambda: CompiledCartPole(1e10),
        lambda: UpdateSchedule(dqn(), batch_size=1e9),
        lambda: UpdateSchedule(dqn(), repeats=1e9),
        lambda: rollouts(1e7),
        lambda: Trunk([1e6, 1e6]),
        lambda: Trunk(cell="lstm", cell_size=1e6),
        lambda: dqn(tf.TensorSpec([10**6]), network=Trunk([10**5])),
        lambda: presets.bootstrapped_dqn(
            ts.time_step_spec(SCALAR), choices(1), network=EnsembleQNetwork(1e9)
        ),
        lambda: Front(1e9),
        lambda: o.MultiStep(sgd(1), 1e9, unroll=True),
    ],
)
def test_a_size_past_its_limit_is_refused(call):
    with pytest.raises(InputError, match=r"past the limit of \d|must be from \d"):
        call()


def test_a_process_limit_counts_as_the_machines():
    out, _ = run("-c", UNDER_A_CAP, "UpdateSchedule(dqn(), UniformMemory(3e8))")
    assert "300,000,000 rows needs 7.8 GiB" in out and "lower its capacity" in out


@pytest.mark.parametrize(
    ("groups", "file"),
    [("0::/pod/job", "pod/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_a_containers_limit_counts_as_the_machines(groups, file, tmp_path, monkeypatch):
    (tmp_path / "groups").write_text(f"{groups}\n")
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text(f"{2**29}\n")
    monkeypatch.setattr("tfa_ext._core.limits._CGROUPS", tmp_path)
    monkeypatch.setattr("tfa_ext._core.limits._OWN_CGROUPS", tmp_path / "groups")
    with pytest.raises(InputError, match=r"may have 0\.5"):
        UpdateSchedule(dqn(), UniformMemory(3e7))


@pytest.mark.slow
def test_a_resumed_run_holds_its_replay_once(tmp_path):
    class Wide(toys.Toy):
        observation_space = spaces.Box(0, 1, (2**14,))

        def see(self):
            return np.ones(2**14, np.float32), {}

        def pay(self, action):
            return 0.0, self.age == 9

    def train(steps):
        def schedule(agent):
            return UpdateSchedule(agent, UniformMemory(1280), batch_size=2, frequency=100)

        def agent(*specs):
            return presets.dqn(*specs, network=linear())

        Trainer(tmp_path, Wide, agent, schedule, steps=steps, eval_episodes=1, progress=False).run()

    train(1300)
    tracemalloc.start()
    train(1400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1 < peak / (1280 * 4 * 2**14) < 1.6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: o.Gradient(None, Linear(-1e-3, 0, 9)), "learning_rate cannot be negative"),
        (lambda: o.Gradient(None, Linear(1e-3, -1e-3, 9)), "learning_rate cannot be negative"),
        (lambda: o.Gradient(sgd(-0.1)), "learning_rate cannot be negative"),
        (lambda: o.Gradient(None, np.nan), "must be a number"),
        (lambda: o.ClipStep(sgd(1), -1), "threshold"),
        (lambda: o.NaturalGradient(-0.01), "max_kl"),
        (lambda: PolicyGradient(clip=Linear(0.2, -0.2, 9)), "clip"),
        (lambda: Estimator(Linear(0.9, 1.1, 9)), "discount"),
        (lambda: Trunk(cell="gru", cell_size=0), "cell_size"),
        (lambda: Trunk(hidden_dropout=Linear(1.0, 0.1, 9)), "dropout"),
        (lambda: Trunk(convolutions=[(8, 0, 1)]), "convolutions"),
        (lambda: dqn(tf.TensorSpec([5, 5, 1]), network=Trunk(convolutions=[(8, 6, 1)])), "shrink"),
        (lambda: Config([], ["A = %A"]).apply(), "%A refers to itself"),
        (lambda: Config([], ["A = [%B]", "B = {'x': %A}"]).apply(), "refers to itself"),
        (lambda: Config([], ["STEPS = 100.000  # All"]), "ambiguous: write 100000"),
    ],
)
def test_a_senseless_value_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_rate_that_turns_negative_later_moves_nothing():
    optimizer = o.Gradient(None, lambda: tf.constant(-0.1))
    agent = make_agent(network=linear(), objective=Imitation(), optimizer=optimizer)
    before = weights_of(agent.networks["policy"])
    assert agent.train(experience([0])).extra.skipped == 1
    assert (weights_of(agent.networks["policy"]) == before).all()


def test_a_count_with_a_point_for_thousands_is_ambiguous(capsys):
    flags = ["train", "--gin_file=ppo", "--root_dir=unused", "--steps"]
    assert [cli._parser().parse_args([*flags, x]).steps for x in ("100.0", "1.5e3")] == [100, 1500]
    with pytest.raises(SystemExit):
        cli._parser().parse_args([*flags, "100.000"])
    assert "ambiguous: write 100000" in capsys.readouterr().err


@pytest.mark.parametrize("mistake", ["def f(:", "undefined_name", "1 / 0"])
def test_a_mistake_in_an_imported_module_names_the_module(mistake, tmp_path, monkeypatch):
    (tmp_path / "own_task.py").write_text(f"\n\n{mistake}\n")
    (tmp_path / "a.gin").write_text("import own_task\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(
        InputError, match=r"a\.gin, line 1: the module own_task.*own_task\.py, line 3"
    ):
        Config([str(tmp_path / "a.gin")]).apply()
