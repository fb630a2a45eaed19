"""Applies a table of weights to decays on the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.jit import inlined, kernel, summing_kernel
from flimfast.phasors import background
from flimfast.phasors._lanes import add, fold_eight, load, multiply_add, prefetch, zero
from flimfast.phasors.weights import EARLY, FIRST_G, INTENSITY, LANES, LATE, MIDDLE, SIGNAL

Floats = NDArray[np.float32]
_TILE = 128
_AHEAD = 1536  # Bins to read ahead.

_own_background = inlined(background.own_background)
_pixel_background = inlined(background.pixel_background)
_coordinate_scale = inlined(background.coordinate_scale)


@inlined
def _weigh(count: Any, packed: Floats, step: int, sums: Any) -> Any:
    at = step * 4 * LANES
    return (
        multiply_add(count, load(packed, at), sums[0]),
        multiply_add(count, load(packed, at + LANES), sums[1]),
        multiply_add(count, load(packed, at + 2 * LANES), sums[2]),
    )


@inlined
def _stretch(
    counts: NDArray[Any], at: int, packed: Floats, first: int, last: int, sums: Any
) -> Any:
    """Return the plain sum of a stretch of one decay, and the weighted sums carried through it."""
    total, step = zero(), first
    while step < last:
        prefetch(counts, at + step * LANES + _AHEAD)
        count = load(counts, at + step * LANES)
        total, sums = add(total, count), _weigh(count, packed, step, sums)
        step += 1
    return total, sums


@kernel
def _first_harmonic(
    counts: NDArray[Any], packed: Floats, start: int, length: int, out: Floats
) -> None:
    """Fill the seven rows that one harmonic needs. The windows are stretches of the intensity."""
    bins = counts.shape[1]
    steps, share = bins // LANES, np.float32(1 / max(length * LANES, 1))
    for i in range(len(counts)):
        at, sums = i * bins, (zero(), zero(), zero())
        before, sums = _stretch(counts, at, packed, 0, start, sums)
        early, sums = _stretch(counts, at, packed, start, start + length, sums)
        middle, sums = _stretch(counts, at, packed, start + length, start + 2 * length, sums)
        late, sums = _stretch(counts, at, packed, start + 2 * length, start + 3 * length, sums)
        after, sums = _stretch(counts, at, packed, start + 3 * length, steps, sums)
        if bins % LANES:
            count = load(counts, at + bins - LANES)
            sums = _weigh(count, packed, steps, sums)
            after = multiply_add(count, load(packed, (steps * 4 + 3) * LANES), after)
        r = fold_eight((before, early, middle, late, after, sums[0], sums[1], sums[2]))
        out[INTENSITY, i] = (r[0] + r[1]) + (r[2] + r[3]) + r[4]
        out[EARLY, i], out[MIDDLE, i], out[LATE, i] = r[1] * share, r[2] * share, r[3] * share
        out[SIGNAL, i], out[FIRST_G, i], out[FIRST_G + 1, i] = r[5], r[6], r[7]


@summing_kernel
def _one_row(counts: NDArray[Any], weights: Floats, out: Floats) -> None:
    for i in range(len(counts)):
        total = np.float32(0)
        for t in range(len(weights)):
            total += np.float32(counts[i, t]) * weights[t]
        out[i] = total


@kernel
def transform_rows(
    counts: NDArray[Any],
    weights: Floats,
    packed: Floats,
    windows: tuple[int, int],
    others: NDArray[np.int64],
    totals: NDArray[np.float64],
    numbers: NDArray[np.float64],
    intensity: Floats,
    g: Floats,
    s: Floats,
    offset: int,
    start: int,
    stop: int,
) -> None:
    """Fill the outputs from ``offset + start`` on, from decays `start` to `stop`.

    The arguments between `counts` and the outputs are the attributes of a `Table`.
    """
    prior = background.Background(
        numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5]
    )
    sums = np.zeros((len(weights), _TILE), np.float32)
    level, variance, scale = np.empty(_TILE), np.empty(_TILE), np.empty(_TILE)
    flat = totals[SIGNAL]
    photons, signal = sums[INTENSITY], sums[SIGNAL]
    early, middle, late = sums[EARLY], sums[MIDDLE], sums[LATE]
    for left in range(start, stop, _TILE):
        tile = counts[left : min(left + _TILE, stop)]
        if counts.shape[1] >= LANES:
            _first_harmonic(tile, packed, windows[0], windows[1], sums)
        for row in others:
            _one_row(tile, weights[row], sums[row])
        # Short loops, because the processor overlaps their chains of divisions better.
        for i in range(len(tile)):
            level[i], variance[i] = _own_background(
                np.float64(early[i]), np.float64(middle[i]), np.float64(late[i]), prior
            )
        for i in range(len(tile)):
            level[i] = _pixel_background(np.float64(photons[i]), level[i], variance[i], prior)
        written = intensity[offset + left :]
        for i in range(len(tile)):
            written[i] = photons[i]
            scale[i] = _coordinate_scale(photons[i], signal[i], level[i], early[i], late[i], flat)
        for row in range(FIRST_G, len(weights)):
            harmonic, part = divmod(row - FIRST_G, 2)
            written = (s if part else g)[harmonic, offset + left :]
            raw, total = sums[row], totals[row]
            for i in range(len(tile)):
                written[i] = (raw[i] - level[i] * total) * scale[i]
