"""The default threshold: find the background in the density of local means, then part from it.

A pixel's own count overlaps between background and dim cells, but the mean of its 25 neighbours
does not. The neighbours say which pixels are which, and the threshold is the one on the pixels'
own counts that agrees best with them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.phasors.kde import quantisation_step, smoothed_counts, sorted_sample

Pixels = NDArray[Any]
Mask = NDArray[np.bool_]

_NEIGHBOURS = 25
_LEAST_BACKGROUND = 0.02  # A smaller share of the image is not taken for its background.
# Intensity cannot tell a uniform dye from a uniform background, except by how many photons its
# noise shows. Fewer than 50 a pixel is the usual range of backgrounds, and from 100 of samples.
_UNIFORM_SIGNAL = 45
_DIMMEST_SIGNAL = 75
_GLOW = 0.03  # The most of an object's light that its halo holds.
_LEVELS = 2048


@dataclass(frozen=True)
class Split:
    """A threshold, and whether the image had two kinds of pixel for it to part."""

    level: float
    uniform: bool = False


@dataclass(frozen=True)
class _Scale:
    """``log(1 + (x - dark) / unit)``: linear within the noise, logarithmic in the glow above."""

    dark: float
    unit: float

    def __call__(self, values: Pixels) -> Pixels:
        ratio = (values - (self.dark - self.unit)) * (1 / self.unit)
        logs: Pixels = np.log(np.maximum(ratio, 0.25, out=ratio), out=ratio)
        return logs

    def intensity(self, position: float) -> float:
        return self.dark + self.unit * math.expm1(position)


def split_foreground(image: Pixels) -> Split:
    """Return the threshold between background and signal of `plain_pixels`."""
    image = image.squeeze()
    image = image.reshape(-1, image.shape[-1]) if image.ndim > 1 else image.reshape(1, -1)
    known = _measured(image)
    values = image.ravel() if known.all() else image[known]
    if not values.size:
        return Split(0.0, uniform=True)
    lowest, highest = float(values.min()), float(values.max())
    everything = 0.0 if lowest >= 0 else float(np.nextafter(np.float32(lowest), -np.inf))
    if lowest == highest:
        return Split(max(everything, 0.0), uniform=True)

    ordered = sorted_sample(values)
    # One wild negative pixel must not pass for noise.
    faint, median = float(ordered[len(ordered) // 500]), float(ordered[len(ordered) // 2])
    origin = max(lowest, faint - (median - faint))
    # In units of the image's range, so that float32 serves at any scale.
    span = (highest - origin) or highest - lowest
    scaled = np.where(known, np.maximum(image - origin, 0) / span, 0).astype(np.float32, copy=False)
    step = quantisation_step(ordered, len(ordered) // 20)
    weights = _box(known.view(np.uint8))
    level, noise = _part(scaled, known, weights, step / span, -origin / span)
    level, noise = None if level is None else origin + level * span, noise * span

    dark = values if level is None else values[values <= level]
    mean = float(dark.mean(dtype=np.float64)) if dark.size else lowest
    photons = (max(mean, 0) / noise) ** 2 if noise else math.inf
    if level is None:
        textured = ordered.var() - noise**2 > max(0.25 * mean, 0.5 * noise) ** 2
        sample = photons > _UNIFORM_SIGNAL or textured or np.mean(weights == 0) > 0.1
        return Split(everything if sample and mean > 0 else highest, uniform=True)
    blanked = np.count_nonzero(weights == 0) > dark.size
    counted = 0.7 * mean < photons * step < 1.4 * mean
    if blanked or (counted and photons > _DIMMEST_SIGNAL and dark.size < 0.55 * values.size):
        return Split(everything)
    return Split(level)


def _measured(image: Pixels) -> Mask:
    """Return False for NaN, and for zeros that stand for no measurement and not for no photon."""
    known: Mask = np.isfinite(image)
    lit: Mask = known & (image != 0)
    if lit.all() or not lit.any():
        return known
    ordered = sorted_sample(image[lit])
    faint = len(ordered) // 100
    if ordered[faint] > 2.5 * quantisation_step(ordered, faint) > 0:
        return lit
    if min(image.shape) * lit.mean() > 12:  # No row or column is then empty by chance.
        known &= lit.any(axis=0) & lit.any(axis=1, keepdims=True)
    return known


def _part(
    image: Pixels, known: Mask, weights: Pixels, step: float, zero: float
) -> tuple[float | None, float]:
    """Return the threshold, or None for one kind of pixel, and the noise of the darkest pixels."""
    pick = np.ravel if known.all() else lambda array: array[known]
    means = _box(image) / np.maximum(weights, 1)
    values, local = pick(image), pick(means)
    ordered = sorted_sample(local)
    dark = float(ordered[len(ordered) // 50])
    noise = _noise(values, local, float(ordered[len(ordered) // 10]))
    grain = max(noise, step) or 1e-4
    # An offset far above the noise is the detector's, and says nothing of how far glow reaches.
    scale = _Scale(dark, min(max(dark - zero, 0) + grain, 20 * grain))
    positions = scale(values)
    if not is_image(scale(image), known):
        return _part_samples(values, step, zero)

    # Averaging 25 pixels cuts noise by 5, or by less in a file that was smoothed before.
    bandwidth = 0.15 * max(noise, 0.5 * grain) / scale.unit
    foot, next_foot = map(scale.intensity, _feet(scale(local), bandwidth, fall=2.2))
    if local.max() < foot + 0.8 * noise + 1e-6:
        return None, _noise(values, local, math.inf)
    if _is_glow(means, known, foot, next_foot):
        foot = next_foot
    bright = (means > foot) & known
    core = bright & (_box(bright.view(np.uint8)) == weights)
    # Averaging closes narrow gaps between bright objects. Their pixels lie far below their means.
    gaps = means - image > 3 * np.sqrt(noise**2 + grain * np.abs(means - dark))
    core &= ~(gaps & (image < foot + 4 * grain))
    kinds = pick(bright.view(np.uint8) + core.view(np.uint8))
    return scale.intensity(_best_agreement(positions, kinds)), noise


def _part_samples(values: Pixels, step: float, zero: float) -> tuple[float | None, float]:
    """Part values whose neighbours say nothing of them, at the foot of their own density."""
    ordered = sorted_sample(values)
    dark = float(ordered[len(ordered) // 50])
    noise = float(ordered[len(ordered) // 12] - dark) / 0.65
    grain = max(noise, step) or 1e-4
    scale = _Scale(dark, 8 * grain)
    spread = max(0.35, 2.5 * len(values) ** -0.25) * noise
    bandwidth = (max(spread, 0.7 * step) or grain) / scale.unit
    foot = scale.intensity(_feet(scale(values), bandwidth, fall=1.4)[0])
    above = values > foot
    if above.any() and values.max() > foot + 3 * grain:
        return foot, float(values[~above].std())
    counts = (ordered - zero) / step if step else ordered
    if step and zero <= 0 and np.abs(counts - np.rint(counts)).max() < 0.01:
        level = _part_counts(np.rint(counts))
        if level is not None:
            return zero + level * step, float(values[values <= zero + level * step].std())
    return None, float(values.std())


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
    return float(levels[int(_jaccard(split[:, 1], split[:, 0]).argmax())]) + 0.5


def _jaccard(signal: Pixels, background: Pixels) -> Pixels:
    """Return the Jaccard index of a threshold above each level of two histograms."""
    kept, admitted = (part.sum() - part.cumsum() for part in (signal, background))
    index: Pixels = kept / np.maximum(signal.sum() + admitted, 1e-9)
    return index


def _feet(positions: Pixels, bandwidth: float, fall: float) -> tuple[float, float]:
    """Return the upper ends of the density's first two modes."""
    from flimfast.phasors._density_kernels import first_foot

    low, high = float(positions.min()) - 4 * bandwidth, float(positions.max()) + 4 * bandwidth
    spacing = bandwidth / 2
    positions.flags.writeable = False
    grid, counts = smoothed_counts(positions, low, high, spacing, bandwidth, narrowest=bandwidth)
    ahead = math.ceil(0.3 / spacing)
    first = first_foot(counts, fall, ahead, _LEAST_BACKGROUND * counts.sum())
    rest = counts[first:]
    second = first + first_foot(rest, 2 * fall, ahead, _LEAST_BACKGROUND * rest.sum())
    return float(grid[first]), float(grid[second])


