"""A bounded sample of the phasor plot, and the peaks of its density."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flimfast.phasors.coordinates import Phasor

Points = NDArray[np.float64]
Groups = NDArray[np.int64]

SAMPLE = 5000
_POOL = 100_000  # Pixels of one image from which the sample is drawn.
# No instrument resolves phasors this close. Blurring by it also parts points that coincide.
_RESOLUTION = 0.002
_PROMINENCE = 0.7  # A peak's density is at least exp(0.7) = 2 times that of its saddle.
_OUTLIERS = 0.05


@dataclass(frozen=True, eq=False)
class Sample:
    """Phasors drawn in proportion to their precision, in the order of their lots.

    Attributes
    ----------
    points
        ``(n, 2)`` values of g and s.
    lots
        The random numbers that chose them. The lowest lots of several samples are a sample of all.
    pixels
        How many pixels they were drawn from.
    """

    points: Points
    lots: Points
    pixels: int

    @classmethod
    def draw(cls, phasor: Phasor, seed: int) -> Sample:
        """Draw from the pixels that have a phasor. Every image weighs the same in all."""
        g, s, intensity = phasor.g.ravel(), phasor.s.ravel(), phasor.intensity.ravel()
        usable = np.flatnonzero(np.isfinite(g) & np.isfinite(s))
        pixels = len(usable)
        rng = np.random.default_rng([seed, pixels])
        if pixels > _POOL:
            usable = usable[((np.arange(_POOL) + rng.random()) * (pixels / _POOL)).astype(np.intp)]
        # A phasor's precision goes as the root of its photons. The photons themselves would leave
        # dim cells beside bright particles with no points.
        weights = np.sqrt(np.maximum(intensity[usable], 1e-30), dtype=np.float64)
        lots = rng.standard_exponential(len(usable)) * weights.sum() / weights
        drawn = _lowest(lots)
        points = np.column_stack([g[usable[drawn]], s[usable[drawn]]])
        return cls(points + rng.normal(0, _RESOLUTION, points.shape), lots[drawn], pixels)

    @classmethod
    def join(cls, samples: Iterable[Sample]) -> Sample:
        """Combine the samples of any number of images in bounded memory."""
        points, lots, pixels = np.empty((0, 2)), np.empty(0), 0
        for sample in samples:
            points, lots = np.vstack([points, sample.points]), np.r_[lots, sample.lots]
            kept = _lowest(lots)
            points, lots, pixels = points[kept], lots[kept], pixels + sample.pixels
        return cls(points, lots, pixels)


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
    # Where most pixels are drawn, so are neighbours in the image, which a filter has made alike.
    neighbours = round(40 + 50 * len(points) / sample.pixels)
    neighbours = max(min(neighbours, len(points) // 10), 8)
    distances, nearest = KDTree(points).query(points, neighbours)
    height = -np.log(np.einsum("ij,ij->i", distances, distances))
    prominence = max(_PROMINENCE, 5.5 / neighbours**0.5)
    graph = np.ascontiguousarray(nearest[:, 1:24], np.int64)
    peaks, rise = climb(height, np.argsort(-height), graph, prominence)
    return peaks, rise, height, neighbours


def _halve(points: Points, groups: Groups, count: int) -> Groups:
    for new in range(int(groups.max()) + 1, count):
        centred = [points[groups == k] - points[groups == k].mean(axis=0) for k in range(new)]
        axes = [np.linalg.eigh(part.T @ part) for part in centred]
        widest = int(np.argmax([spread[-1] for spread, _ in axes]))
        beyond = centred[widest] @ axes[widest][1][:, -1] > 0
        groups[np.flatnonzero(groups == widest)[beyond]] = new
    return groups


def _lowest(lots: Points) -> NDArray[np.intp]:
    few = np.argpartition(lots, SAMPLE)[:SAMPLE] if len(lots) > SAMPLE else np.arange(len(lots))
    return few[np.argsort(lots[few])]
