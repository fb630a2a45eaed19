"""Phasors of decay histograms."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from flimfast.backend.arrays import Array, array_module, as_numbers, check_output, on_gpu, to_host
from flimfast.backend.devices import Device, select_device
from flimfast.backend.pool import pool_decays
from flimfast.backend.weighted_sum import weighted_sum
from flimfast.decay.irf import IrfLike, Reference, reference_curve
from flimfast.decay.recording import Recording
from flimfast.decay.timing import Timing
from flimfast.decay.window import valid_bins
from flimfast.errors import InputError
from flimfast.fitting.calibration import Calibration, response_of, search_pooled
from flimfast.phasors import weights as tables
from flimfast.phasors.background import (
    Background,
    before_calibration,
    find_background,
    probe_weights,
)
from flimfast.phasors.coordinates import (
    Phasor,
    checked_frequency,
    checked_harmonic,
    is_count,
    lifetime_phasor,
)
from flimfast.phasors.table import Table
from flimfast.phasors.weights import Curve

_FEWEST_BINS = 3
# A large, bright image is calibrated on a grid of its pixels. These photons fix the shift to 1 ps.
_ENOUGH_PHOTONS = 1e6
_ENOUGH_PIXELS = 2500


class PhasorPlan:
    """A phasor transform that is set up once and then called on each frame.

    The arguments are those of `phasor`. A plan looks for the shift, the valid bins, the shared
    background and a missing IRF or period only in `calibrate`. Until then it takes the IRF and
    ``shift`` as given, and removes only as much background as a pixel's own photons prove.
    Several threads may call one plan at a time.

    Attributes
    ----------
    frequency
        The fundamental in MHz.
    calibration
        The response, shift, period and bins that calls use, or None for the plain transform.

    Examples
    --------
    >>> from flimfast.decay.simulate import gaussian_decays, gaussian_irf
    >>> timing = Timing(12.5 / 256, period=12.5)
    >>> plan = PhasorPlan(timing, bins=256, irf=gaussian_irf(timing, 256))
    >>> frame = 1000 * gaussian_decays([0.5, 2.0], timing, 256)
    >>> result = plan.allocate(frame.shape[:-1])
    >>> plan(frame, out=result).phase_lifetime.round(2)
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
        if not isinstance(timing, Timing):
            raise InputError(f"timing must be ff.Timing(bin_width, period), not {timing!r}.")
        if not is_count(bins) or not _FEWEST_BINS <= bins <= 1 << 20:
            raise InputError(
                f"A phasor needs {_FEWEST_BINS} to 1,048,576 time bins, not {bins!r}. "
                "Time must be the last axis."
            )
        if not (_is_number(background) or (isinstance(background, str) and background == "auto")):
            raise InputError(f"background must be 'auto' or counts a bin, not {background!r}.")
        if shift is not None and (irf is None or not _is_number(shift)):
            raise InputError("shift moves the IRF: give an IRF, and the shift in ns.")
        if not corrected and (frequency is not None or shift is not None):
            raise InputError("The plain transform takes neither a frequency nor a shift.")
        self.timing, self.bins, self.harmonic = timing, int(bins), checked_harmonic(harmonic)
        self.device = select_device(None, device, threads)
        self.frequency = _fundamental(timing, self.bins, frequency, corrected)
        self.calibration: Calibration | None = None
        self._harmonics = np.atleast_1d(self.harmonic).tolist()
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
        counts = self._checked(counts)
        if not self._corrected:
            return None
        device = self._device_for(counts)
        counts, decay = _pooled_sample(device, counts)
        fitted = valid_bins(decay if found is None else found.decay, self.timing)
        if found is None:
            response = self._irf, self._source, self._shift
            found = search_pooled(decay, self.timing, *response, fitted, decay.min() >= 0, {})
        elif found.timing != self.timing or len(found.decay) != self.bins:
            raise InputError("That calibration is for another timing or number of bins.")
        # A fit can do without the bins of a narrow pulse, but they hold a phasor's photons.
        found = replace(found, fitted=fitted)
        weights, background = self._weights(found), Background()
        if self._irf is None and not found.components:
            weights[tables.SIGNAL] = 0  # With no pulse there is no origin of phase: all are NaN.
        elif self._level is None:
            probes = probe_weights(weights)
            sums = to_host(weighted_sum(device, counts, probes)).reshape(-1, len(probes))
            background = find_background(sums, weights, found)
        self._use(weights, background, _facts(found))
        self.calibration = found
        return found

    def allocate(self, shape: tuple[int, ...], like: Array = None) -> Phasor:
        """Return an empty result to pass as ``out``, on the device of the array ``like``."""
        xp, stacked = array_module(like), (*np.shape(self.harmonic), *shape)
        intensity, g, s = (xp.empty(size, np.float32) for size in (shape, stacked, stacked))
        return Phasor(intensity, g, s, self.frequency, self.harmonic, self._ready().facts)

    def __call__(self, counts: Array, out: Phasor | None = None) -> Phasor:
        """Return the phasor of each decay. ``out`` is a result whose arrays to fill."""
        counts, table = self._checked(counts), self._ready()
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

    def _ready(self) -> Table:
        if self._table is None:
            if self._irf is None:
                raise InputError("This plan has no IRF yet. Call plan.calibrate(counts) first.")
            timing, shift, empty = self.timing, self._shift or 0.0, np.zeros(self.bins)
            fitted = valid_bins(empty, timing)
            given = Calibration(
                timing, self._irf, self._source, shift, timing.period, fitted, empty, empty
            )
            self.calibration = given
            weights = self._weights(given)
            return self._use(weights, before_calibration(weights, given), _facts(given))
        return self._table

    def _weights(self, calibration: Calibration) -> Curve:
        return tables.corrected_weights(calibration, [self.frequency * n for n in self._harmonics])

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

    def _use(self, weights: Curve, background: Background, facts: Mapping[str, Any]) -> Table:
        if self._level is not None:
            background = Background(level=self._level)
        table = self._table = Table(weights, background, facts)
        return table

    def _device_for(self, counts: Array) -> Device:
        if on_gpu(counts) and not self.device.cuda:
            return select_device(counts, None, self.device.threads)
        return self.device

    def _checked(self, counts: Array) -> Array:
        counts = as_numbers(counts, "counts")
        if counts.shape[-1] != self.bins:
            raise InputError(
                f"The plan is for {self.bins} bins, but the counts have the shape {counts.shape}. "
                "Time must be the last axis."
            )
        return counts


