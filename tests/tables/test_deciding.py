"""A table whose best decisions are known, from training to next week's rows and back."""

import csv
import datetime
import json
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
import tensorflow as tf

from examples.play_onnx import Policy, check
from tests.helpers import command, refused
from tfa_ext import InputError, presets
from tfa_ext.train import Trainer, load_run

PRICES = ["€199", "€249", "=299"]
COLUMNS = {"observation": ["Region", "Visit date", "Age"], "action": "Offer", "reward": "Profit"}
FLAGS = ["--gin_file=iql.gin", "--gin_bindings=UpdateSchedule.batch_size = 64"]


def customers(count, random):
    days = pd.Timestamp("2025-01-06") + pd.to_timedelta(random.integers(70, size=count), "D")
    age = np.where(random.random(count) < 0.3, np.nan, random.integers(0, 80, count))
    region = random.choice(["<b>North", "South"], count)
    return pd.DataFrame({"Region": region, "Visit date": days, "Age": age})


def means(table):
    """The third offer is best on weekends. In the south the logs never take it, and it is ruin."""
    is_north, is_weekend = table["Region"] != "South", table["Visit date"].dt.weekday > 4
    third = np.where(is_north, 6.0 * is_weekend - 2, -50)
    return 1000 * np.column_stack([np.zeros(len(table)), 4 * table["Age"].isna() - 2, third])


def with_outcomes(table, random):
    taken = means(table)[np.arange(len(table)), table["Offer"].map(PRICES.index)]
    return table.assign(Profit=taken + random.normal(0, 1000, len(table)))


def logs(count, seed):
    table = customers(count, random := np.random.default_rng(seed))
    action = random.integers(np.where(table["Region"] == "South", 2, 3))
    return with_outcomes(table.assign(Offer=np.array(PRICES)[action]), random)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    logs(3000, 0).to_csv(folder / "logs.csv", index=False)
    named = [f"--observation={x}" for x in COLUMNS["observation"]]
    named += ["--action=Offer", "--reward=Profit", "--data", folder / "logs.csv"]
    said = command("train", *FLAGS, *named, "--steps=400", "--root_dir", folder / "run")
    assert "is better than what was done, and better than always" in said
    assert "more --steps" not in said
    return folder


def test_a_table_is_learned_judged_explained_and_exported(folder, tmp_path):
    """In one test, so that the run is trained once however the tests are shared out."""
    run, new = load_run(folder / "run"), customers(2000, np.random.default_rng(1))
    for each in (decisions, exploration, rows_come_back, workbook_comes_back, report, export):
        each(run, new, tmp_path)


def decisions(run, new, _):
    decided, true = run.decide(new, values=True), means(new)
    assert np.mean(decided["Offer"].map(PRICES.index) == true.argmax(1)) > 0.98
    mean, std = (decided.filter(like=x).to_numpy()[:, [1, 2, 0]] for x in ("Expected", "Uncert"))
    is_logged = true > -10_000
    assert np.abs(mean - true)[is_logged].mean() < 250
    assert std[is_logged].mean() < 300 and std[~is_logged].min() > 800
    _, low, high = run.result["gain"]["policy"]
    assert low < true.max(1).mean() < high < low + 800 and "Offer" not in new


def exploration(run, new, _):
    """A recorded probability is the frequency of that decision."""
    same = pd.concat([new[new["Region"] == "South"][:1]] * 20_000)
    drawn = run.decide(same, explore=True, seed=0)
    told = drawn.groupby("Offer")["Offer probability"].agg(["mean", "size"])
    np.testing.assert_allclose(told["mean"], told["size"] / len(same), atol=0.01)
    assert len(told) == 3 and told["mean"].sum() == pytest.approx(1, abs=1e-5)
    assert drawn.equals(run.decide(same, explore=True, seed=0))


