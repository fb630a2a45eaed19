"""A median filter that sorts the windows of many pixels at once, one pixel to a vector lane."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.jit import kernel

Floats = NDArray[np.float32]
_TILE = 256


@kernel
def median_rows(
    rows: Floats,
    height: int,
    size: int,
    network: NDArray[np.int64],
    out: Floats,
    start: int,
    stop: int,
) -> None:
    """Filter rows `start` to `stop` of a stack of images that are `height` rows each.

    A window's missing values become +inf and -inf in turn, which leaves its median in place.
    """
    width = rows.shape[1]
    reach, middle = size // 2, size * size // 2
    window = np.empty((size * size, _TILE), np.float32)
    line = np.empty(_TILE + size, np.float32)
    filler = np.empty(_TILE, np.float32)
    for row in range(start, stop):
        top = row - row % height
        for left in range(0, width, _TILE):
            count = min(_TILE, width - left)
            centre, result = rows[row, left : left + count], out[row, left : left + count]
            present = 0
            for x in range(count):
                present += centre[x] == centre[x]
            if not present:
                result[:] = np.nan
                continue
            filler[:] = np.inf
            for dy in range(size):
                source = rows[min(max(row + dy - reach, top), top + height - 1)]
                inside = source[left : left + count]
                padded = line[reach:]
                for x in range(count):
                    padded[x] = inside[x]
                for x in range(reach):
                    line[x] = source[max(left - reach + x, 0)]
                    padded[count + x] = source[min(left + count + x, width - 1)]
                for dx in range(size):
                    shifted, slot = line[dx:], window[dy * size + dx]
                    for x in range(count):
                        value, fill = shifted[x], filler[x]
                        slot[x] = value if value == value else fill
                        filler[x] = fill if value == value else -fill
            for pair in range(len(network)):
                low, high = window[network[pair, 0]], window[network[pair, 1]]
                for x in range(count):
                    a, b = low[x], high[x]
                    low[x] = a if a < b else b
                    high[x] = a if a > b else b
            below, median = window[middle - 1], window[middle]
            for x in range(count):
                # An odd number missing leaves an even number, whose median is a mean of two.
                upper = median[x]
                mean = np.float32(0.5) * (below[x] + upper)
                value = upper if filler[x] > 0 else mean
                result[x] = value if centre[x] == centre[x] else centre[x]
