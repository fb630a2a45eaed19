"""A median filter that sorts the windows of many pixels at once, one pixel to a vector lane."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.jit import kernel
from flimfast.phasors._lanes import LANES, store, window_median

Floats = NDArray[np.float32]


@kernel
def median_rows(
    rows: Floats, height: int, side: tuple[int, ...], out: Floats, start: int, stop: int
) -> None:
    """Filter rows `start` to `stop` of a stack of images that are `height` rows each."""
    width, size = rows.shape[1], len(side)
    reach = size // 2
    # A median ignores order, so each new row can take the place of the oldest.
    lines = np.zeros((size, width + size + LANES), np.float32)
    medians = np.empty(width + LANES, np.float32)
    for row in range(start, stop):
        top = row - row % height
        for near in range(row - reach if row in (start, top) else row + reach, row + reach + 1):
            source, line = rows[min(max(near, top), top + height - 1)], lines[near % size]
            inside = line[reach:]
            for x in range(width):
                inside[x] = source[x]
            for x in range(reach):
                line[x], inside[width + x] = source[0], source[width - 1]
        for x in range(0, width, LANES):
            store(medians, x, window_median(lines, x, lines.shape[1], side))
        centre, result = rows[row], out[row]
        for x in range(width):
            value, median = centre[x], medians[x]
            result[x] = median if value == value else value
