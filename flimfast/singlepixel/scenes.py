"""A chunk of single-pixel scenes on a device, and what is estimated from each of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.devices import Array, Device
from flimfast.backend.pool import pool_groups
from flimfast.backend.weighted_sum import weighted_sum
from flimfast.singlepixel import noise, temporal
from flimfast.singlepixel.alignment import Aligner
from flimfast.singlepixel.sampling import Sampling
from flimfast.singlepixel.subspace import Subspace

_PROBED_PATTERNS = 16
_FEWEST_BINS_TO_PROBE = 8


@dataclass
class _Light:
    curve: Array  # (scene, bin): the full-field decay, for one unit of exposure
    ceiling: Array  # the same with a floor for its noise
    variance: Array  # (scene, bin): of a difference of precision 1
    averaged: float  # how many such measurements the curve is the mean of
    poisson: Array  # (scene,): the variance that photon statistics give a difference
    finite: Array


class Scenes:
    """Counts of shape ``(scene, pattern, side, bin)``, prepared for any method.

    Every step works on all scenes at once and stays on the device, unless the `aligner` has to
    estimate an IRF or a period.

    Attributes
    ----------
    curve
        ``(scene, bin)``: the full-field decay.
    variance
        ``(scene, bin)``: that of a difference of precision 1, leaving out a source's flicker.
    subspace
        The measurements in a few channels.
    shift
        ``(scene,)``: how much later than the IRF the pulse comes, in ns.
    excess
        ``(scene,)``: the variance of the noise over Poisson's.
    finite
        ``(scene,)``: False where the counts hold NaN or inf.
    timed
        ``(scene,)``: whether the measurements can give lifetimes at all.
    """

    def __init__(
        self, device: Device, counts: Array, sampling: Sampling, aligner: Aligner | None
    ) -> None:
        self.device, self.xp, self.counts = device, device.xp, counts
        self.sampling, self.aligner = sampling, aligner
        self.patterns, self.precision = sampling.patterns, sampling.precision
        self.size, self.bins = sampling.patterns.size, counts.shape[-1]
        light = self._light()
        self.curve, self.variance = light.curve, light.variance
        self.curve_variance = light.variance / light.averaged
        self.subspace = self._project(light) if aligner else self._count(light)
        self.finite = light.finite & self.xp.isfinite(self.subspace.spectrum.sum(axis=(1, 2)))
        self.excess = (self.subspace.noise * self.size) ** 2 / light.poisson

    def differences(self, rows: slice = slice(None)) -> Array:
        """Return each pattern minus its complement as float32 ``(scene, pattern, bin)``.

        Dark counts and exposure are taken out.
        """
        xp, sampling, sides = self.xp, self.sampling, self.counts[:, rows]
        if sampling.sides == 1 or sampling.dark is not None or sampling.rate is not None:
            sides = sides.astype(np.float32)
        if sampling.dark is not None:
            sides -= sampling.dark.reshape(self.counts.shape[1:])[rows]
        if sampling.rate is not None:
            sides *= sampling.rate[rows, :, None]
        if sampling.sides == 1:
            return sides[:, :, 0]
        return xp.subtract(sides[:, :, 0], sides[:, :, 1], dtype=np.float32)

    def _light(self) -> _Light:
        xp, sampling = self.xp, self.sampling
        if sampling.sides == 2:
            exposure = float(sampling.exposure.sum()) / 2
            detected = xp.asarray(pool_groups(self.device, self.counts)) / exposure
            dark = sampling.dark_sum
            curve = detected if dark is None else detected - dark / exposure
            averaged = exposure / sampling.usual_exposure
        else:
            detected = curve = self._full_field_difference()
            averaged = max(len(sampling.full_field), 1)

        # A scene without light, or with NaN, goes through the same steps on a stand-in.
        finite = xp.isfinite(curve.sum(axis=1))
        lit = (finite & (curve.clip(0).sum(axis=1) > 0))[:, None]
        curve, shape = xp.where(lit, curve, 1e-9), xp.where(lit, detected, 1e-9).clip(0) + 1e-30
        total = shape.sum(axis=1, keepdims=True)
        level = poisson = total / sampling.usual_exposure
        if self.bins >= _FEWEST_BINS_TO_PROBE:
            probed = slice(-_PROBED_PATTERNS, None)
            rows = self.differences(rows=probed) * xp.sqrt(sampling.row_precision[probed, None])
            level = noise.gate_variance(xp, rows, shape)[:, None]
            level = xp.where(level < np.inf, xp.maximum(level, (2e-5 * total) ** 2), poisson)

        # Noise that does not grow with the light shows in the curve as negative values.
        steady = 2 * averaged * (curve.clip(None, 0) ** 2).mean(axis=1, keepdims=True)
        gain = xp.maximum(level - self.bins * steady, 0.01 * level) / total
        floor = xp.maximum(gain / averaged + xp.sqrt(steady / averaged), 1e-8 * total)
        variance = gain * (shape + floor) + steady
        return _Light(curve, curve.clip(0) + floor, variance, averaged, poisson[:, 0], finite)

    def _full_field_difference(self) -> Array:
        shown = self.sampling.full_field[:_PROBED_PATTERNS]
        if shown:
            rows = [self.differences(rows=slice(row, row + 1))[:, 0] for row in shown]
            return self.xp.stack(rows).mean(axis=0, dtype=np.float64)
        # Weighting the patterns by their totals adds up the pixels' decays, all with a plus sign.
        values = self.differences()
        totals = values.sum(axis=2)[:, None]
        curve = (totals @ values)[:, 0].astype(np.float64)
        return curve / self.xp.maximum(self.xp.abs(totals).max(axis=2), 1e-30)

    def _count(self, light: _Light) -> Subspace:
        """The subspace of data without a time axis: one channel, and no lifetimes."""
        xp, scenes = self.xp, len(self.counts)
        self.shift, self.timed = xp.full(scenes, np.nan), xp.zeros(scenes, bool)
        ones = xp.ones((scenes, 1, 1), np.float32)
        spectrum, variance = self._measure(ones, light)
        deviation = (xp.sqrt(variance[:, 0]) / self.size).astype(np.float32)
        grid: NDArray[np.float64] = np.empty(0)
        none = ones[:, :0]
        return Subspace(
            xp, spectrum, deviation, grid, none, none, none, ones[:, 0], none, none, none, ones
        )

    def _project(self, light: _Light) -> Subspace:
        xp, aligner = self.xp, self.aligner
        assert aligner is not None
        self.alignment = aligned = aligner.align(light.curve, self.curve_variance)
        self.timing, self.irf, self.shift = aligner.timing, aligned.irfs[0], aligned.shift
        self.timed = aligned.timed & self.sampling.knows_mean
        atoms = aligned.atoms[:, :, :-1] * aligned.valid[:, :, None]
        plausible = temporal.plausible_photons(xp, atoms, light.ceiling, aligned.photons)
        plausible *= aligner.allowed.ever[:-1]
        doubt = light.variance + aligner.model_variance(light.curve)
        readings = temporal.reading_weights(
            xp, atoms, plausible, aligner.targets, light.ceiling, doubt
        )
        readings = temporal.with_arrival_time(xp, readings)
        channels, mixes = temporal.whiten(xp, readings, light.variance)
        spectrum, variance = self._measure(channels.astype(np.float32), light)

        # A source's flicker is noise in channel 0 alone. Scale the others to match it.
        scale = xp.sqrt(variance[:, :1] / variance)[:, :, None]
        spectrum *= scale.astype(np.float32)
        channels *= scale
        responses = channels @ atoms
        recorded = xp.maximum(responses[:, 0], 1e-12)
        signatures = (responses / recorded[:, None]).swapaxes(1, 2).astype(np.float32)
        self.mean_lifetime = _mean_lifetime(light.curve, readings)
        self.plausible_background = plausible[:, -1]
        return Subspace(
            xp,
            spectrum,
            (xp.sqrt(variance[:, 0]) / self.size).astype(np.float32),
            aligner.lifetimes,
            aligner.grid,
            aligner.refinement,
            signatures[:, :-1],
            signatures[:, -1],
            recorded[:, :-1].astype(np.float32),
            (mixes[:, 1::-1] / scale.swapaxes(1, 2)).astype(np.float32),
            (aligned.photons[:, :-1] / light.ceiling.sum(axis=1)[:, None]).astype(np.float32),
            temporal.synthesis(
                xp, channels, atoms, plausible, light.ceiling, light.variance
            ).astype(np.float32),
        )

    def _measure(self, channels: Array, light: _Light) -> tuple[Array, Array]:
        """Return the channels' spectra, and the variance of a difference in each channel."""
        xp, sampling = self.xp, self.sampling
        sums = weighted_sum(self.device, self.counts, channels)
        if sampling.dark is not None:
            sums -= (sampling.dark @ channels.swapaxes(1, 2)).reshape(sums.shape)
        if sampling.rate is not None:
            sums *= sampling.rate[:, :, None]
        sides = xp.ascontiguousarray(sums.transpose(2, 0, 3, 1))
        spectrum = sampling.spectrum(sides[0] - sides[1] if sampling.sides == 2 else sides[0])
        if sampling.mean_from_pairs:
            spectrum[:, :, 0] = (sides[0] + sides[1]).mean(axis=2) / self.size

        expected = light.variance.sum(axis=1, keepdims=True)
        variance = xp.repeat(expected, channels.shape[1], axis=1)
        paired = sampling.sides == 2 and self.patterns.count >= noise.FEWEST_SAMPLES
        probed = self.bins >= _FEWEST_BINS_TO_PROBE
        if paired:
            variance[:] = noise.pair_variance(sampling, sides[0] + sides[1])
        if sampling.band_rows >= noise.FEWEST_SAMPLES:
            bound = noise.band_variance(sampling, spectrum[:, 0], band=0)
            if paired:
                # Pairs need not sum to the same light, and then their sums overstate the noise.
                variance[:, 0] = xp.minimum(variance[:, 0], 1.3 * bound)
            elif not probed:
                variance[:] = bound[:, None]
            else:
                # Detail fades with frequency. What does not is a source's flicker.
                white = noise.band_variance(sampling, spectrum[:, 0], band=1) < 1.3 * bound
                variance[:, 0] = xp.maximum(variance[:, 0], white * bound)
        least = 0.5 * expected if probed else (1e-5 * light.ceiling.sum(axis=1)[:, None]) ** 2
        return spectrum, xp.fmax(variance, least)


def _mean_lifetime(curve: Array, readings: Array) -> Array:
    moment, photons = (readings[:, :2] @ curve[:, :, None])[:, :, 0].T
    return moment / (photons + 1e-300)