def _noise(values: Pixels, local: Pixels, below: float) -> float:
    """Return the pixels' scatter about their local means, where those are dark."""
    dark = local <= below
    scatter = values[dark] - local[dark]
    variance = float(np.square(scatter).mean(dtype=np.float64))
    return math.sqrt(variance * _NEIGHBOURS / (_NEIGHBOURS - 1))


def _is_glow(means: Pixels, known: Mask, foot: float, next_foot: float) -> bool:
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
    around = (_box((_box(objects.view(np.uint8)) > 0).view(np.uint8)) > 0) & ~objects
    return bool(np.count_nonzero(around & dark) < 0.1 * np.count_nonzero(around))


def is_image(positions: Pixels, known: Mask) -> bool:
    """Say whether neighbours resemble each other, and there are enough of them to average."""
    count = int(np.count_nonzero(known))
    if count < 8 * _NEIGHBOURS:
        return False
    centred = (positions - np.float32(positions.mean(where=known, dtype=np.float64))) * known
    flat = centred.ravel()
    lag = positions.shape[1] if len(positions) > 1 else 1
    alike = min(float(flat[1:] @ flat[:-1]), float(flat[lag:] @ flat[:-lag]))
    return alike > 5 / math.sqrt(count) * float(flat @ flat)


def _best_agreement(positions: Pixels, kinds: Pixels) -> float:
    """Return the threshold with the highest Jaccard index against the neighbours' verdict.

    `kinds` is 0 outside the objects, 2 inside them, and 1 on the rim, where averaging has mixed
    the two. The rim is unmixed by the histograms of the other kinds.
    """
    low = float(positions.min())
    width = (float(positions.max()) - low) / (_LEVELS - 1)
    cells = ((positions - low) / width).astype(np.intp) * 3 + kinds
    outside, rim, inside = np.bincount(cells, minlength=3 * _LEVELS).reshape(-1, 3).T
    below = [part.cumsum() / max(part.sum(), 1) for part in (outside, rim, inside)]
    at = int((below[0] - below[2]).argmax()) if inside.any() else int(below[0].searchsorted(0.9))
    share = (below[1][at] - below[2][at]) / max(below[0][at] - below[2][at], 1e-9)
    stray = np.minimum(rim, min(max(share, 0), 1) * rim.sum() * outside / max(outside.sum(), 1))
    # Where only the outside has such values, the rim's are background too.
    unseen = (below[2] < 0.002) & (outside[::-1].cumsum()[::-1] > 0) & inside.any()
    stray = np.where(unseen, rim, stray)
    jaccard = np.where(below[0] >= 0.5, _jaccard(inside + rim - stray, outside + stray), -1)
    # Across an empty gap all thresholds tie. Its middle is the safest.
    ties = np.flatnonzero(jaccard >= jaccard.max() - 1e-3)
    return low + width * (float(ties[len(ties) // 2]) + 1)


def _box(image: Pixels) -> Pixels:
    """Sum the 5 x 5 pixels around each, or the 25 of a single row."""
    reaches = (2, 2) if len(image) > 1 else (0, _NEIGHBOURS // 2)
    for axis, reach in enumerate(reaches):
        total = image.copy()
        source, target = image.swapaxes(0, axis), total.swapaxes(0, axis)
        for offset in range(1, reach + 1):
            target[offset:] += source[:-offset]
            target[:-offset] += source[offset:]
        image = total
    return image
