"""Test decays, made in continuous time with none of the package's code."""

import numpy as np

import flimfast as ff
from tests.reference import kernel_fit

BINS, PERIOD = 256, 12.5
FULL, SHORT = ff.Timing(PERIOD / BINS, PERIOD), ff.Timing(10 / BINS, PERIOD)


def response(timing=FULL, centre=1.0, bins=BINS):
    return kernel_fit.irf(bins, timing.bin_width, centre)


def decay(lifetime, timing=FULL, centre=1.0, bins=BINS):
    """One photon a period."""
    return kernel_fit.decay(lifetime, bins, timing.bin_width, PERIOD, centre)


def mixture(lifetimes, fractions, **instrument):
    """One photon a period, for (..., components) fractions by amplitude."""
    photons = np.asarray(fractions) * lifetimes
    curves = np.array([decay(lifetime, **instrument) for lifetime in lifetimes])
    return photons / photons.sum(axis=-1, keepdims=True) @ curves


def draw(expected, shape=(), seed=0, dtype=np.uint16):
    expected = np.broadcast_to(expected, (*shape, expected.shape[-1])) if shape else expected
    return np.random.default_rng(seed).poisson(expected).astype(dtype)


def typical(result):
    return np.median(result.mean_lifetime)
