"""From a table's cells to the numbers that a model is trained on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd

from fedpoison.data.tables import columns, dates
from fedpoison.errors import ConfigError, unknown
from fedpoison.settings.values import same_name, spelling

Missing = Literal["fill", "drop", "refuse"]

MIN_ROWS, MAX_COLUMNS, MAX_ENTRIES = 10, 100_000, 250_000_000
_FEW_VALUES, _LISTED = 10, 6
_ADVICE = "or give the column under `drop` or `categories`"


@dataclass(frozen=True, kw_only=True)
class Encoded:
    """`features` are NaN where a number is missing. `notes` say what was done to the values.

    `cautions` are those notes that a user may not expect.
    """

    features: np.ndarray
    names: list[str]
    amounts: np.ndarray  # a mask of the features that are no category's indicator
    labels: np.ndarray
    classes: list[str] | None
    groups: np.ndarray | None
    notes: list[str]
    cautions: list[str]

    def completed(self, rows: np.ndarray | slice, *, standardise: bool) -> np.ndarray:
        """The features, with gaps filled. Medians, means and deviations are those of these rows."""
        features = self.features.copy()
        for place in np.flatnonzero(self.amounts):
            feature = features[:, place]
            if (gaps := np.isnan(feature)).any():
                known = feature[rows][~gaps[rows]]
                feature[gaps] = np.median(known) if len(known) else 0
            feature[:] = standardised(feature, rows) if standardise else feature
        return features


def standardised(values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """With mean 0 and deviation 1 on these rows. A constant becomes 0."""
    known = values[rows]
    return (values - known.mean()) / known.std() if np.ptp(known) else np.zeros_like(values)


def encode(
    cells: pd.DataFrame,
    file: str,
    label: str,
    *,
    drop: Sequence[str] = (),
    categories: Sequence[str] = (),
    groups: str | None = None,
    classes: bool | None = None,
    missing: str = "fill",
) -> Encoded:
    """With `classes` left open, a label of words, of categories or of two values has classes."""
    if (rule := spelling(missing)) not in get_args(Missing):
        raise unknown("way with missing values", missing, get_args(Missing))
    label, *owner = _found(cells, [label, *filter(None, [groups])], file)
    left_out, coded = {label, *owner, *_found(cells, drop, file)}, _found(cells, categories, file)
    typed = [*cells.select_dtypes("category")]
    if typed:  # their values sort and read as those of any other column
        coded, cells = coded + typed, cells.copy()
        for name in typed:
            cells[name] = cells[name].to_numpy()
    if classes is None and label in coded:
        classes = True
    empty = [name for name in cells if name not in left_out and cells[name].isna().all()]
    ids = [name for name in cells if name not in left_out and columns.names_rows(cells[name])]
    left_out |= {*empty, *ids}
    names = [name for name in cells if name not in left_out]
    cautions = [
        f"{kind} are left out: {_listed(some)}."
        for kind, some in (("Empty columns", empty), ("Ids", ids))
        if some
    ]
    if rule == "drop" and not (whole := cells[[*names, label, *owner]].notna().all(axis=1)).all():
        _refuse_totals(
            [column.to_numpy(float) for _, column in cells.select_dtypes("number").items()],
            cells[label],
            file,
        )
        cells, cautions = (
            cells[whole],
            [*cautions, f"{(~whole).sum():,} rows with a gap are left out."],
        )
    if len(cells) < MIN_ROWS or not 1 <= len(names) <= MAX_COLUMNS:
        raise ConfigError(
            f"{file} has {len(cells):,} rows and {len(names):,} columns beside the label. "
            f"A table needs at least {MIN_ROWS} rows, and 1 to {MAX_COLUMNS:,} columns"
        )
    for name in [*(names if rule == "refuse" else ()), label, *owner]:
        columns.refuse_empty(cells[name], file)

    plain = [name for name in names if name not in coded]
    dated = [name for name in plain if dates.holds_dates(cells[name])]
    amounts = {name: dates.days(cells[name], file, _ADVICE) for name in dated}
    for name in plain:
        if name not in amounts and columns.holds_numbers(cells[name]):
            amounts[name] = columns.numbers(cells[name], file, _ADVICE)
            columns.refuse_codes(cells[name], amounts[name], file, is_label=False)
    _refuse_totals([*amounts.values()], cells[label], file)
    labels, known, said = _labels(cells[label], classes, file)
    blocks = _indicators(cells[[name for name in names if name not in amounts]], len(amounts), file)
    features, headings, is_amount = _side_by_side(names, amounts, blocks, file)
    cautions += [*(() if known else said), *_cautions(amounts)]
    return Encoded(
        features=features,
        names=headings,
        amounts=is_amount,
        labels=labels,
        classes=known,
        groups=columns.texts(cells[owner[0]]).to_numpy(str) if owner else None,
        notes=[*(said if known else ()), *_notes(dated, blocks), *cautions],
        cautions=cautions,
    )


Indicators = dict[str, tuple[np.ndarray, list[str]]]
"""For each column: each row's place among its indicators, or −1 for none, and their categories."""


