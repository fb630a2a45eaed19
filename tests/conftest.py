import os
import shutil
import sys
from pathlib import Path

import pytest

from flimfast.backend import _core
from flimfast.backend.devices import Device, select_device
from flimfast.errors import DeviceError
from tests.backend.shim import ShimDevice


@pytest.fixture(scope="session")
def data():
    """The folder of real measurements from other labs."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("FLIMFAST_DATA", default))
    if not folder.is_dir():
        pytest.skip("no real measurements: set FLIMFAST_DATA")
    return folder


@pytest.fixture
def gpu():
    """The CUDA device. Tests that take it carry the `gpu` mark."""
    try:
        return select_device(device="cuda")
    except DeviceError as error:
        pytest.fail(str(error))


@pytest.fixture(
    params=[*_core.available_targets(), "shim", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def device(request):
    """Each instruction set of this machine, the CUDA source on the CPU, and a GPU with `-m gpu`."""
    if request.param == "cuda":
        return request.getfixturevalue("gpu")
    if request.param != "shim":
        return Device(target=request.param)
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the CUDA shim needs Linux and g++")
    return ShimDevice()


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail where a test would be skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
