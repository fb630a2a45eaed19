"""Passes host data through a GPU in chunks, overlapping the copies with the work."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from flimfast.backend import _core
from flimfast.backend.arrays import Array
from flimfast.backend.devices import Device
from flimfast.backend.rows import Rows
from flimfast.errors import DeviceError

_IN_FLIGHT = 4  # One chunk being staged, one going up, one at work and one coming down.


class _Pipeline:
    def __init__(self, device: Device, work: Callable[..., object], rows: Rows) -> None:
        self.device, self.work, self.rows = device, work, rows
        self.cupy = device.xp
        self.compute = self.cupy.cuda.get_current_stream()
        self.up, self.down = _copy_streams(self.cupy)
        self.collector = ThreadPoolExecutor(1)
        # Buffers are held so that the pools cannot hand them out while a stream uses them.
        self.chunks: deque[tuple[Future[None], list[Array]]] = deque()

    def pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape)
        memory = self.cupy.cuda.alloc_pinned_memory(max(1, size * dtype.itemsize))
        return np.frombuffer(memory, dtype, size).reshape(shape)

    def stage(self, first: int, last: int) -> Array:
        """Return these rows in pinned memory, the only kind that is copied asynchronously."""
        rows = self.rows
        if rows.plain and self.is_pinned(rows.view(first, last)):
            return rows.view(first, last)
        staged = self.pinned((last - first, *rows.item_shape), rows.dtype)
        if rows.plain:
            _core.copy_bytes(staged, rows.view(first, last), self.device.cpu)
        else:
            rows.convert(first, staged)
        return staged

    def is_pinned(self, array: Array) -> bool:
        runtime = self.cupy.cuda.runtime
        return bool(runtime.pointerGetAttributes(array.ctypes.data).type == runtime.memoryTypeHost)

    def submit(self, start: int, stop: int) -> None:
        rows, cupy = self.rows, self.cupy
        first, last = rows.with_halo(start, stop)
        staged = self.stage(first, last)

        # Memory comes from the pool of the stream that writes it first.
        with self.up:
            source = cupy.empty(staged.shape, staged.dtype)
            source.set(staged)
            beside = [None if a is None else a[start:stop] for a in rows.beside]
            beside = [cupy.asarray(a) if isinstance(a, np.ndarray) else a for a in beside]
        self.compute.wait_event(self.up.record())
        targets = [None if a is None else a[start:stop] for a in rows.outputs]
        outputs = [None if a is None else cupy.empty(a.shape, a.dtype) for a in targets]
        self.work(source, *outputs, *beside)

        self.down.wait_event(self.compute.record())
        results = []
        for output, target in zip(outputs, targets, strict=True):
            if output is not None and target is not None:
                result = self.pinned(target.shape, target.dtype)
                output.get(stream=self.down, out=result, blocking=False)
                results.append((result, target))
        # Waiting for this event sleeps, and so leaves the core to the copies.
        downloaded = self.down.record(cupy.cuda.Event(block=True, disable_timing=True))
        delivery = self.collector.submit(self.deliver, downloaded, results)
        self.chunks.append((delivery, [staged, source, beside, outputs, results]))

    def deliver(self, downloaded: Any, results: list[tuple[Array, Array]]) -> None:
        """Copy pinned results to their places, while the caller's thread stages the next chunk."""
        downloaded.synchronize()
        for result, target in results:
            _core.copy_bytes(target, result, self.device.cpu)

    def collect(self, leave: int = 0) -> None:
        while len(self.chunks) > leave:
            self.chunks.popleft()[0].result()

    def wait(self) -> None:
        for stream in (self.up, self.compute, self.down):
            stream.synchronize()


_streams: dict[int, tuple[Any, Any]] = {}


def _copy_streams(cupy: Any) -> tuple[Any, Any]:
    """Return a GPU's two copy streams. They are kept, as CuPy pools memory by stream."""
    ordinal = cupy.cuda.runtime.getDevice()
    if ordinal not in _streams:
        _streams[ordinal] = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    return _streams[ordinal]


def stream_rows(device: Device, work: Callable[..., object], rows: Rows) -> None:
    """Run `work` on host rows. A chunk that does not fit on the device is halved."""
    widest = max([rows.item_bytes, *(a.nbytes // len(a) for a in rows.outputs if a is not None)])
    step = max(1, device.chunk_bytes // widest)
    pipeline = _Pipeline(device, work, rows)
    start = 0
    try:
        while start < rows.count:
            # Nothing overlaps the first and the last chunk, so those are short.
            tapered = max(1, step // 4, min(start, (rows.count - start) // 2))
            stop = min(start + min(step, tapered), rows.count)
            pipeline.collect(leave=_IN_FLIGHT - 1)
            try:
                pipeline.submit(start, stop)
                start = stop
            except device.xp.cuda.memory.OutOfMemoryError as error:
                if stop - start == 1 and not pipeline.chunks:
                    raise DeviceError(f"The GPU has too little free memory: {error}") from None
                pipeline.wait()
                pipeline.collect()
                step = max(1, (stop - start) // 2)
        pipeline.collect()
    except BaseException:
        pipeline.wait()
        raise
    finally:
        pipeline.collector.shutdown()
