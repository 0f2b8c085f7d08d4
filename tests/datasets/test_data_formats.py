"""Logs in every format, as their own tools write them, against rows that are worked out by hand."""

import csv
import gzip
import importlib.util
import json
import re

import gymnasium
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.drivers import py_driver
from tf_agents.policies import random_py_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts
from tf_agents.utils.example_encoding_dataset import TFRecordObserver, load_tfrecord_dataset

from tests.helpers import FIRST, LAST, MID, ROOT, choices, floats
from tfa_ext import InputError, _stack, data, environments
from tfa_ext.train import record

NAMES = ("logs.npz", "logs.csv", "logs.tsv", "logs.parquet", "logs.tfrecord", "logs-v0")
HEADER = "episode,step,observation_0,observation_1,action,reward,terminated,mask_0,mask_1,mask_2"
ROWS = [
    "a,0,0.5,1.25,0,1.5,0,1,1,0",
    "a,1,1.5,2.25,2,-1,0,1,0,1",
    "a,2,2.5,3.25,1,2,1,0,1,0",
    "b,0,10.5,-1e-3,1,0.25,0,1,1,1",
    "b,1,11.5,7,0,3,0,1,0,0",
    "b,2,12.5,8,2,4,0,0,0,1",
]
CLEAN = "\n".join([HEADER, *ROWS, ""])
ARRAYS = {
    "observations": [[0.5, 1.25], [1.5, 2.25], [2.5, 3.25], [10.5, -1e-3], [11.5, 7], [12.5, 8]],
    "actions": [0, 2, 1, 1, 0, 2],
    "rewards": [1.5, -1, 2, 0.25, 3, 4],
    "terminals": [0, 0, 1, 0, 0, 0],
    "action_masks": [[1, 1, 0], [1, 0, 1], [0, 1, 0], [1, 1, 1], [1, 0, 0], [0, 0, 1]],
}


class Parcels(gymnasium.Env):
    """Nested observations and actions, a mask on one part, and named rewards."""

    observation_space = spaces.Dict(
        where=spaces.Tuple([spaces.Discrete(5, start=2), spaces.Box(-1, 1, (2, 2), np.float64)]),
        flags=spaces.MultiBinary(3),
    )
    action_space = spaces.Dict(door=spaces.Discrete(3, start=1), push=spaces.Box(-2, 2, (2,)))
    reward_space = spaces.Dict(speed=spaces.Box(0, 9, ()), cost=spaces.Box(0, 9, ()))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self._seen()

    def step(self, action):
        assert self._mask[action["door"] - 1]
        (observation, info), (end, cut) = self._seen(), self.np_random.random(2) < 0.15
        reward = {"speed": float(action["door"]), "cost": float(action["push"][0])}
        return observation, reward, end, cut, info

    def _seen(self):
        self._mask = np.arange(3) != self.np_random.integers(3)
        return self.observation_space.sample(), {"action_mask": {"door": self._mask}}


