"""Runs with limits, on `Offers`, whose best policy under any of them is a known threshold."""

import functools
import json

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy

from tests.helpers import command, logged_rows, slow, stored_run, weights_of
from tests.toys import Offers, PaidOffers
from tfa_ext import InputError, presets
from tfa_ext._core.constraints import Limit
from tfa_ext.config.reader import Config
from tfa_ext.environments import load
from tfa_ext.networks import Trunk
from tfa_ext.scalarizers import ConstrainedUtility
from tfa_ext.train import Trainer, UpdateSchedule, load_run, record

GRID = np.float32(np.c_[np.linspace(0, 1, 1001), np.random.default_rng(0).random(1001)])
SMALL = "--gin_bindings=Trunk.hidden=[32]", "--gin_bindings=Trainer.progress=False"


def share_taken(folder):
    policy = tf.saved_model.load(str(folder / "policy"))
    return float(np.mean(policy.act(observation=GRID)))


def train(folder, *flags, preset="ppo", steps=40_000, env="tests.toys:Offers-v0"):
    fixed = f"--gin_file={preset}", f"--env={env}", f"--root_dir={folder}", f"--steps={steps}"
    out = command("train", *fixed, *SMALL, *flags)
    return out, json.loads((folder / "result.json").read_text())


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    held = train(folder / "held", "--minimize=loss", "--limit=left / offered at least 70 %")
    return folder, held, train(folder / "broken", "--limit=used <= -1")


def test_the_export_keeps_a_ratio_and_the_price_is_the_threshold(runs):
    folder, (out, result), _ = runs
    assert share_taken(folder / "held") == pytest.approx(0.3, abs=0.025)
    (limit,) = result["limits"]
    assert limit["price"] == pytest.approx(0.7, rel=0.4)
    assert (limit["name"], limit["at_least"], limit["price_in"]) == (
        "left / offered",
        0.7,
        "loss",
    )
    assert limit["low"] < limit["value"] < limit["high"] and "Limit left / offered >= 0.7" in out
    assert 38_000 < result["calibration_steps"] < 66_000


def test_values_are_of_the_objectives_although_a_head_holds_the_slack(runs):
    run = load_run(runs[0] / "held")
    values = dict(zip(run.agent.reward_names, run.values(observation=GRID).mean(0)))
    assert values["offered"] == pytest.approx(5.3, rel=0.2)  # The steps that are left, on average.
    assert values["left"] / values["offered"] == pytest.approx(0.7, abs=0.07)


def test_a_limit_that_cannot_be_met_is_reported_everywhere_and_ranks_last(runs, tmp_path):
    folder, _, (out, result) = runs
    assert result["within_limits"] is False and result["limits"][0]["is_at_highest_price"]
    assert "No price met it" in out and "ended BEYOND its limits." in out
    for words in (("evaluate", "--root_dir"), ("diagnose",)):
        said = command(*words, folder / "broken", "--checkpoint=last", "--episodes=8")
        assert "Limit used <= -1 BROKEN: " in said
    table = command("compare", folder / "broken", folder / "held", "--csv", tmp_path / "runs.csv")
    assert "BROKEN: " in table.splitlines()[2] and "broken" in table.splitlines()[2]
    command("compare", folder, "--csv", tmp_path / "runs.csv")  # It knows its own table.
    command("plot", folder, "--output", tmp_path / "curves.svg")
    assert "used <= -1 BROKEN" in (tmp_path / "curves.svg").read_text().replace("&lt;", "<")


def test_evaluate_names_the_objectives(runs):
    out = command("evaluate", "--root_dir", runs[0] / "held", "--checkpoint=last", "--episodes=8")
    assert "offered 10 ± 0" in out


@pytest.mark.parametrize(
    ("preset", "steps", "limit", "share", "doubt"),
    [
        ("dqn", 8_000, "used <= 3", 0.3, 0.035),
        slow("sac", 10_000, "used <= 3", 0.3, 0.035),
        slow("ppo", 60_000, "P(used) <= 0.8", 1 - 0.2**0.1, 0.025),
        slow("ppo", 30_000, "used <= 11", 1.0, 0.03),
    ],
)
def test_limits_hold_in_any_units(preset, steps, limit, share, doubt, tmp_path):
    units = "--gin_bindings=load_environment.env_kwargs={'gain_unit': 1e6, 'use_unit': 1e-3}"
    limit = limit if "P" in limit else f"{limit}e-3"
    out, result = train(tmp_path, f"--limit={limit}", units, preset=preset, steps=steps)
    assert share_taken(tmp_path) == pytest.approx(share, abs=doubt)
    gain = dict(zip(result["objectives"], result["eval_return_mean"]))["reward"]
    assert gain == pytest.approx(5e6 * (1 - (1 - share) ** 2), rel=0.15)
    assert ("does not bind" in out) == (share == 1)


@pytest.mark.parametrize("preset", [slow("cql"), slow("iql")])
def test_a_limit_holds_from_logs_alone(preset, tmp_path):
    record(PaidOffers, tmp_path / "logs.npz", 1500)
    flags = f"--data={tmp_path / 'logs.npz'}", f"--root_dir={tmp_path / 'run'}", "--steps=4000"
    out = command(
        "train", f"--gin_file={preset}", *flags, *SMALL, "--maximize=gain", "--limit=used<=3"
    )
    assert share_taken(tmp_path / "run") == pytest.approx(0.3, abs=0.03)
    assert "Limit used <= 3" in out
    assert "Limit used <= 3" in command("evaluate", flags[1], "--checkpoint=last")