def rows_come_back(run, _, scratch):
    given = [
        ["Age", "id", "visit DATE", "Region", "Offer", "=Note"],
        ["", "00017", "07.01.2025", "south", "", 'say "hi"; twice'],
        ["0,0", "-3,5", "11.01.2025", "<b>North", "", "=1+1"],
        ["500", "x", "07.08.2025", "Atlantis", "", "@me"],
        ["30", "y", "07.01.2025", "South", "done", ""],
    ]
    with (scratch / "new.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(given)
    flags = ["act", "--root_dir", run.folder, "--data", scratch / "new.csv", "--output"]
    assert "Unlike the logs: 1 of them" in command(*flags, scratch / "out.csv")
    back = list(csv.reader((scratch / "out.csv").read_text().splitlines(), delimiter=";"))
    assert [x[:4] for x in back] == [x[:4] for x in given]
    assert [back[i][4] for i in (1, 2, 4)] == ["€249", "'=299", "done"]
    assert [x[5] for x in back] == ["'=Note", given[1][5], "'=1+1", "'@me", ""]
    assert [x[6] for x in back] == ["Unlike the logs", "", "", "Region, Visit date, Age", ""]
    for name in ("new.csv", "out.csv"):
        with refused("exists already", scratch):
            command(*flags, scratch / name)


def workbook_comes_back(run, _, scratch):
    book, when = openpyxl.Workbook(), datetime.datetime(2025, 1, 11)
    for row in (["id", "Region", "Visit date", "Profit", "Age"], [17, "<b>North", when, "=Z9", 30]):
        book.active.append(row)
    book.active["A2"].number_format = "00000"
    book.save(scratch / "new.xlsx")
    run.decide(scratch / "new.xlsx", scratch / "out.xlsx")
    row = openpyxl.load_workbook(scratch / "out.xlsx").active[2]
    assert [x.value for x in row[:6]] == [17, "<b>North", when, None, 30, "=299"]
    assert row[5].data_type == "s" and row[0].number_format == "00000"
    run.decide(scratch / "new.xlsx", scratch / "out.parquet")
    assert pd.read_parquet(scratch / "out.parquet").loc[0, ["id", "Offer"]].tolist() == [
        "00017",
        "=299",
    ]


def report(run, _, scratch):
    command("explain", run.folder, "--output", scratch / "page.html")
    page = (scratch / "page.html").read_text()
    assert "<b>" not in page and "Age is empty" in page and "on a weekend" in page
    assert re.search(r"hardly ever take =299 in (4|5)\d\.\d% of rows", page)
    assert "is estimated. That assumes" in page


def export(run, new, scratch):
    days = (new["Visit date"] - pd.Timestamp(0)).dt.days
    cells = {
        "Region": list(new["Region"]),
        "Visit date": np.float32(days),
        "Age": np.float32(new["Age"]),
    }
    cells = {name: tf.constant(x) for name, x in cells.items()}
    assert "policy.tflite" in command("export", "--root_dir", run.folder, "--output", scratch / "x")
    policy, wanted = tf.saved_model.load(str(scratch / "x")), list(run.decide(new)["Offer"])
    assert [x.decode() for x in policy.act(observation=cells).numpy()] == wanted
    assert check(policy := Policy(scratch / "x"))
    assert list(policy(Region=new["Region"], Visit_date=days, Age=new["Age"])["action"]) == wanted


@pytest.mark.slow
def test_next_weeks_outcomes_judge_the_policy_and_teach_it(folder, tmp_path):
    random, week = np.random.default_rng(2), tmp_path / "week.csv"
    drawn = load_run(folder / "run").decide(customers(2000, random), explore=True, seed=0)
    filled = with_outcomes(drawn, random)
    filled.loc[1500:, "Profit"] = np.nan
    pd.concat([logs(3000, 0), filled]).to_csv(week, index=False)
    judged = command("evaluate", "--root_dir", folder / "run", "--data", week)
    assert "On 1,500 rows" in judged and "estimated" not in judged
    logs(3000, 0)[:1000].to_csv(week, index=False)  # Only those that were held out may count.
    assert "On 300 rows" in command("evaluate", "--root_dir", folder / "run", "--data", week)
    filled.to_csv(week, index=False)
    flags = ["train", *FLAGS, "--steps=2", "--data", week, "--root_dir", tmp_path / "next"]
    said = command(*flags, "--init_from", folder / "run")
    assert json.loads((tmp_path / "next/table.json").read_text())["notes"] == [
        "Rows that wait for their 'Profit': 500.",
        "The earlier run adds 3,000 rows that this table lacks.",
        "4,050 rows are for training, and 450 are held out.",
    ]
    assert command(*flags, "--init_from", folder / "run") == said and "more --steps" in said
    drawn.assign(Profit=1).to_csv(week, index=False)
    with pytest.raises(InputError, match="other logs"):
        command(*flags, "--init_from", folder / "run")


@pytest.mark.slow
def test_a_run_from_a_frame_resumes_exactly(tmp_path):
    def weights(name, **options):
        trainer = Trainer(
            tmp_path / name,
            None,
            presets.cql,
            data=logs(300, 0),
            columns=COLUMNS,
            steps=200,
            **options,
        )
        trainer.run()
        return [x.numpy() for x in load_run(tmp_path / name).agent.policy.variables()]

    weights("stopped", max_seconds=1e-9)
    stopped = load_run(tmp_path / "stopped").result
    assert stopped["updates"] < 200
    np.testing.assert_equal(weights("stopped"), weights("whole"))


@pytest.mark.slow
def test_episodes_teach_a_sacrifice_that_single_rows_do_not(tmp_path):
    """A gift costs 1, and makes the customer loyal, which pays 3 in the next of three months."""
    random = np.random.default_rng(0)
    gift = random.random((1500, 3)) < 0.5
    loyal = np.c_[np.zeros(1500, bool), gift[:, :-1]]
    columns = {"Who": np.arange(4500) // 3, "Month": np.arange(4500) % 3, "Loyal": loyal.ravel()}
    columns |= {"Do": np.where(gift.ravel(), "gift", "wait"), "Paid": (3 * loyal - gift).ravel()}
    table = pd.DataFrame(columns).sample(frac=1, random_state=0)
    table["Paid"] += random.normal(size=4500)
    roles = {"observation": ["Month", "Loyal"], "action": "Do", "reward": "Paid"}
    new = pd.DataFrame({"Month": [0, 1, 2], "Loyal": [False, True, True]})
    found = {}
    for name, more in (("rows", {}), ("episodes", {"episode": "Who", "time": "Month"})):
        Trainer(
            tmp_path / name, None, presets.iql, data=table, columns=roles | more, steps=1000
        ).run()
        found[name] = (run := load_run(tmp_path / name)).decide(new, values=True)
    assert list(found["rows"]["Do"]) == ["wait"] * 3
    assert list(found["episodes"]["Do"]) == ["gift", "gift", "wait"]
    np.testing.assert_allclose(found["episodes"]["Expected Paid: gift"], [3.92, 4.97, 2], atol=0.25)
    assert run.result["gain"]["policy"][1] < 4 < run.result["gain"]["policy"][2]
