"""The letters that name the axes of an array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from flimfast.errors import InputError
from flimfast.io.contents import UNNAMED
from flimfast.io.limits import in_shape
from flimfast.io.time_axis import time_axis

ORDER = "TCZNYXH"

_NAMES = {
    "H": "bin bins dtime delay gate gates lifetime microtime nanotime tau tcspc timebin timebins",
    "T": "frame frames time",
    "C": "ch channel channels detector",
    "N": "curve curves sample samples wavelength wavelengths",
    "Z": "depth plane slice",
    "Y": "height row rows",
    "X": "col column columns width",
    "P": "pattern patterns",
    "S": "sign",
}
_LETTERS = {name: letter for letter, names in _NAMES.items() for name in [letter, *names.split()]}


def letters(names: Sequence[str]) -> str:
    """Turn the names of axes into letters.

    Examples
    --------
    >>> letters(["frame", "y", "x", "micro_time"]), letters(["time", "row", "other"])
    ('TYXH', 'TY?')
    """
    words = ["".join(filter(str.isalpha, name)) for name in names]
    found = [_LETTERS.get(word.upper() if len(word) == 1 else word.lower()) for word in words]
    return "".join(name if name and found.count(name) == 1 else UNNAMED for name in found)


def given_axes(axes: str, shape: Sequence[int], allowed: str) -> str:
    """Check the caller's letters against a shape. Axes of length one may be left out."""
    if len(axes) == sum(length != 1 for length in shape):
        remaining = iter(axes)
        dims = "".join(UNNAMED if length == 1 else next(remaining) for length in shape)
    else:
        dims = axes
    if len(dims) != len(shape) or len(set(axes)) < len(axes) or not set(axes) <= set(allowed):
        raise InputError(
            f"--axes {axes} does not fit the array of {in_shape(shape)}. Give each axis its own "
            f"letter out of {allowed}, with H for the time bins."
        )
    return dims


def named_axes(counts: NDArray[Any], dims: str) -> str:
    """Return `dims` with a letter for every axis."""
    names = list(dims)
    names[time_axis(counts, dims)] = "H"
    if "H" not in dims and ("Y" in names) != ("X" in names):  # the names were only defaults
        names = [name if name == "H" else UNNAMED for name in names]
    names = [name if name in ORDER else UNNAMED for name in names]
    unnamed = [axis for axis, name in enumerate(names) if name == UNNAMED]
    if len(unnamed) >= 2 and not {"Y", "X"} & set(names):
        pairs = reversed(range(len(unnamed) - 1))
        first = max(pairs, key=lambda i: min(counts.shape[axis] for axis in unnamed[i : i + 2]))
        names[unnamed.pop(first)], names[unnamed.pop(first)] = "Y", "X"
    spare = [letter for letter in "ZN" if letter not in names]
    if len(unnamed) > len(spare):
        raise InputError(f"Name the axes of the array of {in_shape(counts.shape)} with --axes.")
    for axis in reversed(unnamed):
        names[axis] = spare.pop()
    return "".join(names)
