"""A sum of counts that never wraps, and from which what was added can be taken out again."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.photons import count_photons

_MOST_UINT32 = 2**32 - 1


class Events(NamedTuple):
    """Each photon's flat pixel index and its bin."""

    pixels: NDArray[Any]
    micro_times: NDArray[Any]


class Lines(NamedTuple):
    """The counts of the lines from `first` on."""

    first: int
    counts: NDArray[Any]


class Histogram:
    """Counts in uint32 while they are whole and fit, and in float64 from then on."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.counts: NDArray[Any] = np.zeros(shape, np.uint32)
        self._ceiling = 0  # No bin is higher. Looking at them all would cost more than adding.

    def add_events(self, events: Events) -> int:
        """Add the events, and return how many lie outside and were skipped."""
        self._make_room(len(events.pixels))
        return count_photons(self.counts, *events)

    def add_lines(self, lines: Lines) -> None:
        """Add counts of any real type."""
        counts = lines.counts
        if counts.size == 0:
            return
        if counts.dtype.kind in "bu" and counts.itemsize <= 2:
            self._make_room(65535)
        elif self.counts.dtype == np.uint32:
            countable = counts.dtype.kind == "u" or (is_exact(lines) and counts.min() >= 0)
            self._make_room(int(counts.max()) if countable else _MOST_UINT32 + 1)
        self._apply(np.add, lines)

    def remove(self, part: Events | Lines) -> None:
        """Take out something that was added, and for which `is_exact` holds."""
        if isinstance(part, Events):
            count_photons(self.counts, *part, change=-1)
        else:
            self._apply(np.subtract, part)

    def _apply(self, operation: np.ufunc, lines: Lines) -> None:
        target = self.counts[lines.first : lines.first + len(lines.counts)]
        with np.errstate(invalid="ignore", over="ignore"):  # NaN and inf stay in their own bin.
            operation(target, lines.counts, out=target, dtype=target.dtype, casting="unsafe")

    def _make_room(self, rise: int) -> None:
        if self.counts.dtype != np.uint32:
            return
        if self._ceiling + rise > _MOST_UINT32:
            self._ceiling = int(self.counts.max())
        self._ceiling += rise
        if self._ceiling > _MOST_UINT32:
            self.counts = self.counts.astype(np.float64)


def is_exact(part: Events | Lines) -> bool:
    """Say whether this holds whole numbers that float64 adds and subtracts without a trace."""
    if isinstance(part, Events) or (part.counts.dtype.kind != "f" and part.counts.itemsize <= 4):
        return True
    counts = part.counts
    if not max(-float(counts.min(initial=0)), float(counts.max(initial=0))) <= _MOST_UINT32:
        return False
    return counts.dtype.kind != "f" or all((line == np.floor(line)).all() for line in counts)
