"""The decays that an instrument can record, and the few sums over gates that tell them apart."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.devices import Array, Device
from flimfast.backend.fit import model_decays
from flimfast.decay.timing import Timing

GRID = 14  # lifetimes; with the background and a slope they fill whole vectors
CHANNELS = 4
FEWEST_BINS_TO_ALIGN = 16
_ROUNDS = 4
_MODEL_ERROR = 0.005  # No IRF is known better, however many photons a curve holds.
_LEAST_SHARE = 0.05  # of the photons that a lifetime could have, where the fit finds none
_REGION_SHARE = 0.1  # of a lifetime's photons, over which its reading should be unbiased


def lifetime_grid(
    timing: Timing, irf: NDArray[np.float64], cover: tuple[float, ...] = ()
) -> NDArray[np.float64]:
    """Return a logarithmic grid over the lifetimes that this instrument can tell apart, in ns."""
    window = len(irf) * timing.bin_width
    span = min(timing.period or window, 4 * window)
    width = timing.bin_width / irf.max()
    shortest = min(span / 160, max(1.5 * timing.bin_width, width / 3))
    return np.geomspace(min((shortest, *cover)), max((0.8 * span, *cover)), GRID)


def atoms_at(
    irf: NDArray[np.float64],
    timing: Timing,
    lifetimes: NDArray[np.float64],
    shift: float,
) -> NDArray[np.float64]:
    """Return ``(bin, GRID + 2)``: a photon of each lifetime, one of flat background, and zeros."""
    atoms = np.zeros((len(irf), GRID + 2))
    atoms[:, :GRID] = model_decays(irf, timing.bin_width, timing.period, lifetimes, shift).T
    atoms[:, GRID] = 1 / len(irf)
    return atoms


@lru_cache(maxsize=8)
def _shifted_atoms(
    irf_bytes: bytes, timing: Timing, lifetimes: tuple[float, ...], phases: int
) -> NDArray[np.float64]:
    irf = np.frombuffer(irf_bytes)
    bins = len(irf)
    table = np.empty((3, bins, phases, GRID + 2))
    for window, phase in np.ndindex(3, phases):
        shift = -((window - 1) * bins + phase / phases) * timing.bin_width
        table[window, :, phase] = atoms_at(irf, timing, np.array(lifetimes), shift)
    return table.reshape(-1, GRID + 2)


class Response:
    """An instrument's decays on a device, tabulated for every shift up to a whole window."""

    def __init__(
        self,
        device: Device,
        irf: NDArray[np.float64],
        timing: Timing,
        lifetimes: NDArray[np.float64],
    ) -> None:
        self.xp, self.bins = device.xp, len(irf)
        self.width = max(1, min(round(1 / irf.max()), self.bins // 4))
        self.phases = min(8, math.ceil(16 * irf.max()))
        table = _shifted_atoms(irf.tobytes(), timing, tuple(lifetimes), self.phases)
        self.table = device.table(table)
        unshifted = (self.bins + np.arange(self.bins)) * self.phases
        self._rows = device.table(unshifted)
        self._rise = int(_steepest_rise(np, table[unshifted, GRID // 3][None], self.width)[0])
        self._period = round((timing.period or math.inf) / timing.bin_width, 0)

    def nearest(self, shift: Array) -> tuple[Array, Array]:
        """Return the atoms at the tabulated shift next to each `shift`, and that shift in bins."""
        steps = self.xp.rint(shift * self.phases)
        return self._gather(steps), steps / self.phases

    def exact(self, shift: Array) -> Array:
        """Return the atoms at each `shift` in bins, as ``(scene, bin, GRID + 2)``."""
        steps = self.xp.floor(shift * self.phases)
        early, late = self._gather(steps), self._gather(steps + 1)
        late -= early
        late *= (shift * self.phases - steps)[:, None, None]
        late += early
        return late

    def rough_shift(self, curve: Array) -> Array:
        """Return the whole bins by which each curve rises later than the model does."""
        shift = (_steepest_rise(self.xp, curve, self.width) - self._rise).astype(np.float64)
        if self._period <= 2 * self.bins:
            shift = (shift + self._period // 2) % self._period - self._period // 2
        return shift

    def _gather(self, steps: Array) -> Array:
        rows = self._rows - steps.astype(np.int64)[:, None]
        return self.table.take(rows.clip(0, len(self.table) - 1), axis=0)


def _steepest_rise(xp: Any, curve: Array, width: int) -> Array:
    running = xp.concatenate([curve[:, -width - 1 :], curve, curve[:, :width]], 1).cumsum(axis=1)
    bins = curve.shape[1]
    later, now = running[:, 2 * width : 2 * width + bins], running[:, width : width + bins]
    return (later - 2 * now + running[:, :bins]).argmax(axis=1)


@dataclass
class CurveFit:
    """What the full-field decays say about their scenes.

    Attributes
    ----------
    shift
        ``(scene,)`` in bins.
    atoms
        ``(scene, bin, GRID + 2)`` at that shift.
    photons
        ``(scene, GRID + 1)``: roughly how many photons each lifetime and the background have.
    """

    shift: Array
    atoms: Array
    photons: Array


def fit_curves(
    xp: Any, curve: Array, variance: Array, valid: Array, model: Response | Array
) -> CurveFit:
    """Fit each curve as a sum of atoms, and find its shift if `model` is a `Response`.

    Each round is a ridge regression, with the curve's slope as a further atom: a Gauss-Newton
    step in the shift. An atom's prior is its last amplitude, so those that go negative drop out,
    as under a bound. Otherwise short lifetimes of either sign could stand in for a shift.
    """
    weights = (valid / (variance + (_MODEL_ERROR * curve) ** 2))[:, :, None]
    prior = xp.empty((len(curve), GRID + 2))
    prior[:] = curve.sum(axis=1, keepdims=True)
    least = 1e-6 * prior[:, :-1]
    aligning = isinstance(model, Response)
    shift = model.rough_shift(curve) if aligning else xp.zeros(len(curve))
    prior[:, -1] = model.width if aligning else 1
    fitted = curve
    for turn in range(_ROUNDS):
        atoms = model
        if aligning:
            atoms, shift = model.nearest(shift)
            atoms[:, 1:-1, -1] = 0.5 * (fitted[:, :-2] - fitted[:, 2:])
        weighted = (atoms * weights).swapaxes(1, 2)
        photons = _ridge(xp, weighted @ atoms, prior, weighted @ curve[:, :, None])
        if aligning:
            shift = shift + photons[:, -1, 0].clip(-model.width / 2 - 0.5, model.width / 2 + 0.5)
            fitted = (atoms[:, :, :-1] @ photons[:, :-1])[:, :, 0]
        if turn:
            prior[:, :-1] = photons[:, :-1, 0].clip(0) + 1e-3 * xp.abs(photons[:, :-1, 0]) + least
    atoms = model.exact(shift) if aligning else model
    return CurveFit(shift, atoms, photons[:, :-1, 0].clip(0))


def _ridge(xp: Any, gram: Array, prior: Array, right: Array) -> Array:
    """Solve ``(gram + diag(prior**-2)) x = right``, scaled so that a prior may be tiny."""
    scale = prior[:, :, None]
    scaled = gram * scale * prior[:, None, :]
    # The slight relative term keeps the matrix regular when the data are free of noise.
    scaled += xp.eye(gram.shape[1]) * (1 + 1e-13 * scaled)
    return scale * xp.linalg.solve(scaled, scale * right)


def plausible_photons(xp: Any, atoms: Array, ceiling: Array, found: Array) -> Array:
    """Return the photons that a region of each lifetime, or of background, may well have.

    A lifetime with decay ``d`` has at most ``1 / sum(d**2 / ceiling)`` photons in a scene whose
    curve stays under `ceiling`. Those that the fit has `found`, and their neighbours, count fully.
    """
    most = 1 / (((1 / ceiling)[:, None, :] @ (atoms * atoms))[:, 0] + 1e-300)
    near = found.copy()
    near[:, 1:GRID] += found[:, : GRID - 1]
    near[:, : GRID - 1] += found[:, 1:GRID]
    most = xp.minimum(most, 10 * ceiling.sum(axis=1, keepdims=True))
    return _REGION_SHARE * xp.minimum(most, near + _LEAST_SHARE * most)


def reading_weights(
    xp: Any, atoms: Array, variance: Array, plausible: Array, targets: Array
) -> Array:
    """Return ``(scene, k, bin)`` weights whose sum over a decay reads ``targets[:, k]``.

    Each minimises ``sum_l plausible_l**2 (w . atom_l - target_l)**2 + sum_t w_t**2 variance_t``:
    the squared bias on what the scene may hold, plus the noise.
    """
    weighted = (atoms / variance[:, :, None]).swapaxes(1, 2)
    right = xp.broadcast_to(targets, (len(atoms), *targets.shape))
    return _ridge(xp, weighted @ atoms, plausible, right).swapaxes(1, 2) @ weighted


def whiten(xp: Any, readings: Array, variance: Array) -> tuple[Array, Array]:
    """Return channels with equal and independent noise, and the mixes that give back `readings`.

    Channel 0 is the plain sum over gates. The others follow by Gram-Schmidt, and one that adds
    nothing new is zero.
    """
    share = (variance / variance.sum(axis=1, keepdims=True))[:, :, None]
    count = min(CHANNELS, variance.shape[1])
    channels = xp.ones((len(variance), count, variance.shape[1]))
    for k in range(1, count):
        new, done = readings[:, k - 1 : k], channels[:, :k]
        rest = new - (new @ (share * done.swapaxes(1, 2))) @ done
        norm = (rest * rest) @ share
        useful = norm > 1e-14 * ((new * new) @ share)
        channels[:, k : k + 1] = rest * (useful / xp.sqrt(norm + 1e-300))
    return channels, readings @ (share * channels.swapaxes(1, 2))


def synthesis(xp: Any, channels: Array, atoms: Array, plausible: Array, curve: Array) -> Array:
    """Return the ``(scene, channel, bin)`` curves that turn channel values back into a decay.

    The decay is the likeliest one that has those values: ``C w (w' C w)^-1``, where the
    covariance ``C`` holds the scene's own `curve` and the plausible atoms.
    """
    total = curve.sum(axis=1)[:, None, None]
    shapes = xp.concatenate([atoms * plausible[:, None], 10 * curve[:, :, None]], axis=2) / total
    spread = (channels @ shapes) @ shapes.swapaxes(1, 2) + 1e-9 * channels * (
        curve[:, None] / total
    )
    gram = spread @ channels.swapaxes(1, 2) + 1e-15 * xp.eye(channels.shape[1])
    return xp.linalg.inv(gram) @ spread
