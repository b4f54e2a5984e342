"""Sorting networks on four vectors, lane by lane, in registers. A sorted four increases."""

from typing import Any

from fedpoison.gradients.kernels import simd
from fedpoison.gradients.kernels.compiling import helper

Four = Any  # a tuple of vectors


@helper(forceinline=True)
def sort(four: Four) -> Four:
    """Four vectors in rising order, lane by lane."""
    a, b, c, d = four
    (a, b), (c, d) = _ordered(a, b), _ordered(c, d)
    (a, c), (b, d) = _ordered(a, c), _ordered(b, d)
    b, c = _ordered(b, c)
    return a, b, c, d


@helper(forceinline=True)
def merge(first: Four, second: Four) -> tuple[Four, Four]:
    """The lower and the upper half of two sorted fours."""
    (a, b, c, d), (e, f, g, h) = first, second
    (a, e), (b, f) = _ordered(a, e), _ordered(b, f)
    (c, g), (d, h) = _ordered(c, g), _ordered(d, h)
    (c, e), (d, f) = _ordered(c, e), _ordered(d, f)
    (b, c), (d, e), (f, g) = _ordered(b, c), _ordered(d, e), _ordered(f, g)
    return (a, b, c, d), (e, f, g, h)


@helper(forceinline=True)
def upper_half(first: Four, second: Four) -> Four:
    """Of two sorted fours, by a bitonic merge: fewer steps than `merge` takes for it."""
    (a, b, c, d), (e, f, g, h) = first, second
    a, b, c, d = simd.maximum(a, h), simd.maximum(b, g), simd.maximum(c, f), simd.maximum(d, e)
    (a, c), (b, d) = _ordered(a, c), _ordered(b, d)
    (a, b), (c, d) = _ordered(a, b), _ordered(c, d)
    return a, b, c, d


@helper(forceinline=True)
def _ordered(first: Any, second: Any) -> tuple[Any, Any]:
    return simd.minimum(first, second), simd.maximum(first, second)
