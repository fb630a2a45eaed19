"""Telling the channels with a decay from those with only background."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAMPLE = 2**13
_ENOUGH_PHOTONS = 3000
_GROUPS = 24
_RIPPLE = 0.12  # how far a converter's uneven bins lift a flat curve
_SIGMAS = 5.0
_RAYLEIGH = 12.0  # noise alone passes with a chance of exp(-12)


def pooled(counts: NDArray[Any]) -> NDArray[np.float64]:
    """Return the sum of all decays of ``(..., bins)``, with NaN left out."""
    bins = counts.shape[-1]
    narrow = counts.dtype.kind == "u" and counts.itemsize <= 2
    if narrow and counts.size > _SAMPLE and counts.flags.c_contiguous:
        # NumPy adds 32-bit integers several times as fast, and 65,536 rows cannot overflow them.
        rows = counts.reshape(-1, bins)
        parts = [rows[i : i + 65536].sum(0, dtype=np.uint32) for i in range(0, len(rows), 65536)]
        return np.asarray(np.sum(parts, axis=0, dtype=np.float64))
    others = tuple(range(counts.ndim - 1))
    if counts.dtype.kind != "f":
        return np.asarray(counts.sum(others, dtype=np.float64))
    curve = counts.sum(others, dtype=np.float64)
    if not np.isfinite(curve).all():
        curve = counts.sum(others, dtype=np.float64, where=np.isfinite(counts))
    return np.asarray(curve)


def profile(counts: NDArray[Any], axis: int) -> NDArray[np.float64]:
    """Return the sum over all other axes, of as small a sample as shows the shape."""
    lines = counts.swapaxes(axis, -1)
    budget = float(_SAMPLE)
    while True:
        stride = (lines.size / budget) ** (1 / max(1, lines.ndim - 1))
        # Odd strides do not fall in step with patterns or interleaved lines.
        steps = [max(1, min(int(stride), length // 3)) | 1 for length in lines.shape[:-1]]
        sample = lines[tuple(slice(step // 2, None, step) for step in steps)]
        curve = pooled(sample)
        if (photons := curve.sum()) >= _ENOUGH_PHOTONS or sample.size == lines.size:
            return curve
        budget *= min(max(2.0, 1.5 * _ENOUGH_PHOTONS / max(photons, 1)), 32)


def signal_photons(curve: NDArray[Any]) -> float:
    """Return the photons above a curve's floor, or 0 where noise explains all of its shape."""
    occupied = (curve != 0).nonzero()[0]
    if occupied.size == 0:
        return 0.0
    # The converter's limits zero both ends of a curve, and distort the bins beside them.
    edge = (occupied[-1] - occupied[0]) // 50
    inside = np.asarray(curve[occupied[0] + edge : occupied[-1] + 1 - edge], np.float64)
    if 2 * inside.size <= curve.size:
        return float(inside.sum())
    counted = bool((inside == np.round(inside)).all())
    width = max(1, inside.size // _GROUPS)
    groups = np.add.reduceat(inside, np.arange(0, inside.size, width))[: inside.size // width]
    ranked = np.sort(groups)
    floor, middle, top = ranked[ranked.size // 5], ranked[ranked.size // 2], ranked[-1]
    peaked = top - middle > _RIPPLE * abs(middle) + counted * _SIGMAS * np.sqrt(abs(middle) + 1)
    # A dim or slow decay has no peak to speak of, but it leans to one side: Rayleigh's test.
    lean = abs(groups @ np.exp(2j * np.pi * np.arange(groups.size) / groups.size))
    total = np.abs(groups).sum()
    if not peaked and lean <= max(_RIPPLE / 3 * total, counted * np.sqrt(_RAYLEIGH * total)):
        # A narrow pulse on a high floor shows only in single bins.
        level = middle / width
        excess = inside.max() - level
        sharp = excess > abs(level) + counted * 2 * _SIGMAS * np.sqrt(abs(level) + 1)
        return float(excess) if sharp else 0.0
    return float(groups.sum() - floor * groups.size)


def planes_without_decay(planes: Mapping[int, NDArray[Any]]) -> dict[int, str]:
    """Return the channels to skip and why. A sample of each is enough where all show a decay."""
    if all(plane.size > 16 * _SAMPLE for plane in planes.values()):
        samples = (profile(plane, -1) for plane in planes.values())
        if all(signal_photons(curve) > 0.5 * curve.sum() > 100 for curve in samples):
            return {}
    return without_decay({number: pooled(plane) for number, plane in planes.items()})


def without_decay(curves: Mapping[int, NDArray[Any]]) -> dict[int, str]:
    """Return the channels to skip and why, from their pooled curves. One is always left."""
    totals = {number: float(curve.sum()) for number, curve in curves.items()}
    signals = {number: signal_photons(curve) for number, curve in curves.items()}
    best = max(signals.values(), default=0.0)
    skipped = {}
    for number, total in totals.items():
        # A trace of a neighbour's light on a floor of dark counts is no decay of its own.
        trace = signals[number] < 0.02 * best and (signals[number] < 0.25 * total or total < 20)
        if not curves[number].any():
            skipped[number] = "no photons"
        elif trace:
            skipped[number] = f"only flat background ({total:.0f} photons)"
    return {} if len(skipped) == len(curves) else skipped
