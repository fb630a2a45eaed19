"""The one Numba set-up: serial kernels that release the GIL, and threads to run them on.

`kernel` imports Numba, so a module of kernels is imported inside the function that needs it.
"""

from __future__ import annotations

import os
import stat
import sys
import tempfile
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# Lets sums vectorise. Full fastmath would also assume that there is no NaN.
_REORDER = {"reassoc", "contract", "nsz"}


def kernel(function: Function) -> Function:
    """Compile a function on its first call, with IEEE arithmetic and a cache on disk."""
    return _compile(function)


def summing_kernel(function: Function) -> Function:
    """Like `kernel`, but sums may be reordered and so vectorised. NaN and inf still propagate."""
    return _compile(function, fastmath=_REORDER)


def inlined(function: Function) -> Function:
    """Compile a small helper into the kernels that call it."""
    return _compile(function, inline="always")


def run_slices(
    work: Callable[[int, int], object], count: int, threads: int, grain: int = 1
) -> None:
    """Call ``work(start, stop)`` on slices that cover ``range(count)``, one for each thread.

    Slices start at multiples of `grain`, which should be worth about 0.3 ms of work. The threads
    start and end within the call, so it is safe after ``fork`` and inside a host's threads.

    Examples
    --------
    >>> done = []
    >>> run_slices(lambda start, stop: done.append((start, stop)), 10, threads=2, grain=4)
    >>> sorted(done)
    [(0, 4), (4, 10)]
    """
    grain = max(grain, 1)
    grains = count // grain
    threads = max(1, min(threads, grains))
    edges = [grains * k // threads * grain for k in range(threads)] + [count]
    failures: list[BaseException] = []

    def guarded(start: int, stop: int) -> None:
        try:
            work(start, stop)
        except BaseException as error:
            failures.append(error)

    others = [threading.Thread(target=guarded, args=edges[k : k + 2]) for k in range(1, threads)]
    for thread in others:
        thread.start()
    guarded(edges[0], edges[1])
    for thread in others:
        thread.join()
    if failures:
        raise failures[0]


def _compile(function: Function, **options: Any) -> Function:
    import numba

    if "inline" not in options:
        # Numba's cache watches only a kernel's own file, and is named after the kernel.
        function.__qualname__ += f"_{_imported_code(function):08x}"

    def build(cache: bool) -> Function:
        jit = numba.njit(nogil=True, error_model="numpy", cache=cache, **options)
        return cast(Function, jit(function))

    try:
        return build(cache=True)
    except RuntimeError:  # Neither the install nor the home folder is writable.
        folder = _private_folder()
    if folder is None:
        return build(cache=False)
    # Numba reads the setting while it decorates, so the host's own value can go straight back.
    config: Any = numba.config
    before, config.CACHE_DIR = config.CACHE_DIR, str(folder)
    try:
        return build(cache=True)
    except RuntimeError:
        return build(cache=False)
    finally:
        config.CACHE_DIR = before


def _imported_code(function: Callable[..., Any]) -> int:
    """Return a checksum of the flimfast modules whose functions a kernel can call."""
    names = {getattr(value, "__module__", None) for value in function.__globals__.values()}
    ours = sorted(name for name in names if isinstance(name, str) and name.startswith("flimfast."))
    files = [Path(sys.modules[name].__file__ or "") for name in ours]
    return zlib.crc32(b"".join(file.read_bytes() for file in files if file.is_file()))


def _private_folder() -> Path | None:
    """Return a temporary folder that only this user can write to: Numba unpickles its cache."""
    user = os.getuid() if hasattr(os, "getuid") else None
    try:
        folder = Path(tempfile.gettempdir()) / f"flimfast-numba-{user}"
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except OSError:
        return None
    if not stat.S_ISDIR(found.st_mode):
        return None
    # Windows has no uid, and gives each user a temporary folder of their own.
    if user is not None and (found.st_uid != user or found.st_mode & 0o077):
        return None
    return folder
