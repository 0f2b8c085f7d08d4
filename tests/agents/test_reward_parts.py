"""A bonus reaches the targets, and nothing that is reported."""

import functools

import gin
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import column, experience, linear, make_agent, predict, set_weights, sgd, slow
from tfa_ext import InputError
from tfa_ext.agents import Curiosity, RewardPart
from tfa_ext.config.reader import Config
from tfa_ext.estimators import Estimator
from tfa_ext.networks import QTableNetwork
from tfa_ext.objectives import ActionValue, Imitation
from tfa_ext.train import Trainer, load_run

ROOMS = "benchmarks.tasks:Rooms-v0"


class Seen(RewardPart):
    def bonus(self, outputs, weights, learn):
        return outputs.batch.steps.observation[..., 0]


def q_agent(part, discount):
    network, estimator = QTableNetwork(linear()), Estimator(discount, 1)
    options = {"objective": ActionValue(), "optimizer": sgd(1.0), "reward_parts": [part]}
    agent = make_agent(network=network, estimator=estimator, **options)
    set_weights(agent.networks["policy"], 0.0)
    return agent


def test_the_bonus_is_that_of_the_state_that_is_reached():
    agent = q_agent(Seen(), 0.5)
    agent.train(experience([10.0], column(0, 2)))
    # A bonus of 1 at every step is worth a return of 3.
    assert_allclose(predict(agent, "policy", column(0)).table[0, 0, 0, 0], 10 + 2 * 3 * 0.5)


def test_a_state_that_was_often_seen_pays_less_than_a_new_one():
    def gain(reached):
        set_weights(agent.networks["policy"], 0.0)
        return float(agent.loss(experience([0.0], column(0, reached))).loss)

    agent = q_agent(Curiosity(), 0.0)
    for _ in range(40):
        agent.train(experience([0.0], column(1, 1)))
    assert gain(-2) > 100 * gain(1)


def test_an_agent_that_ignores_rewards_refuses_one():
    with pytest.raises(InputError, match="reward part"):
        make_agent(objective=Imitation(), reward_parts=[Curiosity()])


class Stopped(Exception):
    pass


def train(folder, files, steps, **options):
    gin.clear_config()
    Config(files, [f"load_environment.name = {ROOMS!r}", f"STEPS = {steps}"]).apply()
    options |= {"eval_interval": 0, "progress": False}
    return Trainer(folder, **options).run()


@pytest.mark.parametrize("preset", ["ppo", slow("dqn")])
def test_no_return_holds_the_bonus_and_a_resume_is_exact(preset, tmp_path):
    def stop(row):
        if row["env_steps"] > 2000 and stops:
            raise stops.pop()

    run = functools.partial(train, files=[preset, "curiosity"], steps=4000, callbacks=[stop])
    stops = []
    assert run(tmp_path / "whole")["eval_return_mean"] == 0
    stops.append(Stopped())
    with pytest.raises(Stopped):
        run(tmp_path / "parts", checkpoint_seconds=0)
    run(tmp_path / "parts")
    whole, parts = (load_run(tmp_path / name) for name in ("whole", "parts"))
    assert np.nanmax(whole.metrics["episode_return"]) == np.nanmax(whole.metrics["reward"]) == 0
    tf.nest.map_structure(assert_array_equal, *(x.agent.named_variables() for x in (whole, parts)))


@pytest.mark.slow
@pytest.mark.parametrize(("files", "expected"), [(["ppo"], 0), (["ppo", "curiosity"], 1)])
def test_only_curiosity_finds_the_far_room(files, expected, tmp_path):
    assert train(tmp_path, files, 300_000)["eval_return_mean"] == expected
