"""Summing an array to one curve, wholly or from a sample."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.arrays import stored_order, thinned
from flimfast.backend.devices import Device
from flimfast.backend.pool import pool_decays, pool_groups

SAMPLE = 2**13  # values
ENOUGH_PHOTONS = 3000  # to show the shape of a curve

_SAMPLING_COST = 24  # A value that is picked out costs as much as so many that are summed in order.
_SLABS = 24  # of an overview, along each axis that it thins
_SHORTEST_RUN = 16  # Fewer values in a row do not fill a vector.


def pooled(counts: NDArray[Any]) -> NDArray[np.float64]:
    """Return the sum of all decays of ``(..., bins)``, with NaN left out."""
    if counts.ndim > 1 and counts.size > 4 * SAMPLE and counts.dtype.kind in "ui":
        return _in_stored_order(counts)
    others = tuple(range(counts.ndim - 1))
    curve: NDArray[np.float64] = np.add.reduce(counts, others, np.float64)
    if counts.dtype.kind == "f" and not np.isfinite(curve).all():
        curve = counts.sum(others, dtype=np.float64, where=np.isfinite(counts))
    return curve


def _in_stored_order(counts: NDArray[Any]) -> NDArray[np.float64]:
    """Give the kernel the axes as they lie in memory, wherever the bins are among them."""
    order = stored_order(counts)
    stored, place = counts.transpose(order), order.index(counts.ndim - 1)
    if place == counts.ndim - 1:
        return pool_decays(Device(1), stored).ravel()
    if place == 0 and stored[0].size >= _SHORTEST_RUN * stored.shape[-1]:
        return np.asarray(pool_groups(Device(1), stored).sum(1))
    if place and len(stored) >= _SHORTEST_RUN and stored.flags.c_contiguous:
        stored = pool_decays(Device(1), stored.reshape(len(stored), -1)).reshape(stored.shape[1:])
        place -= 1
    others = tuple(axis for axis in range(stored.ndim) if axis != place)
    # NumPy adds 32-bit integers several times as fast, where they cannot overflow.
    narrow = stored.itemsize <= 2 and stored.size <= 2**15 * stored.shape[place]
    return np.asarray(stored.sum(others, np.int32 if narrow else np.float64), np.float64)


def overview(counts: NDArray[Any], axis: int) -> NDArray[np.float64]:
    """Return the sum over all other axes, of whole runs of memory spread over the array."""
    whole = axis, stored_order(counts)[-1]
    steps = [1 if k in whole else length // _SLABS | 1 for k, length in enumerate(counts.shape)]
    return pooled(thinned(counts, steps).swapaxes(axis, -1))


def profile(counts: NDArray[Any], axis: int) -> NDArray[np.float64]:
    """Return the sum over all other axes, of as small a sample as shows the shape."""
    lines = counts.swapaxes(axis, -1)
    budget = float(SAMPLE)
    while True:
        stride = (lines.size / budget) ** (1 / max(1, lines.ndim - 1))
        # Odd strides do not fall in step with patterns or interleaved lines.
        steps = [max(1, min(int(stride), length // 3)) | 1 for length in lines.shape[:-1]]
        sample = thinned(lines, steps)
        curve = pooled(sample)
        if (photons := curve.sum()) >= ENOUGH_PHOTONS or sample.size == lines.size:
            return curve
        budget *= min(max(2.0, 1.5 * ENOUGH_PHOTONS / max(photons, 1)), 32)
        if budget * _SAMPLING_COST > lines.size:
            return pooled(lines)
