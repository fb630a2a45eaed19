"""Applies a table of weights to decays on the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.jit import inlined, kernel
from flimfast.phasors import background
from flimfast.phasors._lanes import (
    LANES,
    RUNS,
    add,
    fold_runs,
    load_runs,
    multiply_add,
    prefetch,
    repeat,
    store,
    zero,
)
from flimfast.phasors.weights import EARLY, FIRST_G, INTENSITY, LATE, MIDDLE, SIGNAL, STEP

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
_TILE = 256  # A multiple of RUNS, so that the last pixel's repeats have a place.
_STRIP = 2048 + LANES  # Not a power of two, at which the rows would share cache sets.
_AHEAD = 2048  # Bins to read ahead.

_guessed_background = inlined(background.guessed_background)
_own_background = inlined(background.own_background)
_pixel_background = inlined(background.pixel_background)
_coordinate_scale = inlined(background.coordinate_scale)


@inlined
def _weights(packed: Floats, step: int, row: int) -> Any:
    return load_runs(packed, (4 * step + row) * STEP, 0, 0)


@inlined
def _lanes(array: Floats, row: int, column: int) -> Any:
    return load_runs(array, row * array.shape[1] + column, STEP, RUNS)


@inlined
def _counts(counts: NDArray[Any], pixel: int, first: int) -> Any:
    """Return eight bins from `first` on, of `RUNS` pixels from `pixel` on."""
    bins = counts.shape[1]
    return load_runs(counts, pixel * bins + first, bins, len(counts) - 1 - pixel)


@inlined
def _weigh(count: Any, packed: Floats, step: int, sums: Any) -> Any:
    return (
        multiply_add(count, _weights(packed, step, 0), sums[0]),
        multiply_add(count, _weights(packed, step, 1), sums[1]),
        multiply_add(count, _weights(packed, step, 2), sums[2]),
    )


@inlined
def _stretch(
    counts: NDArray[Any], pixel: int, packed: Floats, first: int, last: int, sums: Any
) -> Any:
    """Return the plain sum of a stretch of bins, and the weighted sums carried through it."""
    total, step = zero(), first
    while step < last:
        prefetch(counts, pixel * counts.shape[1] + step * LANES + _AHEAD)
        count = _counts(counts, pixel, step * STEP)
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

    Several pixels are taken at a time, so that they share the load of each weight.
    """
    bins = counts.shape[1]
    steps, share = bins // STEP, np.float32(1 / max(length * STEP, 1))
    for i in range(0, len(counts), RUNS):
        sums = zero(), zero(), zero()
        before, sums = _stretch(counts, i, packed, 0, start, sums)
        early, sums = _stretch(counts, i, packed, start, start + length, sums)
        middle, sums = _stretch(counts, i, packed, start + length, start + 2 * length, sums)
        late, sums = _stretch(counts, i, packed, start + 2 * length, start + 3 * length, sums)
        after, sums = _stretch(counts, i, packed, start + 3 * length, steps, sums)
        if bins % STEP:
            count = _counts(counts, i, bins - STEP)
            sums = _weigh(count, packed, steps, sums)
            after = multiply_add(count, _weights(packed, steps, 3), after)
        folded = fold_runs((before, early, middle, late, after, sums[0], sums[1], sums[2]))
        for run in range(RUNS):
            _write(out, i + run, folded[run], share)


@kernel
def _four_rows(counts: NDArray[Any], packed: Floats, rows: NDArray[np.int64], out: Floats) -> None:
    """Fill four further rows, which share the load of each count."""
    bins = counts.shape[1]
    for i in range(0, len(counts), RUNS):
        sums, last = (zero(), zero(), zero()), zero()
        for step in range((bins + STEP - 1) // STEP):
            count = _counts(counts, i, min(step * STEP, bins - STEP))
            sums = _weigh(count, packed, step, sums)
            last = multiply_add(count, _weights(packed, step, 3), last)
        folded = fold_runs((sums[0], sums[1], sums[2], last, sums[0], sums[1], sums[2], last))
        for k in range(4):
            for run in range(RUNS):
                out[rows[k], i + run] = folded[run][k]


@kernel
def _short_decays(counts: NDArray[Any], weights: Floats, out: Floats) -> None:
    """Fill all rows, from fewer bins than a vector holds."""
    for row in range(len(weights)):
        for i in range(len(counts)):
            total = np.float32(0)
            for t in range(counts.shape[1]):
                total += np.float32(counts[i, t]) * weights[row, t]
            out[row, i] = total


@kernel
def _finish(
    sums: Floats,
    pixels: int,
    totals: Doubles,
    numbers: Doubles,
    scratch: Doubles,
    out: Any,
    at: int,
) -> None:
    """Turn a tile's sums into intensity, g and s, from the output's pixel `at` on."""
    prior = background.Background(
        numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5]
    )
    (intensity, g, s), flat = out, totals[SIGNAL]
    level, own, variance, scale = scratch[0], scratch[1], scratch[2], scratch[3]
    photons, signal = sums[INTENSITY], sums[SIGNAL]
    early, middle, late = sums[EARLY], sums[MIDDLE], sums[LATE]
    # Short loops, because the processor overlaps their chains of divisions better.
    for i in range(pixels):
        level[i] = prior.level + prior.share * photons[i]
    if len(numbers) > len(prior):
        k, real, imaginary = numbers[len(prior) :], sums[FIRST_G], sums[FIRST_G + 1]
        guess = k[0], k[1], k[2], k[3], k[4], k[5], k[6], k[7]
        for i in range(pixels):
            seven = photons[i], early[i], middle[i], late[i], signal[i], real[i], imaginary[i]
            level[i] = _guessed_background(seven, flat, guess)
    if prior.noise < background.NEVER:
        for i in range(pixels):
            own[i], variance[i] = _own_background(
                np.float64(early[i]), np.float64(middle[i]), np.float64(late[i]), prior
            )
        for i in range(pixels):
            light = np.float64(photons[i])
            level[i] = _pixel_background(light, level[i], own[i], variance[i], prior)
    written = intensity[at:]
    for i in range(pixels):
        written[i] = photons[i]
        scale[i] = _coordinate_scale(photons[i], signal[i], level[i], early[i], late[i], flat)
    for row in range(FIRST_G, len(sums)):
        harmonic, part = divmod(row - FIRST_G, 2)
        written = (s if part else g)[harmonic, at:]
        raw, total = sums[row], totals[row]
        for i in range(pixels):
            written[i] = (raw[i] - level[i] * total) * scale[i]


