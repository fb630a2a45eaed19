"""Intensities as the thresholds take them: plain arrays, and bounded samples of their values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.arrays import to_host
from flimfast.decay.shape import Curve
from flimfast.errors import InputError

Pixels = NDArray[Any]
Mask = NDArray[np.bool_]

_SAMPLE = 8192  # Pixels that are sorted to find quantiles and the step of quantised counts.


def host_pixels(intensity: Any) -> Pixels:
    """Return intensities as a NumPy array of real numbers, with NaN for masked ones."""
    on_device = hasattr(intensity, "__cuda_array_interface__")
    image = to_host(intensity) if on_device else np.asarray(intensity)
    if image.dtype.kind not in "fiub":
        raise InputError(
            f"The intensity must be real numbers, not {type(intensity).__name__} of {image.dtype}. "
            "Of a result, pass .intensity."
        )
    mask = getattr(intensity, "mask", None) if isinstance(intensity, np.ndarray) else None
    return image if mask is None else np.where(mask, np.nan, image)


def plain_pixels(intensity: Any) -> Pixels:
    """Return `host_pixels` in C order, as float32 or, where that rounds, float64."""
    image = host_pixels(intensity)
    dtype = np.float32 if np.can_cast(image.dtype, np.float32) else np.float64
    return np.ascontiguousarray(image, dtype)


def read_only(image: Pixels) -> Pixels:
    """Flatten for a kernel. One compiled signature then serves writable arrays too."""
    flat = np.ascontiguousarray(image).reshape(-1)
    flat.flags.writeable = False
    return flat


def spread_stride(pixels: int, least: int) -> int:
    """Return the step that takes evenly spread pixels, no fewer than about `least`, or all."""
    stride = max(pixels // least, 1)
    while math.gcd(stride, pixels) > 1:  # Else it would take whole columns of an image.
        stride += 1
    return stride


def spread_sample(image: Pixels, least: int) -> Pixels:
    """Return the pixels at `spread_stride`."""
    return image.reshape(-1)[:: spread_stride(image.size, least)]


def sorted_sample(image: Pixels, least: int = _SAMPLE) -> Curve:
    """Return a bounded sample of the finite values, in ascending order."""
    ordered = np.sort(spread_sample(image, least))
    if len(ordered) and not (math.isfinite(ordered[0]) and math.isfinite(ordered[-1])):
        finite = ordered[np.isfinite(ordered)]
        if 2 * len(finite) < len(ordered):
            return sorted_sample(image[np.isfinite(image)], least)
        ordered = finite
    return ordered.astype(np.float64)


def quantisation_step(ordered: Curve, index: int) -> float:
    """Return the usual gap between the distinct values around ``ordered[index]``."""
    gaps = ordered[1:] - ordered[:-1]
    # Equal counts that were scaled or averaged can differ by float32's rounding.
    (jumps,) = (gaps > 2e-6 * abs(ordered[index])).nonzero()
    at = int(jumps.searchsorted(index))
    near = sorted(gaps[jumps[max(at - 4, 0) : at + 5]].tolist())
    return near[(len(near) - 1) // 2] if near else 0.0
