"""Cells that could be taken for something else: codes, units, dates, and rows out of place."""

import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fedpoison as fp
from fedpoison.data import Table

N = 40
ROWS = np.arange(N)
BASE = pd.DataFrame({"x": ROWS % 7 + 0.5, "y": ROWS // 3 % 2})
WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "t.json": lambda frame, path: frame.to_json(path, orient="records"),
    "t.parquet": pd.DataFrame.to_parquet,
    "t.feather": pd.DataFrame.to_feather,
}
CODES = [["250.1", "250.10"], ["07", "7"], ["1000", "1e3"], [str(10**20 + i) for i in (1, 2)]]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(frame, path="t.csv", **options):
    WRITERS[path](frame, path)
    return Table(path=path, label="y", raw=True, **options)


def read_lines(lines, **options):
    Path("t.csv").write_text("\n".join(lines))
    return Table(path="t.csv", label="y", raw=True, **options)


def column(cells, path="t.csv", **options):
    """The features that a last column of these cells becomes."""
    return read(BASE.assign(c=cells), path, **options).inputs[:, 1:]


@pytest.mark.parametrize("path", WRITERS)
@pytest.mark.parametrize("codes", CODES, ids=str)
def test_codes_that_are_one_number_stay_apart(path, codes):
    cells = codes * (N // 2)
    frame = BASE.assign(c=cells, y=cells, g=cells)
    table = read(frame, path, categories="c", groups="g", classes=True)
    assert table.inputs[:, 1].tolist() == table.labels.tolist() == [0, 1] * (N // 2)
    assert table.grouping().names == list(table.class_names) == codes


def test_codes_with_decimal_commas_or_sixteen_digits_stay_apart():
    rows = [f"0,5;{i % 2};250,1{'0' * (i % 2)};{10**15 + i % 2}" for i in ROWS]
    table = read_lines(["x;y;c;d", "", *rows], categories="c,d")
    assert table.inputs[:, 1:].tolist() == [[0, 0], [1, 1]] * (N // 2)


def test_one_number_in_two_spellings_is_one_amount():
    assert column(["2.5", "2.50", "3", "3.0"] * 10).ravel().tolist() == [2.5, 2.5, 3, 3] * 10
    table = read(BASE.assign(y=["0", "0.0", "1.0", "+1"] * 10), classes=True)
    assert table.labels.tolist() == [0, 0, 1, 1] * 10


@pytest.mark.parametrize(
    "cells", [{"c": ["7", "07", "8", "9"] * 10}, {"y": ["250.1", "250.10", "3", "3"] * 10}]
)
def test_undeclared_codes_that_would_merge_are_refused(cells):
    with pytest.raises(fp.ConfigError, match=r"in row 2 and .* in row 3.*If they are codes"):
        read(BASE.assign(**cells))


@pytest.mark.parametrize("path", ["t.parquet", "t.feather"])
@pytest.mark.parametrize("values", [[2, 10, 11], [0.5, 2.5, 10.0], ["1", "2", "3"]])
def test_a_column_typed_as_a_category_is_one(path, values):
    typed = pd.Categorical(np.array(values)[ROWS % 3])
    table = read(BASE.assign(c=typed, y=typed), path)
    np.testing.assert_array_equal(table.inputs[:, 1:], np.eye(3)[ROWS % 3])
    assert (table.classes, table.labels.tolist()) == (3, (ROWS % 3).tolist())


def test_arrow_s_categories_are_categories():
    pq.write_table(pa.table({**BASE, "c": pa.array(ROWS % 3).dictionary_encode()}), "t.parquet")
    inputs = Table(path="t.parquet", label="y", raw=True).inputs
    np.testing.assert_array_equal(inputs[:, 1:], np.eye(3)[ROWS % 3])


@pytest.mark.parametrize("path", ["t.parquet", "t.feather"])
def test_an_index_is_a_column_unless_it_only_tells_rows_apart(path):
    frame = BASE.assign(age=ROWS % 9 + 20)
    for index in ("age", ["age", "y"]):
        assert read(frame.set_index(index), path).inputs.tolist() == [
            [20 + i % 9, i % 7 + 0.5] for i in ROWS
        ]
    assert read(frame.set_index("age", drop=False), path).feature_names == ("x", "age")
    for index in (ROWS % 20, [f"r{i}" for i in ROWS]):
        assert read(BASE.set_axis(index), path).feature_names == ("x",)


def test_a_json_column_s_name_does_not_make_it_a_date():
    waits = [40_000_000 + 7 * i for i in range(N)]
    rows = [{"wait_time": wait, "y": i % 2} for i, wait in enumerate(waits)]
    Path("t.json").write_text(json.dumps(rows))
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for path in ("t.json", "t.jsonl"):
        assert Table(path=path, label="y", raw=True).inputs.ravel().tolist() == waits


def test_curly_and_straight_marks_are_one_category():
    assert (
        column(["St John's", "St John’s", "Oslo", "Oslo"] * 10).ravel().tolist()
        == [1, 1, 0, 0] * 10
    )


def test_durations_count_as_days():
    assert column(pd.to_timedelta(ROWS * 6, "h"), "t.parquet").ravel().tolist() == list(ROWS / 4)


@pytest.mark.parametrize(
    "form",
    ["{}kg", "{} KG", "USD {}", "{} EUR", "${}", "R$ {}", "{}%", "{}°C", "{} years", "{}mg/dL"],
)
def test_a_unit_that_every_cell_has_is_left_out(form):
    amounts = ROWS % 35 + 20
    assert column([*map(form.format, amounts)]).ravel().tolist() == amounts.tolist()
    assert read(BASE.assign(y=[*map(form.format, amounts)])).labels.tolist() == amounts.tolist()


@pytest.mark.parametrize("cells", [["$1,200.50", "-$7"], ["1.200,50 €", "−7 €"]])
def test_an_amount_of_money_may_have_marks(cells):
    assert column(cells * 20).ravel().tolist() == [1200.5, -7] * 20


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["26kg"] * 39 + ["57lb"], "'26kg' in row 2, but '57lb' in row 41"),
        (["26kg"] * 39 + ["heavy"], "row 41 holds 'heavy'"),
        (["1.200 €", "7 €"] * 20, "'1.200' have decimals or thousands"),
        ([f"23/05/{day:02}" for day in ROWS % 28 + 1], "the year or the day first"),
        (["04.05.23", "05.05.23"] * 20, "the day or the month first"),
    ],
)
def test_a_column_that_can_be_read_in_two_ways_is_refused(cells, message):
    with pytest.raises(fp.ConfigError, match=message):
        column(cells)


@pytest.mark.parametrize("form", ["A{}", "ward {}", "{}th"])
def test_words_with_a_number_in_them_stay_categories(form):
    assert column([form.format(10 + i % 15) for i in ROWS]).shape == (N, 15)


@pytest.mark.parametrize(
    "form",
    [
        *("%d-%b-%y", "%d %B %y", "%d%b%Y", "%b-%d-%y", "%b. %d, %Y", "%Y-%b-%d"),
        *("%d.%m.%y", "%m-%d-%y", "%d/%m/%y", "%a, %d %b %Y", "%d-%b-%y 00:00"),
    ],
)
def test_dates_count_as_days_in_whichever_century(form):
    dates = [date(1941, 5, 4) + timedelta(600 * i) for i in range(N)]
    days = [(day - date(1970, 1, 1)).days for day in dates]
    assert column([day.strftime(form) for day in dates]).ravel().tolist() == days


@pytest.mark.parametrize("form", ["%Y-%m", "%b %Y", "%m/%Y"])
def test_many_months_count_as_days(form):
    dates = [date(2020 + i // 12, i % 12 + 1, 1) for i in range(N)]
    days = [(day - date(1970, 1, 1)).days for day in dates]
    assert column([day.strftime(form) for day in dates]).ravel().tolist() == days


@pytest.mark.parametrize("name", ["id", "Patient ID", "PassengerId", "Unnamed: 0"])
def test_an_id_cannot_give_away_a_sorted_label(name):
    with pytest.warns(UserWarning, match="Ids are left out"):
        assert read(BASE.assign(y=ROWS // 20, **{name: ROWS + 1})).feature_names == ("x",)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    ("spoilt", "message"),
    [
        ({250: "1,a,5"}, "row 251 has 3 cells, not 4"),
        ({5: "1,a,1,200,", 6: "1,a,1,"}, "row 6 has 5 cells, not 4"),
        ({5: '1,"a,2,3', 9: '0,b",2,3'}, "a quote .* in row 6"),
        ({5: '1,"a,2,3', 6: '0,"b,2,3'}, "a quote .* in row 6"),
        ({5: '1,"a,2,3', 9: '0,b,2",3'}, "a quote .* in row 6"),
        ({5: '1,a,2,"3'}, "a quote .* in row 6"),
    ],
)
def test_a_row_whose_cells_are_out_of_place_is_named(spoilt, message, separator):
    lines = ["y,word,u,v", *(f"{i % 2},a,{i % 5},{i % 3}" for i in range(300))]
    lines = [spoilt.get(i, line).replace(",", separator) for i, line in enumerate(lines)]
    with pytest.raises(fp.ConfigError, match=message):
        read_lines(lines)


def test_a_cell_may_hold_lines_and_quotes_and_a_row_may_end_in_separators():
    words = ['"two\nlines, or so"', '5" pipe']
    lines = [f"{i % 2},{words[i % 2]},{i % 5}" + "," * (i % 3) for i in ROWS]
    inputs = read_lines(["y,word,u", *lines]).inputs
    assert inputs.tolist() == [[1 - i % 2, i % 5] for i in ROWS]


def test_a_doubtful_number_far_down_is_not_taken_for_decimals():
    lines = ["y;pay", *(f"{i % 2};{i % 9}" for i in range(300)), "1;1.065"]
    with pytest.raises(fp.ConfigError, match="decimals or thousands"):
        read_lines(lines)
    assert read_lines([*lines, "0;2,5"]).inputs[-2:].ravel().tolist() == [1065, 2.5]
