import pandas as pd
import pytest

from fedpoison.reports import curves, layout, style, tables

TABLE = pd.DataFrame(
    [
        (
            dim,
            poisons,
            seed,
            "diverged" if dim * poisons == 500 else "converged",
            1 + seed + poisons,
        )
        for dim in (1, 10, 100)
        for poisons in (0, 5)
        for seed in (0, 1)
    ],
    columns=["model.dim", "poisons", "seed", "status", "error"],
).assign(untrained_error=9.0)


def test_a_figure_shows_means_bands_the_untrained_error_and_divergence():
    figure = curves.draw(layout.lay_out(TABLE, ["poisons", "model.dim"]), "", None)
    (axes,) = figure.axes
    lines = {line.get_label(): line for line in axes.lines}
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    assert list(lines["P = 0"].get_ydata()) == [1.5, 1.5, 1.5]
    assert list(lines["P = 5"].get_ydata()) == pytest.approx([6.5, 6.5, float("nan")], nan_ok=True)
    assert list(axes.lines[0].get_ydata()) == [9, 9]
    assert [list(line.get_xdata()) for line in axes.lines if line.get_marker() == "X"] == [[100]]
    band = sorted(set(axes.collections[0].get_paths()[0].vertices[:, 1]))
    assert band == pytest.approx([1.5 - 12.706 / 2, 1.5 + 12.706 / 2], abs=1e-3)  # Student's, of 2


def test_users_names_stay_text(tmp_path):
    names = TABLE.assign(attack=TABLE["poisons"].map({0: "=1+1", 5: r"_$\bad$"}))
    tables.write_csv(names, tmp_path / "t.csv")
    assert set(pd.read_csv(tmp_path / "t.csv")["attack"]) == {"'=1+1", r"_$\bad$"}
    with style.styled():
        figure = curves.draw(layout.lay_out(names, ["attack", "model.dim"]), "", None)
        style.save(figure, tmp_path)
    assert [text.get_text() for text in figure.legends[0].texts][:2] == ["=1+1", r"_$\bad$"]
