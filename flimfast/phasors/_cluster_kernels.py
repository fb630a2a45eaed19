"""Peaks of a density on a graph of neighbours, and the assignment of pixels to clusters."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.jit import inlined, kernel

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]
_TILE = 512


@inlined
def _root(parent: Indices, point: int) -> int:
    while parent[point] != point:
        parent[point] = parent[parent[point]]
        point = parent[point]
    return point


@kernel
def climb(
    height: NDArray[np.float64], order: Indices, neighbours: Indices, prominence: float
) -> tuple[Indices, NDArray[np.float64]]:
    """Return each point's peak, and for each peak how far it rises above its saddle.

    Points are taken in `order`, the highest first. Where two basins meet, the lower is absorbed
    unless its peak stands `prominence` above the meeting point.
    """
    parent = np.full(len(height), -1)
    rise = np.full(len(height), np.inf)
    for point in order:
        uphill = point
        for other in neighbours[point]:
            if parent[other] >= 0 and (uphill == point or height[other] > height[uphill]):
                uphill = other
        parent[point] = uphill
        for other in neighbours[point]:
            if parent[other] < 0:
                continue
            lower, higher = _root(parent, point), _root(parent, other)
            if lower == higher:
                continue
            if height[lower] > height[higher]:
                lower, higher = higher, lower
            if height[lower] - height[point] < prominence:
                parent[lower] = higher
            else:
                rise[lower] = min(rise[lower], height[lower] - height[point])
    for point in range(len(height)):
        parent[point] = _root(parent, point)
    return parent, rise


@kernel
def assign(
    g: Floats,
    s: Floats,
    forms: Floats,
    labels: NDArray[np.int32],
    out: NDArray[np.int32],
    start: int,
    stop: int,
) -> None:
    """Give each pixel the label of the quadratic form that is least there, and NaN the label 0."""
    least = np.empty(_TILE, np.float32)
    for left in range(start, stop, _TILE):
        right = min(left + _TILE, stop)
        xs, ys, chosen = g[left:right], s[left:right], out[left:right]
        least[:] = np.inf
        chosen[:] = 0
        for k in range(len(forms)):
            x0, y0, xx, xy, yy, offset = forms[k]
            label = labels[k]
            for i in range(right - left):
                x, y = xs[i] - x0, ys[i] - y0
                cost = offset + x * (xx * x + xy * y) + yy * y * y
                before, held = least[i], chosen[i]
                chosen[i] = label if cost < before else held
                least[i] = cost if cost < before else before


@kernel
def sum_by_label(
    labels: NDArray[np.int32], intensity: Floats, g: Floats, s: Floats, count: int
) -> NDArray[np.float64]:
    """Return each label's area, and its sums of weight, weight * g and weight * s."""
    sums = np.zeros((count + 1, 4))
    for i in range(len(labels)):
        label = labels[i]
        if label > 0:
            weight = np.float64(intensity[i])
            sums[label, 0] += 1
            sums[label, 1] += weight
            sums[label, 2] += weight * g[i]
            sums[label, 3] += weight * s[i]
    return sums[1:]