@pytest.mark.parametrize(("preset", "steps"), [("ppo", 800), slow("dqn", 1500)])
def test_the_agent_keeps_a_limit_by_itself_under_a_stock_driver(preset, steps):
    task, limit = load(PaidOffers, batch_size=64, seed=0), ConstrainedUtility("gain", {"used": 3})
    options = {"network": Trunk((16,)), "learning_rate": 3e-3, "scalarizer": limit, "seed": 0}
    options |= {"epochs": 2, "minibatches": 2} if preset == "ppo" else {"target_period": 20}
    agent = getattr(presets, preset)(task.time_step_spec(), task.action_spec(), **options)
    sizes = {"batch_size": 3} if preset == "ppo" else {"frequency": 64, "repeats": 4}
    policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True, batch_time_steps=False)
    driver = PyDriver(task, policy, [UpdateSchedule(agent, **sizes)], max_steps=64 * steps)
    driver.run(task.reset(), policy.get_initial_state(64))
    assert float(limit.prices()[0]) == pytest.approx(0.7, rel=0.3)


def small_run(folder, **options):
    limit = ConstrainedUtility(at_most={"used": 3})
    agent = functools.partial(presets.ppo, network=Trunk((8,)), scalarizer=limit, epochs=1)
    task = functools.partial(load, Offers, objectives=["used"], batch_size=4)
    schedule = functools.partial(UpdateSchedule, batch_size=16)
    return Trainer(folder, task, agent, schedule, steps=1500, progress=False, **options)


@pytest.mark.slow
def test_logging_and_resuming_leave_the_prices_as_they_are(tmp_path):
    class Killed(Exception):
        pass

    def kill(row):
        if row["env_steps"] > 700:
            raise Killed

    whole = small_run(
        tmp_path / "whole", log_interval=1500, eval_interval=0, imitate="tests.toys:above_half"
    )
    whole.run()
    options = {"checkpoint_seconds": 0.0, "imitate": "tests.toys:above_half"}
    with pytest.raises(Killed):
        small_run(tmp_path / "cut", callbacks=[kill], **options).run()
    resumed = small_run(tmp_path / "cut", **options)
    resumed.run()
    assert weights_of(whole.agent.scalarizer) != 0
    for name in ("multipliers", "policy"):
        assert_allclose(*(weights_of(x.agent.networks[name]) for x in (whole, resumed)), 1e-5)


@pytest.mark.parametrize("name", ["2/ppo_limit", "2/dqn_limit"])
def test_a_stored_run_keeps_its_price_and_resumes(name, tmp_path):
    folder = stored_run(name, tmp_path)
    run, row = load_run(folder), logged_rows(folder)[-1]
    assert float(run.agent.scalarizer.prices()[0]) == pytest.approx(
        float(row["multipliers/0"]), 0.01
    )
    served = tf.saved_model.load(str(folder / "policy"))
    assert np.mean(run.act(observation=GRID) == served.act(observation=GRID)) > 0.998
    Config([str(folder / "config.gin")], [f"STEPS = {run.result['env_steps'] + 200}"]).apply()
    later = Trainer(folder, progress=False).run()
    assert later["updates"] > run.result["updates"] and later["limits"][0]["name"] == "used"


@pytest.mark.parametrize("key", ["a", "a / b", "P(a)"])
def test_an_interval_covers_the_true_value_95_times_in_100(key):
    random, truth = np.random.default_rng(0), {"a": 3.0, "a / b": 0.3, "P(a)": 0.9}[key]
    limit, covered = Limit.of(key, -1, truth, ["a", "b"]), []
    for _ in range(400):
        b = random.poisson(10, 80)
        a = random.binomial(b, 0.3) if key != "P(a)" else 7 * (random.random(80) < 0.9)
        entry = limit.measure(np.c_[a, b])
        assert entry["holds"] == (entry["value"] <= truth) or np.isclose(entry["value"], truth)
        covered.append(not entry["is_clear"])
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)


def test_within_the_limits_beats_beyond_them_at_any_size():
    utility = ConstrainedUtility(minimize="cost", at_least={"service": 1e-6})
    utility.build(["cost", "service"])
    best_first = [[1e12, 1e-6], [1e15, 5e-6], [9.0, 0.9e-6], [1.0, 0.5e-6]]
    scores = [utility.score(np.array([row])) for row in best_first]
    assert all(np.diff(scores) < 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--limit=usde <= 3"], "'usde' is no reward.*Did you mean 'used'"),
        (["--limit=used 3"], "in quotes"),
        (["--limit=used <= 0,95"], "decimal point"),
        (["--limit=used <= 1.000"], "ambiguous"),
        (["--limit=P(used) <= 5"], "is a probability"),
        (["--limit=1 <= used <= 3"], "give two limits"),
        (["--minimize=loss"], "need a --limit"),
    ],
)
def test_a_mistaken_limit_is_refused(flags, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path, *flags)


def test_prices_stay_with_their_limits_in_whatever_order_those_were_typed(tmp_path):
    _, result = train(tmp_path, "--limit=used <= -1", "--limit=left <= 20", steps=5000)
    utility = load_run(tmp_path).agent.scalarizer
    reopened = {limit.name: float(x) for limit, x in zip(utility.limits, utility.prices())}
    assert reopened == {x["name"]: x["price"] for x in result["limits"]}
    assert reopened["used"] > 10 * reopened["left"]
