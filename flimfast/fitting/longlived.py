"""An estimated response's tail, taken from the pixels that show it best.

In a pooled mixture, a response with a tail looks like a symmetric one with longer short lifetimes.
The longest-lived pixels have no such short components, so their rise tells the two apart.
"""

from __future__ import annotations

import math

import numpy as np

from flimfast.backend.arrays import Array, array_module, to_host
from flimfast.decay.shape import Curve
from flimfast.fitting.calibration import Calibration

_SAMPLED_VALUES = 1 << 20
_FEWEST_PHOTONS = 1e5


def longer_tail(irf: Curve, other: Curve) -> bool:
    """Whether one estimated response is clearly more skewed than another."""
    bins = np.arange(len(irf))
    delay, other_delay = bins - irf @ bins, bins - other @ bins
    least = 0.05 * (irf @ delay**2) ** 1.5
    return bool(irf @ delay**3 > 1.3 * (other @ other_delay**3) + least)


def sample_pixels(counts: Array, mask: Array) -> Array:
    """Return ``(pixels, bins)`` decays from all over the array, on the host."""
    shape = counts.shape[:-1]
    pixels, most = math.prod(shape), _SAMPLED_VALUES // counts.shape[-1]
    # Steps of the golden ratio follow no row or column.
    places = np.arange(min(pixels, most))
    if pixels > most:
        places = np.sort((places * 0.6180339887498949 % 1 * pixels).astype(int))
    index = tuple(map(array_module(counts).asarray, np.unravel_index(places, shape)))
    decays = to_host(counts[index])
    return decays if mask is None else decays[to_host(mask[index])]


def longest_lived(decays: Array, found: Calibration) -> Array | None:
    """Return the decays with the latest third of the photons, if they differ by more than noise."""
    bins = len(found.fitted)
    delay = (np.arange(bins) - found.response.argmax() + bins // 16) % bins
    weights = np.stack([delay**power * found.fitted for power in range(3)], axis=1)
    sums = np.einsum("pb,kb->pk", decays.astype(np.float32), weights.T.astype(np.float32))
    usable = np.flatnonzero(np.isfinite(sums).all(axis=1) & (sums[:, 0] >= 30))
    photons, first, second = sums[usable].T.astype(np.float64)
    if photons.sum() < 3 * _FEWEST_PHOTONS:
        return None
    arrival = first / photons
    spread = photons @ (arrival - first.sum() / photons.sum()) ** 2
    if spread <= 5 * (second / photons - arrival**2).sum():
        return None
    order = np.argsort(-arrival)
    return decays[usable[order[: 1 + np.searchsorted(photons[order].cumsum(), photons.sum() / 3)]]]