def _found(cells: pd.DataFrame, names: Iterable[str], file: str) -> list[str]:
    known = {same_name(name): name for name in cells}
    # A name may hold a comma. Otherwise, commas separate names.
    split = ([name] if same_name(name) in known else name.split(",") for name in names)
    for name in (names := [name for some in split for name in some]):
        if same_name(name) not in known:
            raise unknown(f"column in {file}:", name, cells)
    return [known[same_name(name)] for name in names]


def _indicators(cells: pd.DataFrame, amounts: int, file: str) -> Indicators:
    """A gap is a category of its own. Of two categories, one indicator tells both."""
    if ids := [name for name in cells if columns.is_id(cells[name])]:
        raise ConfigError(
            f"{file}: nearly every row has a value of its own in {', '.join(map(repr, ids))}, as "
            "in an id, from which nothing can be learnt. Give such columns under `drop`"
        )
    blocks: Indicators = {}
    for name in cells:
        places, names = columns.categories(cells[name])
        if (places < 0).any():
            places, names = places % (len(names) + 1), [*names, "(missing)"]
        blocks[name] = (places - 1, names[1:]) if len(names) <= 2 else (places, names)
    width = amounts + sum(len(names) for _, names in blocks.values())
    if width > amounts and (width > MAX_COLUMNS or width * len(cells) > MAX_ENTRIES):
        widest = max(blocks, key=lambda name: len(blocks[name][1]))
        raise ConfigError(
            f"{file} would encode to {width:,} columns of {len(cells):,} rows, past the limit of "
            f"{MAX_COLUMNS:,} columns or {MAX_ENTRIES:,} numbers. {widest!r} has the most "
            f"categories, {len(blocks[widest][1]):,}: give it under `drop`"
        )
    return blocks


def _side_by_side(
    names: Sequence[str], amounts: dict[str, np.ndarray], blocks: Indicators, file: str
) -> tuple[np.ndarray, list[str], np.ndarray]:
    parts, headings, is_amount = [], [], []
    for name in names:
        if name in amounts:
            part, named = amounts[name][:, None], [name]
        else:
            places, known = blocks[name]
            part, named = places[:, None] == np.arange(len(known)), [f"{name} = {c}" for c in known]
        parts.append(part)
        headings += named
        is_amount += [name in amounts] * len(named)
    if not headings:
        raise ConfigError(f"{file}: each column beside the label is the same in every row")
    return np.concatenate(parts, axis=1, dtype=float), headings, np.array(is_amount)


def _labels(
    column: pd.Series, classes: bool | None, file: str
) -> tuple[np.ndarray, list[str] | None, list[str]]:
    places, names = columns.categories(column)
    if len(names) == 1:
        raise ConfigError(f"{file}: the label {column.name!r} is {names[0]!r} in every row")
    if classes is False or (classes is None and len(names) > 2 and columns.holds_numbers(column)):
        few = f"The label has only {len(names)} values. They are taken as amounts, not classes."
        amounts = columns.numbers(column, file, "or ask for classes")
        if classes is None:
            columns.refuse_codes(column, amounts, file, is_label=True)
        return amounts, None, ([few] if classes is None and len(names) <= _FEW_VALUES else [])
    if columns.is_id(column):
        raise ConfigError(
            f"{file}: the label {column.name!r} would have {len(names):,} classes for "
            f"{len(column):,} rows"
        )
    if len(names) == 2:
        note = f"Class 1 is {names[1]!r}, and 0 is {names[0]!r}."
        return places, names, ([note] if names != ["0", "1"] else [])
    counts = np.bincount(places)
    rarest = int(counts.argmin())
    note = (
        f"The label has {len(names):,} classes. The rarest is {names[rarest]!r}, first in row "
        f"{column.index[(places == rarest).argmax()]}, with {counts[rarest]:,} of the rows."
    )
    return places, names, [note]


def _refuse_totals(amounts: list[np.ndarray], label: pd.Series, file: str) -> None:
    if pd.api.types.is_numeric_dtype(label):
        amounts = [*amounts, label.to_numpy(float)]
    last, sums = (
        np.array([[amount[-1], np.nansum(amount[:-1])] for amount in amounts]).reshape(-1, 2).T
    )
    known = ~np.isnan(last)
    if last[known].any() and np.allclose(sums[known], last[known], rtol=1e-3, atol=0):
        raise ConfigError(
            f"{file}: row {label.index[-1]} holds the totals of the others. Remove it"
        )


def _notes(dated: list[str], blocks: Indicators) -> Iterable[str]:
    if blocks:
        width = sum(len(names) for _, names in blocks.values())
        yield f"Categories become {width:,} columns of 0 and 1: {_listed([*blocks])}."
    if dated:
        yield f"Dates count as days: {_listed(dated)}."


def _cautions(amounts: dict[str, np.ndarray]) -> Iterable[str]:
    if gaps := {name: n for name, amount in amounts.items() if (n := int(np.isnan(amount).sum()))}:
        count = sum(gaps.values())
        yield f"{count:,} missing numbers take their column's median: {_listed([*gaps])}."
    for name, amount in amounts.items():
        if columns.counts_up(amount):
            yield f"Column {name!r} seems to number the rows: `drop` leaves it out."


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(map(repr, names[:_LISTED])) + more
