"""Where each scene's pulse lies, and which of its gates can be trusted."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.devices import Array, Device, to_host
from flimfast.decay.simulate import gaussian_irf
from flimfast.decay.timing import Timing
from flimfast.singlepixel import temporal

if TYPE_CHECKING:
    from flimfast.fitting.calibration import Calibration


@dataclass
class Alignment:
    """The decay model of a chunk of scenes.

    Attributes
    ----------
    irfs, periods
        On the host: one for each scene, or a single one for all.
    shift
        ``(scene,)``: how much later than its IRF each pulse comes, in ns.
    valid
        ``(scene, bin)``: the gates that take part in lifetimes.
    atoms, photons
        As in `temporal.CurveFit`.
    """

    irfs: list[NDArray[np.float64]]
    periods: list[float | None]
    shift: Array
    valid: Array
    atoms: Array
    photons: Array

    def instrument(self, scene: int) -> tuple[NDArray[np.float64], float | None]:
        """Return a scene's IRF and period."""
        return self.irfs[scene % len(self.irfs)], self.periods[scene % len(self.periods)]


class Aligner:
    """Finds each scene's shift against an IRF, or estimates the IRF from the scene.

    With an IRF and a period it works on the device. Without either, each scene's full-field
    decay goes to the host, unless a `calibration` has settled both.
    """

    def __init__(
        self,
        device: Device,
        timing: Timing,
        bins: int,
        irf: NDArray[np.float64] | None,
        shift: float | None,
        cover: tuple[float, ...] = (),
        calibration: Calibration | None = None,
    ) -> None:
        self.device, self.timing, self.irf, self.shift = device, timing, irf, shift
        self.period = timing.period
        valid = np.arange(bins) < math.floor((timing.period or 1e300) / timing.bin_width + 0.01)
        if calibration is not None:
            self.irf, self.period, valid = calibration.irf, calibration.period, calibration.fitted
        self.valid = device.table(valid)

        typical = gaussian_irf(Timing(1), bins, bins / 2, max(bins / 64, 0.5))
        self.lifetimes = temporal.lifetime_grid(timing, typical if irf is None else irf, cover)
        self.grid = device.table(self.lifetimes.astype(np.float32))
        # What the readings should give for a photon: its lifetime, one, and a curved function
        # that lets the channels follow a decay's shape. Background reads zero in all three.
        grid = self.lifetimes / math.sqrt(self.lifetimes[0] * self.lifetimes[-1])
        targets = np.stack([self.lifetimes, grid**0, 1 / (1 + grid)], axis=1)
        self.targets = device.table(np.vstack([targets, np.zeros(3)]))

        self._model: temporal.Response | Array | None = None
        if self.irf is None or (self.period is None and calibration is None):
            return
        known = Timing(timing.bin_width, self.period)
        if shift is None and bins >= temporal.FEWEST_BINS_TO_ALIGN and self.period is not None:
            self._model = temporal.Response(device, self.irf, known, self.lifetimes)
            return
        if shift is None:
            self.shift = calibration.shift if calibration else 0.0
        atoms = temporal.atoms_at(self.irf, known, self.lifetimes, self.shift or 0.0)
        self._model = device.table(atoms[None])

    def align(self, curve: Array, variance: Array) -> Alignment:
        """Model ``(scene, bin)`` full-field decays, given their variance."""
        xp = self.device.xp
        if self._model is None:
            return self._align_on_host(curve, variance)
        assert self.irf is not None
        valid = self.valid & _between_limits(xp, curve)
        fit = temporal.fit_curves(xp, curve, variance, valid, self._model)
        shift = fit.shift * self.timing.bin_width + (self.shift or 0.0)
        return Alignment([self.irf], [self.period], shift, valid, fit.atoms, fit.photons)

    def _align_on_host(self, curve: Array, variance: Array) -> Alignment:
        from flimfast.fitting.calibration import calibrate

        found = [
            calibrate(decay, self.timing, self.irf, shift=self.shift)
            for decay in as_photon_counts(curve, variance)
        ]
        atoms = [
            temporal.atoms_at(
                c.irf, Timing(self.timing.bin_width, c.period), self.lifetimes, c.shift
            )
            for c in found
        ]
        table = self.device.table
        valid = table(np.stack([c.fitted for c in found]))
        fit = temporal.fit_curves(self.device.xp, curve, variance, valid, table(np.stack(atoms)))
        shift = table(np.array([c.shift for c in found], np.float64))
        irfs, periods = [c.irf for c in found], [c.period for c in found]
        return Alignment(irfs, periods, shift, valid, fit.atoms, fit.photons)


def as_photon_counts(curve: Array, variance: Array) -> NDArray[np.float64]:
    """Return curves on the host, scaled so that their noise is about Poisson's."""
    values = to_host(curve).clip(0)
    scale = values.sum(axis=1) / to_host(variance).sum(axis=1)
    counts: NDArray[np.float64] = np.rint(values * scale[:, None])
    return counts


def _between_limits(xp: Any, curve: Array) -> Array:
    """Leave out empty gates at either end, and the dim ones beside them, which may be distorted.

    Where the gates are empty only for want of light, next to nothing is lost.
    """
    bins = curve.shape[1]
    if bins < temporal.FEWEST_BINS_TO_ALIGN:
        return xp.ones(curve.shape, bool)
    lit, place = curve != 0, xp.arange(bins)
    first, last = lit.argmax(axis=1)[:, None], bins - 1 - lit[:, ::-1].argmax(axis=1)[:, None]
    margin = bins // 24 + 1
    beside = ((first > 0) & (place < first + margin)) | (
        (last < bins - 1) & (place > last - margin)
    )
    near_end = xp.minimum(place - first, last - place)
    dim = curve < 0.2 * curve.max(axis=1, keepdims=True)
    return (near_end >= 0) & ~(beside & dim)
