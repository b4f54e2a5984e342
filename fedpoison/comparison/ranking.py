"""The strategies by their worst case: which attack found it, and which leads are clear."""

from itertools import groupby

import pandas as pd

from fedpoison.comparison import boards, scores, significance
from fedpoison.comparison.design import CEILING, NO_ATTACK
from fedpoison.reports import style
from fedpoison.reports.tables import Table

_THREATS = {False: "informed", True: "blind"}
_MEANINGS = {
    False: "Informed attackers know the honest rows, the defence, or more.",
    True: "Blind attackers know only their own data and the models that they are sent.",
}
_UNSETTLED = (
    "? Its rank is open: it was still gaining on a rule ahead of it, which does not beat it."
)
_BEATS = (
    "A rule beats the ranks whose worst case is worse than its own, by a paired t-test at 5%, "
    "with Holm's correction for all pairs."
)


def table(runs: pd.DataFrame, board: pd.DataFrame, metric: str, terms: list[str]) -> Table | None:
    """None unless two attacks or more are after the main metric, as a backdoor is not."""
    attacked = board[(board["attack"] != NO_ATTACK) & (board["strategy"] != CEILING)]
    untargeted = attacked[attacked["success_unattacked"].isna()] if "success" in board else attacked
    if "blind" not in board or untargeted["attack"].nunique() < 2:
        return None
    order = [name for name in boards.grid(board, metric).index if name != CEILING]
    threats = sorted(set(attacked["blind"]))
    names = [_THREATS[blind] for blind in threats]
    header = ["strategy", *(text for name in names for text in (name, f"found by ({name})"))]
    ranked = board[board["worst"] & (board["strategy"] != CEILING)]
    passes = scores.may_overtake(ranked, metric).reindex(order, columns=order, fill_value=False)
    rows = [
        [f"{rank}{'?' if passes.loc[name].any() else '.'} {name}"]
        for rank, name in enumerate(order, 1)
    ]
    for name, row in zip(order, rows, strict=True):
        of_rule = attacked[attacked["strategy"] == name]
        for blind in threats:
            row += _worst(of_rule[of_rule["blind"] == blind], metric)
    notes = [_MEANINGS[blind] for blind in threats]
    if passes.any(axis=None):
        notes.append(_UNSETTLED)
    if len(order) > 1 and runs["seed"].nunique() > 1:
        whole = ranked[~ranked["strategy"].isin(scores.incomplete(board))]
        p_values = significance.holm(scores.by_seed(runs, whole, metric)).reindex(
            order, columns=order
        )
        is_beaten = (p_values < significance.LEVEL) & ~passes
        for place, (name, row) in enumerate(zip(order, rows, strict=True), 1):
            beaten = [rank for rank, lost in enumerate(is_beaten[name], 1) if lost and rank > place]
            row.append(_spans(beaten))
        header, notes = [*header, "beats ranks"], [*notes, _BEATS]
    notes += boards.footnotes([text for row in rows for text in row[1::2]])
    title = f"Worst {style.label(metric)}, by what the attackers know"
    return Table(title, header, rows, notes=notes, terms=terms)


def _worst(cells: pd.DataFrame, metric: str) -> list[str]:
    if (badness := scores.badness(cells, metric).dropna()).empty:
        return [", ".join(filter(None, cells["absent"].unique())) or "–", ""]
    cell = next(cells.loc[[badness.idxmax()]].itertuples())
    partial = (cells["absent"] != "").any()
    return [boards.cell_text(cell, metric) + ("‡" if partial else ""), str(cell.attack)]


def _spans(ranks: list[int]) -> str:
    """As in `2, 4–6`."""
    runs = groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    spans = [[rank for _, rank in run] for _, run in runs]
    return ", ".join(f"{s[0]}–{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans) or "none"
