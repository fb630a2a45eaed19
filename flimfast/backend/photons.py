"""Histograms of photon events, on the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend import _core
from flimfast.backend.arrays import DTYPES, as_numbers, is_plain, to_host
from flimfast.errors import InputError


def as_indices(values: object, name: str) -> NDArray[Any]:
    """Return whole numbers as a flat array that `count_photons` reads, copying only if need be."""
    array = to_host(as_numbers(values, name, 0))
    if array.dtype.kind in "iu" and array.dtype in DTYPES and is_plain(array, array.dtype):
        return array.reshape(-1)
    if array.dtype.kind == "f":
        if not (array == np.floor(array)).all():
            raise InputError(
                f"{name} must be whole numbers. Divide times by the bin width, with //."
            )
        array = array.astype(np.float64).clip(-1, 2**62)
    return array.astype(np.int64, order="C").reshape(-1)


def count_photons(
    counts: NDArray[Any], pixels: NDArray[Any], micro_times: NDArray[Any], change: int = 1
) -> int:
    """Add `change` to a uint32 or float64 (..., bins) histogram for each event.

    `pixels` and `micro_times` come from `as_indices`, and are equally long. Events outside the
    histogram are skipped, and their number is returned.
    """
    arrays = pixels, micro_times, counts
    outside: int = _core.count_photons(
        *(item for array in arrays for item in (array, DTYPES.index(array.dtype))), change
    )
    return outside
