import os
import subprocess
import sys
from pathlib import Path

import numpy as np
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


def test_narrow_vectors_give_the_same_phasors(tmp_path):
    code = """
import sys, numpy as np, flimfast as ff
counts = np.random.default_rng(0).poisson(5, (259, 37)).astype(np.uint16)
found = ff.phasor(counts, ff.Timing(0.25), None, [1, 2, 3], corrected=False)
np.save(sys.argv[1], found.g + 1j * found.s)
"""
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    for name, settings in ("own.npy", {}), ("generic.npy", generic):
        command = [sys.executable, "-c", code, str(tmp_path / name)]
        subprocess.run(command, env=os.environ | settings, check=True)
    own, other = (np.load(tmp_path / name) for name in ("own.npy", "generic.npy"))
    assert np.isfinite(own).all()
    np.testing.assert_allclose(other, own, atol=1e-6)
