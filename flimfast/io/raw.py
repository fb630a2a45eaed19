"""Arrays that lie in a file as they would in memory."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from flimfast.backend.arrays import aligned_empty
from flimfast.backend.devices import usable_cores
from flimfast.backend.jit import run_slices
from flimfast.io.limits import check_array_size, check_complete

_HUGE_PAGE = 2**21
_SHARE_BYTES = 2**22  # less than this is not worth a thread
_MOST_THREADS = 4


def allocate(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Return an empty array of the shape that a header gives, unless it is too large to hold.

    A large one begins at a huge page, since small pages at its ends cost a thousand page faults.
    """
    size = check_array_size(shape, dtype)
    if size < 4 * _HUGE_PAGE:
        return np.empty(shape, dtype)
    padded = aligned_empty((size + -size % _HUGE_PAGE,), np.uint8, _HUGE_PAGE)
    return padded[:size].view(dtype).reshape(shape)


def read_raw(file: IO[bytes], shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Read a C-ordered array from where a file stands, or refuse the file as cut short."""
    return fill_raw(file, allocate(shape, dtype))


def fill_raw(file: IO[bytes], values: NDArray[Any]) -> NDArray[Any]:
    """Fill a contiguous array. From a cached file the cost is page faults, which threads share."""
    target, offset = values.reshape(-1).view(np.uint8).data, file.tell()
    if len(target) < 2 * _SHARE_BYTES:
        check_complete(file.readinto(target), len(target))  # type: ignore[attr-defined]
        return values
    done = []

    def fill(first: int, end: int) -> None:
        with Path(file.name).open("rb") as own:
            own.seek(offset + first)
            done.append(own.readinto(target[first:end]))

    run_slices(fill, len(target), min(usable_cores(), _MOST_THREADS), _SHARE_BYTES)
    check_complete(sum(done), len(target))
    file.seek(offset + len(target))
    return values
