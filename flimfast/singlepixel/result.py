"""What a single-pixel reconstruction returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.arrays import array_module, to_host
from flimfast.backend.devices import Array, select_device
from flimfast.backend.hadamard import hadamard
from flimfast.decay.timing import Timing
from flimfast.singlepixel.patterns import Patterns

METHODS = ("direct", "tv", "net", "tvrecon", "netflics")


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction:
    """Images of one or more scenes. Arrays are float32, and lie where the counts did.

    Attributes
    ----------
    intensity
        ``(..., size, size)``: photons in all gates, for one unit of exposure.
    lifetime
        ``(..., size, size)`` in ns, weighted by intensity. ``netflics`` and ``tvrecon`` assume
        one exponential. NaN where there is none.
    lifetime_error
        Its standard error in ns, from the noise and from the detail that smoothing loses.
    status
        ``(..., size, size)`` uint8: a `flimfast.backend.fit.Status` for each pixel.
    misfit
        ``(...)``: the mean squared difference between the measurements and those that the images
        would give, in units of the noise variance. Up to about 2, the images explain the data.
    shift
        ``(...)``: how much later than the IRF the scene's pulse came, in ns.
    noise
        ``(...)``: the variance of the measurements over that of photon counting.
    full_field
        ``(..., time)``: the decay of the whole scene.
    lifetimes, fractions, fraction_errors
        With ``components=2``, else None: the scene's two lifetimes ``(..., 2)``, shortest first,
        each pixel's fractions by amplitude ``(..., size, size, 2)``, and the standard error of
        either ``(..., size, size)``.
    irf_source
        "measured", "reference" or "estimated", or None for data without a time axis.
    """

    intensity: Array
    lifetime: Array
    lifetime_error: Array
    status: Array
    misfit: Array
    shift: Array
    noise: Array
    full_field: Array
    lifetimes: Array | None
    fractions: Array | None
    fraction_errors: Array | None
    timing: Timing | None
    patterns: Patterns
    irf_source: str | None
    _arrays: Mapping[str, Array]
    _gain: NDArray[np.float32] | None

    @property
    def methods(self) -> NDArray[np.str_]:
        """The method that made each scene, with shape ``(...)``."""
        return np.asarray(np.array(METHODS)[to_host(self._arrays["method"])])

    @property
    def method(self) -> str:
        """The method's name. Where ``auto`` chose differently among the scenes, "net+tv"."""
        return "+".join(np.unique(self.methods))

    def decays(self) -> Array:
        """Return each pixel's decay, as ``(..., size, size, time)`` on the recorded time axis.

        They sum to `intensity`, but are not Poisson counts. ``direct`` and ``tvrecon`` give the
        image of every gate. The other methods give the decays of their few temporal channels.
        """
        xp, arrays, size = array_module(self.intensity), self._arrays, self.patterns.size
        if "curves" in arrays:
            cube = arrays["images"].swapaxes(-1, -2) @ arrays["curves"]
        elif "gates" in arrays:
            cube = arrays["gates"].copy()
        else:
            rows = arrays["differences"]
            cube = xp.zeros((*rows.shape[:-2], size**2, rows.shape[-1]), np.float32)
            index = (..., xp.asarray(self.patterns.index), slice(None))
            if self.patterns.repeats.max() > 1:
                xp.add.at(cube, index, rows)
            else:
                cube[index] = rows
            hadamard(select_device(cube), cube, axis=-2, scale=1 / size**2, out=cube)
        if self._gain is not None:
            cube *= xp.asarray(self._gain)[:, None]
        return cube.reshape(*self.intensity.shape, cube.shape[-1])

    def __repr__(self) -> str:
        return f"Reconstruction({self.method!r}, shape={self.intensity.shape})"

    def _repr_html_(self) -> str:
        from flimfast.report.notebook import to_html

        return to_html(self)
