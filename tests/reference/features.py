"""The paper's features of one decay, with SciPy's curve_fit."""

import warnings

import numpy as np
from scipy.optimize import curve_fit


def paper_features(decay, bin_width, **options):
    counts = np.asarray(decay, np.float64)
    times = np.arange(len(counts)) * bin_width
    tail = slice(np.flatnonzero(counts > 0.95 * counts.max())[-1], len(counts) // 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the search passes through rates that overflow
        (_, rate, constant), _ = curve_fit(
            lambda t, a, b, c: a * np.exp(-b * t) + c,
            times[tail],
            counts[tail],
            maxfev=10_000,
            **options,
        )
    return {
        "counts_avg": counts.mean(),
        "counts_std": counts.std(),
        "counts_skew": 3 * (counts.mean() - counts.max()) / counts.std(),
        "counts_max": counts.max(),
        "counts_tix": times[counts.argmax()],
        "fit_rate": rate,
        "fit_const": constant,
    }
