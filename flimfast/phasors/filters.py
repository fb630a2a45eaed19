"""Median filters of phasor images."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from flimfast.backend.devices import select_device
from flimfast.backend.jit import run_slices
from flimfast.errors import InputError
from flimfast.phasors.coordinates import Image, Phasor, checked_mask, is_count, on_host
from flimfast.phasors.pixels import read_only

LARGEST_FILTER = 9


def median_filter(
    phasor: Phasor, size: int = 3, mask: ArrayLike | None = None, *, threads: int | None = None
) -> Phasor:
    """Replace `g` and `s` by their medians over ``size x size`` neighbours.

    Pixels that are NaN or outside the mask take no part, and are NaN in the result. Edges are
    extended by their nearest pixel. The intensity is left as it is. The filter runs on the CPU.

    Parameters
    ----------
    phasor
        Images in the last two axes.
    size
        An odd width up to 9. With 1, only the mask is applied.
    mask
        True for the pixels to keep.
    threads
        By default, the cores that the process may use.

    Examples
    --------
    >>> g = [[0.5, 0.5, 0.5], [0.5, 9.0, 0.5], [0.5, 0.5, np.nan]]
    >>> median_filter(Phasor(np.ones((3, 3)), g, g)).g
    array([[0.5, 0.5, 0.5],
           [0.5, 0.5, 0.5],
           [0.5, 0.5, nan]], dtype=float32)
    """
    check_filter_size(size)
    phasor = on_host(phasor)
    if size > 1 and phasor.intensity.ndim < 2:
        raise InputError(f"A median filter needs an image, not shape {phasor.intensity.shape}.")
    g, s = phasor.g, phasor.s
    if mask is not None:
        keep = checked_mask(mask, phasor.intensity.shape)
        g, s = (np.where(keep, part, np.float32("nan")) for part in (g, s))
    if size > 1 and g.size:
        workers = select_device(None, "cpu", threads).threads
        g, s = (_median(part, size, workers) for part in (g, s))
    return replace(phasor, g=g, s=s)


def check_filter_size(size: int) -> None:
    """Refuse a width that no median filter has."""
    if not is_count(size) or size % 2 == 0 or size > LARGEST_FILTER:
        raise InputError(
            f"The filter's size must be 1 (none), 3, 5 or another odd number up to "
            f"{LARGEST_FILTER}, not {size!r}."
        )


def _median(images: Image, size: int, threads: int) -> Image:
    from flimfast.phasors._filter_kernels import median_rows

    height, width = images.shape[-2:]
    rows = read_only(images).reshape(-1, width)
    out = np.empty_like(rows)
    work = partial(median_rows, rows, height, tuple(range(size)), out)
    run_slices(work, len(rows), threads, grain=1_500_000 // (width * size * size))
    return out.reshape(images.shape)
