"""Arrays that lie in a file as they would in memory."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.devices import select_device
from flimfast.io.limits import check_complete

_SHARE_BYTES = 2**22  # less than this is not worth a thread
_MOST_THREADS = 4


def read_raw(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Read a C-ordered array. From a cached file the cost is page faults, which threads share."""
    values = np.empty(shape, dtype)
    target = values.reshape(-1).view(np.uint8)
    threads = min(target.size // _SHARE_BYTES, _MOST_THREADS)
    threads = min(threads, select_device(None, "cpu").threads) if threads > 1 else 1

    def fill(share: int) -> int:
        first, end = (target.size * edge // threads for edge in (share, share + 1))
        with path.open("rb") as file:
            file.seek(offset + first)
            return file.readinto(target[first:end].data)

    with ThreadPoolExecutor(_MOST_THREADS) as pool:
        others = pool.map(fill, range(1, threads))
        check_complete(fill(0) + sum(others), target.size)
    return values
