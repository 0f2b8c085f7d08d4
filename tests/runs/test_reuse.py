"""A run is opened to be asked questions, or to start another from."""

import functools
import json
import shutil

import gin
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.envs.classic_control import CartPoleEnv
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import ROOT, frequencies, weights_of
from tests.presets.test_q_learning import ALLOWED, NEXT, REWARD, Graph
from tests.toys import MaskedBandit
from tests.train.test_trainer import contents, trainer
from tfa_ext import InputError
from tfa_ext.config import bindings
from tfa_ext.config.reader import Config
from tfa_ext.train import Callback, Trainer, load_run

STORED = ROOT / "tests/data/runs"
BANDIT = "tests.toys:MaskedBandit-v0"


class LongPole(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.length *= 1.5
        self.polemass_length = self.masspole * self.length


gymnasium.register("LongPole-v0", LongPole, max_episode_steps=500)
gymnasium.register("Graph-v0", Graph, max_episode_steps=3)


def built(folder, file, task, steps, *more, **options):
    gin.clear_config()
    Config([file], [f"load_environment.name = {task!r}", f"STEPS = {steps}", *more]).apply()
    return Trainer(folder, progress=False, **{"eval_interval": 0, **options})


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cartpole")
    made = built(folder, "ppo.gin", "CartPole-v1", 50_000)
    assert made.run()["eval_return_mean"] > 450
    return folder


def test_fine_tuning_starts_well_with_fresh_counters_and_moves_the_weights(cartpole, tmp_path):
    make = functools.partial(built, file="ppo.gin", task="LongPole-v0", steps=8000)
    source, before = load_run(cartpole).agent, contents(cartpole)
    assert make(tmp_path / "new").evaluate(8).mean() < 100
    watch, starts = Callback(), []
    watch.on_start = lambda run: starts.append(run.evaluate(8).mean())
    made = make(tmp_path / "tuned", init_from=cartpole, callbacks=[watch])
    result = made.run()
    assert starts[0] > 300
    assert result["updates"] == 8 and contents(cartpole) == before
    change = np.abs(
        weights_of(made.agent.networks["policy"]) - weights_of(source.networks["policy"])
    )
    assert 1e-3 < change.max() < 0.5


def test_only_weights_and_normalisation_are_taken_and_only_at_the_first_start(cartpole, tmp_path):
    source = shutil.copytree(cartpole, tmp_path / "source")
    theirs, seen = load_run(source).agent.named_variables(), {}

    def loop(environment, schedule):
        seen.update({name: x.numpy() for name, x in schedule.agent.named_variables().items()})
        raise KeyboardInterrupt

    make = functools.partial(built, tmp_path / "run", "ppo.gin", "LongPole-v0", init_from=source)
    fresh = {name: x.numpy() for name, x in make(1000).agent.named_variables().items()}
    with pytest.raises(KeyboardInterrupt):
        make(1000, loop=loop).run()
    assert {name.split("/")[0] for name in seen} >= {"networks", "preprocessing", "stages"}
    for name, value in seen.items():
        is_taken = name.startswith(("networks", "preprocessing", "estimators"))
        assert_array_equal(value, theirs[name] if is_taken else fresh[name], name)
    make(1000).run()
    shutil.rmtree(source)
    assert make(2000).run()["updates"] == 2


def test_weights_that_do_not_fit_are_refused_by_name_or_left(cartpole, tmp_path, caplog):
    make = functools.partial(built, tmp_path, "ppo.gin", "CartPole-v1", 1000, init_from=cartpole)
    other = "Trunk.hidden = [64, 8]", "rate/Linear.start = 1e-9"
    with pytest.raises(
        InputError, match=r"(?s)init_what_fits.*networks/\S+: \(64, 64\) there, \(6"
    ):
        make(*other).run()
    assert not list(tmp_path.iterdir())
    made = make(*other, init_what_fits=True)
    made.run()
    theirs = load_run(cartpole).agent.networks["policy"].trainable_variables
    (first,) = (x for x in made.agent.networks["policy"].trainable_variables if x.shape == (4, 64))
    assert_allclose(first, next(x for x in theirs if x.shape == (4, 64)), atol=1e-6)
    assert "start afresh" in caplog.text


def test_a_run_of_format_1_is_a_start_too(tmp_path):
    source = shutil.copytree(STORED / "1/prioritized_dqn", tmp_path / "source")
    Config([str(source / "config.gin")], ["STEPS = 500"]).apply()
    made = Trainer(tmp_path / "run", init_from=source, progress=False)
    assert made.run()["eval_return_mean"] > 100
    assert_array_equal(*(weights_of(made.agent.networks[x]) for x in ("policy", "baseline")))


def test_a_run_without_the_later_variables_is_a_start_in_the_same_unit(tmp_path):
    source = shutil.copytree(STORED / "2/ppo_lstm", tmp_path / "source")
    unit, starts, watch = load_run(source).agent.needs.lead.reward_scale(), [], Callback()
    watch.on_start = lambda run: starts.append(run.agent.needs.lead.reward_scale())
    Config([str(source / "config.gin")], ["STEPS = 10", "Trainer.eval_episodes = 1"]).apply()
    Trainer(tmp_path / "run", init_from=source, progress=False, callbacks=[watch]).run()
    assert_allclose(starts[0], unit, rtol=1e-5)


def test_q_values_match_value_iteration_and_the_callers_bindings_stay(tmp_path):
    q = np.zeros((4, 3))
    for _ in range(200):
        q = np.where(ALLOWED, REWARD + 0.8 * np.append(q.max(1), 0)[NEXT], -np.inf)
    settings = "dqn.discount = 0.8", "dqn.horizon = 1", "dqn.target_period = 20"
    settings += "dqn.network = @Trunk()", "Trunk.hidden = []", "rate/Linear.start = 0.5"
    built(tmp_path, "dqn.gin", "Graph-v0", 5000, *settings).run()
    gin.clear_config()
    gin.parse_config("Trunk.hidden = [3]\ndqn.discount = 0.1")
    gin.finalize()
    before, state = bindings.text(), np.random.get_state()[1].copy()

    run = load_run(tmp_path)
    given = {"observation": np.arange(4), "mask": ALLOWED}
    assert_allclose(run.q_values(**given), q, atol=0.03)
    assert_allclose(run.values(**given), q.max(1), atol=0.03)
    assert_array_equal(run.act(**given), q.argmax(1))
    assert_array_equal(run.action_probabilities(**given), np.eye(3)[q.argmax(1)])
    assert run.metrics["env_steps"][-1] == run.result["env_steps"] == 5000
    assert bindings.text() == before and gin.config_is_locked()
    assert_array_equal(np.random.get_state()[1], state)
    for wrong in ({"observation": 1}, {"observation": [0.5] * 4}, {"mask": ALLOWED[:, :2]}):
        with pytest.raises(InputError, match="Give a batch"):
            run.q_values(**given | wrong)


def test_probabilities_match_the_export_and_the_frequencies_of_its_samples(tmp_path):
    built(tmp_path, "ppo.gin", BANDIT, 2000).run()
    run, export = load_run(tmp_path), tf.saved_model.load(str(tmp_path / "policy"))
    mask = np.tile([True, True, False, True, False, True], (20_000, 1))
    given = {"observation": np.ones((20_000, 1), np.float32), "mask": mask}
    probabilities = run.action_probabilities(**given)[0]
    assert_array_equal(probabilities > 0.05, mask[0])
    assert np.ptp(probabilities[mask[0]]) > 0.05 and not hasattr(run, "q_values")
    assert_allclose(export.action_probabilities(**given)[0], probabilities, atol=1e-6)
    drawn = export.sample(**given, seed=3).numpy()
    assert_allclose(frequencies(drawn, 6), probabilities, atol=0.012)
    assert_array_equal([export.sample(**given, seed=3), run.sample(**given, seed=3)], [drawn] * 2)
    assert (export.sample(**given, seed=4).numpy() != drawn).any()


@pytest.mark.slow
def test_values_are_in_the_tasks_own_units(tmp_path):
    """PPO learns from scaled rewards. Each arm of this bandit pays at most 1."""
    built(tmp_path, "ppo.gin", BANDIT, 40_000).run()
    given = {"observation": np.ones((1, 1)), "mask": np.ones((1, 6), bool)}
    assert load_run(tmp_path).values(**given) == pytest.approx([1], abs=0.06)


@pytest.mark.parametrize("name", ["sac", "ppo_lstm", "vector_rewards", "masked_dict"])
def test_a_stored_run_answers_as_its_export_does(name):
    folder = STORED / "1" / name
    run, export = load_run(folder), tf.saved_model.load(str(folder / "policy"))
    random = np.random.default_rng(0)
    draw = lambda x: random.uniform(0.2, 1, [3, *x.shape[1:]]).astype(x.dtype.as_numpy_dtype)  # noqa: E731
    given = tf.nest.map_structure(draw, run._interface.forms[0])
    if "state" in given:
        given["state"] = run.initial_state(3)
    ours = run.act(**given)
    theirs = export.act(**given | ({"state": export.initial_state(3)} if "state" in given else {}))
    assert_allclose(tf.nest.flatten(ours)[0], tf.nest.flatten(theirs)[0], atol=1e-5)
    if name == "sac":
        upright, hanging = run.q_values([[1, 0, 0], [-1, 0, 0]], action=[[0], [0]])
        assert upright > hanging + 50
    else:
        assert len(run.values(**given)) == 3
    with pytest.raises(InputError, match="no best weights"):
        load_run(folder, "best")


def test_a_run_from_python_needs_its_agent(tmp_path):
    made = trainer(tmp_path, MaskedBandit)
    made.run()
    with pytest.raises(InputError, match="give load_run its `agent`"):
        load_run(tmp_path)
    loaded = load_run(tmp_path, agent=trainer(tmp_path / "other", MaskedBandit, seed=1).agent)
    assert_array_equal(*(weights_of(x.agent.networks["policy"]) for x in (made, loaded)))


@gin.configurable
def own_task():
    return MaskedBandit()


def test_a_users_function_is_batched_by_the_binding(tmp_path, caplog):
    made = built(tmp_path, "ppo.gin", None, 2000, "Trainer.environment = @own_task")
    made.run()
    assert made.environment.batch_size == 8
    assert len(np.unique(made.environment.reset().observation["action_mask"], axis=0)) > 3
    assert json.loads((tmp_path / "result.json").read_text())["env_steps"] == 2048
    assert "batch_size" not in caplog.text
