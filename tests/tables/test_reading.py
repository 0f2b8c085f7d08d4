"""Cells, sheets and rows, against the values that were written."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

from tfa_ext import InputError, data
from tfa_ext.data import workbooks
from tfa_ext.tables import cells, encoders, rows
from tfa_ext.tables.roles import Roles
from tfa_ext.tables.schema import Schema
from tfa_ext.tables.sheets import Sheet
from tfa_ext.tables.steps import Steps

NAN = np.nan
ROLES = {"observation": ["x"], "action": "a", "reward": "r"}


def read(values, usual=None, other=None, **flags):
    columns = {"x": values} | ({"y": other} if other else {})
    sheet, names = Sheet(pa.table(columns), ["x", *columns]), list(columns)
    usual = {"x": cells.Reading(*usual)} if usual else {}
    return cells.Reader(sheet, usual, cells.overruling(flags, names)).read(names)["x"]


def day(*date):
    return (datetime.datetime(*date) - datetime.datetime(1970, 1, 1)).total_seconds() / 86400


def rows_of(source, **roles):
    return rows.read(source, Roles.of(ROLES | roles), {})[0]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1,234.50", "7", ""], [1234.5, 7, NAN]),
        (["1.234,50 €", "-7,00 €", "n/a"], [1234.5, -7, NAN]),
        (["$1,200,000", "($12)", "-$3", "$-4"], [1.2e6, -12, -3, -4]),
        (["1\u00a0234,5", "\u22122", "3-", "-"], [1234.5, -2, -3, NAN]),
        (["CHF 1'234.5", "1,23,456", "1e-3", ".5"], [1234.5, 123456, 0.001, 0.5]),
        (["15%", "2,5 %"], [0.15, 0.025]),
        (["TRUE", "false"], [1, 0]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1,234"] * 10 + ["950"], [1234] * 10 + [950]),
        (["13/04/2025", "3/4/25", ""], [day(2025, 4, 13), day(2025, 4, 3), NAN]),
        (["04/13/2025 6:00 PM", "04/03/2025 12:00 AM"], [day(2025, 4, 13, 18), day(2025, 4, 3)]),
        (["03.04.2025"], [day(2025, 4, 3)]),
        (["2025-04-03T06:00:00+02:00", "20250404"], [day(2025, 4, 3, 6), day(2025, 4, 4)]),
        (["3 Apr 2025", "April 4, 2025", "05-Apr-25"], [day(2025, 4, x) for x in (3, 4, 5)]),
        ([datetime.date(2025, 4, 3), None], [day(2025, 4, 3), NAN]),
    ],
    ids=str,
)
def test_cells_are_read_as_they_were_meant(written, meant):
    np.testing.assert_allclose(read(written), meant, 1e-12)


@pytest.mark.parametrize(
    ("written", "flag", "meant", "telling"),
    [
        ("03/04/2025", "month-first", day(2025, 3, 4), "12/31/2025"),
        ("03/04/2025", "day-first", day(2025, 4, 3), "31/12/2025"),
        ("1,234", "decimal-comma", 1.234, "0,5"),
        ("1,234", "decimal-point", 1234, "0.5"),
    ],
)
def test_an_ambiguous_column_is_refused_until_something_settles_it(written, flag, meant, telling):
    for other in (None, ["2025-12-31"]):
        with pytest.raises(InputError, match=f"column 'x'.*--read 'x={flag}'"):
            read([written], other=other)
    assert read([written], x=flag) == read([written], other=[telling]) == [meant]
    assert read([written], usual=cells._FLAGS[flag]) == [meant]


def test_a_tables_own_style_comes_before_the_one_in_training():
    assert read(["0,5", "1,234"], usual=("number", ".")).tolist() == [0.5, 1.234]


@pytest.mark.parametrize(
    "written", [["00017", "12"], ["NA", "EU"], ["May", "June"], ["1-5", "6-9"]]
)
def test_codes_and_words_are_categories(written):
    assert read(written).spellings == written


@pytest.mark.parametrize("usual", ["12", "2025-01-31"])
def test_a_stray_word_is_named_and_does_not_make_a_category(usual):
    with pytest.raises(InputError, match="row 3, column 'x': 'ask Sales'"):
        read([usual, usual, "ask Sales", *[usual] * 20])


def test_too_many_categories_and_sheets_are_refused(tmp_path):
    with pytest.raises(InputError, match="'x' has over 10,000"):
        read([f"id{i}" for i in range(10_001)])
    book = openpyxl.Workbook()
    for _ in range(workbooks.MOST_SHEETS):
        book.create_sheet()
    book.save(tmp_path / "many.xlsx")
    with pytest.raises(InputError, match="over 256 sheets"):
        rows_of(tmp_path / "many.xlsx")


CLEAN = pd.DataFrame(
    {"id": ["p", "q", "s"], "x": [1234.5, NAN, 3], "a": list("uvu"), "r": [1, 2, 3]}
)


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffReport, 2025\r\n\r\nid,X , a,R\r\np,"1,234.50",U,1\r\n'
        ",,,\r\nq,,v,2\r\ns,3,u,3\r\nTotal,,,6\r\n",
        "sep=;\nr;a;x;id\n1;u;1.234,5;p\n2;v;;q\n3;u;3;s\n\nSource: the till's export\n",
    ],
)
def test_an_untidy_file_is_the_clean_one(text, tmp_path):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert rows_of(tmp_path / "t.csv").fingerprint() == rows_of(CLEAN).fingerprint()
    assert rows_of(CLEAN.fillna(0)).fingerprint() != rows_of(CLEAN).fingerprint()


@pytest.mark.parametrize("footer", ["Total,8,,8\n,,,\nCRM,,,", ",8,,8", "Source: CRM,,,", "```"])
def test_footers_are_no_rows_but_a_sparse_row_is(footer, tmp_path):
    (tmp_path / "t.csv").write_text("id,x,a,r\n" + "p,2,u,2\n" * 4 + f"Ann Lee,,,\n{footer}")
    assert Sheet(tmp_path / "t.csv", ["x"], is_whole=True).count == 5


def test_a_workbook_is_searched_for_its_table(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    book.active.append(["Read me", "x"])
    sheet = book.create_sheet("Data")
    lines = [
        ["Campaign"],
        [],
        [None, *CLEAN],
        [None, "p", 1234.5, "u", 1],
        [],
        [None, "q", None, "v", "2"],
    ]
    for line in [*lines, [None, "s", 3, "u", 3], [None, "Total", None, None, 6]]:
        sheet.append(line)
    book.save(path)
    assert rows_of(path).fingerprint() == rows_of(CLEAN).fingerprint()
    book.copy_worksheet(sheet)["C4"] = "=1+1"
    book.save(path)
    with pytest.raises(InputError, match=r"Several sheets.*--sheet"):
        rows_of(path)
    assert len(rows_of(path, sheet="data")) == 3
    with pytest.raises(InputError, match="row 4, column 'x' has a formula without a value"):
        rows_of(path, sheet="Data Copy")


def test_plain_logs_load_from_a_workbook_a_frame_and_below_a_title(tmp_path):
    frame = pd.DataFrame({"observation": [0.5, 1.5], "action": [0, 1], "reward": [1.0, 2.5]})
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=2)
    (tmp_path / "t.csv").write_text("Logs, week 3\n" + frame.to_csv(index=False))
    for source in (frame, tmp_path / "t.xlsx", tmp_path / "t.csv"):
        assert data.load(source).returns().tolist() == [1.0, 2.5]


@pytest.mark.parametrize(
    ("change", "roles", "message"),
    [
        ({"a": ["u", "", "v"]}, {}, "row 2, column 'a' is empty"),
        ({"a probability": [1, 0, 1]}, {}, "row 2, column 'a probability' cannot"),
        ({}, {"observation": ["x", "R"]}, "'r' is named twice"),
        ({"r": 0}, {}, "0 throughout"),
        ({}, {"observation": ["idd"]}, "Did you mean 'id'"),
        (
            {"t": [1, 2, 1]},
            {"episode": "a", "time": "t"},
            "row 3, column 't' is the time of another",
        ),
    ],
)
def test_a_mistake_is_named(change, roles, message):
    with pytest.raises(InputError, match=message):
        rows_of(CLEAN.assign(**change), **roles)


def schema_of(frame, **roles):
    found, readings = rows.read(frame, roles := Roles.of(ROLES | roles), {})
    return Schema.fit(roles, readings, found[found.is_finished]), found


def test_rows_in_any_order_are_episodes_and_a_waiting_row_cuts_one_off():
    columns = {"who": list("baAbab"), "t": [2, 30, 4, 1, 20, 3], "r": [5, 3, 1, 4, 2, NAN]}
    frame = pd.DataFrame(columns | {"x": [50, 30, 10, 40, 20, 60], "a": list("uvuvuv")})
    schema, found = schema_of(frame, episode="who", time="t")
    steps = Steps.of(found, schema)
    assert steps.dataset(schema, steps.reward).returns().tolist() == [6, 9]
    assert steps.terminated.tolist() == [True, False] and steps.has_final.tolist() == [False, True]


def test_an_earlier_table_counts_once_and_equal_rows_by_chance_are_kept():
    first = pd.DataFrame({"x": np.arange(40) % 2, "a": "u", "r": np.arange(40) // 20})
    later = first.assign(r=1)
    assert len(rows_of(later).after(rows_of(first))) == 80
    assert len(rows_of(pd.concat([later, first[::-1]])).after(rows_of(first))) == 80


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["€199", "€299", "€249", "199", "€199"], ["€199", "€249", "€299"]),
        (["5%"] * 9 + ["None"], ["5%", "None"]),
        (["none", "None", "None", "Gift", " gift"], ["Gift", "None"]),
    ],
)
def test_actions_are_few_and_as_they_were_written(written, labels):
    schema, _ = schema_of(pd.DataFrame({"x": 1, "a": written, "r": 1}))
    assert schema.actions.labels == labels


def test_encoders_undo_skew_and_keep_an_empty_cell_apart():
    values = np.append(np.exp(np.linspace(-9, 9, 999)), NAN)
    parts = encoders.NumberEncoder.fit(values)(
        tf.constant([*np.exp([-9, 0, 9]), NAN, 0], "float32")
    )
    np.testing.assert_allclose(parts.ranks[0], [-1, 0, 1, 0, -1], atol=0.01)
    assert parts.signals[0].numpy().tolist() == [0, 0, 0, 1, 0]
    days = np.array([day(2025, 4, 6, 23, 59, 59), day(1969, 12, 28), day(2025, 4, 7), NAN])
    encoder = encoders.DateEncoder.fit(days)
    assert encoder(tf.constant(encoder.prepared(days))).codes[0].numpy().tolist() == [6, 6, 0, 7]
