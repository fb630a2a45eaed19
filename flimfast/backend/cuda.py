"""An NVIDIA GPU, through CuPy."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from flimfast.backend.arrays import on_gpu
from flimfast.backend.devices import Device, Launch
from flimfast.backend.rows import Rows
from flimfast.backend.sources import COMPILE_OPTIONS, cuda_source
from flimfast.backend.streaming import stream_rows
from flimfast.errors import DeviceError, InputError


def import_cupy() -> Any:
    """Return CuPy, or say which part of a working CUDA set-up is missing."""
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            "CUDA needs CuPy, which cannot be imported. Install flimfast with its 'cuda' extra "
            f"(see docs/gpu.md). The import said: {error}"
        ) from None
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(
            f"CUDA needs an NVIDIA GPU and its driver, and CuPy finds none: {error}"
        ) from None
    return cupy


@cache
def _limits(ordinal: int) -> tuple[int, int]:
    attributes = import_cupy().cuda.Device(ordinal).attributes
    return attributes["MultiProcessorCount"], attributes["MaxSharedMemoryPerBlockOptin"]


@cache
def _entry_point(ordinal: int, file: str, entry: str) -> Any:
    name = f"flimfast::cuda::{entry}"
    module = import_cupy().RawModule(
        code=cuda_source(file), options=COMPILE_OPTIONS, name_expressions=[name]
    )
    kernel = module.get_function(name)
    kernel.max_dynamic_shared_size_bytes = _limits(ordinal)[1] - kernel.shared_size_bytes
    return kernel


class CudaDevice(Device):
    """CuPy's current GPU. Kernels run on the caller's current stream."""

    name = "cuda"
    cuda = True
    chunk_bytes = 128 << 20

    def __init__(self, threads: int | None = None) -> None:
        super().__init__(threads)
        self.xp = import_cupy()
        self.ordinal: int = self.xp.cuda.runtime.getDevice()
        self.multiprocessors, self.max_shared_bytes = _limits(self.ordinal)

    def launch(self, launch: Launch, args: Any) -> None:
        packed = bytes(args)
        by_value = np.frombuffer(packed, [("bytes", np.uint8, len(packed))])
        kernel = _entry_point(self.ordinal, launch.file, launch.entry)
        kernel((launch.blocks,), (launch.threads,), (by_value,), shared_mem=launch.shared_bytes)

    def _run(self, work: Callable[..., object], rows: Rows) -> None:
        resident = on_gpu(rows.source)
        if resident and rows.source.device.id != self.ordinal:
            raise InputError(
                f"The data are on GPU {rows.source.device.id}, but GPU {self.ordinal} is in use. "
                "Call flimfast, and make its plans, inside `with counts.device:`."
            )
        with self.xp.cuda.Device(self.ordinal):
            if resident:
                rows.run_in_place(work, self.chunk_bytes)
            else:
                stream_rows(self, work, rows)
