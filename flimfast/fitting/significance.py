"""Whether a pooled decay gives evidence for a richer model."""

from __future__ import annotations

import math

import numpy as np

from flimfast.backend.fit import model_decays
from flimfast.decay.shape import Curve, log_spaced
from flimfast.fitting.pooled import SHIFT, PooledSearch, Trial

# A further component must lower the deviance by more than chance does once in a thousand times,
# and by more for each photon than the small errors of any measured response explain.
BY_CHANCE = 14.0
PER_PHOTON = 3e-5
GROSS_MISFIT = 10 * PER_PHOTON


def possible_gain(search: PooledSearch, trial: Trial) -> float:
    """The most that a richer model could gain. This spares the slow fits of mere noise.

    Any such model changes the curve smoothly, so its gain shows in the residuals' sums over
    blocks that widen with the time since the pulse.
    """
    sigma = max(search.width(trial.instrument), 1.0)
    pulse = search.response(trial.instrument).argmax() + trial.instrument[SHIFT]
    since = (np.arange(search.bins) - pulse + 3 * sigma) % search.bins / sigma
    block = np.where(since < 6, since, 6 + 2 * np.log2(since.clip(6) / 6)).astype(int)
    residuals = np.bincount(block, (search.photons - trial.curve) * search.fitted)
    variance = np.bincount(block, trial.curve * search.fitted)
    misfit = float((residuals**2 / variance.clip(1)).sum())
    return 2 * (misfit - max(int((variance > 1).sum()) - 8, 0))


def precision(search: PooledSearch) -> float:
    """The fall in deviance that is not worth another step."""
    return max(0.2, PER_PHOTON * search.total / 100)


def needed(search: PooledSearch, richer: Trial) -> float:
    """The fall in deviance that justifies a further component."""
    return max(beyond_chance(search, richer), PER_PHOTON * search.total)


def beyond_chance(search: PooledSearch, richer: Trial) -> float:
    """The fall in deviance that noise would not give. Misfit that remains raises it."""
    return BY_CHANCE * max(search.reduced(richer), 1.0)


def explains(search: PooledSearch, trial: Trial, earlier: float) -> bool:
    """Whether a fit leaves only noise, or little of an ``earlier`` reduced deviance's excess."""
    bins = int(search.fitted.sum())
    noise = max(math.sqrt(8 / bins), PER_PHOTON * search.total / bins)
    return search.reduced(trial) - 1 < max(0.15 * (earlier - 1), noise)


def likeliest_echo(search: PooledSearch, trial: Trial, delays: slice) -> tuple[int, float, float]:
    """Return the delay in bins at which a copy of the decay gains most, its share and the gain.

    A copy counts only as far as other lifetimes, a shift or background could not stand in for it.
    """
    signal, instrument = trial.curve - trial.background, trial.instrument
    lifetimes = log_spaced(trial.lifetimes.min() / 3, trial.lifetimes.max() * 2, 7)
    width, period = search.timing.bin_width, search.period(instrument)
    others = model_decays(search.placed(instrument), width, period, lifetimes)
    weights = search.fitted / np.sqrt(trial.curve.clip(0.5))
    others = np.vstack([others, np.gradient(signal), np.ones(search.bins)]) * weights
    basis = np.linalg.qr(others.T)[0].T
    residuals = (search.photons - trial.curve) * weights
    residuals -= basis @ residuals @ basis

    def at_each_delay(values: Curve, copied: Curve) -> Curve:
        return np.fft.irfft(np.fft.rfft(values) * np.fft.rfft(copied).conj(), search.bins)

    along, *shared = at_each_delay(np.vstack([residuals, basis]) * weights, signal)[:, delays]
    squares = at_each_delay(weights**2, signal**2)[delays]
    shares = along.clip(0) / np.maximum(squares - np.square(shared).sum(axis=0), 1e-9 * squares)
    best = int((along * shares).argmax())
    return delays.start + best, float(shares[best]), float(along[best] * shares[best])
