"""A batch seen as rows, to be handed to a kernel whole or in chunks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flimfast.backend import _core
from flimfast.backend.arrays import Array, array_module, is_plain, kernel_dtype, on_gpu


class Rows:
    """The arguments of `Device.map_rows`, with the batch axes merged into one."""

    def __init__(
        self,
        source: Array,
        outputs: Sequence[Array],
        beside: Sequence[Array],
        item_axes: int,
        dtypes: Sequence[np.dtype[Any]],
        halo: int,
        cpu: Any,
    ) -> None:
        self.source, self.cpu = source, cpu
        self.batch_axes = source.ndim - item_axes
        self.count: int = math.prod(source.shape[: self.batch_axes])
        self.item_shape: tuple[int, ...] = source.shape[self.batch_axes :]
        self.dtype = kernel_dtype(source.dtype, dtypes)
        self.plain = is_plain(source, self.dtype)
        self.halo = halo
        self.outputs = [self._merged(output) for output in outputs]
        self.beside = [self._merged(extra) for extra in beside]

    def _merged(self, array: Array) -> Array:
        if array is None or isinstance(array, range):
            return array
        return array.reshape(self.count, *array.shape[self.batch_axes :])

    @property
    def item_bytes(self) -> int:
        """The size of one converted row of the source."""
        return max(1, math.prod(self.item_shape) * self.dtype.itemsize)

    def with_halo(self, start: int, stop: int) -> tuple[int, int]:
        """Return the source rows that the work on rows `start` to `stop` reads."""
        return max(0, start - self.halo), min(self.count, stop + self.halo)

    def view(self, start: int, stop: int) -> Array:
        """Return rows of a plain source."""
        return self._merged(self.source)[start:stop]

    def convert(self, start: int, target: Array) -> None:
        """Fill `target` with the source's rows from `start` on."""
        with np.errstate(over="ignore"):  # A value past float32 becomes inf, in its own row.
            copy_rows(self.source, self.batch_axes, start, target, self.cpu)

    def run_in_place(self, work: Callable[..., object], chunk_bytes: int) -> None:
        """Call `work` where the data lie, converting `chunk_bytes` at a time if need be."""
        if self.plain:
            work(self._merged(self.source), *self.outputs, *self.beside)
            return
        step = min(self.count, max(1, chunk_bytes // self.item_bytes, self.halo))
        buffer = array_module(self.source).empty(
            (min(self.count, step + 2 * self.halo), *self.item_shape), self.dtype
        )
        for start in range(0, self.count, step):
            stop = min(start + step, self.count)
            first, last = self.with_halo(start, stop)
            self.convert(first, buffer[: last - first])
            rest = (*self.outputs, *self.beside)
            work(buffer[: last - first], *(None if a is None else a[start:stop] for a in rest))


def copy_rows(source: Array, batch_axes: int, start: int, target: Array, cpu: Any) -> None:
    """Fill `target` with the items from `start` on, counting through the leading axes in C order.

    Reshaping a strided array would copy all of it, so whole sub-blocks are copied in turn.
    """
    if batch_axes == 0:
        _copy(source[None], target, cpu)
        return
    block = math.prod(source.shape[1:batch_axes])
    while len(target):
        index, inside = divmod(start, block)
        whole = 0 if inside else len(target) // block
        if whole:
            taken = whole * block
            part = target[:taken].reshape(whole, *source.shape[1:])
            _copy(source[index : index + whole], part, cpu)
        else:
            taken = min(block - inside, len(target))
            copy_rows(source[index], batch_axes - 1, inside, target[:taken], cpu)
        start, target = start + taken, target[taken:]


def _copy(source: Array, target: Array, cpu: Any) -> None:
    """NumPy copies item by item where time is not the fastest axis, as in a stack of images."""
    size, steps = source.itemsize, source.strides
    fastest = [axis for axis in range(source.ndim - 1) if steps[axis] == size < source.shape[axis]]
    if on_gpu(source) or not fastest or size > 8 or steps[-1] == size:
        target[...] = source
        return
    turned = target if target.dtype == source.dtype else np.empty(source.shape, source.dtype)
    _core.copy_transposed(turned, source, fastest[0], cpu)
    if turned is not target:
        target[...] = turned
