"""Short names, for figures and LaTeX. Other files keep the names that can be typed back in."""

import re

_SHORTER = [
    (re.compile(r"\bpersistent\(direction=(\w+)\)"), r"push \1"),
    (re.compile(r"\bpersistent\(direction=(\w+), blind=True\)"), r"push \1, blind"),
    (re.compile(r"\bplanned\(blind=True\)"), "planned, blind"),
]


def short(text: str) -> str:
    """With the attacks of `auto` called by what tells them apart."""
    for pattern, replacement in _SHORTER:
        text = pattern.sub(replacement, text)
    return text
