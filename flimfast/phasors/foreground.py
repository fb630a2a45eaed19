"""The default threshold: find the background in the density of local means, then part from it.

A pixel's own count overlaps between background and dim cells, but the mean of its 25 neighbours
does not. The neighbours say which pixels are which, and the threshold is the one on the pixels'
own counts that agrees best with them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from flimfast.phasors.kde import quantisation_step, smoothed_counts, sorted_sample
from flimfast.phasors.neighbours import (
    NEIGHBOURS,
    Mask,
    Pixels,
    box,
    has_gaps,
    is_glow,
    is_gradual,
    is_image,
    is_shaded,
    local_means,
    without_skirts,
)

_LEAST_BACKGROUND = 0.02  # A smaller share of the image is not taken for its background.
# Intensity cannot tell a flat dye from a flat background, except by how many photons its noise
# shows. Fewer than 50 a pixel is the usual range of backgrounds, and from 100 of samples.
_UNIFORM_SIGNAL = 45
_DIMMEST_SIGNAL = 75
# A mode's start, peak and end (4 sigma), and the reach of its stray values, in half widths.
_EXTENT = (-3, 0, 3.5, 5)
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


class _Mode(NamedTuple):
    """The lowest mode of a density: its peak, its half width above that, and where it ends."""

    peak: float
    width: float
    foot: float
    next_foot: float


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
    blank = ~box(known)
    level, noise = _part(scaled, known, step / span, -origin / span)
    level, noise = None if level is None else origin + level * span, noise * span

    dark = values if level is None else values[values <= level]
    mean = float(dark.mean(dtype=np.float64)) if dark.size else lowest
    photons = (max(mean, 0) / noise) ** 2 if noise else math.inf
    if level is None:
        textured = ordered.var() - noise**2 > max(0.25 * mean, 0.5 * noise) ** 2
        bright = photons > _UNIFORM_SIGNAL and mean > 0
        if bright and len(values) >= 8 * NEIGHBOURS and not is_image(scaled, known):
            bright = not _is_offset(values, step)
        cut_out = blank & known.any(axis=0) & known.any(axis=1, keepdims=True)
        sample = textured or bright or cut_out.mean() > 0.01 or is_shaded(scaled, known)
        return Split(everything if sample and mean > 0 else highest, uniform=True)
    lit = photons > _DIMMEST_SIGNAL and 0.7 * mean < photons * step < 1.4 * mean
    if np.count_nonzero(blank) > dark.size or (lit and dark.size < 0.55 * values.size):
        return Split(everything)
    if lit and is_gradual(scaled, known, (level - origin) / span):
        return Split(everything)
    return Split(level)


def _is_offset(values: Pixels, step: float) -> bool:
    """Say whether pixels of one kind are a camera's offset and read noise, and not photons.

    Photons give a variance of at least one step for each count, and a skew of std / mean.
    """
    mean = float(values.mean(dtype=np.float64))
    centred = values.astype(np.float64) - mean
    variance = float(centred @ centred) / len(values)
    if variance < 1.6 * mean * step:
        return variance < 0.6 * mean * step
    return float(np.square(centred) @ centred) / len(values) < 0.5 * variance**2 / mean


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


def _part(image: Pixels, known: Mask, step: float, zero: float) -> tuple[float | None, float]:
    """Return the threshold, or None for one kind of pixel, and the noise of the darkest pixels."""
    pick = np.ravel if known.all() else lambda array: array[known]
    means = local_means(image, known)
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
    mode = _first_mode(scale(local), bandwidth, fall=2.2)
    start, peak, end, beyond = (scale.intensity(mode.peak + k * mode.width) for k in _EXTENT)
    foot, next_foot = scale.intensity(mode.foot), scale.intensity(mode.next_foot)
    # Light that blur spills outward lies below its own mean. Bright pixels show that unaveraged.
    light = np.maximum(means - dark, 0)
    convex = local_means(means, known) - means > 0.03 * light
    convex |= means - image > 2 * np.sqrt(noise**2 + grain * light)

    @cache
    def objects(level: float) -> Mask:
        return without_skirts((means > level) & known, convex)

    # Small, dim objects make a tail that never stops falling. The mode's own width then ends it.
    if end < foot and np.count_nonzero(objects(end)) > 2 * np.count_nonzero(objects(foot)):
        foot = next_foot = end
    dominant = foot > ordered[len(ordered) // 2]
    if dominant and has_gaps(means, known, start, peak):
        foot = start
    elif local.max() < foot + 0.5 * noise + 1e-6 or (dominant and local.max() < beyond):
        return None, _noise(values, local, math.inf)
    elif is_glow(means, known, foot, next_foot):
        foot = next_foot
    return scale.intensity(_best_agreement(positions, pick(objects(foot)))), noise


def _part_samples(values: Pixels, step: float, zero: float) -> tuple[float | None, float]:
    """Part values whose neighbours say nothing of them, at the foot of their own density."""
    ordered = sorted_sample(values)
    dark = float(ordered[len(ordered) // 50])
    noise = float(ordered[len(ordered) // 12] - dark) / 0.65
    grain = max(noise, step) or 1e-4
    scale = _Scale(dark, 8 * grain)
    spread = max(0.35, 2.5 * len(values) ** -0.25) * noise
    bandwidth = (max(spread, 0.7 * step) or grain) / scale.unit
    foot = scale.intensity(_first_mode(scale(values), bandwidth, fall=1.4).foot)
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


def _first_mode(positions: Pixels, bandwidth: float, fall: float) -> _Mode:
    """Find the lowest mode, which ends where it has fallen by `fall` and stops falling."""
    from flimfast.phasors._density_kernels import first_foot

    low, high = float(positions.min()) - 4 * bandwidth, float(positions.max()) + 4 * bandwidth
    spacing = bandwidth / 2
    positions.flags.writeable = False
    grid, counts = smoothed_counts(positions, low, high, spacing, bandwidth, narrowest=bandwidth)
    ahead, needed = math.ceil(0.3 / spacing), _LEAST_BACKGROUND * counts.sum()
    fallen = (counts.cumsum() >= needed) & (2 * counts <= np.maximum.accumulate(counts))
    half = int(fallen.argmax()) if fallen.any() else len(counts) - 1
    first = first_foot(counts, fall, ahead, needed)
    peak = int(counts[: min(first, half) + 1].argmax())
    rest = counts[first:]
    second = first + first_foot(rest, 2 * fall, ahead, _LEAST_BACKGROUND * rest.sum())
    return _Mode(grid[peak], grid[min(first, half)] - grid[peak], grid[first], grid[second])


def _noise(values: Pixels, local: Pixels, below: float) -> float:
    """Return the pixels' scatter about their local means, where those are dark."""
    dark = local <= below
    scatter = values[dark] - local[dark]
    variance = float(np.square(scatter).mean(dtype=np.float64))
    return math.sqrt(variance * NEIGHBOURS / (NEIGHBOURS - 1))


def _best_agreement(positions: Pixels, inside: Mask) -> float:
    """Return the threshold with the highest Jaccard index against the neighbours' verdict."""
    low = float(positions.min())
    width = (float(positions.max()) - low) / (_LEVELS - 1)
    cells = ((positions - low) / width).astype(np.intp) * 2 + inside
    background, signal = np.bincount(cells, minlength=2 * _LEVELS).reshape(-1, 2).T
    jaccard = _jaccard(signal, background)
    # Across an empty gap all thresholds tie. Its middle is the safest.
    ties = np.flatnonzero(jaccard >= jaccard.max() - max(1e-3, min(2 / max(signal.sum(), 1), 0.01)))
    return low + width * (float(ties[len(ties) // 2]) + 1)
