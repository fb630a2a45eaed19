"""The table of weights that turns a decay into a calibrated, corrected phasor.

A phasor is a ratio of weighted sums of the bins. The plain Fourier weights, divided by the
response's own phasor, are right for a whole period with no background. They are changed here as
little as makes them right for every lifetime on the bins that were recorded. Any mixture is then
right too, because the sums are linear.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.fit import model_decays
from flimfast.fitting.calibration import Calibration
from flimfast.phasors.coordinates import lifetime_phasor

Curve = NDArray[np.float64]

# The table's rows. Three are the means of windows that give the background. The rows of g and s
# follow for each harmonic.
INTENSITY, EARLY, MIDDLE, LATE, SIGNAL, FIRST_G = range(6)

_LIFETIMES = 32
# Bias is traded against the noise of a decay with this many photons.
_PHOTONS = 5e5
_PULSE_COST = 300  # The bins of the pulse depend on the response's shape, so are changed least.


def plain_weights(bins: int, harmonics: Sequence[int], instrument: Any = 1.0) -> Curve:
    """Return the discrete Fourier transform over the window, over the instrument's phasors."""
    waves = np.exp(2j * np.pi * np.outer(harmonics, np.arange(bins)) / bins)
    waves /= np.reshape(instrument, (-1, 1))
    return make_table(np.ones(bins), waves)


def corrected_weights(calibration: Calibration, frequencies: Sequence[float]) -> Curve:
    """Return the weights for phasors at these frequencies in MHz."""
    width, period, fitted = calibration.timing.bin_width, calibration.period, calibration.fitted
    response = calibration.response
    lifetimes, importance = _lifetimes(calibration)
    decays = model_decays(calibration.irf, width, period, lifetimes, calibration.shift) * fitted

    pulse = np.convolve(response > 0.02 * response.max(), np.ones(5))[2:-2] > 0
    typical = importance @ decays / importance.sum() + 0.5 / len(fitted)
    freedom = fitted / (typical * np.where(pulse, _PULSE_COST, 1))
    tolerance = 1 / (_PHOTONS * importance / importance.sum())

    # Time since the pulse began. Bins before it hold the end of the earlier pulse's decay.
    times = np.arange(len(fitted)) * width
    if period is not None:
        times = (times - (_foot(response) * width - 1e-6)) % period
    waves = np.exp(2e-3j * np.pi * np.outer(frequencies, times))
    own = waves @ response
    waves *= fitted / np.where(np.abs(own) > 1e-6, own, 1)[:, None]
    targets = lifetime_phasor(lifetimes, np.array(frequencies)[:, None])

    signal = _amend(fitted.astype(float), decays, np.ones(len(decays)), freedom, tolerance)
    amended = [
        _amend(w, decays, t, freedom, tolerance) for w, t in zip(waves, targets, strict=True)
    ]
    return make_table(signal, np.array(amended), _windows(calibration, fitted & ~pulse))


def make_table(signal: Curve, waves: NDArray[Any], windows: Curve | None = None) -> Curve:
    """Stack the rows, from the weights of the denominator and complex ones for each harmonic."""
    windows = np.zeros((3, len(signal))) if windows is None else windows
    parts = np.stack([waves.real, waves.imag], axis=1).reshape(-1, len(signal))
    return np.vstack([np.ones(len(signal)), windows, signal, parts])


def _lifetimes(calibration: Calibration) -> tuple[Curve, Curve]:
    """Return the lifetimes that the weights are made right for, and how much each matters.

    Most of a very long decay lies outside a short window. Restoring it costs noise, so the range
    ends at about half of the window, unless the pooled decay shows a longer one.
    """
    width, window = calibration.timing.bin_width, calibration.fitted.sum()
    longest = min(0.55 * window * width, max(10.0, 0.05 * window * width))
    seen = calibration.lifetimes[calibration.shares > 0.05]
    longest = max(longest, min(1.2 * seen.max(initial=0), 3 * window * width))
    lifetimes = np.geomspace(min(0.5 * width, longest / 10), longest, _LIFETIMES)
    return lifetimes, np.minimum(lifetimes / (4 * width), 1) ** 2


def _foot(response: Curve) -> int:
    """Return the bin, before the peak and round the window's end if need be, where it starts."""
    before = np.roll(response, -1 - int(response.argmax()))[::-1]
    rise = int(np.argmax(before < 0.002 * before[0])) + 2
    return (int(response.argmax()) - rise) % len(response)


def _amend(
    start: NDArray[Any], curves: Curve, targets: NDArray[Any], freedom: Curve, tolerance: Curve
) -> NDArray[Any]:
    """Return the weights nearest to a multiple of `start` that give each curve its target.

    They minimise ``sum(change**2 / freedom) + sum((curves @ w - targets)**2 / tolerance)``.
    """
    gram = (curves * freedom) @ curves.T + np.diag(tolerance)
    given = curves @ start
    solved = np.linalg.solve(gram, np.stack([given, targets], axis=1))
    scale = np.vdot(given, solved[:, 1]) / (np.vdot(given, solved[:, 0]) or 1)
    weights: NDArray[Any] = scale * start + freedom * ((solved @ [-scale, 1]) @ curves)
    return weights


def _windows(calibration: Calibration, calm: NDArray[np.bool_]) -> Curve:
    """Return the means of three equal windows at the end of the longest unbroken decay."""
    bins, width, period = len(calm), calibration.timing.bin_width, calibration.period
    order = np.arange(bins)
    cycle = math.inf if period is None else period / width
    since = (order - calibration.response.argmax()) % cycle if period else order + 0.0
    order = order[calm][np.argsort(since[calm])]
    runs = np.split(order, np.flatnonzero(np.abs(np.diff(since[order]) - 1) > 0.25) + 1)
    run = max(runs, key=len)
    # Short components should have died away, so a run that starts at the pulse loses a quarter.
    fresh = len(run) and calibration.response[max(run[0] - 4, 0) : run[0] + 1].any()
    length = len(run) // 4 if fresh and len(run) > 3 else len(run) // 3
    windows = np.zeros((3, bins))
    for window, members in zip(windows, np.split(run[len(run) - 3 * length :], 3), strict=True):
        window[members] = 1 / max(length, 1)
    return windows
