"""Applies a table of weights to decays on the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.jit import inlined, kernel, summing_kernel
from flimfast.phasors import background
from flimfast.phasors._lanes import add, fold_pairs, load_pair, multiply_add, prefetch, zero
from flimfast.phasors.weights import EARLY, FIRST_G, INTENSITY, LATE, MIDDLE, SIGNAL, STEP

Floats = NDArray[np.float32]
_TILE = 128  # Even, so that an odd last pixel's twin has a place.
_AHEAD = 2048  # Bins to read ahead.

_own_background = inlined(background.own_background)
_pixel_background = inlined(background.pixel_background)
_coordinate_scale = inlined(background.coordinate_scale)


@inlined
def _weights(packed: Floats, step: int, row: int) -> Any:
    at = (4 * step + row) * STEP
    return load_pair(packed, at, at)


@inlined
def _weigh(count: Any, packed: Floats, step: int, sums: Any) -> Any:
    return (
        multiply_add(count, _weights(packed, step, 0), sums[0]),
        multiply_add(count, _weights(packed, step, 1), sums[1]),
        multiply_add(count, _weights(packed, step, 2), sums[2]),
    )


@inlined
def _stretch(
    counts: NDArray[Any], at: tuple[int, int], packed: Floats, first: int, last: int, sums: Any
) -> Any:
    """Return the plain sum of a stretch of bins, and the weighted sums carried through it."""
    total, step = zero(), first
    while step < last:
        prefetch(counts, at[0] + 2 * step * STEP + _AHEAD)
        count = load_pair(counts, at[0] + step * STEP, at[1] + step * STEP)
        total, sums = add(total, count), _weigh(count, packed, step, sums)
        step += 1
    return total, sums


@inlined
def _write(out: Floats, pixel: int, sums: Any, share: Any) -> None:
    before, early, middle, late, after, signal, g, s = sums
    out[INTENSITY, pixel] = (before + early) + (middle + late) + after
    out[EARLY, pixel], out[MIDDLE, pixel] = early * share, middle * share
    out[LATE, pixel], out[SIGNAL, pixel] = late * share, signal
    out[FIRST_G, pixel], out[FIRST_G + 1, pixel] = g, s


@kernel
def _first_harmonic(
    counts: NDArray[Any], packed: Floats, start: int, length: int, out: Floats
) -> None:
    """Fill the seven rows that one harmonic needs. The windows are stretches of the intensity.

    Two pixels are taken at a time, so that they share the load of each weight.
    """
    bins = counts.shape[1]
    steps, share = bins // STEP, np.float32(1 / max(length * STEP, 1))
    for i in range(0, len(counts), 2):
        at, sums = (i * bins, min(i + 1, len(counts) - 1) * bins), (zero(), zero(), zero())
        before, sums = _stretch(counts, at, packed, 0, start, sums)
        early, sums = _stretch(counts, at, packed, start, start + length, sums)
        middle, sums = _stretch(counts, at, packed, start + length, start + 2 * length, sums)
        late, sums = _stretch(counts, at, packed, start + 2 * length, start + 3 * length, sums)
        after, sums = _stretch(counts, at, packed, start + 3 * length, steps, sums)
        if bins % STEP:
            count = load_pair(counts, at[0] + bins - STEP, at[1] + bins - STEP)
            sums = _weigh(count, packed, steps, sums)
            after = multiply_add(count, _weights(packed, steps, 3), after)
        one, two = fold_pairs((before, early, middle, late, after, sums[0], sums[1], sums[2]))
        _write(out, i, one, share)
        _write(out, i + 1, two, share)


@summing_kernel
def _one_row(counts: NDArray[Any], weights: Floats, out: Floats) -> None:
    for i in range(len(counts)):
        total = np.float32(0)
        for t in range(len(weights)):
            total += np.float32(counts[i, t]) * weights[t]
        out[i] = total


@inlined
def _most(counts: NDArray[Any], pixel: int) -> Any:
    most = counts[pixel, 0]
    for t in range(counts.shape[1]):
        most = max(most, counts[pixel, t])
    return most


@kernel
def transform_rows(
    counts: NDArray[Any],
    weights: Floats,
    packed: Floats,
    windows: tuple[int, int],
    others: NDArray[np.int64],
    totals: NDArray[np.float64],
    numbers: NDArray[np.float64],
    top: float,
    intensity: Floats,
    g: Floats,
    s: Floats,
    offset: int,
    start: int,
    stop: int,
) -> None:
    """Fill the outputs from ``offset + start`` on, from decays `start` to `stop`.

    The arguments between `counts` and `top`, the saturated count, are attributes of a `Table`.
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
        if counts.shape[1] >= STEP:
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
        for i in range(len(tile)):
            if photons[i] >= top and _most(tile, i) >= top:
                scale[i] = np.nan
        for row in range(FIRST_G, len(weights)):
            harmonic, part = divmod(row - FIRST_G, 2)
            written = (s if part else g)[harmonic, offset + left :]
            raw, total = sums[row], totals[row]
            for i in range(len(tile)):
                written[i] = (raw[i] - level[i] * total) * scale[i]
