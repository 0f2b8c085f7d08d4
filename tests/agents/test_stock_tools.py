"""TF-Agents' and gin's own tools, used on our objects as they are on stock ones."""

import gin
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose
from tf_agents.policies import greedy_policy, policy_saver, py_tf_eager_policy
from tf_agents.trajectories import time_step as ts

from tests import toys
from tests.environments.test_environments import Echo
from tests.export.test_export import randomized
from tests.helpers import SCALAR, choices, column, first_steps, floats, linear, weights_of
from tfa_ext import presets, schedules
from tfa_ext.config import bindings
from tfa_ext.config.reader import Config
from tfa_ext.environments import load
from tfa_ext.networks import Trunk
from tfa_ext.policies import MaskedRandomPolicy
from tfa_ext.train import export_policy

SPEC = ts.time_step_spec(SCALAR)


@pytest.mark.parametrize(
    ("make", "saver_seed"),
    [
        (lambda: presets.vpg(SPEC, choices(9), network=linear(), seed=0).collect_policy, None),
        (lambda: presets.dqn(SPEC, choices(9), network=linear(), epsilon=1.0).collect_policy, 3),
        (lambda: MaskedRandomPolicy(SPEC, choices(9), seed=0), None),
    ],
)
def test_actors_that_load_one_export_draw_their_own_numbers(make, saver_seed, tmp_path):
    policy = make()
    saver = policy_saver.PolicySaver(
        policy, train_step=tf.Variable(0, dtype=tf.int64), seed=saver_seed
    )
    saver.save(str(tmp_path / "policy"))
    has_weights = bool(policy.variables())
    if has_weights:
        saver.save_checkpoint(str(tmp_path / "weights"))
    steps, draws = tf.nest.map_structure(np.asarray, first_steps(np.ones((20, 1), "f"))), []
    for _ in range(2):
        actor = py_tf_eager_policy.SavedModelPyTFEagerPolicy(
            str(tmp_path / "policy"), load_specs_from_pbtxt=True, batch_time_steps=False
        )
        for _ in range(2):
            draws += [tuple(np.asarray(actor.action(steps).action)) for _ in range(2)]
            if has_weights:
                actor.update_from_checkpoint(str(tmp_path / "weights"))
    assert len(set(draws)) == 8


def test_a_policy_with_a_schedule_takes_a_soft_update():
    mine, theirs = (
        presets.dqn(SPEC, choices(1), epsilon=schedules.Linear(1, 0, 9), seed=seed).collect_policy
        for seed in (0, 1)
    )
    expected = (weights_of(mine) + weights_of(theirs)) / 2
    mine.update(theirs, tau=0.5)
    assert_allclose(weights_of(mine), expected, atol=1e-7)


def test_the_stock_greedy_policy_of_sac_is_ours(tmp_path):
    agent, steps = (
        presets.sac(SPEC, floats(2, 5), network=Trunk([4])),
        first_steps(column(-9, 0, 9)),
    )
    greedy = greedy_policy.GreedyPolicy(agent.collect_policy)
    policy_saver.PolicySaver(greedy).save(str(tmp_path))
    for policy in (greedy, tf.saved_model.load(str(tmp_path))):
        assert_allclose(policy.action(steps, ()).action, agent.policy.action(steps).action, 1e-6)


def test_what_stock_gin_reads_we_read(tmp_path, monkeypatch):
    files = {
        "own_parts/__init__.py": "",
        "own_parts/base.gin": "Trunk.cell_size = 7",
        "elsewhere/more.gin": "SIZE/macro.value = 5",
        "own_paths.py": f"import gin\ngin.add_config_file_search_path('{tmp_path}/elsewhere')",
        "main/main.gin": "from __gin__ import dynamic_registration\n"
        "from tfa_ext import networks as n\nimport own_paths\n"
        "include 'own_parts/base.gin'\ninclude 'more.gin'\n"
        "n.Trunk:\n  hidden = [%SIZE]\n  cell = 'gru'",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(gin.config, "_LOCATION_PREFIXES", [""])
    for name in ("main/main.gin", "config.gin"):
        gin.clear_config()
        Config([str(tmp_path / name)]).apply()
        assert gin.get_bindings(Trunk) == {"cell_size": 7, "hidden": [5], "cell": "gru"}
        (tmp_path / "config.gin").write_text(bindings.text())


def converts(task, folder, **options):
    environment = load(task, batch_size=2, seed=0)
    agent = presets.vpg(environment.time_step_spec(), environment.action_spec(), **options)
    randomized(agent)
    said = export_policy(agent, folder / "policy", environment, ["onnx", "tflite"])
    return "policy.onnx" in said and "policy.tflite" in said


def test_a_float64_action_converts_and_keeps_within_its_bounds(tmp_path):
    # The task refuses an action outside its space, and 0.1 and 0.3 are no float32 numbers.
    space = spaces.Box(-0.1, 0.3, (2,), np.float64)
    assert converts(lambda: Echo(space), tmp_path, network=linear())


def test_a_recurrent_export_is_checked_across_episode_ends(tmp_path):
    class Steered(toys.Recall):
        action_space = spaces.Box(-99, 99, (1,))

        def pay(self, action):
            return 0.0, self.age == 3

    assert converts(Steered, tmp_path, network=linear(cell="gru", cell_size=4))
