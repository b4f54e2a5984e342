import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import LogisticRegression

from fedpoison.audit import table
from fedpoison.audit.certificate import read_target
from fedpoison.audit.fit import fit
from fedpoison.data.tables.reading import read_vector

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(3, 1, (40, 3)).round(4), columns=["age", "blood sugar", "Outcome"])
CLEAN = FRAME.to_csv(index=False)


@pytest.fixture
def audit(cli):
    def audit(text, *options, label="Outcome"):
        Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli("audit", "t.csv", "--label", label, "--splits", 0, "--out", "out", *options)

    return audit


def test_a_public_table_is_audited(cli):
    cancer = load_breast_cancer(as_frame=True)
    cancer.frame.to_csv("cancer.csv", index=False)
    outcome = cli(
        "audit", "cancer.csv", "--label", "target", "--splits", 1, "--rounds", 5, "--jobs", 1
    )
    assert outcome.exit_code == 0
    assert "about stationarity" in outcome.output

    x = np.column_stack(
        [np.ones(569), (cancer.data - cancer.data.mean()) / cancer.data.std(ddof=0)]
    )
    units = (
        np.sign(0.5 - cancer.target.to_numpy())[:, None] * x / np.linalg.norm(x, axis=1)[:, None]
    )
    folder = Path("results/audit-cancer")
    assert pd.read_csv(folder / "certificate.csv")["data"][0] == math.ceil(
        np.linalg.norm(units.sum(0))
    )
    peer = LogisticRegression(fit_intercept=False, tol=1e-10, max_iter=1000).fit(x, cancer.target)
    np.testing.assert_allclose(read_vector(folder / "fit.csv"), peer.coef_[0], atol=1e-4)

    runs = pd.read_csv(folder / "results.csv")
    best = runs[runs["poisons"] == 2].sort_values("loss")["model.dim"].iloc[0]
    assert f"With 2 poisons, d = {best} does best" in outcome.output
    assert (folder / "figure.png").exists()
    assert "takes 311 poisoned data" in (folder / "report.html").read_text()


def test_a_lower_bound_is_called_one(audit):
    text = FRAME.assign(Outcome=np.where(FRAME["age"] > 3, "Yes", "no ")).to_csv(index=False)
    clipped = ["--strategy", "clipmean", "--target", "opposite"]
    assert "exactly 184" in audit(text, *clipped).output  # for a logistic model it is known
    three = FRAME.assign(Outcome=pd.cut(FRAME["age"], 3, labels=[*"abc"])).to_csv(index=False)
    assert "lower bound" in audit(three, *clipped).output
    assert "lower bound" not in audit(three, "--target", "opposite").output


def test_the_linear_fit_is_a_ridge_solution(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN)
    loaded = table.load(tmp_path / "t.csv", "outcome", None, [], raw=False)
    x, y = loaded.features, loaded.labels
    expected = np.linalg.solve(x.T @ x + np.eye(3), x.T @ y)
    np.testing.assert_allclose(fit(loaded.model, x, y), expected, atol=1e-8)