@kernel
def transform_rows(
    counts: NDArray[Any],
    weights: Floats,
    packed: Floats,
    windows: tuple[int, int],
    others: NDArray[np.int64],
    totals: Doubles,
    numbers: Doubles,
    top: float,
    out: tuple[Floats, Floats, Floats],
    offset: int,
    start: int,
    stop: int,
) -> None:
    """Fill the outputs from ``offset + start`` on, from decays `start` to `stop`.

    The arguments between `counts` and `top`, the saturated count, are attributes of a `Table`.
    """
    sums, scratch = np.zeros((len(weights), _TILE), np.float32), np.empty((4, _TILE))
    for left in range(start, stop, _TILE):
        tile = counts[left : min(left + _TILE, stop)]
        if counts.shape[1] < STEP:
            _short_decays(tile, weights, sums)
        else:
            _first_harmonic(tile, packed[0], windows[0], windows[1], sums)
            for group in range(len(others)):
                _four_rows(tile, packed[group + 1], others[group], sums)
        for i in range(len(tile)):
            if sums[INTENSITY, i] >= top:
                most = tile[i, 0]
                for t in range(tile.shape[1]):
                    most = max(most, tile[i, t])
                sums[SIGNAL, i] = np.nan if most >= top else sums[SIGNAL, i]
        _finish(sums, len(tile), totals, numbers, scratch, out, offset + left)


@kernel
def _add_planes(block: Floats, weights: Floats, first: int, pixels: int, sums: Floats) -> None:
    """Add `STEP` bins from `first` on, for every row of weights that has a part in them."""
    for row in range(len(weights)):
        w = weights[row, first:]
        w0, w1, w2, w3, w4, w5, w6, w7 = w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]
        if w0 or w1 or w2 or w3 or w4 or w5 or w6 or w7:
            for i in range(0, pixels, LANES):
                total = zero()
                for k, weight in enumerate((w0, w1, w2, w3, w4, w5, w6, w7)):
                    total = multiply_add(_lanes(block, k, i), repeat(weight), total)
                store(sums, row * sums.shape[1] + i, add(total, _lanes(sums, row, i)))


@kernel
def transform_planes(
    counts: NDArray[Any],
    weights: Floats,
    totals: Doubles,
    numbers: Doubles,
    top: float,
    out: tuple[Floats, Floats, Floats],
    start: int,
    stop: int,
) -> None:
    """Fill the outputs of pixels `start` to `stop`, from (stacks, bins, pixels) counts.

    The rows of `weights` are padded with zeros to whole steps.
    """
    bins, plane = counts.shape[1:]
    sums, scratch = np.empty((len(weights), _STRIP), np.float32), np.empty((4, _STRIP))
    block, most = np.zeros((STEP, _STRIP), np.float32), np.empty(_STRIP, counts.dtype)
    while start < stop:
        stack, left = divmod(start, plane)
        pixels = min(_STRIP, plane - left, stop - start)
        sums[:, : pixels + LANES] = 0
        most[:pixels] = 0
        for first in range(0, bins, STEP):
            for k in range(STEP):
                t = min(first + k, bins - 1)
                source, target = counts[stack, t, left:], block[k]
                for i in range(pixels):
                    target[i] = source[i]
                for i in range(pixels if top < np.inf else 0):
                    most[i] = max(most[i], source[i])
            _add_planes(block, weights, first, pixels, sums)
        for i in range(pixels):
            sums[SIGNAL, i] = np.nan if most[i] >= top else sums[SIGNAL, i]
        _finish(sums, pixels, totals, numbers, scratch, out, start)
        start += pixels