def phasor(
    counts: Array,
    timing: Timing | None = None,
    irf: IrfLike | None = None,
    harmonic: int | Sequence[int] = 1,
    *,
    device: str | Device | None = None,
    threads: int | None = None,
    **options: Any,
) -> Phasor:
    """Return the calibrated phasor of each decay.

    ``g + i s`` is the mean of ``exp(i omega t)`` over the times from excitation to emission, so one
    exponential gives ``1 / (1 - i omega lifetime)``. The response and its shift, the background,
    invalid bins and a window shorter than the period are all allowed for. Empty and flat pixels,
    and those that hold NaN, get NaN.

    Parameters
    ----------
    counts
        ``(..., bins)`` photon counts as a NumPy or CuPy array, or a `Recording` of one channel.
    timing
        Bin width and period in ns. A `Recording` brings its own.
    irf
        An array on the data's bins, a `Recording`, a `Reference`, or None to estimate it.
    harmonic
        A whole number, or several, which puts one more axis before `g` and `s`.
    device, threads
        "cpu" or "cuda", by default where the counts are; and the CPU threads, by default all.
    **options
        ``background``: counts a bin in each pixel, or "auto". ``shift``: of the IRF in ns, by
        default found. ``frequency``: the fundamental in MHz, by default the laser's, or where that
        is unknown the one of ... 40, 80, 160 ... that suits the window. ``channel``: which of the
        IRF's to take. ``corrected=False``: the plain Fourier transform over the window, divided by
        that of the IRF if one is given.

    Examples
    --------
    >>> from flimfast.decay.simulate import gaussian_decays, gaussian_irf
    >>> timing = Timing(10 / 256, period=12.5)
    >>> counts = 1e4 * gaussian_decays([1.0, 4.0], timing, 256) + 10
    >>> result = phasor(counts, timing, irf=gaussian_irf(timing, 256))
    >>> result.phase_lifetime.round(1), result.modulation_lifetime.round(1)
    (array([1., 4.], dtype=float32), array([1., 4.], dtype=float32))
    """
    if isinstance(counts, Recording):
        if "C" in counts.dims:
            raise InputError(
                "Each channel has its own IRF and shift. Take each of recording.split_channels()."
            )
        options = {"channel": counts.channels[0]} | options
        counts, timing = counts.counts, timing or counts.timing
    if timing is None:
        raise InputError("An array has no timing. Give ff.Timing(bin_width, period), in ns.")
    counts = as_numbers(counts, "counts")
    chosen = select_device(counts, device, threads)
    plan = PhasorPlan(timing, counts.shape[-1], irf, harmonic, device=chosen, **options)
    plan.calibrate(counts)
    return plan(counts)


def _pooled_sample(device: Device, counts: Array) -> tuple[Array, Curve]:
    """Return a grid of the pixels that holds enough photons, and their summed decay."""
    axes = [axis for axis, size in enumerate(counts.shape[:-1]) if size >= 64][-2:]
    thinning = math.prod(counts.shape[:-1]) / _ENOUGH_PIXELS
    while axes and thinning >= 4:
        # Odd, so that both directions of a bidirectional scan take part.
        stride = int(thinning ** (1 / len(axes)) - 1) | 1
        strides = [min(stride, n // 8) if k in axes else 1 for k, n in enumerate(counts.shape)]
        grid = counts[tuple(slice(step // 2, None, step) for step in strides)]
        if grid.nbytes <= 1 << 24:  # Both passes over it then read the cache.
            grid = array_module(grid).ascontiguousarray(grid)
        decay = pool_decays(device, grid, skip_saturated=True)[0]
        photons = decay.sum() - len(decay) * np.sort(decay)[len(decay) // 8]
        if photons > _ENOUGH_PHOTONS:
            return grid, decay
        thinning = min(thinning, math.prod(strides)) * 0.7 * max(photons, 0) / _ENOUGH_PHOTONS
    decay = pool_decays(device, counts, skip_saturated=True)[0]
    return counts, decay if decay.any() else pool_decays(device, counts)[0]


def _fundamental(timing: Timing, bins: int, frequency: float | None, corrected: bool) -> float:
    window = bins * timing.bin_width
    if not corrected:
        return 1e3 / window
    if frequency is not None:
        return checked_frequency(frequency)
    # The usual laser rates, so that files of one instrument share a plot whatever their decays.
    return timing.frequency or 80 / 2.0 ** math.ceil(math.log2(window / (1.1 * 12.5)))


def _facts(calibration: Calibration) -> dict[str, Any]:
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


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
