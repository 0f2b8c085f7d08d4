"""A table is read whole and exactly, or refused with the place."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from gymnasium import spaces

from tests.datasets.test_data_formats import saved
from tests.helpers import command
from tests.toys import Toy
from tfa_ext import InputError, data
from tfa_ext.train import record


def offers(notes, actions=(0, 1)):
    rows = (f"{i},{actions[i % len(actions)]},1,{notes.get(i, 'x')}" for i in range(100))
    return "\n".join(["observation,action,reward,note", *rows, ""])


def parquet(folder, **columns):
    count = len(next(iter(columns.values())))
    usual = {
        "observation": np.ones(count),
        "action": np.arange(count) % 2,
        "reward": np.ones(count),
    }
    pyarrow.parquet.write_table(pa.table(usual | columns), folder / "logs.parquet")
    return folder / "logs.parquet"


@pytest.mark.parametrize("notes", [{10: '"best offer'}, {10: '"best', 40: 'offer"'}])
def test_a_stray_quote_is_refused_with_its_row(notes, tmp_path):
    with pytest.raises(InputError, match="row 12 has a quote"):
        data.load(saved(tmp_path, offers(notes)))


@pytest.mark.parametrize("note", ["x" * 300_000, '"two\nlines"', '12" pizza'], ids=len)
def test_any_unread_cell_loads(note, tmp_path):
    assert data.load(saved(tmp_path, offers({10: note}))).steps == 100


@pytest.mark.parametrize("first", [100_000_001, 2**40 + 1])
def test_large_action_ids_stay_exact(first, tmp_path):
    ids = range(first, first + 5)
    logs = data.load(saved(tmp_path, offers({}, ids)))
    assert set(logs.sample(200, 2, seed=0).action[:, 0].tolist()) == set(ids)


@pytest.mark.parametrize("missing", ["NA", "NULL", ""])
def test_a_missing_episode_is_refused(missing, tmp_path):
    names = pa.array(["a", missing, "b"]).dictionary_encode()
    text = f"episode,observation,action,reward,terminated\na,1,0,1,1\n{missing},1,1,1,1\n"
    for path in (saved(tmp_path, text), parquet(tmp_path, episode=names, terminated=[1, 1, 1])):
        with pytest.raises(InputError, match="is empty"):
            data.load(path)


@pytest.mark.parametrize("count", [16_384, 16_385])
def test_a_last_list_may_be_null_wherever_batches_are_cut(count, tmp_path):
    seen = [[1.0, 2.0]] * count
    columns = {"observation": seen, "next_observation": [*seen[1:], None]}
    columns |= {"episode": [0] * count, "terminated": np.arange(count) == count - 1}
    assert data.load(parquet(tmp_path, **columns)).steps == count


def test_a_damaged_file_is_refused_with_its_path(tmp_path):
    whole = parquet(tmp_path, reward=np.random.default_rng(0).random(999)).read_bytes()
    cut = saved(tmp_path, gzip.compress(offers({}).encode())[:-40], "logs.csv.gz")
    for path in (cut, saved(tmp_path, whole[:4] + b"\xff" * 60 + whole[64:], "logs.parquet")):
        with pytest.raises(InputError, match=path.name):
            data.load(path)


@pytest.mark.parametrize(
    ("column", "loads"),
    [
        (pa.array([1, 2], pa.uint64()), True),
        (pa.array([1, 2]).cast(pa.decimal128(25, 2)), True),
        (pa.array(np.float16([1, 2])), True),
        (pa.array(["1", "2"], pa.large_string()), True),
        (pa.array([[1], [2]], pa.list_(pa.int8(), 1)), True),
        (pa.array([None, None]), False),
        (pa.array([{"a": 1}, {"a": 2}]), False),
        (pa.array([[("a", 1)], [("a", 2)]], pa.map_(pa.string(), pa.int8())), False),
        (pa.array([1, 2], pa.duration("s")), False),
        (pa.array([b"\xff", b"\0"]), False),
    ],
    ids=lambda x: str(getattr(x, "type", x)),
)
def test_every_arrow_type_loads_or_is_refused(column, loads, tmp_path):
    path = parquet(tmp_path, observation=column)
    if loads:
        assert set(data.load(path).sample(50, 2, seed=0).observation[:, 0].ravel()) == {1, 2}
    else:
        with pytest.raises(InputError, match="observation"):
            data.load(path)


class Pictures(Toy):
    observation_space = spaces.Box(0, 255, (36, 36, 3), np.uint8)

    def __init__(self, actions):
        self.action_space = actions

    def see(self):
        return self.np_random.integers(256, size=(36, 36, 3), dtype=np.uint8), {}

    def pay(self, action):
        return 1.0, self.age == 2


@pytest.mark.parametrize("actions", [spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)], ids=str)
def test_a_minari_dataset_declares_its_spaces_and_a_version_that_reads_it(actions, tmp_path):
    record(lambda: Pictures(actions), tmp_path / "logs-v0", 2)
    about = json.loads(next(tmp_path.rglob("metadata.json")).read_text())
    assert about["minari_version"] == "0.5.4"
    assert json.loads(about["action_space"])["type"] == type(actions).__name__


def test_a_minari_dataset_gets_a_versioned_id(tmp_path):
    assert "logs-v0" in command("record", "--env=CartPole-v1", "--output", tmp_path / "logs")
    about = json.loads(next(tmp_path.rglob("metadata.json")).read_text())
    assert about["dataset_id"] == "logs-v0" and data.load(tmp_path / "logs").episodes == 100


def test_stray_quotes_are_found_past_a_blank_row_and_commas(tmp_path):
    rows = [
        "observation_0,note,action,reward",
        '1,"big, red,0,1',
        "",
        *["2,a,1,1"] * 9,
        '3,12",0,1',
    ]
    (tmp_path / "logs.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match="row 2 has a quote"):
        data.load(tmp_path / "logs.csv")


def test_observations_that_float32_would_merge_are_named(tmp_path, caplog):
    rows = [
        "observation_id,observation_x,action,reward",
        "20240101001,0.5,0,1",
        "20240101002,1,1,2",
    ]
    (tmp_path / "logs.csv").write_text("\n".join(rows))
    data.load(tmp_path / "logs.csv")
    assert "'observation_id' has numbers" in caplog.text and "observation_x" not in caplog.text
