"""A scene's measurements, reduced from all gates to a few channels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.devices import Array

KNOTS_PER_STEP = 3
_SPREAD_OF_ONE = 0.33
_FEWEST_BINS_TO_SEE_MIXTURES = 16


@dataclass
class Subspace:
    """Weighted sums over the gates that keep what the measurements say about lifetimes.

    Channel 0 counts photons. The noise of all channels is equal and independent.

    Attributes
    ----------
    spectrum
        ``(scene, channel, size**2)``: ``H @ image / size``, with 0 where nothing was measured.
    noise
        ``(scene,)``: the standard deviation of an entry of precision 1.
    lifetimes
        A logarithmic grid in ns, on the host.
    grid, refinement
        A finer one on the device, and the matrix that interpolates to it.
    signatures, flat
        ``(scene, lifetime, channel)`` and ``(scene, channel)``: what the channels read for one
        recorded photon of each lifetime, and of flat background.
    recorded
        ``(scene, lifetime)``: the share of a period's photons that the valid gates record.
    mixes
        ``(scene, 2, channel)``: the mixes that read fluorescence photons, and their lifetimes' sum.
    shares
        ``(scene, lifetime)``: roughly the share of the scene's photons that each lifetime has.
    curves
        ``(scene, channel, bin)``: a pixel's decay is the sum of these, weighted by its channels.
    """

    xp: Any
    spectrum: Array
    noise: Array
    lifetimes: NDArray[np.float64]
    grid: Array
    refinement: Array
    signatures: Array
    flat: Array
    recorded: Array
    mixes: Array
    shares: Array
    curves: Array
    _ratios: Array | None = None

    def interpolate(self, table: Array, lifetimes: Array) -> Array:
        """Read a ``(scene, grid, k)`` table at ``(scene, n)`` lifetimes, as ``(scene, k, n)``."""
        xp, grid = self.xp, self.lifetimes
        step = math.log(grid[1] / grid[0])
        place = (xp.log(lifetimes.clip(grid[0], grid[-1]) / grid[0]) / step).astype(np.float32)
        first = (xp.floor(place) - 1).clip(0, len(grid) - 4)
        rows = first.astype(np.int64) + len(grid) * xp.arange(len(table))[:, None]
        columns = table.reshape(-1, table.shape[2]).T
        values = sum(
            columns.take(rows + k, axis=1) * weight
            for k, weight in enumerate(cubic_weights(place - first))
        )
        return xp.ascontiguousarray(xp.swapaxes(values, 0, 1))

    def images(self, intensity: Array, lifetime: Array) -> Array:
        """Return the channel images of single exponentials, from two ``(scene, pixel)`` maps.

        A pixel without a lifetime gets the decay of the whole scene.
        """
        if len(self.lifetimes) == 0:
            return intensity[:, None]
        known = lifetime > 0
        filled = self.xp.where(known, lifetime, np.float32(self.lifetimes[0]))
        images = self.interpolate(self.signatures, filled) * (intensity * known)[:, None]
        images[:, 0] = intensity
        return images

    def knots(self, images: Array | None = None, noise: float = 0.0) -> tuple[Array, Array]:
        """Return the ratio of the mixes that each knot reads, made to rise, and the knots in ns.

        Far from the lifetimes that a scene holds, the mixes are free to read anything. The table
        is kept as it is outwards from the commonest lifetime, for as long as it makes sense.

        It is right for single exponentials. In a mixture the errors of the components cancel
        without it, so it counts only as far as the `images` hold the lifetimes apart. `noise` is
        what they have left, in units of the spectrum's.
        """
        if self._ratios is None:
            self._ratios = self._single_ratios()
        ratios = self._ratios
        if images is not None and self.curves.shape[2] >= _FEWEST_BINS_TO_SEE_MIXTURES:
            mixed = self._mixedness(images, noise, ratios[:, ::KNOTS_PER_STEP])
            ratios = ratios + mixed * (self.grid - ratios)
        return ratios, self.grid

    def _single_ratios(self) -> Array:
        xp, knots = self.xp, self.grid
        readings = self.mixes @ self.signatures.swapaxes(1, 2) @ self.refinement
        ratios = readings[:, 1] / xp.maximum(readings[:, 0], 0.05)
        steps = xp.maximum(ratios[:, 1:] - ratios[:, :-1], 0.01 * (knots[1:] - knots[:-1]))
        rising = xp.zeros_like(ratios)
        rising[:, 1:] = steps.cumsum(axis=1)
        usual = xp.arange(len(ratios)), KNOTS_PER_STEP * self.shares.argmax(axis=1)
        return rising + (ratios - rising)[usual][:, None]

    def _mixedness(self, images: Array, noise: float, ratios: Array) -> Array:
        """Return the share of the variance of a scene's lifetimes that lies within its pixels."""
        xp = self.xp

        def mean(values: Array, weights: Array) -> Array:
            total = weights.sum(axis=1, keepdims=True) + 1e-30
            return (values * weights).sum(axis=1, keepdims=True) / total

        centre = mean(ratios, self.shares)
        overall = mean((ratios - centre) ** 2, self.shares)
        # The second mix then reads the photons times their lifetime's distance from the centre.
        mixes = self.mixes.copy()
        mixes[:, 1] -= centre * mixes[:, 0]
        sums = mixes @ (images / self.noise[:, None, None])
        spread = noise * xp.sqrt((mixes * mixes).sum(axis=2, keepdims=True))
        least = xp.maximum(3 * spread[:, 0], 0.02 * sums[:, 0].max(axis=1, keepdims=True))
        photons = xp.maximum(sums[:, 0], least + 1e-30)
        squares = (sums[:, 1] ** 2 - spread[:, 1] ** 2) / (photons * photons)
        between = mean(squares, photons * (sums[:, 0] > least))
        # The fit spreads even one lifetime over its neighbours on the grid, which is no mixture.
        within = overall - between
        sure = (within / (_SPREAD_OF_ONE * centre) ** 2 - 1).clip(0, 1)
        return xp.fmin(xp.fmax(sure * within / overall, 0), 1)


@cache
def refinement(points: int) -> NDArray[np.float32]:
    """Return the matrix that interpolates from a grid of so many points to its knots."""
    place = np.linspace(0, points - 1, (points - 1) * KNOTS_PER_STEP + 1)
    first = (np.floor(place).astype(int) - 1).clip(0, points - 4)
    matrix = np.zeros((points, len(place)), np.float32)
    matrix[first + np.arange(4)[:, None], np.arange(len(place))] = cubic_weights(place - first)
    return matrix


def cubic_weights(x: Array) -> tuple[Array, Array, Array, Array]:
    """Return Lagrange's weights for the values at 0, 1, 2 and 3."""
    early, late = x * (x - 1), (x - 2) * (x - 3)
    return late * (1 - x) / 6, late * x / 2, early * (3 - x) / 2, early * (x - 2) / 6
