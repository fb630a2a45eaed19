"""A scene's measurements, reduced from all gates to a few channels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.devices import Array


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
    lifetimes, grid
        A logarithmic grid in ns: on the host, and as float32 on the device.
    signatures, flat
        ``(scene, lifetime, channel)`` and ``(scene, channel)``: what the channels read for one
        recorded photon of each lifetime, and of flat background.
    recorded
        ``(scene, lifetime)``: the share of a period's photons that the valid gates record.
    mixes
        ``(scene, 2, channel)``: the mixes that read fluorescence photons, and their lifetimes' sum.
    usual
        ``(scene,)``: the place on the grid of the scene's commonest lifetime.
    curves
        ``(scene, channel, bin)``: a pixel's decay is the sum of these, weighted by its channels.
    """

    xp: Any
    spectrum: Array
    noise: Array
    lifetimes: NDArray[np.float64]
    grid: Array
    signatures: Array
    flat: Array
    recorded: Array
    mixes: Array
    usual: Array
    curves: Array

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

    def knots(self) -> tuple[Array, Array]:
        """Return the ratio of the two mixes that each lifetime reads, made to rise, and the grid.

        Far from the lifetimes that a scene holds, the mixes are free to read anything. The table
        is kept as it is outwards from the usual lifetime, for as long as it makes sense.
        """
        xp = self.xp
        photons, moment = xp.moveaxis(self.signatures @ self.mixes.swapaxes(1, 2), 2, 0)
        ratios = moment / xp.maximum(photons, 0.05)
        grid = self.grid
        steps = xp.maximum(ratios[:, 1:] - ratios[:, :-1], 0.01 * (grid[1:] - grid[:-1]))
        rising = xp.zeros_like(ratios)
        rising[:, 1:] = steps.cumsum(axis=1)
        return rising + (ratios - rising)[xp.arange(len(ratios)), self.usual][:, None], grid


def cubic_weights(x: Array) -> tuple[Array, Array, Array, Array]:
    """Return Lagrange's weights for the values at 0, 1, 2 and 3."""
    early, late = x * (x - 1), (x - 2) * (x - 3)
    return late * (1 - x) / 6, late * x / 2, early * (3 - x) / 2, early * (x - 2) / 6
