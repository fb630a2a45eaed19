"""The peaks of the phasor plot's density, and the groups of points under them."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from flimfast.phasors.sample import Points, Sample

Groups = NDArray[np.int64]

_PROMINENCE = 0.7  # A peak's density is at least exp(0.7) = 2 times that of its saddle.
_OUTLIERS = 0.05
_LINKS = 16  # Neighbours of a point in the graph that is climbed.
_CELLS = 192  # At most, along each axis of the grid on which the crowd is counted.


def first_groups(sample: Sample, count: int | None, most: int) -> tuple[Points, Groups]:
    """Return the sample without its outliers, divided among the peaks of its density.

    With `count` None there is a group for each prominent peak, up to `most`. Otherwise the weakest
    peaks are given up, or the widest groups are halved, until there are `count`.
    """
    points = sample.points
    if len(points) < max(24, 4 * (count or 1)):
        return points, _halve(points, np.zeros(len(points), np.int64), count or 1)
    peaks, rise, height, neighbours = _basins(sample)
    tops, sizes = np.unique(peaks, return_counts=True)
    mass = sizes * -np.expm1(-rise[tops])  # About the points that lie above the saddle.
    ranked = np.argsort(-mass, kind="stable")
    chosen = [k for k in ranked if k == ranked[0] or sizes[k] >= 0.75 * neighbours][: count or most]
    groups = np.full(len(points), -1)
    for k, top in enumerate(tops):
        if k in chosen or sizes[k] > 0.1 * len(points):
            members = np.flatnonzero(peaks == top)
            members = members[height[members] >= np.quantile(height[members], _OUTLIERS)]
            groups[members] = np.square(points[tops[chosen]] - points[top]).sum(axis=1).argmin()
    points, groups = points[groups >= 0], groups[groups >= 0]
    if count is not None and len(points) < count:
        points, groups = sample.points, np.zeros(len(sample.points), np.int64)
    return points, _halve(points, groups, count or len(chosen))


def _basins(sample: Sample) -> tuple[Groups, Points, Points, int]:
    from scipy.spatial import KDTree

    from flimfast.phasors._cluster_kernels import climb

    points = sample.points
    neighbours = round(40 + 50 * len(points) / sample.pixels)
    neighbours = max(min(neighbours, len(points) // 10), 8)
    links = min(neighbours, _LINKS)
    tree = KDTree(points, balanced_tree=False)
    distances, nearest = tree.query(points, links)
    # Half the side of a square that holds about `neighbours` points.
    reach = np.sqrt(np.einsum("ij,ij->i", distances, distances) * math.pi * neighbours / 2) / links
    height = np.log(_mass_within(sample, reach) / reach**2)
    height = height[nearest[:, : links // 2]].mean(axis=1)
    # Where most pixels are drawn, so are neighbours in the image, which a filter has made alike.
    alike = 1 + 4 * len(sample.crowd) / sample.pixels
    independent = neighbours * len(sample.crowd) / len(points) / alike
    prominence = max(_PROMINENCE, 4.5 / math.sqrt(independent))
    graph = np.ascontiguousarray(nearest[:, 1:], np.int64)
    peaks, rise = climb(height, np.argsort(-height), graph, prominence)
    return peaks, rise, height, neighbours


def _mass_within(sample: Sample, reach: Points) -> Points:
    """Return the crowd's weight in a square about each point, from a table of running sums."""
    from scipy.ndimage import map_coordinates

    size, cells = min(_CELLS, 3 * math.isqrt(len(reach))), []
    sides: list[Points] = []
    steps = np.arange(size + 1)
    for crowd, points in zip(sample.crowd.T, sample.points.T, strict=True):
        # Edges at quantiles are fine where the plot is dense, however far its stray points lie.
        edges = np.sort(points)[steps * (len(points) - 1) // size]
        cells.append(edges.searchsorted(crowd).clip(1, size))
        sides.append(np.interp(np.array([points - reach, points + reach]), edges, steps))
    sums = np.bincount(cells[0] * (size + 1) + cells[1], sample.weights, (size + 1) ** 2)
    table = sums.reshape(size + 1, -1).cumsum(axis=0).cumsum(axis=1)
    corners = map_coordinates(table, [sides[0][[0, 0, 1, 1]], sides[1][[0, 1, 0, 1]]], order=1)
    return np.asarray(np.maximum([1, -1, -1, 1] @ corners, 0.1))


def _halve(points: Points, groups: Groups, count: int) -> Groups:
    for new in range(int(groups.max()) + 1, count):
        centred = [points[groups == k] - points[groups == k].mean(axis=0) for k in range(new)]
        axes = [np.linalg.eigh(part.T @ part) for part in centred]
        widest = int(np.argmax([spread[-1] for spread, _ in axes]))
        beyond = centred[widest] @ axes[widest][1][:, -1] > 0
        groups[np.flatnonzero(groups == widest)[beyond]] = new
    return groups
