"""The lowest mode of a density of intensities, and thresholds that rest on nothing else."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flimfast.decay.shape import Curve
from flimfast.phasors.kde import smoothed_counts
from flimfast.phasors.pixels import Mask, Pixels, read_only, sorted_sample, spread_sample

_ENOUGH = 1 << 17  # With fewer of a large image's pixels, chance would move the foot.
_LEAST_BACKGROUND = 0.02  # A smaller share of the image is not taken for its background.


@dataclass(frozen=True)
class Scale:
    """``log(1 + (x - dark) / unit)``: linear within the noise, logarithmic in the glow above."""

    dark: float
    unit: float

    def __call__(self, values: Pixels) -> Pixels:
        ratio = (values - (self.dark - self.unit)) * (1 / self.unit)
        logs: Pixels = np.log(np.maximum(ratio, 0.25, out=ratio), out=ratio)
        return logs

    def intensity(self, position: float) -> float:
        return self.dark + self.unit * math.expm1(position)

    def histogram(
        self, values: Pixels, bits: int, inside: Mask | None = None
    ) -> tuple[Pixels, Curve]:
        """Count float32 values of 0 to 1 in ``2**bits`` bins for each doubling, and give the edges.

        The two columns are for outside and inside, or else share the count between them.
        """
        from flimfast.phasors._density_kernels import count_codes

        # The leading bits of a positive float rise as its logarithm.
        offset, dropped = np.float32(max(self.unit - self.dark, 0.25 * self.unit)), 23 - bits
        first, last = (np.array([offset, 1 + offset]).view(np.uint32) >> dropped).tolist()
        counts = np.zeros((last - first + 3, 2), np.int64)
        sides = np.empty(0, np.uint8) if inside is None else inside.view(np.uint8).ravel()
        count_codes(read_only(values), sides, offset, dropped, first, counts)
        edges = (np.arange(first, last + 3, dtype=np.uint32) << dropped).view(np.float32)
        return counts[:-1], edges - np.float64(offset)


class Mode(NamedTuple):
    """The lowest mode of a density: its peak, its half width above that, and where it ends."""

    peak: float
    width: float
    foot: float
    next_foot: float


def first_mode(values: Pixels, top: float, scale: Scale, bandwidth: float, fall: float) -> Mode:
    """Find the lowest mode, which ends where it has fallen by `fall` and stops falling.

    `top` is the highest value. The bandwidth and the result are positions on the scale.
    """
    from flimfast.phasors._density_kernels import first_foot

    halves, edges = scale.histogram(spread_sample(values, _ENOUGH), 10)
    times = halves[:, 0] + halves[:, 1]
    (used,) = times.nonzero()
    positions = scale(np.append(edges[used] + edges[used + 1], 2 * top) / 2)
    low, high = float(positions[0]) - 4 * bandwidth, float(positions.max()) + 4 * bandwidth
    spacing, times = bandwidth / 2, times[used].astype(np.float64)
    grid, counts = smoothed_counts(positions[:-1], low, high, spacing, bandwidth, bandwidth, times)
    ahead, needed = math.ceil(0.3 / spacing), _LEAST_BACKGROUND * counts.sum()
    fallen = (counts.cumsum() >= needed) & (2 * counts <= np.maximum.accumulate(counts))
    half = int(fallen.argmax()) if fallen.any() else len(counts) - 1
    first = first_foot(counts, fall, ahead, needed)
    peak = int(counts[: min(first, half) + 1].argmax())
    rest = counts[first:]
    second = first + first_foot(rest, 2 * fall, ahead, _LEAST_BACKGROUND * rest.sum())
    return Mode(grid[peak], grid[min(first, half)] - grid[peak], grid[first], grid[second])


def part_samples(values: Pixels, step: float, zero: float) -> tuple[float | None, float]:
    """Part values whose neighbours say nothing of them, at the foot of their own density."""
    ordered, top = sorted_sample(values), float(np.fmax.reduce(values, axis=None))
    dark = float(ordered[len(ordered) // 50])
    noise = float(ordered[len(ordered) // 12] - dark) / 0.65
    grain = max(noise, step) or 1e-4
    scale = Scale(dark, 8 * grain)
    count = min(int(np.count_nonzero(values == values)), _ENOUGH)
    spread = max(0.35, 2.5 * count**-0.25) * noise
    bandwidth = (max(spread, 0.7 * step) or grain) / scale.unit
    foot = scale.intensity(first_mode(values, top, scale, bandwidth, fall=1.4).foot)
    level = foot if top > foot + 3 * grain else None
    counts = (ordered - zero) / step if step else ordered
    if level is None and step and zero <= 0 and np.abs(counts - np.rint(counts)).max() < 0.01:
        level = _part_counts(np.rint(counts))
        level = None if level is None else zero + level * step
    return level, float((ordered if level is None else ordered[ordered <= level]).std())


def _part_counts(counts: Pixels) -> float | None:
    """Part photon counts whose modes overlap, as a mixture of two Poisson distributions."""
    if counts.var() <= counts.mean() * (1.2 + 8 / math.sqrt(len(counts))) or counts.max() < 4:
        return None
    levels, times = np.unique(counts, return_counts=True)
    means = counts.mean() + np.array([-0.5, 1.0]) * min(counts.std(), 1.5 * counts.mean())
    shares = np.ones(2)
    for _ in range(100):
        odds = np.log(shares) - means + levels[:, None] * np.log(means)
        split = np.exp(odds - odds.max(axis=1, keepdims=True))
        split *= (times / split.sum(axis=1))[:, None]
        shares = split.sum(axis=0) + 1e-9
        means = levels @ split / shares + 1e-9
    if means[1] - means[0] < 2.5 * math.sqrt(means[0]):
        return None
    return float(levels[int(jaccard_above(split[:, 1], split[:, 0]).argmax())]) + 0.5


def jaccard_above(signal: Pixels, background: Pixels) -> Pixels:
    """Return the Jaccard index of a threshold above each level of two histograms."""
    kept, admitted = (part.sum() - part.cumsum() for part in (signal, background))
    index: Pixels = kept / np.maximum(signal.sum() + admitted, 1e-9)
    return index
