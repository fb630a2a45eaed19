"""Responses and decays of a Gaussian instrument, exact in continuous time."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flimfast.decay.timing import Timing
from flimfast.errors import InputError

FWHM_PER_SIGMA = 2 * math.sqrt(2 * math.log(2))


def gaussian_irf(
    timing: Timing, bins: int, centre: float = 1.0, fwhm: float = 0.2
) -> NDArray[np.float64]:
    """Return the histogram of a Gaussian response, for one photon a period.

    ``centre`` and ``fwhm`` are in ns. The pulse wraps round the period where that is known.

    Examples
    --------
    >>> gaussian_irf(Timing(0.1, 12.5), 4, centre=0.2, fwhm=0.1).round(2)
    array([0.01, 0.49, 0.49, 0.01])
    """
    scale = _sigma(fwhm) * math.sqrt(2)
    arrived = np.zeros(bins + 1)
    for times in _times_since_pulses(timing, bins, centre, 7 * scale):
        z = times / scale
        near = np.abs(z) < 7
        arrived += z >= 7
        arrived[near] += [0.5 * math.erfc(-value) for value in z[near].tolist()]
    return np.diff(arrived).clip(0)


def gaussian_decays(
    lifetimes: ArrayLike, timing: Timing, bins: int, centre: float = 1.0, fwhm: float = 0.2
) -> NDArray[np.float64]:
    """Return exponential decays seen through a Gaussian response, for one photon a period.

    The share of a pulse's photons that has arrived by time ``t`` after its centre is
    ``Phi(t / sigma) - exp(sigma**2 / (2 tau**2) - t / tau) * Phi(t / sigma - sigma / tau)``.
    A bin holds the growth of this share between its edges, summed over all pulses. Times are
    in ns, and the result has shape ``(*lifetimes.shape, bins)``.

    Examples
    --------
    >>> decays = gaussian_decays([0.5, 4.0], Timing(12.5 / 256, 12.5), 256)
    >>> decays.sum(axis=-1).round(6)
    array([1., 1.])
    """
    from scipy.special import log_ndtr, ndtr

    tau = np.asarray(lifetimes, np.float64)[..., None]
    if not (np.isfinite(tau) & (tau > 0)).all():
        raise InputError("Lifetimes must be positive numbers of ns.")
    sigma = _sigma(fwhm)
    pulses = _times_since_pulses(timing, bins, centre, 8 * sigma)
    counts = np.zeros((*tau.shape[:-1], bins))
    for times in pulses:
        exponent = 0.5 * (sigma / tau) ** 2 - times / tau + log_ndtr(times / sigma - sigma / tau)
        excited = np.exp(exponent)
        counts += np.diff(ndtr(times / sigma)) - np.diff(excited)
    if timing.period is not None:
        # Before the earliest of those pulses, only decay is left: a geometric series.
        counts -= np.diff(excited) * np.exp(-timing.period / tau) / -np.expm1(-timing.period / tau)
    return counts.clip(0)


def _sigma(fwhm: float) -> float:
    if not 0 < fwhm < math.inf:
        raise InputError(f"The response's FWHM must be a positive number of ns, not {fwhm!r}.")
    return fwhm / FWHM_PER_SIGMA


def _times_since_pulses(
    timing: Timing, bins: int, centre: float, reach: float
) -> list[NDArray[np.float64]]:
    """Bin edges relative to each pulse near the window, ending with one wholly before it."""
    edges = np.arange(bins + 1) * timing.bin_width - centre
    if timing.period is None:
        return [edges]
    latest = math.floor((edges[-1] + reach) / timing.period)
    earliest = math.floor((edges[0] - reach) / timing.period)
    return [edges - pulse * timing.period for pulse in range(latest, earliest - 1, -1)]