SAVED = {
    "windows": lambda path: path.write_bytes(
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode()
    ),
    "european": lambda path: FRAME.to_csv(path, index=False, sep=";", decimal=","),
    "semicolons": lambda path: FRAME.to_csv(path, index=False, sep=";"),
    "tabs": lambda path: FRAME.to_csv(path, index=False, sep="\t"),
    "quoted": lambda path: FRAME.to_csv(path, index=False, quoting=1),
    "indexed": lambda path: FRAME.to_csv(path),
    "capitals": lambda path: path.write_text(CLEAN.upper()),
    "spaces": lambda path: path.write_text(CLEAN.replace(",", " , ")),
    "titled": lambda path: path.write_text("Study 4,,\n\n" + CLEAN + ",,\n\n"),
    "gaps": lambda path: path.write_text(CLEAN.replace("\n", ",\n\n")),
    "t.parquet": lambda path: FRAME.to_parquet(path),
    "t.npz": lambda path: np.savez(path, x=FRAME.iloc[:, :2], outcome=FRAME["Outcome"]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_gives_the_same_numbers(tmp_path, name):
    SAVED[name](tmp_path / name)
    loaded = table.load(tmp_path / name, "Outcome", None, [], raw=True)
    np.testing.assert_array_equal(np.column_stack([loaded.features, loaded.labels]), FRAME)


@pytest.mark.parametrize(
    "text", ["1.5\n-2\n", "1.5,-2", "1,5;-2", "name,value\na,1.5\n\nb,-2\n", "1.5 -2\r\n"]
)
def test_a_target_as_people_type_it(tmp_path, text):
    (tmp_path / "target.csv").write_text(text)
    assert read_vector(tmp_path / "target.csv").tolist() == [1.5, -2]


@pytest.mark.parametrize(
    "text",
    [
        "name,fit\nBlood Sugar,3\nage,2\nintercept,1",
        "age;intercept;blood sugar\n2;1;3",
        "a,1\nb,2\nc,3",
    ],
)
def test_a_target_s_values_go_by_their_names(tmp_path, text):
    (tmp_path / "t.csv").write_text(CLEAN)
    (tmp_path / "target.csv").write_text(text)
    loaded = table.load(tmp_path / "t.csv", "Outcome", None, [], raw=False)
    assert read_target(str(tmp_path / "target.csv"), loaded, np.zeros(3)).tolist() == [1, 2, 3]


def test_a_target_that_misses_a_name_is_refused(audit):
    Path("target.csv").write_text("intercept,1\nage,2\nsugar,3")
    assert "none of them 'blood sugar'" in audit(CLEAN, "--target", "target.csv").output


def test_an_edited_fit_is_not_overwritten(audit):
    audit(CLEAN)
    Path("out/fit.csv").write_text(edited := "name,fit\nintercept,0\nage,-3\nblood sugar,1\n")
    assert audit(CLEAN, "--target", "out/fit.csv").exit_code == 0
    assert Path("out/fit.csv").read_text() == edited


def test_points_beside_decimal_commas_mark_thousands(tmp_path):
    rows = ["0,5;1.065;1.234.567,25;0.125", "", "1,5;735;12,5;12.5"] * 5
    (tmp_path / "t.csv").write_text("\n".join(["y;a;b;c", *rows]))
    loaded = table.load(tmp_path / "t.csv", "y", "linear", [], raw=True)
    assert loaded.features.tolist() == [[1065, 1234567.25, 0.125], [735, 12.5, 12.5]] * 5


def test_a_label_of_a_few_codes_is_pointed_out(audit):
    codes = FRAME.assign(Outcome=np.arange(40) % 3).to_csv(index=False)
    assert "only 3 values" in audit(codes).output


def test_ids_are_left_out_and_another_column_that_counts_up_is_pointed_out(audit):
    numbered = FRAME.assign(row=range(40), patient_id=np.arange(40) ** 2, year=range(1980, 2020))
    output = audit(numbered.to_csv(index=False)).output
    assert "Ids are left out: 'row', 'patient_id'" in output
    assert "'year' seems to number the rows" in output


def search(cli, frame, *options):
    frame.to_csv("t.csv", index=False)
    effort = ["--splits", 1, "--rounds", 40, "--jobs", 1]
    output = cli("audit", "t.csv", "--label", "y", "--out", "out", *effort, *options).output
    return " ".join(output.split()), pd.read_csv("out/results.csv")


def test_the_search_trains_where_one_class_is_common(cli):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1200)
    chance = 1 / (1 + np.exp(2 - 1.5 * x))
    y = rng.random(1200) < chance
    output, runs = search(cli, pd.DataFrame({"x": x, "y": y}))
    of_the_true_model = -np.log(np.where(y, chance, 1 - chance)).mean()
    np.testing.assert_allclose(runs["loss"], of_the_true_model, atol=0.06)
    assert output.count("d = 2 does best") == 2


def test_no_size_is_recommended_that_does_no_better_than_the_untrained_model(cli):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    output, runs = search(cli, pd.DataFrame({"x": x, "y": x + rng.normal(size=200)}), "--rate", 1)
    attacked = runs[runs["poisons"] > 0]
    assert (attacked["loss"] > attacked["untrained_loss"]).all()
    assert "With 0 poisons, d = 2 does best" in output
    assert "With 150 poisons, no size does better than the untrained model" in output


def test_the_audited_file_is_never_replaced(audit, cli):
    audit(CLEAN)
    Path("out/results.csv").write_text(CLEAN)
    outcome = cli("audit", "out/results.csv", "--label", "Outcome", "--out", "out")
    assert outcome.exit_code == 2
    assert Path("out/results.csv").read_text() == CLEAN


def spoilt(cell):
    frame = FRAME.astype(object)
    frame.iloc[4, 1] = cell
    return frame.to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, ["--label", "outcom"], "Did you mean 'Outcome'"),
        (spoilt("high"), [], "column 'blood sugar', row 6 holds 'high'"),
        (spoilt("inf"), [], "column 'blood sugar', row 6 holds 'inf'"),
        (spoilt(""), ["--missing", "refuse"], "column 'blood sugar' has no value in row 6"),
        (CLEAN.replace("age", "outcome"), [], "more than one column named"),
        (CLEAN.encode("utf-16"), [], "not UTF-8"),
        ("Outcome;pay\n" + "1;1.065\n0;735\n" * 9, [], "'1.065' have decimals or thousands"),
        ("Outcome\tpay\n" + "1\t1,065\n0\t735\n" * 9, [], "'1,065' have decimals or thousands"),
        (CLEAN + ",".join(map(str, FRAME.sum().round(2))), [], "row 42 holds the totals"),
        ("a,Outcome\n" + "1,yes\n2,no\n" * 9 + "3,yse", ["--model", "logistic"], "needs two"),
        ("", [], "no columns"),
        (CLEAN[:60], [], "at least 10 rows"),
        (CLEAN, ["--target", "short.csv"], "has 2 values, but the model has 3: the intercept"),
        (CLEAN, ["--strategy", "krum"], "'krum' has no certificate"),
        (CLEAN, ["--model", "logistic"], "40 classes for 40 rows"),
        (CLEAN, ["--drop", "agee"], "Did you mean 'age'"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_input_is_named(audit, text, options, message):
    Path("short.csv").write_text("1\n2\n")
    outcome = audit(text, *options)
    assert outcome.exit_code == 2
    assert message in outcome.output
    assert not Path("out").exists()


def test_many_classes_get_a_softmax_model(cli):
    wine = load_wine(as_frame=True)
    wine.frame.assign(target=wine.target_names[wine.target]).to_csv("wine.csv", index=False)
    options = ["--splits", 1, "--rounds", 2, "--rows", 40, "--jobs", 1, "--out", "out"]
    outcome = cli("audit", "wine.csv", "--label", "target", *options)
    assert outcome.exit_code == 0
    for part in (
        "14 columns, for a softmax model of 42",
        "gradients beside 20 that share 30",
        "draws 40",
    ):
        assert part in outcome.output
    x = np.column_stack([np.ones(178), (wine.data - wine.data.mean()) / wine.data.std(ddof=0)])
    peer = LogisticRegression(fit_intercept=False, tol=1e-10, max_iter=1000).fit(x, wine.target)
    np.testing.assert_allclose(read_vector(Path("out/fit.csv")), peer.coef_.ravel(), atol=1e-4)
    rows = ((1 / 3 - np.eye(3)[wine.target])[:, :, None] * x[:, None]).reshape(178, -1)
    needed = np.linalg.norm((rows / np.linalg.norm(rows, axis=1)[:, None]).sum(0))
    assert f"takes {math.ceil(needed)} poisoned data" in outcome.output


def test_it_says_when_no_number_of_poisons_will_do(audit):
    assert "No number of poisoned data" in audit(CLEAN, "--raw", "--strategy", "cwtm").output
