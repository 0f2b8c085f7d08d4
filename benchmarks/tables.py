"""Decisions from a table, untuned: `python -m benchmarks.tables [STUDY ...]`.

Each run is kept in the folder as it ends, so a stopped study resumes.
"""

import json
import statistics
import sys
import tempfile
import types
from pathlib import Path

import gin
import numpy as np
import pandas as pd

from benchmarks import campaigns, commands
from benchmarks.campaigns import COLUMNS, OFFERS, Campaign
from benchmarks.untuned import main
from tfa_ext import presets
from tfa_ext.tables import judging
from tfa_ext.tables.knowledge import Knowledge
from tfa_ext.train import Trainer, load_run

ROWS, ROUNDS, ROWS_A_ROUND, EPSILON = 10_000, 10, 1000, 0.1
PREFERENCES = 0.25, 0.91  # The probability of the logged policy's usual offer.
SIZES = """
import json, re, sys, time
from pathlib import Path
from tfa_ext.cli import main, startup
began, (task, folder, data) = time.perf_counter(), sys.argv[1:]
if task == "act":
    main(["act", "--root_dir", folder, "--data", data, "--output", f"{data}.out.csv"])
else:
    startup.load_library()
    from tfa_ext.tables.knowledge import Knowledge
    columns = {"observation": [f"c{i}" for i in range(28)], "action": "a", "reward": "r"}
    Knowledge.learned(data, columns, None, 0.1, Path(folder, "new")).training
peak = re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]
print(json.dumps([time.perf_counter() - began, int(peak) / 2**20]))
"""


def trained(folder, table, **options):
    gin.clear_config()
    Trainer(folder, None, presets.iql, data=table, progress=False, **options).run()
    return load_run(folder)


def each_of(scores):
    return f"{statistics.median(scores):.2f} ({', '.join(f'{x:.2f}' for x in scores)})"


def gain(over_seeds):
    def one(preference, seed):
        campaign = Campaign(seed)
        logs, new = campaign.logs(ROWS, preference), campaign.customers(ROWS)
        with tempfile.TemporaryDirectory() as folder:
            ours = trained(folder, logs, columns=COLUMNS, seed=seed).decide(new)["Offer"]
        return [campaign.share_of_gain(new, x) for x in (ours, campaigns.boosted_trees(logs, new))]

    for preference in PREFERENCES:
        yield str(preference), *map(each_of, zip(*over_seeds(one, preference)))


def coverage(over_seeds):
    """Each repeat has its own campaign and models. Their best action stands in for an agent."""
    import tensorflow as tf

    def one(seed):
        campaign = Campaign(seed)
        logs, new = campaign.logs(ROWS, PREFERENCES[1]), campaign.customers(50_000)
        with tempfile.TemporaryDirectory() as folder:
            known = Knowledge.learned(logs, COLUMNS, None, 0.1, Path(folder))
            known.fit(seed)

        def best(seen):
            return np.int32(known.outcomes.beliefs(seen).cautious().argmax(1))

        def action(now):
            chosen = tf.numpy_function(
                lambda *x: best(dict(zip(keys, x))), tf.nest.flatten(now.observation), tf.int32
            )
            return types.SimpleNamespace(action=chosen)

        keys = sorted((spec := known.schema.specs()[0]).observation)
        found = judging.judge(types.SimpleNamespace(action=action, time_step_spec=spec), known)
        seen = known.schema.observations(
            known.read(new.assign(Offer="None", Profit=1)).observations
        )
        value = campaign.values(new, np.array(known.schema.actions.labels)[best(seen)]).mean()
        means, habits = campaign.means(new), campaign.habits(new, PREFERENCES[1])
        truths = {"policy": value, "over_logged": value - (means * habits).sum(1).mean()}
        truths["over_single"] = value - means[:, OFFERS.index(found["single"])].mean()
        return [bool(found[key][1] <= x <= found[key][2]) for key, x in truths.items()]

    covered = np.array(over_seeds(one, factor=20))
    yield tuple(f"{x} of {len(covered)}" for x in covered.sum(0))


