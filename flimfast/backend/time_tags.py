"""Sorting time-tagged photon records into histograms. See csrc/time_tags.h."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend import _core

CHANNELS = 64
MARKER = np.dtype([(name, np.int64) for name in ("record", "time", "bits")])
LINE = np.dtype([(name, np.int64) for name in ("first", "end", "duration", "row", "backward")])


class RecordLayout(IntEnum):
    """The three ways in which PicoQuant's devices fill a 32-bit T3 record."""

    PICOHARP = 0
    HYDRAHARP_V1 = 1
    GENERIC = 2


def survey_records(
    layout: RecordLayout,
    records: NDArray[np.uint32],
    marker_bits: int,
    clock: int,
    curves: NDArray[np.uint64],
) -> tuple[NDArray[np.void], int]:
    """Add photons to `curves`, and return the markers and the clock for the next records.

    `curves` is ``(CHANNELS, bins + 1)``. Its last column takes the photons past the last bin.
    """
    markers, clock = _core.survey_records(layout, records, marker_bits, clock, curves)
    return markers.reshape(-1).view(MARKER), clock


def place_photons(
    layout: RecordLayout,
    records: NDArray[np.uint32],
    lines: NDArray[np.void],
    planes: NDArray[np.int64],
    warp: NDArray[np.int32],
    counts: NDArray[Any],
) -> int:
    """Add the photons of scan lines to ``counts[planes[channel] + row, pixel, bin]``.

    Returns how many were added. Raises `OverflowError` where the type of `counts` is too narrow.
    """
    table = lines.view(np.int64).reshape(-1, LINE.itemsize // 8)
    added: int = _core.place_photons(layout, records, table, planes, warp, counts)
    if added < 0:
        raise OverflowError
    return added
