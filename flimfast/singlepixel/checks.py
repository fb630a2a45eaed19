"""Checks of what a caller hands to a reconstruction."""

from __future__ import annotations

import math
from numbers import Integral, Real

from numpy.typing import ArrayLike

from flimfast.backend.arrays import Array, as_numbers
from flimfast.decay.timing import Timing
from flimfast.errors import InputError
from flimfast.singlepixel.patterns import Patterns
from flimfast.singlepixel.result import METHODS

MOST_BINS = 65536


def check_method(method: object) -> None:
    """Refuse an unknown method."""
    if method not in ("auto", *METHODS):
        raise InputError(f"method must be auto, {', '.join(METHODS)}, not {method!r}.")


def check_settings(
    timing: object, patterns: object, bins: object, method: object, shift: object, weight: object
) -> None:
    """Refuse settings that no counts could suit."""
    _check_patterns(patterns)
    check_method(method)
    if not isinstance(bins, Integral) or not 1 <= int(bins) <= MOST_BINS:
        raise InputError(f"There must be 1 to {MOST_BINS} gates, not {bins!r}.")
    if not isinstance(timing, Timing) and (timing is not None or bins != 1):
        raise InputError(
            f"timing must be a Timing(bin_width, period) in ns, not {timing!r}. "
            "Only data without a time axis can do with None."
        )
    if shift is not None and not (isinstance(shift, Real) and math.isfinite(shift)):
        raise InputError(f"shift must be a number of ns, or None to find it, not {shift!r}.")
    if not (isinstance(weight, Real) and 0 < float(weight) < 1e6):
        raise InputError(f"weight must be a positive factor on the default, not {weight!r}.")


def with_time_axis(
    counts: ArrayLike, timing: Timing | None, patterns: Patterns, signed: bool
) -> Array:
    """Return the counts with their axes checked. Without a timing, time may be left out."""
    _check_patterns(patterns)
    array = as_numbers(counts, "counts")
    scene = (patterns.count,) if signed else (patterns.count, 2)
    fits = array.shape[-len(scene) - 1 : -1] == scene
    if (
        timing is None
        and not (fits and array.shape[-1] == 1)
        and array.shape[-len(scene) :] == scene
    ):
        return array[..., None]
    if fits:
        return array
    if not signed and array.shape[-2:-1] == scene[:1]:
        advice = "For differences of a pattern and its complement, give signed=True."
    elif not signed and array.shape[-2:-1] == (2 * patterns.count,):
        advice = "If patterns and complements alternate, reshape them to (pattern, 2)."
    elif signed and array.shape[-3:-1] == (patterns.count, 2):
        advice = "These look like pairs: leave signed=False."
    else:
        advice = "Check the number of patterns, and that time is the last axis."
    raise InputError(
        f"counts must have the shape (..., {', '.join(map(str, scene))}, time) for these "
        f"patterns, not {array.shape}. {advice}"
    )


def _check_patterns(patterns: object) -> None:
    if not isinstance(patterns, Patterns):
        raise InputError(
            "patterns must come from Patterns.by_frequency(size, count) or "
            f"Patterns.from_index(index, size), not be a {type(patterns).__name__}."
        )
