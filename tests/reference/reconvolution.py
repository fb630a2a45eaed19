"""A Poisson reconvolution fit by SciPy for any measured response, on a finer grid in float64."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import least_squares
from scipy.special import xlogy

STEPS = 16


def decay_model(irf, bin_width, period, shift):
    """Return decay(lifetime): the counts in each bin, for one photon a period.

    The share of a bin-wide interval of the response is known at the bins' centres. A spline gives
    it in between, and the decay in a bin is its convolution with the periodic exponential.
    """
    bins, step = len(irf), bin_width / STEPS
    size = round(period / step)
    share = CubicSpline((np.arange(-4, bins + 4) + 0.5) * bin_width, np.pad(irf / irf.sum(), 4))
    times = (np.arange(size) * step - shift) % period
    spectrum = np.fft.rfft(np.where(times < bins * bin_width, share(times), 0))
    lags = np.arange(size) * step

    def decay(lifetime):
        exponential = np.exp(-lags / lifetime)
        exponential[0] = (1 + np.exp(-period / lifetime)) / 2  # The trapezoid rule at the jump.
        fine = np.fft.irfft(spectrum * np.fft.rfft(exponential / exponential.sum()), size)
        return fine[STEPS // 2 :: STEPS][:bins]

    return decay


def fit(counts, decay, fitted, start):
    """Return the lifetimes and amplitude fractions of one curve with a free background."""
    y, n = counts[fitted].astype(float), len(start)

    def residuals(p):
        model = (sum(p[k] * decay(p[n + k])[fitted] for k in range(n)) + p[-1]).clip(1e-9)
        return np.sign(y - model) * np.sqrt(2 * (xlogy(y, y / model) - y + model).clip(0))

    first = np.r_[[y.sum() / n] * n, start, 0.02 * y.mean()]
    lowest = np.r_[[0] * n, [0.01] * n, -np.inf]
    p = least_squares(residuals, first, x_scale=first, bounds=(lowest, np.inf)).x
    order = np.argsort(p[n:-1])
    amplitudes = (p[:n] / p[n:-1])[order]
    return p[n:-1][order], amplitudes / amplitudes.sum()


def lifetime_bound(decay, lifetime, photons, background):
    """The Cramer-Rao bound on one lifetime, with the photons and the background unknown."""
    slope = (decay(lifetime * 1.0001) - decay(lifetime * 0.9999)) / (0.0002 * lifetime)
    columns = np.array([photons * slope, decay(lifetime), np.ones(len(slope))])
    variance = np.maximum(photons * decay(lifetime) + background, 1e-9)
    return np.sqrt(np.linalg.inv(columns / variance @ columns.T)[0, 0])
