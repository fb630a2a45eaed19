"""What `net` is shown: four images with equal noise, and which patterns were measured.

Training calls these functions too, with ``xp=torch``, so that both sides agree.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

CHANNELS = 4  # photons, and three ways in which a pixel's decay differs from the scene's
BANDS = 5  # octaves of sequency along each axis, counted down from the finest


def principal_rotation(spectrum: Any, flat: Any, xp: Any) -> Any:
    """Return the (scene, CHANNELS, K) rotation that keeps most of a (scene, K, entry) spectrum.

    Channel 0, the photons, stays. The others are turned onto their principal axes, strongest
    first, which leaves white noise white. Each axis points towards `flat` (scene, K), the
    reading of light that does not decay. Rows past K are zero.
    """
    count = spectrum.shape[1]
    kept = min(count, CHANNELS)
    rotation = xp.zeros_like(xp.swapaxes(spectrum[:, :, :CHANNELS], 1, 2))
    rotation[:, 0, 0] = 1
    if count > 1:
        shapes = spectrum[:, 1:]
        axes = xp.linalg.eigh(shapes @ xp.swapaxes(shapes, 1, 2))[1]
        for row in range(1, kept):
            axis = axes[:, :, -row]
            away = (axis * flat[:, 1:]).sum(1)[:, None] < 0
            rotation[:, row, 1:] = xp.where(away, -axis, axis)
    return rotation


def walsh_matrix(size: int) -> NDArray[np.float32]:
    """Return the orthonormal Hadamard matrix in natural order, which is its own inverse."""
    rows = np.arange(size)
    signs = 1 - 2 * (np.bitwise_count(rows[:, None] & rows) & 1).astype(np.float32)
    return np.asarray(signs / np.sqrt(size), np.float32)


def sign_changes(size: int) -> NDArray[np.int64]:
    """Return the sequency of each natural row."""
    return np.asarray(np.count_nonzero(np.diff(walsh_matrix(size)), axis=1), np.int64)


def band_means(size: int) -> NDArray[np.float32]:
    """Return M (BANDS, size): ``M @ measured @ M.T`` is the share measured in each band."""
    edges = size >> np.arange(BANDS - 1, 0, -1)
    inside = np.searchsorted(edges, sign_changes(size), side="right") == np.arange(BANDS)[:, None]
    return np.asarray(inside / inside.sum(1, keepdims=True), np.float32)
