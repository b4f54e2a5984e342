"""Attackers as a share, the choice of a figure, and further axes in a comparison."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedpoison as fp
from fedpoison.reports import heat_map

FILE = """
data = { name = "logistic", size = 200, dim = 5 }
model = "mlp(width=3)"
sources = 8
attack = "ipm(scale=10)"
partition = "dirichlet"
rounds = 4
[sweep]
poisons = ["0%", "10%", "33%"]
strategy = ["cwmed", "mean"]
partition.alpha = [0.5, 5]
[plot]
metric = "accuracy"
along = "poisons"
lines = "strategy"
panels = "partition.alpha"
"""


@pytest.mark.parametrize(
    ("share", "settings", "count"),
    [
        ("20%", {}, 30),
        (" 2.5 % ", {}, 3),
        ("0%", {}, 0),
        ("20%", {"batch": 40}, 10),
        ("20%", {"sources": 20}, 5),
        ("20%", {"sources": 20, "sampled": 8}, 2),
        ("20%", {"sources": 20, "sampled": 8, "sample_attackers": True}, 5),
        ("20%", {"sources": 20, "sampled": 8, "compromised": True}, 4),
        ("25%", {"sources": 10, "compromised": True}, 3),
    ],
)
def test_a_share_is_the_nearest_count(small, share, settings, count):
    made = small(poisons=share, **settings)
    assert type(made.poisons) is int
    assert made.describe() == small(poisons=count, **settings).describe()


@pytest.mark.parametrize(
    ("share", "settings", "message"),
    [
        ("1%", {"sources": 10}, "0.1 attackers beside 10 participants, which rounds to none"),
        ("100%", {}, "leaves no honest source"),
        ("96%", {"sources": 10, "compromised": True}, "leaves none of 10 sources honest"),
        *((share, {}, "a share such as '20%'") for share in (0.2, "2,5%", "-5%")),
    ],
)
def test_a_bad_share_is_named(small, share, settings, message):
    with pytest.raises(fp.ConfigError, match=message):
        small(poisons=share, **settings)


def test_a_file_draws_its_plot_and_a_folder_is_redrawn_without_training(cli, drawn):
    Path("a.toml").write_text(FILE)
    assert cli("run", "a.toml", "--jobs", 1).exit_code == 0
    table, figure = fp.load("results/a").table, drawn["figure"]
    assert [axes.get_title() for axes in figure.axes] == ["Dirichlet α = 0.5", "Dirichlet α = 5"]
    assert len({axes.get_ylim() for axes in figure.axes}) == 1
    assert [axes.get_ylabel() for axes in figure.axes] == ["test accuracy", ""]
    for axes, (_, runs) in zip(figure.axes, table.groupby("partition.alpha"), strict=True):
        assert axes.get_xlabel() == "share of attackers"
        for rule, own in runs.groupby("strategy"):
            (line,) = (line for line in axes.lines if line.get_label() == rule)
            np.testing.assert_allclose(line.get_xydata().T, [[0, 10, 33], own["accuracy"]])
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert not any(legend.get_window_extent().overlaps(axes.bbox) for axes in figure.axes)

    options = ["--metric", "loss", "--along", "Partition.Alpha", "--lines", "poisons"]
    for command in (["report", "results/a"], ["run", "a.toml"]):
        output = cli(*command, *options).output
        assert "Trained" not in output.replace("Trained 0", "")
        assert [axes.get_title() for axes in drawn["figure"].axes] == ["cwmed", "mean"]
        assert drawn["figure"].axes[0].get_ylabel() == "test loss"
    assert cli("report", "results/a", "--along", "round", "--metric", "lr").exit_code == 0
    assert drawn["figure"].axes[0].get_xlabel() == "round"
    assert "was not swept" in cli("report", "results/a", "--along", "batch").output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--along", "batch"], "not swept. Choices: poisons, strategy, partition.alpha, round"),
        (["--along", "strategy", "--lines", "strategy"], "uses 'strategy' twice"),
        (["--metric", "acuracy"], "Did you mean 'accuracy'"),
        (["--metric", "epsilon", "--set", "send=noise(sigma=1)"], "right after a clip"),
        (["--set", "plot.colour=red"], "unknown plot key"),
    ],
)
def test_a_bad_plot_is_refused_before_training(cli, options, message):
    Path("a.toml").write_text(FILE)
    result = cli("run", "a.toml", *options)
    assert (result.exit_code, Path("results").exists()) == (2, False)
    assert message in result.output


def test_stored_runs_that_lack_a_metric_are_named(cli):
    shutil.copytree(Path(__file__).parents[1] / "released/format-1/comparison", "old")
    result = cli("report", "old", "--metric", "bytes_sent")
    assert result.exit_code == 2
    assert json.loads(Path("old/index.json").read_text())["runs"][0][1] in result.output


@pytest.mark.long
def test_a_further_axis_gives_the_boards_of_its_points(small, tmp_path, drawn):
    run, rules, common = small(sources=12, rounds=5), ["cwtm", "mean"], {"seeds": 2, "jobs": 1}
    axes = {"poisons": ["10%", "25%"], "attack.scale": [1, 5]}
    board = fp.compare(run, rules, ["ipm", "antimodel"], axes=axes, out=tmp_path, **common)
    alone = fp.compare(
        run.replace(poisons=4), rules, ["ipm(scale=5)", "antimodel(scale=5)"], **common
    )
    part = board[(board["poisons"] == "25%") & (board["attack.scale"] == 5)]
    pd.testing.assert_frame_equal(
        part[alone.columns].drop(columns=["attack", "rule_seconds"]).reset_index(drop=True),
        alone.drop(columns=["attack", "rule_seconds"]),
    )
    assert {"figure", "heat-map-1", "heat-map-4"} <= drawn.keys()
    points = [line.get_ydata() for axes in drawn["figure"].axes for line in axes.lines]
    worst = part.query("worst and strategy == 'cwtm'")["mean"].item()
    assert np.isclose(np.concatenate(points), worst).any()


def test_one_huge_cell_leaves_the_others_their_shades():
    values = pd.DataFrame([[0.1, 0.2], [0.4, 1e9]])
    (image,) = heat_map.draw(values, "error", True).axes[0].images
    assert image.norm(0.4) - image.norm(0.1) > 0.4


def test_an_axis_of_numbers_and_words_is_drawn_as_words(cli, drawn):
    Path("a.toml").write_text(FILE.partition("[sweep]")[0])
    assert cli("run", "a.toml", "--set", "poisons=[1,20%]", "--jobs", 1).exit_code == 0
    assert [tick.get_text() for tick in drawn["figure"].axes[0].get_xticklabels()] == ["1", "20%"]
    for options, message in [
        (["--metric", "bytes_sent", "--along", "round"], "by round"),
        (["--metric", "status"], "unknown metric"),
    ]:
        assert message in cli("report", "results/a", *options).output


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"axes": {"strategy.radius": [1, 2]}, "tune": True}, "cannot be swept too"),
        ({"axes": {"poisons": ["0%", "30%"]}}, "never to 0"),
        ({"axes": {"send": "top-k"}}, "needs a list"),
        ({"axes": {"seed": [1, 2]}}, "as `seeds`"),
        ({"metric": "attack_success"}, "it is a backdoor's"),
        ({"metric": "loss"}, "no test set"),
    ],
)
def test_a_bad_comparison_is_refused_before_training(small, keywords, message):
    with pytest.raises(fp.ConfigError, match=message):
        fp.compare(small(sources=9), ["clipmean"], **keywords)
