"""A decay under a Gaussian response in continuous time, and its fit by SciPy, in float64."""

import numpy as np
from scipy.optimize import least_squares
from scipy.special import log_ndtr, ndtr, xlogy

SIGMA = 0.085


def irf(bins, bin_width, centre=1.0):
    return np.diff(ndtr((np.arange(bins + 1) * bin_width - centre) / SIGMA))


def decay(lifetime, bins, bin_width, period, centre=1.0):
    """One photon a period, as the sum over pulses of an exponentially modified Gaussian."""
    pulses = np.arange(-1, 25 * lifetime / period + 2) * period if period else np.zeros(1)
    t = np.arange(bins + 1) * bin_width - centre + pulses[:, None]
    excited = np.exp(
        (SIGMA / lifetime) ** 2 / 2 - t / lifetime + log_ndtr(t / SIGMA - SIGMA / lifetime)
    )
    return np.diff(ndtr(t / SIGMA) - excited).sum(0).clip(0)


def fit(counts, start, bin_width, period, estimator="poisson", fitted=slice(None)):
    """Return [photons.., lifetimes.., background], their standard errors and the deviance."""
    n = len(start) // 2
    y = counts[fitted].astype(float)

    def model(p):
        curves = [p[k] * decay(p[n + k], len(counts), bin_width, period) for k in range(n)]
        return (sum(curves) + p[-1])[fitted]

    def residuals(p):
        m = model(p)
        if estimator == "poisson":
            return np.sign(y - m) * np.sqrt(2 * (xlogy(y, y / m) - y + m).clip(0))
        return (y - m) / np.sqrt(np.maximum(y, 1) if estimator == "neyman" else 1)

    best = least_squares(
        residuals, start, x_scale=start, bounds=(0, np.inf), xtol=1e-12, ftol=1e-12
    )
    steps = np.diag(1e-6 * np.asarray(start, float))
    jacobian = np.array([(model(best.x + s) - model(best.x - s)) / (2 * s.sum()) for s in steps])
    variance = {
        "poisson": model(best.x),
        "neyman": np.maximum(y, 1),
        "weighted": 2 * best.cost / (len(y) - len(start)),
    }[estimator]
    errors = np.sqrt(np.diag(np.linalg.inv(jacobian / variance @ jacobian.T)))
    return best.x, errors, 2 * best.cost
