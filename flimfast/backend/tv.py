"""The two kernels that work on whole single-pixel scenes: total variation, and lifetimes."""

from __future__ import annotations

from typing import Any

import numpy as np

from flimfast.backend import _core
from flimfast.backend.devices import Array, Device, Launch

_STATIC_SHARED_BYTES = 1024  # Kept free for a kernel's own sums.


def solve_tv(
    device: Device, spectra: Array, precision: Array, noise: Array, **settings: float
) -> tuple[Array, Array]:
    """Return the images that explain Hadamard spectra with little total variation.

    All arrays lie on `device`. The problem is stated in ``kernels/tv.h``.

    Parameters
    ----------
    spectra
        ``(scenes, channels, size**2)``: ``H @ image / size``, in natural order.
    precision
        ``(size**2,)``: 1 for a pattern shown once, 0 for one left out.
    noise
        ``(scenes,)``: the standard deviation of an entry of precision 1.
    settings
        Any of `weight`, `coupling`, `adaptive`, `nonnegative`, `tolerance` and `most_iterations`.

    Returns
    -------
    images, iterations
        float32 of the shape of `spectra`, and int32 ``(scenes,)``.
    """
    xp = device.xp
    images, iterations = xp.empty(spectra.shape, np.float32), xp.empty(len(spectra), np.int32)
    args = _scene_args(_core.TvArgs(), spectra, settings)
    _set_floats(device, args, spectra=spectra, precision=precision, noise=noise)
    args.images, args.iterations = images, iterations
    _run(device, "tv", args)
    return images, iterations


def read_lifetimes(
    device: Device,
    images: Array,
    mixes: Array,
    noise: Array,
    ratios: Array,
    knots: Array,
    **settings: float,
) -> tuple[Array, Array]:
    """Return each pixel's lifetime and its error in ns, as ``(scenes, size**2)``.

    All arrays lie on `device`. They and the settings are those of ``kernels/readout_args.h``.
    """
    lifetimes, errors = device.xp.empty((2, len(images), images.shape[2]), np.float32)
    args = _scene_args(_core.ReadoutArgs(), images, settings)
    _set_floats(device, args, images=images, mixes=mixes, noise=noise, ratios=ratios, knots=knots)
    args.lifetimes, args.errors, args.knot_count = lifetimes, errors, len(knots)
    _run(device, "readout", args)
    return lifetimes, errors


def _scene_args(args: Any, planes: Array, settings: dict[str, float]) -> Any:
    args.scenes, args.channels, pixels = planes.shape
    args.size = round(pixels**0.5)
    for name, value in settings.items():
        setattr(args, name, value)
    return args


def _set_floats(device: Device, args: Any, **arrays: Array) -> None:
    for name, array in arrays.items():
        setattr(args, name, device.xp.ascontiguousarray(array, np.float32))


def _run(device: Device, kernel: str, args: Any) -> None:
    if not device.cuda:
        getattr(_core, f"run_{kernel}")(args, device.cpu)
        return
    if args.scenes == 0:
        return
    floats = getattr(_core, f"{kernel}_workspace")(args)
    threads = 512 if args.size >= 32 else 32 * max(args.size // 8, 1)
    if 4 * floats + _STATIC_SHARED_BYTES <= device.max_shared_bytes:
        blocks = min(args.scenes, 1 << 20)
        launch = Launch(f"{kernel}.cu", f"{kernel}<true>", blocks, threads, 4 * floats)
    else:
        blocks = min(args.scenes, 2 * device.multiprocessors)
        args.workspace = device.xp.empty((blocks, floats), np.float32)
        launch = Launch(f"{kernel}.cu", f"{kernel}<false>", blocks, threads)
    device.launch(launch, args)
