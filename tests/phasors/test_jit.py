import os
import subprocess
import sys
from pathlib import Path

import pytest

import flimfast
from flimfast.backend.jit import run_slices


@pytest.mark.parametrize(("count", "threads", "grain"), [(0, 4, 1), (7, 3, 1), (100, 8, 30)])
def test_slices_cover_everything_once(count, threads, grain):
    done = []
    run_slices(lambda start, stop: done.extend(range(start, stop)), count, threads, grain)
    assert sorted(done) == list(range(count))


def test_failure_on_another_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        run_slices(lambda start, stop: 1 / (start == 0), 4, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's cache folders")
@pytest.mark.parametrize("mode", [0o700, 0o777])
def test_kernels_run_where_neither_install_nor_home_is_writable(tmp_path, mode):
    # A file in a folder's place stops root too, which permissions would not.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "double.py").write_text(
        "from flimfast.backend.jit import kernel\nprint(kernel(lambda x: 2 * x)(21))\n"
    )
    cache = tmp_path / f"flimfast-numba-{os.getuid()}"
    cache.mkdir()
    cache.chmod(mode)
    environment = {
        "HOME": str(tmp_path / "home"),
        "TMPDIR": str(tmp_path),
        "PYTHONPATH": str(Path(flimfast.__file__).parents[1]),
    }
    command = [sys.executable, str(tmp_path / "double.py")]
    assert subprocess.check_output(command, env=environment).strip() == b"42"
    # A folder that others can write to is not trusted with Numba's pickles.
    assert any(cache.rglob("*.nbc")) == (mode == 0o700)


def test_import_loads_no_heavy_library():
    heavy = "{'numba', 'scipy', 'sklearn', 'skimage', 'pandas'}"
    code = f"import sys, flimfast.phasors; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"[]"
