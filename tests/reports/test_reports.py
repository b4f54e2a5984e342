from itertools import pairwise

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


def test_labels_fit_their_panels_and_ticks_stand_apart():
    with style.styled():
        figure, panels = style.panels(6)
        for axes, end in zip(panels, [300, 3e3, 4e4, 2e5, 1e6, 4e7], strict=True):
            axes.loglog([min(100, end / 300), end], [1, 2])
            axes.set(title="a title", xlabel="x", ylabel="excess risk, untrained = 1")
        style.finish(figure).draw_without_rendering()
    for axes in panels:
        assert axes.get_ylabel() == "excess risk,\nuntrained = 1"
        assert axes.yaxis.label.get_window_extent().height < axes.get_window_extent().height
        low, high = axes.get_xlim()
        ticks = [t for t in axes.get_xticklabels() if low <= t.get_position()[0] <= high]
        assert len(ticks) >= 2
        assert all(
            left.get_window_extent().x1 + 2 < right.get_window_extent().x0
            for left, right in pairwise(ticks)
        )


def test_a_mean_of_zero_is_marked_under_a_log_scale():
    exact = TABLE.assign(error=TABLE["error"].where(TABLE["model.dim"] != 10, 0))
    (axes,) = curves.draw(layout.lay_out(exact, ["poisons", "model.dim"]), "", None).axes
    marks = [line.get_xydata().tolist() for line in axes.lines if line.get_marker() == "v"]
    assert marks == [[[10, 0]]] * 2
    assert "exactly 0" in [text.get_text() for text in axes.figure.legends[0].texts]


def test_lines_that_are_numbers_are_named_in_their_order():
    figure = curves.draw(layout.lay_out(TABLE[::-1], ["poisons", "model.dim"]), "", None)
    assert [text.get_text() for text in figure.legends[0].texts[:2]] == ["P = 0", "P = 5"]


def test_a_long_name_breaks_between_its_parts():
    assert style.wrapped("model-replacement(epochs=4)", 20) == "model-replacement\n(epochs=4)"
    assert style.wrapped("[mean,nnm+krum,nnm+cwmed]", 20) == "[mean,nnm+krum,\nnnm+cwmed]"
    assert style.wrapped("nnm+cwtm(f=2)", 20) == "nnm+cwtm(f=2)"
    assert style.wrapped("x" * 25 + " ab", 20) == "x" * 20 + "\nxxxxx ab"
