"""What this machine offers to compute on."""

from __future__ import annotations

import platform

from flimfast.backend import _core
from flimfast.backend.cuda import import_cupy
from flimfast.backend.devices import Device
from flimfast.errors import DeviceError


def describe_cpu() -> dict[str, str]:
    """Return the instruction sets and cores."""
    cpu = Device()
    return {
        "Processor": f"{platform.machine()}, {cpu.threads} usable core(s)",
        "Instruction set": f"{cpu.cpu.target} (of {', '.join(_core.available_targets())})",
    }


def describe_gpu() -> dict[str, str]:
    """Return the card, its driver and CuPy, or why there are none."""
    try:
        cupy = import_cupy()
    except DeviceError as error:
        return {"GPU": f"not usable. {error}"}
    runtime = cupy.cuda.runtime
    card = runtime.getDeviceProperties(runtime.getDevice())
    major, minor = divmod(runtime.driverGetVersion() // 10, 100)
    return {
        "GPU": f"{card['name'].decode()}, {card['totalGlobalMem'] / 2**30:.0f} GiB, "
        f"compute capability {card['major']}.{card['minor']}",
        "Driver": f"for CUDA up to {major}.{minor}",
        "CuPy": cupy.__version__,
    }
