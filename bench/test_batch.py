"""A batch with its report beside a loop that writes nothing, and how a batch grows."""

import itertools
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import flimfast as ff
from flimfast.batch import FitJob, run
from flimfast.decay.simulate import gaussian_decays

REAL = ("hazelnut/z1.ptu", "hazelnut/z2.ptu", "skala/beads.sdt", "skala/neutrophils.sdt")
MEASURED_RUN = """
import json, sys, time
from pathlib import Path
from flimfast.batch import FitJob, run
run(FitJob(), next(Path(sys.argv[1]).iterdir()), sys.argv[2] + "-warm")
began = time.perf_counter()
assert not run(FitJob(), sys.argv[1], sys.argv[2]).failed
peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(json.dumps([time.perf_counter() - began, int(peak) / 1024]))
"""


def copies(sources, folder, count):
    folder.mkdir()
    paired = zip(range(count), itertools.cycle(sources))
    return [Path(shutil.copy(source, folder / f"{i:04}{source.suffix}")) for i, source in paired]


def small_file(folder):
    timing = ff.Timing(12.5 / 64, 12.5)
    decays = gaussian_decays(np.linspace(1, 3, 256).reshape(16, 16), timing, 64, fwhm=0.4)
    counts = np.random.default_rng(0).poisson(500 * decays).astype(np.uint16)
    np.savez(folder / "small.npz", counts=counts, bin_width=12.5 / 64, period=12.5, axes="YXH")
    return folder / "small.npz"


def plain_loop(paths):
    for path in paths:
        for recording in ff.read(path).split_channels():
            ff.fit(recording.counts, recording.timing)


def seconds(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - began


def batch(paths, output):
    assert not run(FitJob(), paths, output).failed


# These runs take too long to be repeated, as `compare` would.
def test_real_files_with_their_report(data, tmp_path, record, timed):
    paths = copies([data / "tcspc" / name for name in REAL], tmp_path / "in", 200 if timed else 2)
    batch(paths[: len(REAL)], tmp_path / "warm")
    sample = paths[:20]
    loop = seconds(plain_loop, sample)
    ours = seconds(batch, paths, tmp_path / "out")
    loop = min(loop, seconds(plain_loop, sample)) * len(paths) / len(sample)
    record("Batch of 200 real files / a loop of ff.read and ff.fit", ours / loop, "x", at_most=2)
    record("The same batch again, all skipped", seconds(batch, paths, tmp_path / "out"), "s")
    shutil.rmtree(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_growth_from_200_to_2000_files(tmp_path, record, timed):
    source, measured = small_file(tmp_path), []
    for count in (200, 2000) if timed else (2, 4):
        copies([source], tmp_path / f"in{count}", count)
        folders = tmp_path / f"in{count}", tmp_path / f"out{count}"
        shown = subprocess.check_output([sys.executable, "-c", MEASURED_RUN, *folders])
        measured.append(json.loads(shown))
    (short, low), (long, high) = measured
    record(
        "Batch: time for each file, at 2,000 files / at 200", long / short / 10, "x", at_most=1.2
    )
    record("Batch: peak memory at 2,000 files less that at 200", high - low, "MB", at_most=30)
    shutil.rmtree(tmp_path)


def test_loading_a_result(data, tmp_path, compare):
    import tifffile

    batch(data / "tcspc" / REAL[0], tmp_path)
    folder = ff.load(tmp_path)[0].folder
    compare(
        "ff.load of one result's maps",
        lambda: ff.load(folder).maps,
        lambda: tifffile.imread(folder / "maps.ome.tif"),
        "tifffile.imread",
    )
