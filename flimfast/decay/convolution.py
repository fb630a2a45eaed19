"""Convolution of decays with an instrument response."""

from __future__ import annotations

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flimfast.backend.arrays import Array, as_numbers, to_host
from flimfast.backend.convolve import Convolution
from flimfast.backend.devices import Device, select_device
from flimfast.backend.fit import model_decays
from flimfast.decay.timing import Timing
from flimfast.errors import InputError


def convolve(
    decays: Array,
    irf: Array,
    *,
    adjoint: bool = False,
    out: Array = None,
    device: str | Device | None = None,
    threads: int | None = None,
) -> Array:
    """Return the circular convolution of each decay with an instrument response.

    ``y[..., i] = sum_j irf[j] * decays[..., (i - j) % bins]``. The response is used as given, so
    one that sums to 1 keeps the photons. It runs through a Fourier transform in float32: errors
    are about 1e-7 of each curve's peak in every bin, so an empty bin can come out just below zero.

    Parameters
    ----------
    decays
        (..., bins), for any bin count up to 2**20.
    irf
        (bins,).
    adjoint
        Apply the transposed operator, which is the circular correlation with `irf`.
    out
        A C-contiguous float32 array for the result. It may be `decays`.
    device, threads
        "cpu" or "cuda", by default where `decays` lies; and the CPU threads, by default all.

    Returns
    -------
    ndarray
        float32, with the shape of `decays`.

    Examples
    --------
    >>> convolve([8, 4, 2, 1], [0, 0.5, 0.5, 0]).round(3)
    array([1.5, 4.5, 6. , 3. ], dtype=float32)
    """
    decays = as_numbers(decays, "decays (..., bins)")
    if adjoint:
        irf = np.roll(to_host(as_numbers(irf, "irf"))[::-1], 1)
    return Convolution(select_device(decays, device, threads), irf)(decays, out)


def convolve_exponentials(
    lifetimes: ArrayLike, irf: ArrayLike, timing: Timing, shift: float = 0.0
) -> NDArray[np.float64]:
    """Return the decay of one photon a period for each lifetime: the model that `fit` uses.

    ``exp(-t / lifetime) / lifetime`` is convolved with the response in continuous time, by a
    recursion over bins, and integrated over each bin. Earlier pulses are included where the period
    is known. So a decay sums to 1 if the window is a whole period, and to less if it is shorter.

    Parameters
    ----------
    lifetimes
        In ns, of any shape. NaN gives a decay of NaN.
    irf
        (bins,), at any scale and without background.
    timing
        The bin width and the period.
    shift
        How many ns later than `irf` the response is.

    Returns
    -------
    ndarray
        float64, (..., bins).

    Examples
    --------
    >>> irf = np.exp(-0.5 * ((np.arange(250) - 20) / 2) ** 2)
    >>> decays = convolve_exponentials([0.5, 4.0], irf, Timing(0.05, period=12.5))
    >>> decays.shape, decays.sum(-1).round(4)
    ((2, 250), array([1., 1.]))
    """
    values = to_host(as_numbers(lifetimes, "lifetimes", 0)).astype(np.float64)
    response = to_host(as_numbers(irf, "irf"))
    if not isinstance(timing, Timing):
        raise InputError(f"timing must be a Timing(bin_width, period), not {timing!r}.")
    if not isinstance(shift, Real) or not math.isfinite(shift):
        raise InputError(f"shift must be a number of ns, not {shift!r}.")
    if response.ndim != 1:
        raise InputError(f"irf must be one curve, but has the shape {response.shape}.")
    if np.any((values <= 0) | np.isinf(values)):
        raise InputError("lifetimes must be positive, finite numbers of ns.")
    missing = np.isnan(values)
    values[missing] = timing.bin_width
    decays = model_decays(response, timing.bin_width, timing.period, values, shift)
    decays[missing] = np.nan
    return decays
