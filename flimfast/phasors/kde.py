"""The density of an image's intensities, and the threshold at its first inflection."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from flimfast.decay.shape import Curve
from flimfast.errors import InputError
from flimfast.phasors.pixels import (
    Pixels,
    plain_pixels,
    quantisation_step,
    read_only,
    sorted_sample,
)

_POINTS_PER_BANDWIDTH = 12
_MOST_POINTS = 1 << 20
_WIDEST = 8  # Abramson's bandwidth is at most this many times the pilot's.


@dataclass(frozen=True, eq=False)
class Density:
    """A Gaussian kernel density estimate of pixel intensities.

    Attributes
    ----------
    intensity
        An even grid of intensities.
    density
        The share of all pixels for each unit of intensity.
    derivative
        The density's slope, by central differences.
    bandwidth
        The Gaussian's standard deviation, or the pilot's where it is adaptive.
    pixels
        How many pixels the density describes.
    """

    intensity: Curve
    density: Curve
    derivative: Curve
    bandwidth: float
    pixels: int

    @property
    def inflection(self) -> float:
        """The intensity at the derivative's first minimum after the density's highest peak."""
        from flimfast.phasors._density_kernels import first_minimum

        peak = int(self.density.argmax())
        # The variance of a KDE's slope is f / (4 sqrt(pi) n h**3).
        variance = self.density[peak] / (4 * math.sqrt(math.pi) * self.pixels * self.bandwidth**3)
        steep, noise = 0.7 * float(self.derivative[peak:].min()), 4 * math.sqrt(variance)
        return float(self.intensity[first_minimum(self.derivative, peak, steep, noise)])


def intensity_density(
    intensity: ArrayLike,
    bandwidth: str | float = "silverman",
    limits: tuple[float, float] | None = None,
) -> Density:
    """Estimate the density of an image's intensities.

    ``f(x) = mean(exp(-(x - X)**2 / (2 h**2))) / (h sqrt(2 pi))`` over the finite pixels ``X``.
    Zeros that stand apart from all other values mark pixels that were not measured, and are left
    out too.

    Parameters
    ----------
    intensity
        Pixels in any shape.
    bandwidth
        ``"silverman"`` is ``0.9 min(std, IQR / 1.34) n**-0.2`` over the ``n`` pixels of the
        densest range. ``"abramson"`` scales that for each pixel by ``f(X)**-0.5``, over its
        geometric mean. Neither falls below the step of quantised counts. A number is used as it is.
    limits
        The intensities to cover. By default the densest range: the shortest interval that holds
        half of the pixels, with one and a half of its widths on each side.

    Examples
    --------
    >>> noise = np.random.default_rng(0).normal(20, 2, 100_000)
    >>> round(intensity_density(noise).inflection)
    22
    """
    from flimfast.phasors._density_kernels import central_differences

    values = plain_pixels(intensity).reshape(-1)
    ordered = sorted_sample(values)
    if not len(ordered):
        raise InputError("The image has no finite pixel, so its intensities have no density.")
    if _zeros_are_blanks(ordered):
        values, ordered = values[values != 0], ordered[ordered != 0]
    pixels = len(values) if values.dtype.kind != "f" else int(np.count_nonzero(np.isfinite(values)))
    low, high, centre = _densest_range(ordered)
    step = quantisation_step(ordered, centre)
    if bandwidth in ("silverman", "abramson"):
        dense = ordered[ordered.searchsorted(low) : ordered.searchsorted(high, "right")]
        width = max(_silverman(dense, pixels * len(dense) / len(ordered)), step)
        width = width or 1e-3 * abs(low) or 1.0  # A constant image has no scale of its own.
    elif isinstance(bandwidth, Real) and 0 < float(bandwidth) < math.inf:
        width = float(bandwidth)
    else:
        raise InputError(
            f"bandwidth must be 'silverman', 'abramson' or a positive number, not {bandwidth!r}."
        )
    low, high = (low - 3 * width, high + 3 * width) if limits is None else limits
    if not -math.inf < low < high < math.inf:
        raise InputError(f"limits must be two finite intensities, lower first, not {limits!r}.")
    spacing = min(width / _POINTS_PER_BANDWIDTH, (high - low) / 8)
    narrowest = step if bandwidth == "abramson" else None
    grid, counts = smoothed_counts(values, low, high, spacing, width, narrowest)
    density = counts / (pixels * spacing)
    return Density(grid, density, central_differences(density, spacing), width, pixels)


def smoothed_counts(
    values: Pixels,
    low: float,
    high: float,
    spacing: float,
    bandwidth: float,
    narrowest: float | None = None,
    times: Curve | None = None,
) -> tuple[Curve, Curve]:
    """Return a grid and the smoothed count at each point, by Abramson's rule with `narrowest`.

    `times` says how often each value occurs.
    """
    from flimfast.phasors import _density_kernels as kernels

    width = bandwidth / spacing
    margin = math.ceil(kernels.REACH * width * (1 if narrowest is None else _WIDEST))
    points = math.ceil((high - low) / spacing) + 1
    if points + 2 * margin > _MOST_POINTS or width > _MOST_POINTS / 256:
        raise InputError(
            f"A bandwidth of {bandwidth:g} does not suit intensities from {low:g} to {high:g}. "
            "Change the bandwidth or the limits."
        )
    start, times = low - margin * spacing, np.empty(0) if times is None else times
    weights = kernels.bin_linearly(read_only(values), times, start, spacing, points + 2 * margin)
    counts = kernels.smooth(weights, width)
    if narrowest is not None and weights.any():
        pilot = np.log(np.maximum(counts, 1e-300))
        widths = width * np.exp((weights @ pilot / weights.sum() - pilot) / 2)
        widths = np.clip(widths, max(narrowest / spacing, 1.0), _WIDEST * width)
        counts = kernels.smooth_adaptively(weights, widths)
    return low + spacing * np.arange(points), counts[margin:-margin]


def _zeros_are_blanks(ordered: Curve) -> bool:
    """Say whether a minority of zeros stands apart from the other values, as dead rows do."""
    first, last = int(ordered.searchsorted(0)), int(ordered.searchsorted(0, "right"))
    if not 0 < last - first < len(ordered) / 2 or last == len(ordered):
        return False
    lit = ordered[last:]
    near = max(1.5 * quantisation_step(lit, 0), 0.02 * float(lit[len(lit) // 4]))
    return bool(last - first > 20 * lit.searchsorted(near))


def _densest_range(ordered: Curve) -> tuple[float, float, int]:
    half = len(ordered) // 2
    first = int((ordered[half:] - ordered[: len(ordered) - half]).argmin())
    low, high = float(ordered[first]), float(ordered[first + half])
    return low - 1.5 * (high - low), high + 1.5 * (high - low), first + half // 2


def _silverman(ordered: Curve, pixels: float) -> float:
    quartiles = ordered[3 * len(ordered) // 4] - ordered[len(ordered) // 4]
    centred = ordered - ordered.sum() / len(ordered)
    deviation = math.sqrt(centred @ centred / len(ordered))
    return float(0.9 * min(deviation, quartiles / 1.34 or deviation) * pixels**-0.2)
