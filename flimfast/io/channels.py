"""Telling the channels with a decay from those with only background."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.decay.shape import occupied_span
from flimfast.io.sums import SAMPLE, pooled, profile

_GROUPS = 24
_RIPPLE = 0.12  # how far a converter's uneven bins lift a flat curve
_SIGMAS = 5.0
_RAYLEIGH = 12.0  # noise alone passes with a chance of exp(-12)


def signal_photons(curve: NDArray[Any]) -> float:
    """Return the photons above a curve's floor, or 0 where noise explains all of its shape."""
    first, last = occupied_span(curve)
    if first < 0:
        return 0.0
    # The converter's limits zero both ends of a curve, and distort the bins beside them.
    edge = (last - first) // 50
    inside = np.asarray(curve[first + edge : last + 1 - edge], np.float64)
    if 2 * inside.size <= curve.size:
        return float(inside.sum())
    counted = curve.dtype.kind != "f" or not np.count_nonzero(inside != np.rint(inside))
    width = max(1, inside.size // _GROUPS)
    groups = np.add.reduce(inside[: inside.size // width * width].reshape(-1, width), 1)
    ranked: list[float] = sorted(groups.tolist())
    floor, middle, top = ranked[len(ranked) // 5], ranked[len(ranked) // 2], ranked[-1]
    above = sum(ranked) - floor * len(ranked)
    if top - middle > _RIPPLE * abs(middle) + counted * _SIGMAS * math.sqrt(abs(middle) + 1):
        return above
    # A dim or slow decay has no peak to speak of, but it leans to one side: Rayleigh's test.
    lean = abs(groups @ np.exp(2j * np.pi / groups.size * np.arange(groups.size)))
    total = sum(map(abs, ranked))
    if lean > max(_RIPPLE / 3 * total, counted * math.sqrt(_RAYLEIGH * total)):
        return above
    # A narrow pulse on a high floor shows only in single bins.
    level = middle / width
    excess = float(inside.max()) - level
    return (
        excess if excess > abs(level) + counted * 2 * _SIGMAS * math.sqrt(abs(level) + 1) else 0.0
    )


def planes_without_decay(planes: Mapping[int, NDArray[Any]]) -> dict[int, str]:
    """Return the channels to skip and why. A sample of each is enough where all show a decay."""
    if all(plane.size > 16 * SAMPLE for plane in planes.values()):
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
        if not total and not curves[number].any():
            skipped[number] = "no photons"
        elif trace:
            skipped[number] = f"only flat background ({total:.0f} photons)"
    return {} if len(skipped) == len(curves) else skipped
