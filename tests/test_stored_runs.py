"""Run folders as each format version wrote them. A new version adds folders and changes none."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from benchmarks.play import play
from tests.helpers import ROOT, first_steps, logged_rows
from tfa_ext.config.reader import Config
from tfa_ext.train import Trainer

STORED = ROOT / "tests/data/runs"
FAR_ABOVE_CHANCE = 100  # On CartPole, where random actions score about 22.


@pytest.fixture(params=["1/ppo", "1/thompson_dqn"])
def folder(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "run")


def test_a_stored_run_plays_and_goes_on(folder, caplog):
    rows, result = logged_rows(folder), json.loads((folder / "result.json").read_text())
    assert play(str(folder / "policy"), "CartPole-v1").mean() > FAR_ABOVE_CHANCE

    Config([str(folder / "config.gin")], [f"STEPS = {result['env_steps'] + 200}"]).apply()
    trainer = Trainer(folder, progress=False)
    trainer.restore()
    observations = np.random.default_rng(0).normal(0, 0.1, (200, 4)).astype(np.float32)
    exported = tf.saved_model.load(str(folder / "policy"))
    restored = trainer.agent.policy.action(first_steps(observations))
    assert_array_equal(restored.action, exported.act(observation=observations))

    later = trainer.run()
    assert later["updates"] > result["updates"] and later["eval_return_mean"] > FAR_ABOVE_CHANCE
    assert logged_rows(folder)[: len(rows)] == rows
    assert not [record for record in caplog.records if record.name == "tfa_ext"]
