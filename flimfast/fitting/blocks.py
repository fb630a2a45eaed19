"""Parts of an image, for the steps that cannot work on all of it at once."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimfast.backend.arrays import Array, array_module

_BLOCK_VALUES = 1 << 20


class Block(NamedTuple):
    """Indices of some rows with their halo, of those rows within that, and of them alone."""

    padded: tuple[Any, ...]
    inner: Any
    own: tuple[Any, ...]


def blocks(shape: tuple[int, ...], halo: int = 0) -> Iterator[Block]:
    """Cut counts of this shape into bands of a few MB, with ``halo`` further rows on each side."""
    if math.prod(shape) <= _BLOCK_VALUES or len(shape) == 1:
        yield Block((...,), ..., (...,))
        return
    axis = 0
    while axis < len(shape) - (3 if halo else 2) and math.prod(shape[axis + 1 :]) > _BLOCK_VALUES:
        axis += 1
    halo *= axis == len(shape) - 3
    step = max(_BLOCK_VALUES // math.prod(shape[axis + 1 :]), 2 * halo, 1)
    for image in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            first, stop = max(start - halo, 0), start + step
            padded, own = slice(first, stop + halo), slice(start, stop)
            yield Block((*image, padded), slice(start - first, stop - first), (*image, own))


def tile_labels(shape: tuple[int, ...], tiles: int) -> Iterator[tuple[Any, NDArray[np.int32]]]:
    """Number at most ``tiles`` compact patches of a batch. Yield each band's index and labels."""
    columns = max(shape[-1], 1) if len(shape) > 1 else 1
    rows = math.prod(shape) // columns
    across = min(max(int(math.sqrt(tiles * columns / max(rows, 1))), 1), columns, tiles)
    down = min(tiles // across, rows)
    by_row = (np.arange(rows) * down // max(rows, 1) * across).astype(np.int32)
    by_column = (np.arange(columns) * across // columns).astype(np.int32)
    by_row = by_row.reshape(*shape[:-1], -1) if len(shape) > 1 and rows else by_row
    for block in blocks((*shape, 1)) if rows else ():
        if len(shape) > 1:
            parts = (np.broadcast_to(part, shape)[block.own] for part in (by_row, by_column))
            yield block.own, np.add(*parts)
        else:
            yield block.own, by_row.reshape(shape)[block.own]


def binned(counts: Array, radius: int) -> Array:
    """Sum each pixel with its neighbours as the kernel does, leaving out those with NaN."""
    xp = array_module(counts)
    total = counts.astype(np.float32)
    if radius:
        total[~xp.isfinite(total).all(axis=-1)] = 0
    for axis in (-3, -2) if radius else ():
        single = xp.moveaxis(total, axis, 0)
        summed = single.copy()
        for offset in range(1, radius + 1):
            summed[offset:] += single[:-offset]
            summed[:-offset] += single[offset:]
        total = xp.moveaxis(summed, 0, axis)
    return total
