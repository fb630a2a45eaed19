"""Applies a table of weights to decays on the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.jit import inlined, kernel, summing_kernel
from flimfast.phasors import background
from flimfast.phasors.weights import EARLY, FIRST_G, INTENSITY, LATE, MIDDLE, SIGNAL

Floats = NDArray[np.float32]
Sums = NDArray[np.float64]
_TILE = 128
_PIECE = 4096  # Longer decays are summed in pieces, which bounds float32's rounding.

_own_background = inlined(background.own_background)
_pixel_background = inlined(background.pixel_background)
_coordinate_scale = inlined(background.coordinate_scale)


@summing_kernel
def _first_sums(counts: NDArray[Any], weights: Floats, first: int, last: int, sums: Sums) -> None:
    """Add the seven rows that one harmonic needs, in one pass. The first row is all ones."""
    w1, w2, w3 = weights[1, first:last], weights[2, first:last], weights[3, first:last]
    w4, w5, w6 = weights[4, first:last], weights[5, first:last], weights[6, first:last]
    for i in range(len(counts)):
        a0 = a1 = a2 = a3 = a4 = a5 = a6 = np.float32(0)
        for t in range(len(w1)):
            count = np.float32(counts[i, np.uint64(first + t)])
            a0 += count
            a1 += count * w1[t]
            a2 += count * w2[t]
            a3 += count * w3[t]
            a4 += count * w4[t]
            a5 += count * w5[t]
            a6 += count * w6[t]
        sums[0, i] += a0
        sums[1, i] += a1
        sums[2, i] += a2
        sums[3, i] += a3
        sums[4, i] += a4
        sums[5, i] += a5
        sums[6, i] += a6


@summing_kernel
def _two_sums(counts: NDArray[Any], weights: Floats, first: int, last: int, sums: Sums) -> None:
    real, imaginary = weights[0, first:last], weights[1, first:last]
    for i in range(len(counts)):
        a0 = a1 = np.float32(0)
        for t in range(len(real)):
            count = np.float32(counts[i, np.uint64(first + t)])
            a0 += count * real[t]
            a1 += count * imaginary[t]
        sums[0, i] += a0
        sums[1, i] += a1


@kernel
def transform_rows(
    counts: NDArray[Any],
    weights: Floats,
    totals: Sums,
    numbers: Sums,
    intensity: Floats,
    g: Floats,
    s: Floats,
    offset: int,
    start: int,
    stop: int,
) -> None:
    """Fill the outputs from ``offset + start`` on, from decays `start` to `stop`.

    `totals` is each row of weights summed, which is what a flat background adds to it. `numbers`
    are the fields of a `Background`.
    """
    bins, flat = counts.shape[1], totals[SIGNAL]
    prior = background.Background(
        numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5]
    )
    sums, level, scale = np.empty((len(weights), _TILE)), np.empty(_TILE), np.empty(_TILE)
    photons, signal = sums[INTENSITY], sums[SIGNAL]
    early, middle, late = sums[EARLY], sums[MIDDLE], sums[LATE]
    for left in range(start, stop, _TILE):
        tile = counts[left : min(left + _TILE, stop)]
        sums[:] = 0
        for first in range(0, bins, _PIECE):
            last = min(first + _PIECE, bins)
            _first_sums(tile, weights, first, last, sums)
            for row in range(FIRST_G + 2, len(weights), 2):
                _two_sums(tile, weights[row:], first, last, sums[row:])
        for i in range(len(tile)):
            own, variance = _own_background(early[i], middle[i], late[i], prior)
            level[i] = _pixel_background(photons[i], own, variance, prior)
        written = intensity[offset + left :]
        for i in range(len(tile)):
            written[i] = photons[i]
            scale[i] = _coordinate_scale(photons[i], signal[i] - level[i] * flat)
        for row in range(FIRST_G, len(weights)):
            harmonic, part = divmod(row - FIRST_G, 2)
            written = (s if part else g)[harmonic, offset + left :]
            raw, total = sums[row], totals[row]
            for i in range(len(tile)):
                written[i] = (raw[i] - level[i] * total) * scale[i]
