"""Each pixel's flat background, from its own decay and from what all pixels share.

The bins before the pulse also hold the end of the earlier pulse's decay, so they do not give the
background. Three equal windows of the late decay do, but with a few hundred photons that would
more than double a phasor's noise. Dark counts are the same in all pixels and afterpulses go with
intensity, so a pixel is given ``level + share * intensity`` unless its own windows prove otherwise.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from flimfast.backend.devices import Device
from flimfast.backend.fit import FitKernel
from flimfast.fitting.calibration import Calibration
from flimfast.fitting.options import MOST_COMPONENTS
from flimfast.phasors.weights import EARLY, INTENSITY, LATE, MIDDLE, Curve

_MODEL_ERROR = 0.01  # The share of the photons by which the pooled fit's background may be wrong.
_NEVER = 1e60  # A noise against which no pixel's own estimate counts.


class Background(NamedTuple):
    """What all pixels say about the background of one, in counts a bin.

    Attributes
    ----------
    level, share, spread
        A pixel of intensity ``I`` has ``level + share * I``, with a variance of ``spread * I**2``.
    noise
        The variance of a window's mean, for each count a bin.
    usual, slowest
        The share of a decay that survives from one window to the next: typically, and at most.
    """

    level: float = 0.0
    share: float = 0.0
    spread: float = 0.0
    noise: float = _NEVER
    usual: float = 0.0
    slowest: float = 0.0


def before_calibration(table: Curve, calibration: Calibration) -> Background:
    """Expect no background, give or take a quarter of the photons."""
    window = int(np.count_nonzero(table[LATE]))
    if not window:
        return Background()
    width, bins = calibration.timing.bin_width, table.shape[1]
    seen = calibration.lifetimes[calibration.shares > 0.05]
    slowest = math.exp(-window * width / max(0.8 * bins * width, 1.5 * seen.max(initial=0)))
    usual = min(math.exp(-window * width / 2.5), slowest)
    return Background(0.0, 0.0, (0.25 / bins) ** 2, 1 / window, usual, min(slowest, 0.95))


def probe_weights(table: Curve) -> Curve:
    """Return the rows of `find_background`: intensity, the windows, and one that sees noise."""
    ripple = np.zeros(table.shape[1])
    calm = np.flatnonzero(table[EARLY] + table[MIDDLE] + table[LATE])
    fours = calm[: len(calm) // 4 * 4].reshape(-1, 4)
    ripple[fours[np.ptp(fours, axis=1) == 3]] = 1, -3, 3, -1  # Blind to any parabola.
    return np.vstack([table[[INTENSITY, EARLY, MIDDLE, LATE]], ripple])


def find_background(sums: Curve, table: Curve, calibration: Calibration) -> Background:
    """Share out the pooled decay's background, from each pixel's sums under `probe_weights`."""
    usable = np.isfinite(sums[:, 0])
    intensity, early, middle, late, ripple = np.array(
        (sums if usable.all() else sums[usable]).T, np.float64
    )
    pixels, total = len(intensity), float(intensity.sum())
    prior = before_calibration(table, calibration)._replace(spread=0.0)
    if total <= 0:
        return prior
    share = _pooled_background(calibration) / calibration.decay.sum()
    prior = prior._replace(share=share)
    if pixels == 1 or prior.noise == _NEVER:
        return prior._replace(noise=_NEVER)
    level = share * total / pixels
    usual = float(middle.mean() - level) / max(float(early.mean() - level), 1e-300)
    prior = prior._replace(usual=min(max(usual, 0.0), prior.slowest))

    # The variance for each count: 1 for photons, more for analogue detectors, 0 for a model.
    roughness = np.square(probe_weights(table)[-1]) @ calibration.decay.clip(0)
    gain = ripple @ ripple / roughness * calibration.decay.sum() / total if roughness else 1.0
    chance = 4 * math.sqrt(2 * (intensity @ intensity)) / total
    if gain < 0.01 or abs(gain - 1) > chance + 0.1:
        prior = prior._replace(noise=prior.noise * max(gain, 1e-12))

    # Chosen by the other bins, so that noise in the windows does not make them look empty.
    rest = intensity - np.count_nonzero(table[LATE]) * (early + middle + late)
    dim = rest <= np.partition(rest, (pixels - 1) // 2)[(pixels - 1) // 2] + 1e-3
    photons, first, second, last = np.array([intensity, early, middle, late]) @ dim / dim.sum()
    dimness = 1 - photons * pixels / total
    if dimness > 0.05 and share > 0:
        noise = prior.noise / dim.sum()
        own, variance = own_background(first, second, last, prior._replace(noise=noise))
        # Where the dim half has hardly a decay, its late window is all background.
        tail = max(photons / calibration.fitted.sum() - last, 0.0) / 2
        plain = noise * (abs(last) + noise) + tail**2
        if plain < variance:
            own, variance = last, plain
        # Were all of the background dark counts, the dim half would have this much more.
        gap = level * dimness
        found = (own - share * photons) / gap
        error = variance / gap**2
        dark = min(max((found + 0.5 * error) / (1 + error), 0.0), 1.0)
        prior = prior._replace(level=dark * level, share=(1 - dark) * share)

    if level > 0:
        slack = 2 * _MODEL_ERROR / table.shape[1] / share
        kept = max(_room_under_brief_decays(intensity, early, late, prior), 1 - slack)
        prior = prior._replace(level=kept * prior.level, share=kept * prior.share)
    own, variance = own_background(early, middle, late, prior)
    least = (_MODEL_ERROR / table.shape[1]) ** 2
    left = own - prior.level - prior.share * intensity
    excess = left @ left - (1.3 + chance / 2) * variance.sum()
    return prior._replace(spread=max(excess / (intensity @ intensity), least))


def _room_under_brief_decays(
    intensity: Curve, early: Curve, late: Curve, prior: Background
) -> float:
    """Return how much of the expected background fits under the end of the briefest decays.

    They are chosen by their early window, so that noise in the late one does not lower the bound.
    """
    early_share = early / np.maximum(intensity, 1e-300) + (intensity < intensity.mean())
    quarter = max(int((early_share < 1).sum()) // 4, 1)
    brief = np.argpartition(early_share, quarter - 1)[:quarter]
    expected = float((prior.level + prior.share * intensity[brief]).sum())
    room = float(late[brief].sum()) + 2 * math.sqrt(prior.noise * abs(late[brief].sum()))
    return min(max(room / expected, 0.0), 1.0) if expected > 0 else 1.0


def _pooled_background(calibration: Calibration) -> float:
    """Return the pooled decay's background, from one more component if that fits better.

    A fit keeps only the components that matter to its lifetimes, and its constant takes up what
    is left. Even 1% of the photons moves a short modulation lifetime by several percent.
    """
    decay, level, known = calibration.decay, calibration.background, calibration.lifetimes
    if decay.min() < 0:
        return level
    bins = int(calibration.fitted.sum())
    # With whole counts, chi-square says whether anything is left to explain.
    misfit = calibration.chi2 > 1 + math.sqrt(8 / bins) or (decay != np.rint(decay)).any()
    if 0 < len(known) < MOST_COMPONENTS and misfit:
        count = len(known) + 1
        kernel = FitKernel(
            Device(1),
            calibration.irf,
            calibration.timing.bin_width,
            calibration.period,
            shift=calibration.shift,
            components=count,
            fitted=calibration.fitted,
            lifetimes=np.geomspace(0.85 * known[0], 1.25 * known[-1], count),
            shares=np.full(count, 1 / count),
            lifetime_bounds=np.tile([0.3 * known[0], 2 * known[-1]], (count, 1)),
            precise=True,
        )
        richer = kernel(decay[None])
        gain = (calibration.chi2 - richer["chi2"][0]) * bins / max(calibration.chi2, 1e-9)
        if gain > 14 and np.isfinite(richer["background"][0]):
            level = float(richer["background"][0])
    return max(level, 0.0)


def own_background(early: Any, middle: Any, late: Any, prior: Background) -> Any:
    """Return the constant under an exponential through three windows' means, and its variance.

    This and the next two functions serve arrays, and single pixels inside the CPU kernel.
    """
    drop = early - middle
    # A ratio of noise would be biased, so a drop within the noise is taken for the usual decay.
    doubt = 9 * prior.noise * (np.abs(early) + np.abs(middle)) + 1e-100
    survival = ((middle - late) * drop + doubt * prior.usual) / (drop * drop + doubt)
    survival = np.minimum(np.maximum(survival, 0.0), prior.slowest)
    decay = (middle - late) * survival / (1 - survival)
    square = np.maximum(survival, prior.usual) ** 2
    counts = square * (square * np.abs(early) + 4 * np.abs(middle)) + np.abs(late) + prior.noise
    loss = (1 - np.maximum(survival, prior.usual)) ** 2
    # A mixture's late decay is not quite one exponential.
    return late - decay, prior.noise * counts / (loss * loss) + 1e-3 * decay * decay


def pixel_background(intensity: Any, own: Any, variance: Any, prior: Background) -> Any:
    """Blend a pixel's own estimate with what all pixels say."""
    expected = prior.level + prior.share * intensity
    departure = own - expected
    # A pixel that departs by well over 3 standard deviations is not like the others.
    surprise = np.minimum(departure * departure / (9 * variance), 1e10)
    trust = prior.spread * intensity * intensity + variance * surprise * surprise * surprise
    return expected + departure * (trust / (trust + variance))


def coordinate_scale(photons: Any, total: Any, level: Any, early: Any, late: Any, bins: Any) -> Any:
    """Return one over the signal, or NaN for a pixel that is empty or flat.

    `total` is the denominator with its background, which counts as `bins` times `level`.
    """
    signal = total - level * bins
    uneven = np.abs(total - late * bins) + np.abs(early - late) * bins
    lit = (photons > 0) & (signal > 0.02 * photons) & (uneven > 0.005 * photons)
    return lit / (signal * lit)
