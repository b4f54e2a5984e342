"""Follow an attack's best scale from round to round, which takes few probes since it drifts."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

_PER_OCTAVE = 4
_SURVEYED = (-8, -4, 0, 4, 8, 16, 40)  # levels: scales from 1/4 to 1,024
_LEVELS = range(-24, 41)
_SURVEY_EVERY = 20
_STRIDES = (1, 1, 2, 4)
_WORTH = 0.005  # a lesser gain is a plateau, where the smaller scale is the safer
_FALL = 0.25


class Found(NamedTuple):
    """The best scale and form of a row, and how many probes it took to find them."""

    scale: float
    form: int
    probes: int


def tracked(gain: Callable[[float, int], float], forms: int, memory: dict[str, Any]) -> Found:
    """The scale and the form with the most `gain(scale, form)`, near those that `memory` holds.

    Gains can have several peaks, so every 20th call surveys all forms over the whole range, and
    then every level near the best.
    """
    at = cache(lambda level, form: gain(_scale(level), form))
    calls = memory.get("calls", 0)
    level, form = memory.get("level", 0), memory.get("form", 0) % forms
    if calls % _SURVEY_EVERY == 0:
        for other in ((k, f) for f in range(forms) for k in _SURVEYED):
            if _exceeds(at(*other), at(level, form)):
                level, form = other
        for near in range(level - _PER_OCTAVE + 1, level + _PER_OCTAVE):
            if near in _LEVELS and _exceeds(at(near, form), at(level, form)):
                level = near

    def here(level: int) -> float:
        return at(level, form)

    usual = memory.get("gain", here(level))
    if here(level) < (enough := usual - _FALL * abs(usual)):
        level = _retreated(here, level, enough)
    else:
        level = _climbed(here, level, -1 if calls % 3 == 2 else 1)
    memory |= {"calls": calls + 1, "level": level, "form": form, "gain": here(level)}
    return Found(_scale(level), form, at.cache_info().currsize)


def _climbed(gain: Callable[[int], float], level: int, side: int) -> int:
    for stride in _STRIDES:
        onward = level + side * stride
        if onward not in _LEVELS or not _exceeds(gain(onward), gain(level)):
            break
        level = onward
    return level


def _retreated(gain: Callable[[int], float], level: int, enough: float) -> int:
    """A rule that has begun to reject the rows gives a flat gain, which no climb would leave."""
    tried = [level]
    for stride in _STRIDES:
        tried.append(max(tried[-1] - stride, _LEVELS[0]))
        if gain(tried[-1]) >= enough or _exceeds(gain(tried[-2]), gain(tried[-1])):
            break
    return max(tried, key=gain)


def _exceeds(gain: float, other: float) -> bool:
    return gain > other + _WORTH * abs(other)


def _scale(level: int) -> float:
    return 2.0 ** (level / _PER_OCTAVE)
