"""What a pixel's neighbours say of it: local means, and the shapes that light makes in them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]
Mask = NDArray[np.bool_]

NEIGHBOURS = 25
_GLOW = 0.03  # The most of an object's light that its halo holds.
_SKIRT = 12  # The most pixels by which blur widens an object.


def box(image: Pixels, reach: int = 2) -> Pixels:
    """Sum the square of pixels around each, or as many of a single row. A mask is dilated."""
    reaches = (reach, reach) if len(image) > 1 else (0, (2 * reach + 1) ** 2 // 2)
    for axis, most in enumerate(reaches):
        total = image.copy()
        source, target = image.swapaxes(0, axis), total.swapaxes(0, axis)
        for offset in range(1, most + 1):
            target[offset:] += source[:-offset]
            target[:-offset] += source[offset:]
        image = total
    return image


def local_means(image: Pixels, known: Mask, reach: int = 2) -> Pixels:
    """Return the mean of the known pixels around each."""
    count = box(known.astype(np.uint8 if reach < 8 else np.uint16), reach)
    means: Pixels = box(image * known, reach) / np.maximum(count, 1)
    return means


def is_image(positions: Pixels, known: Mask) -> bool:
    """Say whether neighbours resemble each other, and there are enough of them to average."""
    count = int(np.count_nonzero(known))
    return count >= 8 * NEIGHBOURS and _likeness(positions, known, 1) > 5 / math.sqrt(count)


def is_shaded(image: Pixels, known: Mask) -> bool:
    """Say whether brightness varies across the field, as light does that came through optics."""
    means = local_means(image, known)
    upper = (means > np.median(means[known])).astype(np.float32)
    # At 6 pixels next to no noise is shared, even in a file that was smoothed before.
    chance = 4 * math.sqrt(0.5 * NEIGHBOURS / np.count_nonzero(known))
    return _likeness(upper, known, 6 if len(image) > 1 else 2 * NEIGHBOURS) > max(chance, 0.1)


def is_gradual(image: Pixels, known: Mask, level: float) -> bool:
    """Say whether a level only cuts through shading, and follows no edge."""
    means = local_means(image, known)
    upper, lower = (means > level) & known, (means <= level) & known
    inner, outer = upper & box(lower, 4), lower & box(upper, 4)
    if not inner.any() or not is_shaded(image, known):
        return False
    edge = means[inner].mean() - means[outer].mean()
    return bool(edge < 0.35 * (means[upper].mean() - means[lower].mean()))


def has_gaps(means: Pixels, known: Mask, start: float, peak: float) -> bool:
    """Say whether a mode is a layer of cells, with the background in small gaps below `start`.

    A background is the floor: nothing lies far below it, except where shading falls gradually.
    """
    gaps, least = (means < start) & known, 0.01 * np.count_nonzero(known)
    if np.count_nonzero(gaps) <= least:
        return False
    depth = np.maximum(peak - means, 0)
    around = local_means(depth, known, 12)
    return bool(np.count_nonzero(gaps & (depth - around > (peak - start) / 2)) > least)


def is_glow(means: Pixels, known: Mask, foot: float, next_foot: float) -> bool:
    """Say whether the second mode is only the halo of the objects above it.

    A halo is smaller than they are, holds next to none of the light, and surrounds them. Dim cells
    fail the first test beside bright particles, and the last beside bright cells.
    """
    objects, dark = (means > next_foot) & known, (means <= foot) & known
    between = known & ~objects & ~dark
    if not between.any() or not dark.any() or objects.sum() < between.sum():
        return False
    floor = means[dark].mean()
    if (means[between] - floor).sum() > _GLOW * (means[objects] - floor).sum():
        return False
    around = box(objects, 4) & ~objects
    return bool(np.count_nonzero(around & dark) < 0.1 * np.count_nonzero(around))


def without_skirts(inside: Mask, convex: Mask) -> Mask:
    """Peel objects from the outside, as far as the inflection of their edges."""
    outside = ~inside
    for _ in range(_SKIRT):
        peeled = convex & box(outside, 1) & ~outside
        if not peeled.any():
            break
        outside |= peeled
    return inside if outside.all() else ~outside


def _likeness(image: Pixels, known: Mask, apart: int) -> float:
    """Return the correlation of pixels this far apart, along the axis where it is lower."""
    flat = ((image - np.float32(image.mean(where=known, dtype=np.float64))) * known).ravel()
    lags = apart, apart * (image.shape[1] if len(image) > 1 else 1)
    return min(float(flat[lag:] @ flat[:-lag]) for lag in lags) / (float(flat @ flat) or 1.0)
