"""Tables in LaTeX that fit the page. Widths are in characters, for the article class at 10 pt."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

from pylatexenc.latexencode import unicode_to_latex

from fedpoison.reports import fitting

_NORMAL, _SMALL = 64, 80  # of a line, in each size of type
_GAP = 2
# A narrower page, as with two columns, scales it down where graphicx is loaded.
_BOXED = r"""{\footnotesize\setlength{\tabcolsep}{3pt}\sbox0{%%
%s}%%
\noindent\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0\par\medskip}"""
_IF_IT_FITS = r"""{\footnotesize\setlength{\tabcolsep}{3pt}\sbox0{%%
%s}%%
\ifdim\wd0>\linewidth
%s
\else\noindent\usebox0\par\medskip\fi}"""
_ONLY_IN_T1 = re.compile(r"\\(k|d[hj]|D[HJ]|th|TH|ng|NG|guil\w+|quote\w+base|textquotedbl)\b")
# Latin, Greek and the usual signs. Any other letter may need a package.
_IN_PLAIN_LATEX = re.compile("[ -ňŊ-ƔƖ-ƝƟ-ɏΑ-ωḀ-ỿ‒-‰€←→−≤≥√≈∞]")
_NOTES = r"\par\smallskip{\footnotesize\noindent\parbox{\linewidth}{%s}\par}"


def escaped(text: str) -> str:
    """Text that LaTeX prints as it is, with no package. A letter that it lacks becomes its code."""
    encoded = "".join(map(_letter, unicodedata.normalize("NFC", " ".join(text.split()))))
    return re.sub(r"^[\[*]", r"{\g<0>}", encoded)  # else the \\ before it would take it


@cache
def _letter(letter: str) -> str:
    encoded = unicode_to_latex(letter, unknown_char_policy="unihex", unknown_char_warning=False)
    if _ONLY_IN_T1.search(encoded):
        return rf"{{\fontencoding{{T1}}\selectfont{encoded}}}"
    if not _IN_PLAIN_LATEX.match(letter):
        return rf"\ensuremath{{\langle}}\texttt{{U+{ord(letter):04X}}}\ensuremath{{\rangle}}"
    return encoded.replace("|", r"{\textbar}")


def fitted(
    texts: Sequence[Sequence[str]],
    strong: set[tuple[int, int]],
    legend: Sequence[str],
    *,
    may_turn: bool,
) -> str:
    """One tabular, whose header is the first of the `texts`.

    Where LaTeX finds that one too wide for its line, it takes several that share the first column.
    """
    lines, wide = fitting.columns(texts[0], texts[1:], _NORMAL, _GAP)
    if wide and may_turn and len(texts) < len(texts[0]):
        turned = [["", *(row[0] for row in texts[1:])], *[*zip(*texts, strict=True)][1:]]
        return fitted(turned, {(j - 1, i + 1) for i, j in strong}, legend, may_turn=False)
    cells = [
        [_cell(cell, "r" if j else "l", (i, j) in strong) for i, cell in enumerate(column, -1)]
        for j, column in enumerate(lines)
    ]
    # Within the tabular, a long note would stretch its last column.
    notes = [_NOTES % r"\par ".join(map(escaped, legend))] if legend else []
    if len(blocks := fitting.blocks(lines, _SMALL, _GAP)) == 1:
        return "\n".join([_BOXED % _tabular(cells), *notes])
    parts = "\n".join(_BOXED % _tabular([cells[j] for j in block]) for block in blocks)
    return "\n".join([_IF_IT_FITS % (_tabular(cells), parts), *notes])


def _cell(lines: Sequence[str], side: str, is_strong: bool) -> str:
    texts = [rf"\textbf{{{escaped(line)}}}" if is_strong else escaped(line) for line in lines]
    return texts[0] if len(texts) == 1 else rf"\shortstack[{side}]{{" + r"\\".join(texts) + "}"


def _tabular(columns: Sequence[Sequence[str]]) -> str:
    header, *rows = (" & ".join(row) + r" \\" for row in zip(*columns, strict=True))
    start = r"\begin{tabular}{l" + "r" * (len(columns) - 1) + "}"
    return "\n".join(
        [start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    )