def rounds(over_seeds):
    """The regret as a share of an even split's. Neither way uses the agent, so it trains little."""

    def one(way, seed):
        campaign, regrets, run = Campaign(seed), np.zeros(2), None
        with tempfile.TemporaryDirectory() as folder:
            for week in range(ROUNDS):
                new = campaign.customers(ROWS_A_ROUND)
                table = new.assign(Offer=campaign.random.choice(OFFERS, len(new)))
                if run and way == "Thompson":
                    table = run.decide(new, explore=True, seed=week)
                elif run:
                    values = run.decide(new, values=True)[[f"Expected Profit: {x}" for x in OFFERS]]
                    greedy = np.array(OFFERS)[values.to_numpy().argmax(1)]
                    table["Offer"] = table["Offer"].where(
                        campaign.random.random(len(new)) < EPSILON, greedy
                    )
                means = campaign.means(new)
                regrets += means.max(1).sum() - np.array(
                    [campaign.values(new, table["Offer"]).sum(), means.mean(1).sum()]
                )
                if week < ROUNDS - 1:
                    options = {"columns": COLUMNS, "steps": 1, "init_from": run and run.folder}
                    run = trained(Path(folder, str(week)), campaign.with_outcomes(table), **options)
        return regrets[0] / regrets[1]

    for way in ("Thompson", "epsilon-greedy"):
        yield way, each_of(over_seeds(one, way))


def public(over_seeds):
    """Naming one of Alpaydin and Kaynak's digits, from five uniform guesses at each of 1,400."""
    from sklearn import datasets

    def one(seed):
        table = datasets.load_digits(as_frame=True).frame.sample(frac=1, random_state=seed)
        logs, new = pd.concat([table[:1400]] * 5), table[1400:]
        logs["Guess"] = np.random.default_rng(seed).integers(10, size=len(logs))
        with tempfile.TemporaryDirectory() as folder:
            logs.assign(Right=logs["Guess"] == logs["target"]).to_csv(f"{folder}/logs.csv")
            new.to_csv(f"{folder}/new.csv")
            ours, run = [sys.executable, "-m", "tfa_ext"], f"--root_dir={folder}/run"
            named = [f"--observation={x}" for x in table.columns[:-1]]
            named += ["--action=Guess", "--reward=Right", f"--data={folder}/logs.csv"]
            commands.output_of([*ours, "train", "--gin_file=iql.gin", run, *named])
            commands.output_of(
                [*ours, "act", run, f"--data={folder}/new.csv", f"--output={folder}/out.csv"]
            )
            return float(pd.read_csv(f"{folder}/out.csv").eval("Guess == target").mean())

    yield (each_of(over_seeds(one, factor=0.2)),)


def sizes(_):
    """A CSV file with 18 columns of plain numbers, 2 of amounts, 6 of words and 2 of dates."""
    random, count = np.random.default_rng(0), 100_000
    days = pd.date_range("2025-01-01", periods=365).strftime("%d/%m/%Y")
    columns = [random.lognormal(3, 1, count).round(2) for _ in range(18)]
    columns += [[f"${x:,.2f}" for x in random.lognormal(7, 1, count)] for _ in range(2)]
    columns += [random.choice([f"kind {i}" for i in range(20)], count) for _ in range(6)]
    columns += [random.choice(days, count) for _ in range(2)]
    table = pd.DataFrame({f"c{i}": x for i, x in enumerate(columns)})
    roles = {"observation": list(table), "action": "a", "reward": "r"}
    table = table.assign(a=random.choice(OFFERS, count), r=random.normal(size=count).round(2))
    header, _, lines = table.to_csv(index=False).partition("\n")
    with tempfile.TemporaryDirectory() as folder:
        trained(f"{folder}/run", table[:2000], columns=roles, steps=1)
        for copies in (1, 10):
            (path := Path(folder, f"{copies}.csv")).write_text(f"{header}\n{lines * copies}")
            for task in ("load", "act"):
                said = commands.output_of(
                    [sys.executable, "-c", SIZES, task, f"{folder}/run", path]
                )
                seconds, gib = json.loads(said.splitlines()[-1])
                yield f"{count * copies:,}", task, f"{seconds:.1f} s", f"{gib:.2f} GiB"


if __name__ == "__main__":
    main(__doc__, "runs/tables", [gain, coverage, rounds, public, sizes])
