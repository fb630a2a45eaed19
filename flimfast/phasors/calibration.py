"""What a phasor transform learns from the decays that its pixels share."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.arrays import Array, array_module, thinned, to_host
from flimfast.backend.devices import Device
from flimfast.backend.pool import pool_decays
from flimfast.backend.weighted_sum import weighted_sum
from flimfast.decay.shape import Curve
from flimfast.fitting.calibration import Calibration
from flimfast.phasors.coordinates import lifetime_phasor
from flimfast.phasors.pixels import sorted_sample
from flimfast.phasors.shared_background import probe_weights
from flimfast.phasors.table import saturation
from flimfast.phasors.weights import INTENSITY, LATE, SIGNAL, corrected_weights

# A large, bright image is calibrated on a grid of its pixels. These photons fix the shift to 1 ps.
_ENOUGH_PHOTONS = 1e6
_ENOUGH_PIXELS = 2500


def pooled_sample(device: Device, counts: Array) -> tuple[Array, Curve]:
    """Return a grid of the pixels that holds enough photons, and their summed decay."""
    axes = [axis for axis, size in enumerate(counts.shape[:-1]) if size >= 64][-2:]
    thinning = math.prod(counts.shape[:-1]) / _ENOUGH_PIXELS
    while axes and thinning >= 4:
        # Odd, so that both directions of a bidirectional scan take part.
        stride = int(thinning ** (1 / len(axes)) - 1) | 1
        strides = [min(stride, n // 8) if k in axes else 1 for k, n in enumerate(counts.shape)]
        grid = thinned(counts, strides)
        if grid.nbytes <= 1 << 24 and not grid.flags.c_contiguous:
            # Both passes then read the cache. It is gathered in the order of memory, which
            # matters where time is not the inner axis.
            grid = array_module(grid).ascontiguousarray(grid.copy(order="K"))
        decay = pool_decays(device, grid, skip_saturated=True)[0]
        photons = decay.sum() - len(decay) * np.sort(decay)[len(decay) // 8]
        if photons > _ENOUGH_PHOTONS:
            return grid, decay
        thinning = min(thinning, math.prod(strides)) * 0.7 * max(photons, 0) / _ENOUGH_PHOTONS
    decay = pool_decays(device, counts, skip_saturated=True)[0]
    return counts, decay if decay.any() else pool_decays(device, counts)[0]


def on_all_bins(
    found: Calibration, valid: NDArray[np.bool_], frequency: float, shift_is_free: bool
) -> Calibration:
    """Put back the bins of a narrow pulse. A fit can do without them, but they hold photons.

    Such a fit knows its lifetimes but hardly the shift, which then follows from the pooled phase.
    """
    whole = replace(found, fitted=valid)
    if not shift_is_free or not found.components or not (valid & ~found.fitted).any():
        return whole
    _, g, s = corrected_weights(whole, [frequency])[SIGNAL:] @ (found.decay - found.background)
    lag = np.angle(complex(g, s) / (found.shares @ lifetime_phasor(found.lifetimes, frequency)))
    width = found.timing.bin_width
    move = np.clip(lag / (2e-3 * math.pi * frequency), -width, width)
    return replace(whole, shift=found.shift + float(move))


def probe_pixels(device: Device, counts: Array, table: Curve) -> tuple[Curve, Curve]:
    """Return the sums that `find_background` needs, and the summed decay of hot pixels.

    These are bright and flat. Their counts are no one else's background, so their sums are NaN,
    as are those of saturated pixels.
    """
    probes, top = probe_weights(table), saturation(counts.dtype)
    sums: Curve = to_host(weighted_sum(device, counts, probes)).reshape(-1, len(probes))
    photons = sums[:, INTENSITY]
    if (photons >= top).any():
        sums[to_host(counts.max(axis=-1)).reshape(-1) == top] = np.nan
    hot = (sums[:, LATE] * np.count_nonzero(table[SIGNAL]) > 0.8 * photons) & (photons > 25)
    if hot.any():
        ordered = sorted_sample(photons)
        median = ordered[len(ordered) // 2] if len(ordered) else math.inf
        hot &= np.isfinite(photons) & (photons > 3 * median + 25)
    if not hot.any() or photons[hot].sum() < 1e-3 * np.nansum(photons):
        return sums, np.zeros(table.shape[1])
    sums[hot] = np.nan
    return sums, pool_decays(device, counts, hot.reshape(counts.shape[:-1]) - 1)[0]


def facts_of(calibration: Calibration) -> dict[str, Any]:
    """Return the metadata of phasors with this calibration."""
    fitted = np.flatnonzero(calibration.fitted)
    return {
        "corrected": True,
        "irf_source": calibration.irf_source,
        "shift_ns": calibration.shift,
        "period_ns": calibration.period,
        "period_known": calibration.period_known,
        "first_bin": int(fitted[0]),
        "last_bin": int(fitted[-1]),
    }
