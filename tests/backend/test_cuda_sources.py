"""Every CUDA entry point compiles, from the text that CuPy is given. This needs no GPU."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from flimfast.backend.devices import usable_cores
from flimfast.backend.sources import COMPILE_OPTIONS, cuda_source, kernel_folder
from tests.backend.shim import entry_points

FILES = sorted(path.name for path in kernel_folder().glob("*.cu"))


def compile_with_nvrtc(nvrtc, file, entry, architecture):
    _, program = nvrtc.nvrtcCreateProgram(cuda_source(file).encode(), file.encode(), 0, [], [])
    nvrtc.nvrtcAddNameExpression(program, f"flimfast::cuda::{entry}".encode())
    options = [option.encode() for option in (*COMPILE_OPTIONS, f"-arch={architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, f"{entry}: {log.decode()}"
    size = nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcDestroyProgram(program)
    return size


def test_the_sources_are_in_the_package():
    assert {"fit.cu", "hadamard.cu", "convolve.cu", "tv.cu", "weighted_sum.cu"} <= set(FILES)


@pytest.mark.compiles
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("file", FILES)
def test_nvrtc_compiles_every_entry_point(file, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    with ThreadPoolExecutor(usable_cores()) as pool:
        jobs = [
            pool.submit(compile_with_nvrtc, nvrtc, file, entry, architecture)
            for entry in entry_points(file)
        ]
    assert min(job.result() for job in jobs) > 0


@pytest.mark.gpu
@pytest.mark.compiles
@pytest.mark.parametrize("file", FILES)
def test_nvcc_compiles_each_file_alone(file, tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    output = tmp_path / "kernel.ptx"
    subprocess.run(["nvcc", "-std=c++17", "-ptx", kernel_folder() / file, "-o", output], check=True)
    assert output.read_text().count(".entry") == len(entry_points(file))
