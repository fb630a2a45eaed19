"""What the linear kernels share: their output arrays, and the widest access that CUDA may make."""

from __future__ import annotations

import numpy as np

from flimfast.backend.arrays import DTYPES, Array, aligned_empty, array_module, check_output, on_gpu

_WORTH_ALIGNING = 1 << 16  # Stores that straddle cache lines cost a transform a fifth more.
# NVRTC looks up an entry point outside any namespace, so the kernels' short names will not do.
CUDA_TYPES = dict(
    zip(DTYPES, ("unsigned char", "unsigned short", "unsigned", "float", "double"), strict=False)
)


def address(array: Array) -> int:
    """Return where an array's first value lies."""
    return int(array.data.ptr if on_gpu(array) else array.ctypes.data)


def source_and_output(source: Array, shape: tuple[int, ...], out: Array) -> tuple[Array, Array]:
    """Return the source and a float32 output, which are the same memory or do not overlap."""
    xp = array_module(source)
    if out is None and xp is np and source.size > _WORTH_ALIGNING:
        return source, aligned_empty(shape, np.float32)
    if out is None:
        return source, xp.empty(shape, np.float32)
    check_output(out, shape, np.float32, source, "out")
    if out is not source and xp.may_share_memory(source, out):
        layout = source.dtype, source.shape, source.strides, address(source)
        if layout != (out.dtype, out.shape, out.strides, address(out)):
            source = source.copy()
    return source, out


def runs_are_aligned(run: int, row_length: int, *arrays: Array) -> bool:
    """Say whether each row of these arrays can be moved in aligned runs of `run` values."""
    return row_length % run == 0 and all(
        address(array) % min(16, run * array.itemsize) == 0 for array in arrays
    )


def ceil_div(count: int, size: int) -> int:
    """Return how many parts of `size` hold `count` items."""
    return -(-count // size)
