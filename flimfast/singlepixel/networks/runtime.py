"""Run an exported network through ONNX Runtime, on the CPU or on CuPy's GPU."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from flimfast.backend.devices import Array, Device
from flimfast.errors import DeviceError, InputError

CARD_KEY = "flimfast"
FORMAT_VERSION = 1
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_OTHER_WAYS = 'Install it as docs/gpu.md says, or use method="tv" or device="cpu".'
# Work is measured in ms on one core, which is also in proportion to the memory that it needs.
_MS_IN_A_RUN, _MS_IN_A_GPU_RUN, _MS_IN_FLIGHT = 25, 3000, 800


def availability(device: Device) -> str | None:
    """Return why networks cannot run on `device`, or None if they can."""
    if device.xp is np:
        return None
    import onnxruntime

    if _CUDA in onnxruntime.get_available_providers():
        return None
    return f"A network on the GPU needs the CUDA provider of onnxruntime-gpu. {_OTHER_WAYS}"


class Session:
    """An ONNX file that `flimfast train` wrote, ready to run from any thread.

    Attributes
    ----------
    card
        What the file says of itself: its network, its training and its instrument.
    """

    def __init__(self, path: Path, device: Device, threads: int | None = None) -> None:
        import onnxruntime

        if reason := availability(device):
            raise DeviceError(reason)
        self.xp = device.xp
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or device.threads
        options.log_severity_level = 3
        # Spinning threads would take the cores from the work between two runs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.inter_op.allow_spinning", "0")
        providers: list[Any] = [_CPU]
        self._place = ("cpu", 0)
        if self.xp is not np:
            # The CUDA libraries that pip installs are not on the loader's path.
            onnxruntime.preload_dlls()
            self._place = ("cuda", self.xp.cuda.runtime.getDevice())
            providers.insert(0, (_CUDA, {"device_id": self._place[1], "use_tf32": 0}))

        try:
            self._session = onnxruntime.InferenceSession(path.read_bytes(), options, providers)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"{path} cannot be loaded as an ONNX network: {error}") from None
        self._session.disable_fallback()
        if self.xp is not np and _CUDA not in self._session.get_providers():
            raise DeviceError(
                "ONNX Runtime could not start its CUDA provider, most often because its cuDNN "
                f"or CUDA libraries are missing. {_OTHER_WAYS}"
            )
        self.card = _read_card(path, self._session.get_modelmeta().custom_metadata_map)
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Array], shapes: Sequence[Sequence[int]]) -> list[Array]:
        """Return the outputs, of the given shapes. No array leaves its device."""
        outputs = [self.xp.empty(shape, np.float32) for shape in shapes]
        self.run_into(inputs, outputs)
        return outputs

    def run_into(self, inputs: Mapping[str, Array], outputs: Sequence[Array]) -> None:
        """Fill C-contiguous float32 `outputs`."""
        binding = self._session.io_binding()
        held = {name: self.xp.ascontiguousarray(a, np.float32) for name, a in inputs.items()}
        for name, array in held.items():
            binding.bind_input(name, *self._place, np.float32, array.shape, self._address(array))
        for name, array in zip(self._outputs, outputs, strict=True):
            binding.bind_output(name, *self._place, np.float32, array.shape, self._address(array))
        if self.xp is not np:
            # ONNX Runtime works on a stream of its own, and waits for it before it returns.
            self.xp.cuda.get_current_stream().synchronize()
        self._session.run_with_iobinding(binding)

    def _address(self, array: Array) -> int:
        return int(array.ctypes.data if self.xp is np else array.data.ptr)


_KEPT_SESSIONS = 8
_sessions: dict[tuple[object, ...], Session] = {}
_opening = threading.Lock()


def open_session(path: Path, device: Device, threads: int) -> Session:
    """Return a session that later calls share, as loading takes longer than many scenes do."""
    state = path.stat()
    gpu = None if device.xp is np else device.xp.cuda.runtime.getDevice()
    key = (state.st_dev, state.st_ino, state.st_mtime_ns, state.st_size, gpu, threads)
    with _opening:
        session = _sessions.pop(key, None) or Session(path, device, threads)
        _sessions[key] = session
        if len(_sessions) > _KEPT_SESSIONS:
            del _sessions[next(iter(_sessions))]
    return session


def run_scenes(
    path: Path,
    device: Device,
    scenes: Mapping[str, Array],
    shared: Mapping[str, Array],
    outputs: Sequence[Array],
    cost: float,
) -> None:
    """Fill `outputs` for the `scenes`, of which each takes about `cost` ms on one core.

    Whole scenes go to threads of their own, which scales better than splitting each layer. Only
    a few large scenes are split that way.
    """
    count = len(outputs[0])
    step = max(1, round(_MS_IN_A_RUN / cost))
    slots = max(1, round(_MS_IN_FLIGHT / max(cost, _MS_IN_A_RUN)))
    workers = min(device.threads, slots)
    threads = 1
    if device.xp is not np:
        step, workers = max(1, round(_MS_IN_A_GPU_RUN / cost)), 1
    elif cost > _MS_IN_A_RUN and (count < device.threads or workers < device.threads):
        threads, workers = device.threads, 1
    else:
        step = min(step, -(-count // workers))
    session = open_session(path, device, threads)

    def run(start: int) -> None:
        rows = slice(start, start + step)
        inputs = {name: values[rows] for name, values in scenes.items()}
        with _turnstile(slots):
            session.run_into({**inputs, **shared}, [output[rows] for output in outputs])

    starts = range(0, count, step)
    if workers == 1 or len(starts) == 1:
        for start in starts:
            run(start)
    else:
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(run, starts))


@cache
def _turnstile(slots: int) -> threading.Semaphore:
    """Bounds the memory of runs of one size, however many threads call."""
    return threading.Semaphore(slots)


def _forget_after_fork() -> None:
    """A child has none of a session's threads. It would hang in using one, or in closing it."""
    global _opening
    _opening = threading.Lock()
    _inherited.extend(_sessions.values())
    _sessions.clear()
    _turnstile.cache_clear()


_inherited: list[Session] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


def _read_card(path: Path, metadata: Mapping[str, str]) -> dict[str, Any]:
    try:
        card: dict[str, Any] = json.loads(metadata[CARD_KEY])
        newer = card["version"] > FORMAT_VERSION
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} was not written by `flimfast train`.") from None
    if newer:
        raise InputError(f"{path} comes from a later release of flimfast. Upgrade to use it.")
    return card
