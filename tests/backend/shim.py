"""A device that runs the package's CUDA source on the CPU, through shim.h."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

from flimfast.backend.devices import Device
from flimfast.backend.sources import cuda_source, kernel_folder

SHIM = Path(__file__).with_name("shim.h")
LAUNCHER = """
extern "C" const char* launch(const void* args, size_t size, unsigned blocks, unsigned threads,
                              size_t shared) {
  using namespace flimfast;
  return shim::launch(flimfast::cuda::%s, args, size, blocks, threads, shared);
}
"""


def entry_points(file):
    """Return the kernels that a .cu file instantiates or defines without a template."""
    text = (kernel_folder() / file).read_text()
    instances = re.findall(r"^template __global__ void (\w+<[^(]*>)\(", text, re.MULTILINE)
    plain = re.findall(
        r"(?<!>\n)^__global__ void (?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", text, re.M
    )
    return instances + plain


@cache
def compile_entry(file, entry):
    assert entry in entry_points(file), f"{file} does not list {entry}, so NVRTC's test misses it"
    source = SHIM.read_text() + cuda_source(file) + LAUNCHER % entry
    folder = Path(tempfile.gettempdir()) / f"flimfast-shim-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    library = folder / f"{hashlib.sha256(source.encode()).hexdigest()[:24]}.so"
    if not library.exists():
        partial = library.with_suffix(f".{os.getpid()}")
        flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-fno-gnu-unique"]
        checks = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
        subprocess.run(
            ["g++", *flags, *checks, "-xc++", "-", "-o", partial], input=source.encode(), check=True
        )
        partial.replace(library)
    launch = ctypes.CDLL(str(library)).launch
    launch.restype = ctypes.c_char_p
    launch.argtypes = [
        ctypes.c_char_p,
        ctypes.c_size_t,
        ctypes.c_uint,
        ctypes.c_uint,
        ctypes.c_size_t,
    ]
    return launch


class ShimDevice(Device):
    """A GPU of two multiprocessors with sm_75's 64 KB of shared memory, the least served."""

    name = "cuda"
    cuda = True
    multiprocessors = 2
    max_shared_bytes = 64 << 10
    one_at_a_time = threading.Lock()

    def launch(self, launch, args):
        assert 0 < launch.blocks < 2**31
        assert 0 < launch.threads <= 1024
        assert 0 <= launch.shared_bytes <= self.max_shared_bytes
        packed = bytes(args)
        with self.one_at_a_time:
            run = compile_entry(launch.file, launch.entry)
            fault = run(packed, len(packed), launch.blocks, launch.threads, launch.shared_bytes)
        assert fault is None, f"{launch.entry}: {fault.decode()}"
