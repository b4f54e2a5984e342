"""Tables in LaTeX that fit the page. Widths are in characters, for the article class at 10 pt."""

import re
from collections.abc import Sequence

from pylatexenc.latexencode import unicode_to_latex

from fedpoison.reports import fitting

_NORMAL, _SMALL = 64, 80  # of a line, in each size of type
_GAP = 2
# A narrower page, as with two columns, scales it down where graphicx is loaded.
_BOXED = r"""{\footnotesize\setlength{\tabcolsep}{3pt}\sbox0{%%
%s}%%
\noindent\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0\par\medskip}"""
_NOTES = r"\par\smallskip{\footnotesize\noindent\parbox{\linewidth}{%s}\par}"


def escaped(text: str) -> str:
    """Text that LaTeX prints as it is."""
    encoded = unicode_to_latex(
        " ".join(text.split()), unknown_char_policy="unihex", unknown_char_warning=False
    ).replace("|", r"{\textbar}")
    return re.sub(r"^[\[*]", r"{\g<0>}", encoded)  # else the \\ before it would take it


def fitted(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    strong: set[tuple[int, int]],
    legend: Sequence[str],
) -> str:
    """One tabular or, if that is too wide, several in small type that share the first column."""
    lines, wide = fitting.columns(header, rows, _NORMAL, _GAP)
    cells = [
        [_cell(cell, "r" if j else "l", (i, j) in strong) for i, cell in enumerate(column, -1)]
        for j, column in enumerate(lines)
    ]
    # Within the tabular, a long note would stretch its last column.
    notes = [_NOTES % r"\par ".join(map(escaped, legend))] if legend else []
    if not wide:
        return "\n".join([_tabular(cells), *notes])
    blocks = fitting.blocks(lines, _SMALL, _GAP)
    return "\n".join([*(_BOXED % _tabular([cells[j] for j in block]) for block in blocks), *notes])


def _cell(lines: Sequence[str], side: str, is_strong: bool) -> str:
    texts = [rf"\textbf{{{escaped(line)}}}" if is_strong else escaped(line) for line in lines]
    if len(texts) == 1:
        return texts[0]
    return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}" + r"\\".join(texts) + r"\end{tabular}"


def _tabular(columns: Sequence[Sequence[str]]) -> str:
    header, *rows = (" & ".join(row) + r" \\" for row in zip(*columns, strict=True))
    start = r"\begin{tabular}{l" + "r" * (len(columns) - 1) + "}"
    return "\n".join(
        [start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    )
