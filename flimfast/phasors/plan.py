"""A phasor transform that is set up once, for many frames."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from flimfast.backend.arrays import Array, array_module, check_output, checked_counts, on_gpu
from flimfast.backend.devices import Device, select_device
from flimfast.decay.irf import IrfLike, Reference, reference_curve
from flimfast.decay.recording import checked_bins
from flimfast.decay.shape import Curve
from flimfast.decay.timing import Timing
from flimfast.decay.window import valid_bins
from flimfast.errors import InputError
from flimfast.fitting.calibration import Calibration, response_of, search_pooled
from flimfast.phasors import weights as tables
from flimfast.phasors.background import Background
from flimfast.phasors.calibration import facts_of, on_all_bins, pooled_sample, probe_pixels
from flimfast.phasors.coordinates import (
    Phasor,
    checked_frequency,
    checked_harmonic,
    lifetime_phasor,
)
from flimfast.phasors.shared_background import before_calibration, find_background, guess_weights
from flimfast.phasors.table import Table


class PhasorPlan:
    """A phasor transform that is set up once and then called on each frame.

    The arguments are those of `phasor`. Only `calibrate` finds the shift, the valid bins, the
    background that pixels share, and a missing IRF or period. Without it each pixel's background
    comes from its own photons alone, which is less exact in dim ones. Threads may share a plan.

    Attributes
    ----------
    frequency
        The fundamental in MHz.
    calibration
        The response, shift, period and bins that calls use, or None for the plain transform.

    Examples
    --------
    >>> from flimfast.decay.simulate import gaussian_decays, gaussian_irf
    >>> timing = Timing(10 / 128, period=12.5)
    >>> line = 500 * gaussian_decays([0.5, 2.0], timing, 128) + 1
    >>> plan = PhasorPlan(timing, 128, gaussian_irf(timing, 128), harmonic=2)
    >>> plan(line).phase_lifetime.round(1)
    array([0.5, 2. ], dtype=float32)
    """

    def __init__(
        self,
        timing: Timing,
        bins: int,
        irf: IrfLike | None = None,
        harmonic: int | Sequence[int] = 1,
        *,
        background: float | str = "auto",
        corrected: bool = True,
        frequency: float | None = None,
        shift: float | None = None,
        channel: int | None = None,
        device: str | Device | None = None,
        threads: int | None = None,
    ) -> None:
        self.timing, self.bins = timing, checked_bins(timing, bins, "phasor")
        if not (_is_number(background) or (isinstance(background, str) and background == "auto")):
            raise InputError(f"background must be 'auto' or counts a bin, not {background!r}.")
        if shift is not None and (irf is None or not _is_number(shift)):
            raise InputError("shift moves the IRF: give an IRF, and the shift in ns.")
        if not corrected and (frequency is not None or shift is not None):
            raise InputError("The plain transform takes neither a frequency nor a shift.")
        self.harmonic = checked_harmonic(harmonic)
        self.device = select_device(None, device, threads)
        self.frequency = _fundamental(timing, self.bins, frequency, corrected)
        self.calibration: Calibration | None = None
        self._harmonics = self.harmonic if isinstance(self.harmonic, tuple) else (self.harmonic,)
        most = math.floor(500 / (self.frequency * timing.bin_width) + 1e-6)
        if max(self._harmonics) > most:
            raise InputError(
                f"Bins of {timing.bin_width:g} ns hold harmonics of {self.frequency:g} MHz up to "
                f"{most}, not {max(self._harmonics)}."
            )
        self._level = None if isinstance(background, str) else float(background)
        self._corrected, self._shift = corrected, shift
        self._irf, self._source = response_of(irf, timing, self.bins, channel)
        self._table: Table | None = None
        if not corrected:
            self._use(self._plain(irf, channel), Background(), {"corrected": False})

    def calibrate(self, counts: Array, found: Calibration | None = None) -> Calibration | None:
        """Find what the decays share from these counts, and keep it for later calls.

        `found` is a fit's calibration of the same counts and IRF, which saves the search.
        """
        counts = checked_counts(counts, self.bins)
        if not self._corrected:
            return None
        device = self._device_for(counts)
        counts, decay = pooled_sample(device, counts)
        found, weights = self._search(decay, found)
        background = Background()
        if self._level is None:
            sums, hot = probe_pixels(device, counts, weights)
            if hot.any():
                found, weights = self._search(decay - hot, None)
                sums = probe_pixels(device, counts, weights)[0]
            background = find_background(sums, weights, found)
        if self._irf is None and not found.components:
            weights[tables.SIGNAL] = 0  # With no pulse there is no origin of phase: all are NaN.
        self._use(weights, background, facts_of(found))
        self.calibration = found
        return found

    def allocate(self, shape: tuple[int, ...], like: Array = None) -> Phasor:
        """Return an empty result to pass as ``out``, on the device of the array ``like``."""
        xp, stacked = array_module(like), (*np.shape(self.harmonic), *shape)
        intensity, g, s = (xp.empty(size, np.float32) for size in (shape, stacked, stacked))
        return Phasor(intensity, g, s, self.frequency, self.harmonic, self._ready().facts)

    def __call__(self, counts: Array, out: Phasor | None = None) -> Phasor:
        """Return the phasor of each decay. ``out`` is a result whose arrays to fill."""
        counts, table = checked_counts(counts, self.bins), self._ready()
        shape = counts.shape[:-1]
        if out is None:
            out = self.allocate(shape, counts)
        elif not isinstance(out, Phasor):
            raise InputError("out must be an earlier Phasor, or one from plan.allocate(shape).")
        check_output(out.intensity, shape, np.float32, counts, "out.intensity")
        stacked = (len(self._harmonics), *shape) if isinstance(self.harmonic, tuple) else shape
        check_output(out.g, stacked, np.float32, counts, "out.g")
        check_output(out.s, stacked, np.float32, counts, "out.s")
        table.apply(self._device_for(counts), counts, out)
        if out.metadata is table.facts:
            return out
        return replace(out, frequency=self.frequency, harmonic=self.harmonic, metadata=table.facts)

    def _search(self, decay: Curve, found: Calibration | None) -> tuple[Calibration, Curve]:
        fitted = valid_bins(decay if found is None else found.decay, self.timing)
        if found is None:
            response = self._irf, self._source, self._shift
            poisson = bool(decay.min() >= 0)
            found = search_pooled(decay, self.timing, *response, fitted, poisson, {})
        elif found.timing != self.timing or len(found.decay) != self.bins:
            raise InputError("That calibration is for another timing or number of bins.")
        found = on_all_bins(found, fitted, self.frequency, self._shift is None)
        return found, self._weights(found)

    def _ready(self) -> Table:
        if self._table is None:
            if self._irf is None:
                raise InputError("This plan has no IRF yet. Call plan.calibrate(counts) first.")
            given = Calibration.as_given(self.timing, self._irf, self._source, self._shift)
            self.calibration = given
            weights = self._weights(given)
            background, guess = before_calibration(weights, given), guess_weights(weights, given)
            return self._use(weights, background, facts_of(given), guess)
        return self._table

    def _weights(self, calibration: Calibration) -> Curve:
        frequencies = [self.frequency * n for n in self._harmonics]
        return tables.corrected_weights(calibration, frequencies)

    def _plain(self, irf: IrfLike | None, channel: int | None) -> Curve:
        weights = tables.plain_weights(self.bins, self._harmonics)
        if self._irf is None:
            return weights
        curve, known = self._irf, np.ones(len(self._harmonics), np.complex128)
        if isinstance(irf, Reference):
            curve = reference_curve(irf, self.timing, self.bins, channel)
            known = lifetime_phasor(irf.lifetime, self.frequency * np.array(self._harmonics))
        g, s = (weights[tables.FIRST_G :] @ curve / curve.sum()).reshape(-1, 2).T
        return tables.plain_weights(self.bins, self._harmonics, (g + 1j * s) / known)

    def _use(
        self,
        weights: Curve,
        background: Background,
        facts: Mapping[str, Any],
        guess: Curve | None = None,
    ) -> Table:
        if self._level is not None:
            background, guess = Background(level=self._level), None
        table = self._table = Table(weights, background, facts, guess)
        return table

    def _device_for(self, counts: Array) -> Device:
        if on_gpu(counts) and not self.device.cuda:
            return select_device(counts, None, self.device.threads)
        return self.device


def _fundamental(timing: Timing, bins: int, frequency: float | None, corrected: bool) -> float:
    window = bins * timing.bin_width
    if not corrected:
        return 1e3 / window
    if frequency is not None:
        return checked_frequency(frequency)
    # The usual laser rates, so that files of one instrument share a plot whatever their decays.
    return timing.frequency or 80 / 2.0 ** math.ceil(math.log2(window / (1.1 * 12.5)))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
