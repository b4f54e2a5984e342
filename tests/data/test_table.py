"""A user's table as data."""

import gzip
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedpoison as fp
from fedpoison.data import Table
from fedpoison.data.tables import encoding, reading

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "pay": RNG.normal(0, 2000, 40).round(1),
        "city": RNG.choice(["Zürich", "Lyon", "Oslo"], 40),
        "joined": pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(300, size=40), "D"),
        "smokes": RNG.choice(["yes", "no"], 40),
        "risk": RNG.choice(["high", "None", "low"], 40),
    }
)
EXPECTED = np.column_stack(
    [
        FRAME["pay"],
        pd.get_dummies(FRAME["city"]),
        (FRAME["joined"] - pd.Timestamp(0)).dt.days,
        FRAME["smokes"] == "yes",
    ]
)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(frame=FRAME, **options):
    frame.to_csv("t.csv", index=False)
    return Table(**{"path": "t.csv", "label": "risk", "raw": True, **options})


def spelt(column, form, **how):
    return lambda path: FRAME.assign(**{column: FRAME[column].map(form)}).to_csv(path, **how)


def now_and_then(change):
    turns = iter(range(99))
    return lambda text: change(text) if next(turns) % 3 == 0 else text


SAVED = {
    "thousands": spelt("pay", "{:,}".format),
    "minus": spelt("pay", lambda x: str(x).replace("-", "−")),
    "german": spelt("pay", lambda x: f"{x:_}".replace(".", ",").replace("_", "."), sep=";"),
    "french": spelt("pay", lambda x: f"{x:_}".translate(str.maketrans("._-", ",\u202f−")), sep=";"),
    "decomposed": spelt("city", now_and_then(lambda text: unicodedata.normalize("NFD", text))),
    "shouted": spelt("risk", now_and_then(lambda text: f" {text.upper()}. ")),
    "day first": spelt("joined", "{:%d/%m/%Y}".format),
    "month first": spelt("joined", "{:%m/%d/%Y}".format),
    "short year": spelt("joined", "{:%m/%d/%y}".format),
    "two ways": spelt("joined", lambda day: f"{day:%d/%m/%Y}" if day.day > 9 else f"{day:%F}"),
    "bars": spelt("city", "{}|Europe".format),
    "month's name": spelt("joined", "{:%d %b %Y}".format),
    "spaces": lambda path: FRAME.to_csv(path, sep=" ", index=False),
    "copied": lambda path: pd.concat([FRAME, FRAME[["city", "risk"]]], axis=1).to_csv(path),
    **dict.fromkeys(["t.csv.gz", "t.zip", "t.CSV.xz", "t.csv.bz2"], FRAME.to_csv),
    "t.xlsx": lambda path: FRAME.to_excel(path, startrow=2, index=False),
    "t.feather": FRAME.to_feather,
    "t.dta": lambda path: FRAME.to_stata(path, write_index=False),
    "t.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_gives_the_same_numbers(name):
    SAVED[name](name)
    table = Table(path=name, label="Risk", raw=True)
    np.testing.assert_array_equal(table.inputs, EXPECTED)
    assert table.labels.tolist() == FRAME["risk"].map({"high": 0, "low": 1, "None": 2}).tolist()


@pytest.mark.parametrize("above", ["", "| a title\n", ",".join(FRAME) + "\n"])
def test_names_stand_in_for_a_header(above):
    Path("t.data").write_text(above + FRAME.to_csv(header=False, index=False).replace(",", ", "))
    table = Table(path="t.data", label="risk", columns=list(FRAME), raw=True)
    np.testing.assert_array_equal(table.inputs, EXPECTED)


def test_a_cell_that_reads_as_the_label_s_name_is_no_header():
    FRAME.rename(columns={"risk": "low"}).to_csv("t.csv")
    np.testing.assert_array_equal(Table(path="t.csv", label="low", raw=True).inputs, EXPECTED)


@pytest.mark.long
def test_a_very_wide_table_is_read():
    wide = pd.DataFrame(RNG.normal(size=(11, 7001))).rename(columns={0: "risk"})
    np.testing.assert_allclose(read(wide).inputs, wide.iloc[:, 1:], rtol=1e-12)


def test_other_formats_have_the_same_gaps_and_their_own_numbers():
    FRAME.assign(risk=["", *FRAME["risk"][1:]]).to_parquet("t.parquet")
    with pytest.raises(fp.ConfigError, match="no value in row 1"):
        Table(path="t.parquet", label="risk")
    FRAME.assign(pay=[1.125, 2] * 20, city="1,2").to_excel("t.xlsx")
    assert Table(path="t.xlsx", label="risk", drop="city", raw=True).inputs[0, 0] == 1.125


@pytest.mark.filterwarnings("ignore:.*rows with a gap")
def test_gaps_are_filled_and_numbers_scaled_from_the_training_rows_alone():
    frame = FRAME.astype({"pay": object})
    frame.loc[3, "pay"], frame.loc[5, "city"] = "?", None
    with pytest.warns(UserWarning, match="1 missing numbers take"):
        table = read(frame, raw=False)
    training, pay = table._split[0], FRAME["pay"].to_numpy(copy=True)
    pay[3] = np.median(pay[training[training != 3]])
    np.testing.assert_allclose(
        table.inputs[:, 1], (pay - pay[training].mean()) / pay[training].std()
    )
    assert (table.inputs[:, 0] == 1).all()
    assert table.inputs[:, 5].nonzero()[0].tolist() == [5]
    np.testing.assert_array_equal(
        read(frame, missing="drop").inputs, np.delete(EXPECTED, [3, 5], 0)
    )


@pytest.mark.filterwarnings("ignore:.*taken as amounts")
def test_numbers_are_amounts_unless_they_are_said_to_be_codes():
    frame = FRAME.assign(pay=np.arange(40) % 3 * 9 + 1, risk=np.arange(40) % 4 * 5)
    assert (read(frame).classes, read(frame).width) == (None, 6)
    coded = read(frame, classes=True, categories="pay")
    assert coded.labels.tolist() == [0, 1, 2, 3] * 10
    np.testing.assert_array_equal(coded.inputs[:, :3], np.eye(3)[np.arange(40) % 3])


def test_another_column_of_the_same_name_is_numbered():
    frame = pd.concat([FRAME, -FRAME["pay"]], axis=1)
    np.testing.assert_array_equal(read(frame, drop="pay").inputs[:, -1], -FRAME["pay"])
    np.testing.assert_array_equal(read(frame, drop="pay (2)").inputs, EXPECTED)


def test_a_scenario_finds_its_table_trains_by_group_and_notices_an_edit(cli):
    Path("study").mkdir()
    Path("study/s.toml").write_text(
        'data = { name = "table", path = "t.csv", label = "risk", groups = "city" }\n'
        'model = "softmax"\npartition = "groups"\nrounds = 40\n'
    )
    for labels in (FRAME["risk"], np.where(FRAME["smokes"] == "no", "low", "high")):
        FRAME.assign(risk=["odd", *labels[1:]]).to_csv("study/t.csv")
        assert "Trained 1 run," in cli("run", "study/s.toml", "--out", "out", "--jobs", 1).output
    assert fp.load("out").table["accuracy"].item() > 0.8
    assert Table(path="study/t.csv", label="risk", groups="city").grouping().names[0] == "lyon"


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"city": [f"c{i}" for i in range(40)]}, {}, "a value of its own in 'city'"),
        ({"risk": "low"}, {}, "is 'low' in every row"),
        ({"risk": [f"c{i}" for i in range(40)]}, {}, "40 classes for 40 rows"),
        ({"risk": [None, *FRAME["risk"][1:]]}, {}, "'risk' has no value in row 2"),
        ({"pay": [*range(39), "many"]}, {}, "row 41 holds 'many'"),
        ({"pay": ["$5", "€7"] * 20}, {}, r"'\$5' in row 2, but '€7' in row 3"),
        ({"pay": ["1,200", "7"] * 20}, {}, "decimals or thousands"),
        ({"pay": ["-"] * 25 + [*range(15)]}, {}, "row 2 holds '-'"),
        ({"pay": [*range(39), "7 kg"]}, {}, "row 41 holds '7 kg'"),
        ({"pay": ["1.125", "2"] * 20, "city": "1,2"}, {}, "'1.125' have decimals"),
        ({"pay": [None, *[1] * 38, 38], "joined": None}, {"missing": "drop"}, "the totals"),
        ({"joined": ["01/02/2024", "03/02/2024"] * 20}, {}, "the day or the month first"),
        ({"joined": ["2024-01-02"] * 39 + ["soon"]}, {}, "row 41 holds 'soon', not a date"),
        ({}, {"columns": ["a", "risk"]}, "has 5 columns, but 2 names"),
        ({}, {"label": None}, "needs `label`"),
        ({}, {"lable": "x"}, "Did you mean 'label'"),
        ({}, {"missing": "guess"}, "'missing'"),
        ({}, {"path": "gone.csv"}, "cannot read"),
        ({}, {"path": "t.pkl.gz"}, "is a pickle"),
    ],
)
def test_bad_input_is_named(changes, options, message):
    with pytest.raises(fp.ConfigError, match=message):
        read(FRAME.assign(**changes), **options)


def test_limits_hold_after_unpacking_and_after_encoding(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_ENTRIES", 200)
    with pytest.raises(fp.ConfigError, match=r"encode to 6 columns.*'city' has the most"):
        read()
    monkeypatch.setattr(reading, "MAX_BYTES", 5000)
    Path("t.gz").write_bytes(packed := gzip.compress(b"a,risk\n" * 9999))
    Path("cut.gz").write_bytes(packed[:30])
    for name, message in (("t.gz", "the limit is"), ("cut.gz", "cannot read")):
        with pytest.raises(fp.ConfigError, match=message):
            Table(path=name, label="risk")
