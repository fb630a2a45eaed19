"""The six classic thresholds, from one fast histogram. They give scikit-image's values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flimfast.decay.shape import Curve
from flimfast.phasors.pixels import Pixels, plain_pixels, read_only

CLASSIC = ("li", "mean", "otsu", "triangle", "yen", "isodata")

_BINS = 256  # scikit-image gives whole counts a bin each, and other values this many in all.
_MOST_COUNTS = 1 << 22
_MOST_ROUNDS = 500


def classic_threshold(image: Pixels, name: str) -> float:
    """Return a rule's threshold of the finite pixels."""
    values = image.ravel("K")
    if name == "mean":
        return _mean(values)
    low, high = float(values.min()), float(values.max())
    counted = values.dtype.kind != "f" and low >= 0 and high < 1 << 16
    values = values.astype(np.uint16, copy=False) if counted else plain_pixels(values)
    if not math.isfinite(low + high):
        values = values[np.isfinite(values)]
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    if low == high:
        return high
    whole = counted or (max(-low, high) < _MOST_COUNTS and _is_whole(values))
    if name == "li" and not whole:
        return low + _li(np.sort(values) - low, None)
    counts, levels = _histogram(values, low, high, whole)
    if name == "li":
        return low + _li(levels - low, counts)
    if name == "triangle":
        return float(levels[_triangle(counts)])
    from skimage import filters

    return float(getattr(filters, f"threshold_{name}")(hist=(counts, levels)))


def _mean(values: Pixels) -> float:
    if values.dtype.kind != "f":
        return float(np.add.reduce(values, dtype=np.float64)) / len(values)
    with np.errstate(all="ignore"):
        total = float(np.add.reduce(values, dtype=np.result_type(values.dtype, np.float32)))
    if math.isfinite(total):
        return total / len(values)
    finite = values[np.isfinite(values)]
    return float(finite.mean(dtype=np.float64)) if finite.size else 0.0


def _is_whole(values: Pixels) -> bool:
    return all((part == np.rint(part)).all() for part in (values[:64], values))


def _histogram(values: Pixels, low: float, high: float, whole: bool) -> tuple[Pixels, Curve]:
    """Return the counts and centres of NumPy's bins, or of a bin for each whole number."""
    from flimfast.phasors._density_kernels import count_in_bins

    bins = int(high - low) + 1 if whole else _BINS
    width = 1.0 if whole else (high - low) / bins
    levels = np.arange(bins + 1.0) * width + low
    # NumPy rounds its edges to the values' type, and a value on an edge follows that rounding.
    kind = values.dtype.type
    edges = np.empty(0) if whole else np.linspace(kind(low), kind(high), bins + 1, dtype=kind)
    counts = np.zeros((bins, 2), np.int64)
    count_in_bins(read_only(values), low, 1 / width, edges.astype(np.float64), counts)
    return counts[:, 0] + counts[:, 1], levels[:-1] if whole else levels[:-1] + width / 2


def _li(levels: Pixels, counts: Pixels | None) -> float:
    """Iterate Li's minimum cross entropy on ascending values from 0, or on their histogram."""
    pixels: Any
    if counts is None:
        gaps = levels[1:] - levels[:-1]
        step = float(np.where(gaps > 0, gaps, levels[-1]).min())
        pixels, light = range(1, len(levels) + 1), levels.astype(np.float64).cumsum()
    else:
        step, pixels, light = 1.0, counts.cumsum(), (counts * levels).cumsum()
    before, level = -step, light[-1] / pixels[-1]
    for _ in range(_MOST_ROUNDS):
        last = int(levels.searchsorted(levels.dtype.type(level), "right")) - 1
        if abs(level - before) <= step / 2 or not light[last] or last == len(levels) - 1:
            break
        below = light[last] / pixels[last]
        above = (light[-1] - light[last]) / (pixels[-1] - pixels[last])
        before, level = level, (below - above) / (math.log(below) - math.log(above))
    return float(level)


def _triangle(counts: Pixels) -> int:
    """Return the bin farthest under the line from the peak to the end of the longer tail."""
    peak, last = int(counts.argmax()), len(counts) - 1
    flipped = peak < last - peak
    tail = counts[:peak:-1] if flipped else counts[:peak]
    farthest = int((counts[peak] * np.arange(len(tail)) - len(tail) * tail).argmax())
    return last - farthest if flipped else farthest