def saved(folder, text, name="logs.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def assert_same(a, b):
    tf.nest.assert_same_structure(a.sample(1), b.sample(1))
    for x, y in zip(*(tf.nest.flatten(each.sample(200, 3, seed=1)) for each in (a, b))):
        assert x.dtype == y.dtype
        np.testing.assert_array_equal(x, y)
    np.testing.assert_array_equal(a.returns(), b.returns())
    assert (a.action_spec, a.has_probabilities) == (b.action_spec, b.has_probabilities)


def first_steps(dataset, length=2):
    """Each distinct window, by the first entry of its first observation."""
    windows = dataset.sample(300, length, seed=0)
    seen = tf.nest.flatten(windows.observation)[-1][..., 0]
    return {
        x: tf.nest.map_structure(lambda leaf, i=i: leaf[i].tolist(), windows)
        for i, x in enumerate(seen[:, 0].tolist())
    }


def test_rows_are_those_that_a_driver_would_give(tmp_path):
    dataset = data.load(saved(tmp_path, CLEAN))
    assert (dataset.steps, dataset.episodes, dataset.returns().tolist()) == (6, 2, [2.5, 7.25])
    assert dataset.action_spec == tensor_spec.BoundedTensorSpec((), tf.int64, 0, 2)
    windows = first_steps(dataset, 3)
    assert sorted(windows) == [0.5, 1.5, 2.5, 10.5, 11.5]  # Nothing is known after 12.5.
    assert windows[0.5].step_type == [FIRST, MID, MID] and windows[0.5].action == [0, 2, 1]
    assert windows[0.5].next_step_type == [MID, MID, LAST] and windows[0.5].discount == [1, 1, 0]
    assert windows[2.5].step_type == [MID, LAST, LAST] and windows[2.5].reward == [2, 0, 0]
    cut = windows[11.5]
    assert (cut.next_step_type[0], cut.discount[0], cut.reward) == (LAST, 1, [3, 0, 0])
    assert cut.observation["observation"][1] == [12.5, 8]
    assert cut.observation["action_mask"][1] == [False, False, True]
    assert_same(dataset, data.load(ARRAYS))


def test_a_cut_bootstraps_from_its_own_final_observation_or_not_at_all(caplog):
    logs = {"observations": [1, 2, 5, 6], "actions": [0, 1, 0, 1], "rewards": [0] * 4}
    logs |= {"terminals": [0] * 4}

    def pairs(**more):
        return {x: w.observation[1][0] for x, w in first_steps(data.load(logs | more)).items()}

    assert pairs(timeouts=[0, 1, 0, 0]) == {1: 2, 5: 6}
    whole = {1: 2, 2: 3, 5: 6, 6: 7}
    assert pairs(timeouts=[0, 1, 0, 0], next_observations=[2, 3, 6, 7]) == whole
    assert not caplog.records
    assert pairs(next_observations=[2, 3, 6, 7]) == whole and "cut off" in caplog.text
    assert pairs(timeouts=[0, 1, 0, 0], next_observations=[2, np.nan, 6, 7]) == {1: 2, 5: 6, 6: 7}
    masks = {"action_masks": np.ones((4, 2)), "next_observations": [2, 3, 6, 7]}
    assert sorted(first_steps(data.load(logs | masks))) == [1, 5]  # The final mask is unknown.


def _columns(order):
    return "\n".join(",".join(line.split(",")[i] for i in order) for line in [HEADER, *ROWS])


VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"([^,\n]+)", r'"\1"', CLEAN).replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "a BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "capitals": CLEAN.replace(HEADER, HEADER.title()).replace("e-3", "E-3"),
    "spaces": CLEAN.replace(",", " , ").replace("_", " "),
    "blank rows": "\n\n,,\n" + CLEAN.replace("\n", "\n\n ,,,,,,,,,\n  \n"),
    "a last separator": CLEAN.replace("\n", ",\n"),
    "words": re.sub(
        r",(\d),(\d),(\d),(\d)\n", lambda x: x[0].replace("1", "TRUE").replace("0", "False"), CLEAN
    ),
    "floats for choices": re.sub(r",(\d)(?=[,\n])", r",\1.0", CLEAN),
    "plus signs": CLEAN.replace(",1.5,", ",+1.5,"),
    "interleaved": "\n".join([HEADER, *(ROWS[i] for i in (0, 3, 4, 1, 5, 2))]),
    "out of order": "\n".join([HEADER, *(ROWS[i] for i in (2, 5, 0, 4, 3, 1))]),
    "no step": _columns([0, *range(2, 10)]),
    "other column order": _columns(range(9, -1, -1)),
    "a note in Latin-1": "\n".join([f"{HEADER},note", *(f'{x},"é,\n;"' for x in ROWS)]).encode(
        "latin-1"
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_as_people_save_it_gives_the_same_data(name, tmp_path):
    assert_same(data.load(saved(tmp_path, VARIANTS[name])), data.load(ARRAYS))


def test_other_names_lists_and_compression(tmp_path, caplog):
    header = "user,t,x,y,choice,profit,done,may_a,may_b,may_c,comment"
    text = "\n".join([header, *(f"{row},=1+1" for row in ROWS)])
    columns = {"episode": "User", "observation": ["x", "y"], "action": "choice", "mask": "may_*"}
    columns |= {"reward": "profit", "terminated": "done", "step": "t"}
    path = saved(tmp_path, gzip.compress(text.encode()), "logs.CSV.gz")
    assert_same(data.load(path, columns=columns), data.load(ARRAYS))
    assert "not read: 'comment'" in caplog.text
    table = {"episode": pa.array(list("aaabbb")).dictionary_encode(), "action": ARRAYS["actions"]}
    table |= {
        "Observation": ARRAYS["observations"],
        "mask": np.bool_(ARRAYS["action_masks"]).tolist(),
    }
    table |= {
        "reward": list(map(str, ARRAYS["rewards"])),
        "terminated": np.bool_(ARRAYS["terminals"]),
    }
    pyarrow.parquet.write_table(pa.table(table), tmp_path / "logs.parquet", row_group_size=4)
    assert_same(data.load(tmp_path / "logs.parquet"), data.load(ARRAYS))
    with h5py.File(tmp_path / "logs.hdf5", "w") as file:
        file.update(ARRAYS)
    assert_same(data.load(tmp_path / "logs.hdf5"), data.load(ARRAYS))


GERMAN = CLEAN.replace(",", ";").replace(".", ",")
REFUSED = [
    (CLEAN.replace("2.25", ""), "row 3, column 'observation_1' is empty"),
    (CLEAN.replace("\nb,0", "\n\n\nb,0").replace(",0.25", ",NaN"), "row 7, column 'reward' is NaN"),
    (CLEAN.replace(",7,", ",-inf,"), "row 6, column 'observation_1' is -inf"),
    (CLEAN.replace(",7,", ",1e39,"), "row 6, column 'observation_1': 1e.39 is not a finite"),
    (CLEAN.replace(",7,", ",n/a,"), "row 6, column 'observation_1': 'n/a' is not a number"),
    (CLEAN.replace("\nb,1", "\n,1"), "row 6, column 'episode' is empty"),
    (CLEAN.replace(ROWS[1] + "\n", ""), "row 3, column 'step': step 2 follows step 0"),
    (CLEAN + ROWS[4], "row 8, column 'step': step 1 follows step 1"),
    (
        VARIANTS["out of order"].replace("2.25,2", "2.25,1"),
        "row 7, column 'action': the step's mask",
    ),
    (CLEAN.replace("2.25,2", "2.25,3"), "row 3, column 'action': 3 is outside"),
    (CLEAN.replace("2.25,2", "2.25,1.5"), "row 3, column 'action': 1.5 is not a value of int64"),
    (CLEAN.replace("-1,0,1", "-1,1,1"), "row 3, column 'terminated': the episode ends here"),
    (CLEAN.replace("-1,0,1", "-1,2,1"), "row 3, column 'terminated': 2 is neither true nor"),
    (CLEAN.replace("-1,0,1", "-1,0,2"), "row 3, column 'mask_0': 2 is not a value of bool"),
    (
        CLEAN.replace("2.25", "2,25"),
        "row 3 goes on past the last column, 'mask_2'. A decimal comma",
    ),
    (CLEAN[:-5], "row 7, column 'mask_1' is missing"),
    (GERMAN.replace(";7;", ";1.234;"), "row 6, column 'observation_1': '1.234' has a point, but"),
    (CLEAN.replace(",7,", ',"1,234",'), "row 6, column 'observation_1': '1,234' has a comma, but"),
    (
        "observation_0;action;reward\n1;0;2\n3;1;1,234",
        "row 3, column 'reward': '1,234' has a comma",
    ),
    (
        "observation_0;action;reward\n1;0;2\n3;1;1.234",
        "row 3, column 'reward': '1.234' has a point",
    ),
    ("observation_0,action,reward,probability\n1,0,2,0", "row 2, column 'probability': 0.0 cannot"),
    (_columns(range(1, 10)), "row 2, column 'terminated' is false, but without an 'episode'"),
    (CLEAN.replace("terminated", "done"), "no column 'terminated'"),
    (CLEAN.replace("observation_1", "observation_2"), "no 'observation_1'"),
    (CLEAN.replace("step", "REWARD"), "two columns called 'reward'"),
    (CLEAN.replace("observation", "x"), "no column 'observation_0'"),
    (
        "episode,observation_0,action,reward,terminated,next_observation_0\n1,1,0,0,0,2\n1,3,1,0,1,4",
        "row 2, column 'next_observation_0': 2.0 is not what the next row",
    ),
    (CLEAN.encode("utf-16"), "not UTF-8"),
    (HEADER + "\n", "has no rows"),
    ("\n", "is empty"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[x[1][-32:] for x in REFUSED])
def test_what_could_be_misread_is_refused_with_its_place(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        data.load(saved(tmp_path, text))


def test_a_fault_far_into_a_file_is_found_there(tmp_path):
    rows = [f"{i};{i % 3};1,5" if i % 7 else "" for i in range(40_000)]
    path = saved(tmp_path, "\n".join(["observation_0;action;reward", *rows, "1;2;2.500"]))
    with pytest.raises(InputError, match="row 40002, column 'reward'"):
        data.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [1, 2, np.nan, 4, 5, 6]}, "rewards, row 2, column 0: nan is not a finite"),
        ({"actions": [0, 1]}, "'actions' has 2 rows and 'rewards' has 6"),
        ({"actions": list("abcdef")}, "'actions' must hold numbers"),
        ({"actions": [0, 2, 1, 1, 1, 2]}, "actions, row 4, column 0: the step's mask forbids"),
        ({"terminals": None, "terminal": [0] * 6}, "Did you mean 'terminal'"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        data.load({key: x for key, x in (ARRAYS | change).items() if x is not None})


@pytest.mark.parametrize("name", ["a.npz", "a.parquet", "a.hdf5", "a.xlsx", "a.tfrecord"])
def test_a_file_that_is_not_what_it_says_is_named(name, tmp_path):
    saved(tmp_path, "Not a spec.", "a.tfrecord.spec")
    with pytest.raises(InputError, match=name):
        data.load(saved(tmp_path, CLEAN, name))


def test_a_table_without_episodes_is_a_bandits_log(tmp_path):
    path = saved(tmp_path, "observation_0,action,reward,probability\n3,1,0.5,0.25\n4,3,2,0.75\n")
    dataset = data.load(path)
    assert dataset.episodes == 2 and dataset.has_probabilities
    assert (dataset.action_spec.minimum, dataset.action_spec.maximum) == (1, 3)
    window = first_steps(dataset)[4]
    assert (window.step_type, window.discount[0], window.reward[0]) == ([FIRST, LAST], 0, 2)
    scalar = data.load(path, ts.time_step_spec(choices(9)), choices(5))
    assert scalar.sample(7).observation.shape == (7, 2)
    for specs, message in [
        (
            (ts.time_step_spec(choices(3)), choices(5)),
            "row 3, column 'observation_0': 4 is outside",
        ),
        ((ts.time_step_spec(floats(shape=[2])), None), "1 numbers for a step's observation"),
        ((None, floats(0, 2)), "row 3, column 'action': 3 is outside"),
    ]:
        with pytest.raises(InputError, match=message):
            data.load(path, *specs)


def test_named_columns_fill_the_entries_of_their_names(tmp_path):
    header = (
        "observation_speed,observation_goal_1,observation_goal_0,action,reward_time,reward_fuel"
    )
    path = saved(tmp_path, f"{header}\n1,2,3,0,4,5\n")
    spec = ts.time_step_spec({"goal": tf.TensorSpec([2]), "speed": tf.TensorSpec([])})
    rewards = {"fuel": tf.TensorSpec([]), "time": tf.TensorSpec([])}
    window = data.load(path, spec._replace(reward=rewards)).sample(1)
    assert (window.observation["goal"][0, 0].tolist(), window.observation["speed"][0, 0]) == (
        [3, 2],
        1,
    )
    for each in (window, data.load(path).sample(1)):
        assert (each.reward["time"][0, 0], each.reward["fuel"][0, 0]) == (4, 5)


@pytest.mark.parametrize("task", ["Taxi-v3", "Pendulum-v1", Parcels])
def test_the_same_episodes_in_each_format_give_identical_batches(task, tmp_path):
    played = environments.load(task)
    specs, loaded = (played.time_step_spec(), played.action_spec()), []
    for name in NAMES:
        returns = record(
            lambda seed: environments.load(task, seed=seed, batch_size=2),
            tmp_path / name,
            5,
            step_cap=30,
        )
        loaded.append(data.load(tmp_path / name, *specs))
        assert_same(loaded[0], loaded[-1])
        np.testing.assert_array_equal(loaded[-1].returns(), returns)
    assert loaded[0].episodes == 5 and loaded[0].has_probabilities
    assert sorted(x.name for x in tmp_path.iterdir()) == sorted([*NAMES, "logs.tfrecord.spec"])
    for name in NAMES[-2:] if task != Parcels else ():  # These two know their own specs.
        assert_same(loaded[0], data.load(tmp_path / name))
    with pytest.raises(InputError, match="exists already"):
        record(task, tmp_path / NAMES[0], 1)


def test_a_random_policys_probabilities_follow_its_mask(tmp_path):
    record("Taxi-v3", tmp_path / "taxi.csv", 1)
    for row in csv.DictReader((tmp_path / "taxi.csv").read_text().splitlines()):
        allowed = sum(row[f"mask_{i}"] == "true" for i in range(6))
        assert float(row["probability"]) == pytest.approx(1 / allowed)


def test_the_stock_reader_takes_a_recording(tmp_path):
    record("Taxi-v3", path := tmp_path / "taxi.tfrecord", 1, step_cap=5)
    rows = list(load_tfrecord_dataset([str(path)], as_trajectories=True, add_batch_dim=False))
    assert [int(row.step_type) for row in rows] == [FIRST, MID, MID, MID, MID, LAST]
    assert sum(float(row.reward) for row in rows) == data.load(path).returns()[0] == -5


@pytest.mark.skipif(_stack.IS_CURRENT, reason="The stock observer fails under NumPy 2.")
def test_the_stock_observers_file_is_read(tmp_path):
    from tf_agents.environments import suite_gym

    task, rows = suite_gym.load("CartPole-v1", max_episode_steps=15), []
    policy = random_py_policy.RandomPyPolicy(task.time_step_spec(), task.action_spec(), seed=0)
    spec = tensor_spec.from_spec(policy.trajectory_spec)
    observer = TFRecordObserver(str(tmp_path / "play"), spec, py_mode=True)
    task.seed(0)
    py_driver.PyDriver(task, policy, [observer, rows.append], max_steps=100).run(task.reset())
    observer.close()
    pairs = {
        row.observation[0].item(): (after.observation.tolist(), row.action, row.discount)
        for row, after in zip(rows, rows[1:])
        if not row.is_boundary()
    }
    windows = data.load(tmp_path / "play").sample(3000, seed=0)
    found = zip(windows.observation, windows.action[:, 0], windows.discount[:, 0])
    assert {x[0, 0].item(): (x[1].tolist(), *rest) for x, *rest in found} == pairs


def test_a_dataset_that_minari_wrote_is_read():
    folder = ROOT / "tests/data/minari"
    dataset, told = data.load(folder), json.loads((folder / "steps.json").read_text())
    windows = dataset.sample(300, seed=0)
    seen = windows.observation
    found = zip(
        seen["place"][0].tolist(),
        seen["action_mask"][:, 0].tolist(),
        windows.action[:, 0].tolist(),
        windows.discount[:, 0].tolist(),
    )
    assert {json.dumps(x) for x in found} == set(map(json.dumps, told))
    shades = seen["view"].mean((2, 3, 4))  # Minari keeps images as JPEGs.
    np.testing.assert_allclose(shades, 10 * seen["place"][0], atol=2)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="its data extra"):
        data.load(saved(tmp_path, CLEAN))
