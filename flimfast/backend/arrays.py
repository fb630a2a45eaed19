"""NumPy and CuPy arrays of any layout, as kernels need them."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flimfast.errors import InputError

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""

# The order is that of `Dtype` in kernels/common.h.
DTYPES = tuple(map(np.dtype, ("u1", "u2", "u4", "f4", "f8", "i4", "i8")))
COUNT_DTYPES = DTYPES[:4]


def on_gpu(array: object) -> bool:
    """Say whether this is a CuPy array, without importing CuPy."""
    if type(array) is np.ndarray:
        return False
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def array_module(array: object) -> Any:
    """Return `cupy` for a CuPy array and `numpy` for anything else."""
    return sys.modules["cupy"] if on_gpu(array) else np


def to_host(array: Array) -> NDArray[Any]:
    """Return a NumPy array, copying only from a GPU."""
    return np.asarray(array.get() if on_gpu(array) else array)


def as_numbers(values: object, name: str, axes: int = 1) -> Array:
    """Return `values` as a real array with at least `axes` axes, without copying an array."""
    array: Array = values
    if type(values) is not np.ndarray and not on_gpu(values):
        try:
            array = np.asarray(values)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "buif":
        kind = type(values).__name__ if array.dtype.kind == "O" else array.dtype
        raise InputError(f"{name} must be an array of real numbers, not {kind}.")
    if array.ndim < axes:
        raise InputError(f"{name} needs {axes} or more axes, but has the shape {array.shape}.")
    return array


def check_output(out: Array, shape: tuple[int, ...], dtype: Any, like: Array, name: str) -> None:
    """Refuse an output array that a kernel could not fill safely."""
    if isinstance(out, np.ndarray):
        usable = out.flags.carray and (type(like) is np.ndarray or not on_gpu(like))
    else:
        usable = on_gpu(out) and on_gpu(like) and out.flags.c_contiguous
    if not (usable and out.shape == shape and out.dtype == dtype):
        raise InputError(
            f"{name} must be a writable, C-contiguous {np.dtype(dtype)} array of shape {shape}, "
            "on the same device as the input."
        )


def kernel_dtype(dtype: np.dtype[Any], accepted: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
    """Return the accepted dtype that holds these values best."""
    if dtype in accepted:
        return dtype
    native = dtype.newbyteorder("=")
    if native in accepted:
        return native
    exact = [choice for choice in accepted if np.can_cast(native, choice)]
    if exact:
        return min(exact, key=lambda choice: choice.itemsize)
    return DTYPES[4] if DTYPES[4] in accepted else DTYPES[3]


def is_plain(array: Array, dtype: np.dtype[Any]) -> bool:
    """Say whether a kernel for `dtype` can read this array where it lies."""
    flags = array.flags
    return bool(array.dtype == dtype and flags.c_contiguous and getattr(flags, "aligned", True))


def checked_counts(counts: Array, bins: int) -> Array:
    """Return the counts for a plan of this many bins."""
    counts = as_numbers(counts, "counts")
    if counts.shape[-1] != bins:
        raise InputError(
            f"The plan is for {bins} bins, but the counts have the shape {counts.shape}. "
            "Time must be the last axis."
        )
    return counts


def stored_order(array: Array) -> list[int]:
    """Return the axes as they lie in memory, the outermost first."""
    return sorted(range(array.ndim), key=lambda axis: -array.strides[axis])


def thinned(array: Array, steps: Sequence[int]) -> Array:
    """Return a view of the middle item of each step, along the leading axes."""
    return array[tuple([slice(step // 2, None, step) for step in steps])]


def aligned_empty(shape: Sequence[int], dtype: Any, boundary: int = 64) -> NDArray[Any]:
    """Return an empty NumPy array that begins at a multiple of so many bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + boundary, np.uint8)
    return np.ndarray(tuple(shape), dtype, memory.data, -memory.ctypes.data % boundary)
