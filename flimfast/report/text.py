"""Numbers and names as people read them."""

from __future__ import annotations

import math
from numbers import Integral, Real

_SPELLING = {word: word.upper() for word in ("irf", "fwhm", "fret", "g", "s")}


def cell(value: object) -> str:
    """Return a table cell: four significant digits for a number, nothing for a missing value.

    Examples
    --------
    >>> [cell(value) for value in (2.34567, 1234567.8, 12, float("nan"), "a")]
    ['2.346', '1,234,568', '12', '', 'a']
    """
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}" if abs(int(value)) >= 10_000 else str(value)
    if isinstance(value, Real):
        number = float(value)
        if math.isnan(number):
            return ""
        return f"{number:,.0f}" if 9999.5 <= abs(number) < 1e15 else f"{number:.4g}"
    return "" if value is None else str(value)


def heading(name: str) -> str:
    """Return a column's name as a heading, with its unit in brackets.

    Examples
    --------
    >>> heading("mean_lifetime_ns")
    'mean lifetime (ns)'
    """
    *words, last = name.split("_")
    unit = {"ns": "ns", "ps": "ps", "mhz": "MHz", "um": "µm"}.get(last.lower()) if words else None
    return " ".join(_SPELLING.get(word, word) for word in [*words, f"({unit})" if unit else last])


def counted(number: int, noun: str) -> str:
    """Return a count with its noun, such as ``1 file`` or ``2 files``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
