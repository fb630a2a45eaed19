"""A finished table of weights, and the loop that applies it on each device."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from flimfast.backend.arrays import Array
from flimfast.backend.devices import Device
from flimfast.backend.jit import run_slices
from flimfast.backend.weighted_sum import WeightedSum
from flimfast.phasors.background import (
    Background,
    coordinate_scale,
    own_background,
    pixel_background,
)
from flimfast.phasors.coordinates import Phasor
from flimfast.phasors.weights import EARLY, FIRST_G, INTENSITY, LATE, MIDDLE, SIGNAL, Curve

_GRAIN = 2_000_000  # Bins that are worth a thread.


class Table:
    """Weights and background of a plan. A new calibration makes a new table, so calls see one."""

    def __init__(self, weights: Curve, background: Background, facts: Mapping[str, Any]) -> None:
        self.weights = np.ascontiguousarray(weights, np.float32)
        self.totals = self.weights.sum(axis=1, dtype=np.float64)
        self.prior = Background(*map(float, background))
        self.numbers = np.array(self.prior)
        self.facts = facts
        self._on_cuda: WeightedSum | None = None

    def apply(self, device: Device, counts: Array, out: Phasor) -> None:
        """Fill the arrays of `out`, which lie where `counts` does."""
        shape = (len(out.harmonics), out.intensity.size)
        intensity, g, s = out.intensity.reshape(-1), out.g.reshape(shape), out.s.reshape(shape)
        if device.cuda:
            parts = [part for pair in zip(g, s, strict=True) for part in pair]
            outputs = [array.reshape(counts.shape[:-1]) for array in (intensity, *parts)]
            self._apply_on_cuda(device, counts, outputs)
            return
        from flimfast.phasors._transform_kernels import transform_rows

        def work(rows: Array, place: range) -> None:
            rows = rows.view()
            rows.flags.writeable = False  # One compiled signature serves both kinds of input.
            given = rows, self.weights, self.totals, self.numbers, intensity, g, s, place.start
            grain = _GRAIN // rows.shape[1]
            run_slices(
                lambda *span: transform_rows(*given, *span), len(rows), device.threads, grain
            )

        device.map_rows(work, counts, beside=[range(len(intensity))])

    def _apply_on_cuda(self, device: Device, counts: Array, outputs: list[Array]) -> None:
        weigh = self._on_cuda = self._on_cuda or WeightedSum(device, self.weights)

        def work(rows: Array, intensity: Array, *parts: Array) -> None:
            sums = weigh(rows).T.astype(np.float64)
            intensity[...] = sums[INTENSITY]
            with np.errstate(all="ignore"):
                own, variance = own_background(sums[EARLY], sums[MIDDLE], sums[LATE], self.prior)
                level = pixel_background(sums[INTENSITY], own, variance, self.prior)
                signal = sums[SIGNAL] - level * float(self.totals[SIGNAL])
                scale = coordinate_scale(sums[INTENSITY], signal)
                for row, part in enumerate(parts, FIRST_G):
                    part[...] = (sums[row] - level * float(self.totals[row])) * scale

        device.map_rows(work, counts, outputs)
