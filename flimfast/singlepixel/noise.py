"""Noise levels measured from single-pixel data. Every function works on a batch of scenes."""

from __future__ import annotations

from typing import Any

import numpy as np

from flimfast.backend.devices import Array
from flimfast.backend.hadamard import hadamard
from flimfast.singlepixel.sampling import Sampling

FEWEST_SAMPLES = 16  # Fewer give no usable variance.
_CLIP = 2.5  # deviations
_CLIPPED_VARIANCE = 0.9776  # of a unit normal, clipped there
_MEAN_ROOT = 0.8222  # of its magnitude


def robust_variance(xp: Any, values: Array) -> Array:
    """Return the variance about zero along the last axis, with outliers clipped."""
    squares = values * values
    count = values.shape[-1]
    roots = xp.sqrt(xp.abs(values)).sum(axis=-1, keepdims=True) * (1 / (count * _MEAN_ROOT))
    variance = xp.square(roots * roots)
    for _ in range(3):
        clipped = xp.minimum(squares, _CLIP**2 * variance)
        variance = clipped.sum(axis=-1, keepdims=True) * (1 / (count * _CLIPPED_VARIANCE))
    return variance[..., 0]


def gate_variance(xp: Any, differences: Array, curve: Array) -> Array:
    """Return the variance that is independent from gate to gate, summed over the gates.

    `differences` is ``(scene, pattern, bin)``. Once the scene's own `curve` is taken out of it,
    the signal that is left is smooth, and a second difference in time keeps only noise.
    """
    shape = (curve / curve.sum(axis=-1, keepdims=True)).astype(np.float32)
    rest = differences - differences.sum(axis=-1, keepdims=True) * shape[:, None]
    rough = (rest[..., 2:] + rest[..., :-2] - 2 * rest[..., 1:-1]).reshape(len(rest), -1)
    return (rough * rough).sum(axis=-1).astype(np.float64) / (6 * differences.shape[1])


def pair_variance(sampling: Sampling, sums: Array) -> Array:
    """Return the variance of a difference, from the sums of the pairs along the last axis.

    A pattern and its complement have independent noise, so their sum varies as much as their
    difference. Steps from one sum to the next do not see a drifting source.
    """
    xp, variances = sampling.device.xp, 1 / sampling.row_precision
    steps = (sums[..., 1:] - sums[..., :-1]) / xp.sqrt(variances[1:] + variances[:-1])
    return robust_variance(xp, steps)


def band_variance(sampling: Sampling, spectrum: Array, band: int) -> Array:
    """Return an upper bound on the variance of a difference, from a band of fine patterns.

    In their image the signal keeps to the edges of objects, where it is clipped as outliers.
    """
    detail = hadamard(sampling.device, spectrum * sampling.bands[band])
    return robust_variance(sampling.device.xp, detail) * (spectrum.shape[-1] / sampling.band_rows)
