"""The default threshold: find the background in the density of local means, then part from it.

A pixel's own count overlaps between background and dim cells, but the mean of its 25 neighbours
does not. The neighbours say which pixels are which, and the threshold is the one on the pixels'
own counts that agrees best with them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from flimfast.phasors.lowest_mode import Scale, first_mode, jaccard_above, part_samples
from flimfast.phasors.neighbours import (
    NEIGHBOURS,
    Objects,
    as_image,
    dilated,
    has_gaps,
    is_glow,
    is_gradual,
    is_image,
    is_shaded,
    local_means,
)
from flimfast.phasors.pixels import (
    Mask,
    Pixels,
    quantisation_step,
    sorted_sample,
    spread_sample,
)

# Intensity cannot tell a flat dye from a flat background, except by how many photons its noise
# shows. Fewer than 50 a pixel is the usual range of backgrounds, and from 100 of samples.
_UNIFORM_SIGNAL = 45
_DIMMEST_SIGNAL = 75
# A mode's start, peak and end (4 sigma), and the reach of its stray values, in half widths.
_EXTENT = (-3, 0, 3.5, 5)
_TINY = 1000  # Fewer pixels than this hold too few independent means to show their modes.
_SAMPLE = 4096


@dataclass(frozen=True)
class Split:
    """A threshold, and whether the image had two kinds of pixel for it to part."""

    level: float
    uniform: bool = False


def split_foreground(image: Pixels) -> Split:
    """Return the threshold between background and signal of `host_pixels`."""
    image = np.ascontiguousarray(image.squeeze())
    image = image.reshape(-1, image.shape[-1])
    lowest, highest = float(image.min()), float(image.max())
    known = None if lowest > 0 and highest < math.inf else _measured(image)
    if known is not None:
        if not known.any():
            return Split(0.0, uniform=True)
        image = np.where(known, image, np.float32("nan"))
        lowest, highest = float(np.nanmin(image)), float(np.nanmax(image))
    everything = 0.0 if lowest >= 0 else float(np.nextafter(np.float32(lowest), -np.inf))
    if lowest == highest:
        return Split(max(everything, 0.0), uniform=True)

    ordered = sorted_sample(image, _SAMPLE)
    # One wild negative pixel must not pass for noise.
    faint, median = float(ordered[len(ordered) // 500]), float(ordered[len(ordered) // 2])
    origin = max(lowest, faint - (median - faint))
    # In units of the image's range, so that float32 serves at any scale.
    span = (highest - origin) or highest - lowest
    # Whole counts are exact in float32. Other values may lie on an offset that float32 would round.
    exact = image.dtype.kind != "f" and max(-lowest, highest) <= 1 << 24
    scaled = np.subtract(image, origin, dtype="f4" if exact else np.result_type(image.dtype, "f4"))
    scaled /= span
    if origin > lowest:
        np.maximum(scaled, 0, out=scaled)
    scaled = as_image(scaled.astype(np.float32, copy=False))
    means, step = local_means(scaled), quantisation_step(ordered, len(ordered) // 20)
    level, noise, spatial = _part(scaled, means, step / span, -origin / span)
    level, noise = None if level is None else origin + level * span, noise * span

    dark = ordered[: None if level is None else ordered.searchsorted(level, "right")]
    mean = float(dark.mean()) if dark.size else lowest
    photons = (max(mean, 0) / noise) ** 2 if noise else math.inf
    blank = None if known is None else ~dilated(known, 2)
    if level is None:
        textured = ordered.var() - noise**2 > max(0.25 * mean, 0.5 * noise) ** 2
        bright = photons > _UNIFORM_SIGNAL and mean > 0
        if bright and len(ordered) >= 8 * NEIGHBOURS and not spatial:
            bright = not _is_offset(image if known is None else image[known], step)
        cut_out = 0.0
        if known is not None and blank is not None:
            cut_out = (blank & known.any(axis=0) & known.any(axis=1, keepdims=True)).mean()
        sample = textured or bright or cut_out > 0.01 or is_shaded(means)
        return Split(everything if sample and mean > 0 else highest, uniform=True)
    if blank is not None and np.count_nonzero(blank) > np.count_nonzero(image <= level):
        return Split(everything)
    lit = photons > _DIMMEST_SIGNAL and 0.7 * mean < photons * step < 1.4 * mean
    if lit and (dark.size < 0.55 * ordered.size or is_gradual(means, (level - origin) / span)):
        return Split(everything)
    return Split(level)


def _is_offset(values: Pixels, step: float) -> bool:
    """Say whether pixels of one kind are a camera's offset and read noise, and not photons.

    Photons give a variance of at least one step for each count, and a skew of std / mean.
    """
    values = spread_sample(values, 1 << 17)
    mean = float(values.mean(dtype=np.float64))
    centred = values.astype(np.float64) - mean
    variance = float(centred @ centred) / len(values)
    if variance < 1.6 * mean * step:
        return variance < 0.6 * mean * step
    return float(np.square(centred) @ centred) / len(values) < 0.5 * variance**2 / mean


def _measured(image: Pixels) -> Mask | None:
    """Return False for NaN, and for zeros that stand for no measurement and not for no photon.

    None stands for all True.
    """
    known: Mask = np.isfinite(image)
    lit: Mask = known & (image != 0)
    share = np.count_nonzero(lit) / lit.size
    if 0 < share < 1:
        values = spread_sample(image, int(_SAMPLE / share))
        ordered = sorted_sample(values[values != 0], _SAMPLE)
        faint = len(ordered) // 100
        if len(ordered) and ordered[faint] > 2.5 * quantisation_step(ordered, faint) > 0:
            return lit
        if min(image.shape) * share > 12:  # No row or column is then empty by chance.
            rows, columns = lit.any(axis=1, keepdims=True), lit.any(axis=0)
            known = known if rows.all() and columns.all() else known & rows & columns
    return None if known.all() else known


def _part(
    image: Pixels, means: Pixels, step: float, zero: float
) -> tuple[float | None, float, bool]:
    """Return the threshold, the darkest pixels' noise, and whether neighbours are alike.

    The threshold is None for one kind of pixel.
    """
    values, local = _measured_sample(image, means, 2 * _SAMPLE)
    ordered = np.sort(local)
    dark = float(ordered[len(ordered) // 50])
    noise = _noise(values, local, float(ordered[len(ordered) // 10]))
    grain = max(noise, step) or 1e-4
    # An offset far above the noise is the detector's, and says nothing of how far glow reaches.
    scale = Scale(dark, min(max(dark - zero, 0) + grain, 20 * grain))
    if not is_image(image, scale):
        return *part_samples(image, step, zero), False

    # Averaging 25 pixels cuts noise by 5, or by less in a file that was smoothed before.
    bandwidth = 0.15 * max(noise, 0.5 * grain) / scale.unit
    top = float(np.fmax.reduce(means, axis=None))
    mode = first_mode(means, top, scale, bandwidth, fall=2.2)
    start, peak, end, beyond = (scale.intensity(mode.peak + k * mode.width) for k in _EXTENT)
    foot, next_foot = scale.intensity(mode.foot), scale.intensity(mode.next_foot)
    objects = cache(Objects(image, means, dark, noise, grain).above)

    # Small, dim objects make a tail that never stops falling. The mode's own width then ends it.
    if end < foot:
        twice = 2 * np.count_nonzero(objects(foot))
        if np.count_nonzero(means > end) > twice and np.count_nonzero(objects(end)) > twice:
            foot = next_foot = end
    dominant = foot > ordered[len(ordered) // 2]
    if dominant and has_gaps(means, start, peak):
        foot = start
    elif top < foot + 0.5 * noise + 1e-6 or (dominant and top < beyond):
        # Shading does not double the light within a few pixels. An edge does.
        if image.size >= _TINY or top - dark < max(min(dark - zero, 3 * grain), 1.5 * grain):
            return None, _noise(values, local, math.inf), True
        foot = dark + 0.3 * (top - dark)
    elif is_glow(means, foot, next_foot):
        foot = next_foot
    return _best_agreement(image, scale, objects(foot)), noise, True


def _measured_sample(image: Pixels, means: Pixels, least: int) -> tuple[Pixels, Pixels]:
    """Return evenly spread pixels that were measured, and their local means."""
    values, local = spread_sample(image, least).copy(), spread_sample(means, least).copy()
    known = values == values
    if known.all():
        return values, local
    if 4 * np.count_nonzero(known) < len(values) < image.size:
        return _measured_sample(image, means, 4 * least)
    return values[known], local[known]


def _noise(values: Pixels, local: Pixels, below: float) -> float:
    """Return the pixels' scatter about their local means, where those are dark."""
    scatter = (values - local)[local <= below].astype(np.float64)
    return math.sqrt(scatter @ scatter / len(scatter) * NEIGHBOURS / (NEIGHBOURS - 1))


def _best_agreement(image: Pixels, scale: Scale, inside: Mask) -> float:
    """Return the threshold with the highest Jaccard index against the neighbours' verdict."""
    counts, edges = scale.histogram(image, 8, inside)
    background, signal = counts.T
    jaccard = jaccard_above(signal, background)
    # Across an empty gap all thresholds tie. Its middle is the safest.
    ties = np.flatnonzero(jaccard >= jaccard.max() - max(1e-3, min(2 / max(signal.sum(), 1), 0.01)))
    return float(edges[ties[len(ties) // 2] + 1])
