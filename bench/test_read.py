"""Reading, beside the call of the library that knows each format. The target is 1.2x its time."""

import subprocess
import sys

import h5py
import lfdfiles
import numpy as np
import pandas as pd
import ptufile
import pytest
import scipy.io
import sdtfile
import tifffile
from PIL import Image

import flimfast as ff
from tests.io import writers

TARGET = 1 / 1.2


def sdtfile_read(path):
    with sdtfile.SdtFile(path) as file:
        return list(file.data)  # Newer releases read a block only when it is asked for.


def ptufile_read(path):
    with ptufile.PtuFile(path) as file:
        return file.decode_image(frame=-1, dtime=0) if file.is_image else file.decode_histogram()


def h5py_read(path):
    with h5py.File(path) as file:
        return file["counts"][()]


def h5py_write(path, counts):
    with h5py.File(path, "w") as file:
        file["counts"] = counts


def tifffile_write_plain(path, counts):
    tifffile.imwrite(path, np.moveaxis(counts, -1, 0), metadata=None)


def lfdfiles_read(path):
    with lfdfiles.LfdFile(path) as file:
        return file.asarray()


def phasorpy_read(path):
    readers = pytest.importorskip("phasorpy.io")
    if path.suffix == ".json":
        return readers.signal_from_flimlabs_json(path)
    if path.suffix == ".ifli":
        return readers.phasor_from_ifli(path)
    return readers.phasor_from_simfcs_referenced(path)


def diplib_read(path):
    return np.asarray(pytest.importorskip("diplib").ImageReadICS(str(path)))


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("tcspc/skala/neutrophils.sdt", sdtfile_read),
        ("tcspc/pytcspc/nadh.sdt", sdtfile_read),
        ("tcspc/pytcspc/irf.sdt", sdtfile_read),
        ("tcspc/hazelnut/z2.ptu", ptufile_read),
        ("tcspc/fcsdata/point_t3.ptu", ptufile_read),
        ("tcspc/flimj/csarseven.ics", diplib_read),
        ("tcspc/flimlabs/calibrator.json", phasorpy_read),
        ("phasor/gslab/mix4.R64", lfdfiles_read),
        ("phasor/lfd-workshop/capillaries.ref", phasorpy_read),
        ("phasor/phasorpy-tests/frequency_domain.ifli", phasorpy_read),
    ],
)
def test_real_file(compare, data, name, peer):
    path = data / name
    read = ff.read_phasor if name.startswith("phasor") else ff.read
    library = peer.__name__.removesuffix("_read")
    compare(f"Read {path.name}", lambda: read(path), lambda: peer(path), library, TARGET)


FORMATS = {
    "a.npy": (np.save, np.load, "NumPy"),
    "a.npz": (lambda p, x: np.savez(p, counts=x), lambda p: np.load(p)["counts"], "NumPy"),
    "a.h5": (h5py_write, h5py_read, "h5py"),
    "a.mat": (lambda p, x: scipy.io.savemat(p, {"counts": x}), scipy.io.loadmat, "SciPy"),
    "a.tif": (lambda p, x: tifffile.imwrite(p, np.moveaxis(x, -1, 0)), tifffile.imread, "tifffile"),
    "plain.tif": (tifffile_write_plain, tifffile.imread, "tifffile"),
    "a.sdt": (lambda p, x: writers.sdt(p, [x]), sdtfile_read, "sdtfile"),
    "two.sdt": (lambda p, x: writers.sdt(p, [x, x]), sdtfile_read, "sdtfile"),
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("shape", [(256, 256, 256), (33, 31, 101)], ids=["large", "small"])
def test_cube(compare, timed, tmp_path, name, shape):
    write, peer, library = FORMATS[name]
    tile = writers.cube(shape[1], shape[2], peak=3)
    write(path := tmp_path / name, np.tile(tile, (shape[0] if timed else 8, 1, 1)))
    # On a small file the library takes microseconds, and finding the time axis does not shrink.
    target = TARGET if shape[0] == 256 else None
    work = f"Read {name.removeprefix('a')}, {' x '.join(map(str, shape))}"
    compare(work, lambda: ff.read(path, bin_width=0.05), lambda: peer(path), library, target)


@pytest.mark.parametrize("shape", [(4096, 1), (4096, 64)])
def test_text(compare, tmp_path, shape):
    table = np.column_stack([np.arange(4096) * 0.004, writers.cube(*shape[::-1], peak=900).T])
    np.savetxt(path := tmp_path / "a.csv", table, "%g", ",")
    peer = lambda: np.loadtxt(path, delimiter=",")  # noqa: E731
    # As with small cubes, finding one curve's layout is a fixed cost that loadtxt does not have.
    target = TARGET if shape[1] > 1 else None
    compare(f"Read text, {shape[1]} x 4096", lambda: ff.read(path), peer, "NumPy", target)


@pytest.mark.parametrize(
    ("rows", "separator", "mark"), [(4096, ";", ","), (60, ",", ".")], ids=["commas", "short"]
)
def test_table(compare, tmp_path, rows, separator, mark):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 35))).add_prefix("feature")
    table.assign(file="cell.ptu").to_csv(path := tmp_path / "a.csv", sep=separator, decimal=mark)
    compare(
        f"Read a table, {rows:,} x 37" + ", decimal commas" * (mark == ","),
        lambda: ff.read_table(path),
        lambda: pd.read_csv(path, sep=separator, decimal=mark),
        "pandas, told the layout",
    )


def test_tiff_written_page_by_page(compare, tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        for page in np.moveaxis(writers.cube(128, 128, 256, peak=30), -1, 0):
            file.write(page)
    compare(
        "Read a TIFF written page by page, 128 x 128 x 256",
        lambda: ff.read(path, bin_width=0.05),
        lambda: tifffile.imread(path, key=slice(None)),
        "tifffile, told to stack the pages",
    )


def test_compressed_archive(compare, tmp_path):
    counts = np.tile(writers.cube(3, 299, 133, peak=0.5, dtype=np.uint8), (100, 1, 1))
    np.savez_compressed(path := tmp_path / "a.npz", counts=counts, bin_width=0.09)
    peer = lambda: np.load(path)["counts"]  # noqa: E731
    compare("Read compressed .npz, 300 x 299 x 133", lambda: ff.read(path), peer, "NumPy", TARGET)


def test_colour_labels(compare, tmp_path):
    colours = np.random.default_rng(0).integers(0, 4, (32, 32, 3), np.uint8) * 80
    Image.fromarray(colours.repeat(32, 0).repeat(32, 1)).save(path := tmp_path / "a.png")
    peer = lambda: np.asarray(Image.open(path))  # noqa: E731
    work = "Read labels from a colour PNG, 1024 x 1024"
    compare(work, lambda: ff.read_image(path), peer, "Pillow, colours only")


def test_measurement(compare, timed, tmp_path):
    share = np.random.default_rng(0).uniform(0.3, 0.7, (16384 if timed else 64, 1, 1))
    counts = np.hstack([share, 1 - share]) * writers.cube(256, peak=300)
    np.save(path := tmp_path / "a.npy", counts.astype(np.uint16))
    ours = lambda: ff.read_measurement(path, bin_width=0.05)  # noqa: E731
    compare("Read a measurement, 16,384 x 2 x 256", ours, lambda: np.load(path), "NumPy")


def test_point_beside_tttrlib(compare, data):
    tttrlib, path = pytest.importorskip("tttrlib"), data / "tcspc/fcsdata/point_t3.ptu"
    counts = ff.read(path).counts

    def peer():
        photons = tttrlib.TTTR(str(path))
        channels = sorted(map(int, photons.get_used_routing_channels()))
        return [photons.get_microtime_histogram(1, [c], counts.shape[1])[0] for c in channels]

    np.testing.assert_array_equal(peer(), counts)
    compare("Read point_t3.ptu", lambda: ff.read(path), peer, "tttrlib", TARGET)


def test_scan_beside_tttrlib(compare, timed, tmp_path):
    """tttrlib finds no lines in a PicoHarp scan such as z2.ptu, so this is a MultiHarp's."""
    tttrlib, path = pytest.importorskip("tttrlib"), tmp_path / "a.ptu"
    random = np.random.default_rng(0)
    times = np.sort(random.integers(0, 1024, (256, 500)), 1)  # a line is one turn of the clock
    lines = np.empty((256, 504), "<u4")
    lines[:, 1:-3] = np.minimum(random.exponential(25, times.shape), 127).astype(int) << 10 | times
    start, stop, frame = ((64 | bit) << 25 for bit in (writers.START, writers.STOP, writers.FRAME))
    lines[:, 0], lines[:, -3:] = start, (0xFE000001, stop, 0xFE000001)  # with two overflows
    records = np.append(frame, np.tile(np.append(lines, frame), 10 if timed else 2)).astype("<u4")
    # tttrlib gives each pixel 32,768 bins over the binning factor.
    tags = {"image": (256, 256), "bins": 128.0, "MeasDesc_BinningFactor": 256}
    header = writers.ptu_header(len(records), layout=writers.GENERIC, **tags)
    path.write_bytes(header + records.tobytes())

    def peer():
        photons = tttrlib.TTTR(str(path))
        image = tttrlib.CLSMImage(photons, fill=True, channels=[0])
        return image.get_fluorescence_decay(photons, stack_frames=True)[0]

    np.testing.assert_array_equal(peer(), ff.read(path).counts)
    compare("Read PTU, 10 frames", lambda: ff.read(path), peer, "tttrlib", TARGET)


def write_long_ptu(path, frames, photons_per_line=2000, side=256, dwell=256):
    """Repeat one frame of a PicoHarp scan, in which a line lasts one turn of the clock."""
    random = np.random.default_rng(0)
    times = np.sort(random.integers(0, side * dwell, (side, photons_per_line)), 1)
    bins = np.minimum(random.exponential(25, times.shape), 127).astype(int)
    lines = np.empty((side, photons_per_line + 3), "<u4")
    lines[:, 1:-2] = 1 << 28 | bins << 16 | times
    lines[:, 0], lines[:, -2:] = 0xF0010000, (0xF0000000, 0xF0020000)  # start; overflow and stop
    frame = np.append(lines, np.uint32(0xF0040000)).tobytes()
    with path.open("wb") as file:
        file.write(writers.ptu_header(frames * len(frame) // 4, image=(side, side), bins=128.0))
        for _ in range(frames):
            file.write(frame)
    return frames * times.size


def test_many_frames(compare, timed, tmp_path):
    write_long_ptu(path := tmp_path / "a.ptu", 50 if timed else 2)
    compare(
        "Read PTU, 50 frames", lambda: ff.read(path), lambda: ptufile_read(path), "ptufile", TARGET
    )


# A child starts with its parent's ru_maxrss, so Linux's own high-water mark is read instead.
PEAK_MEMORY = """
import re, sys, flimfast
counts = flimfast.read(sys.argv[1]).counts
peak = 1024 * int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
print(counts.sum(), peak - counts.nbytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_of_a_gigabyte(record, timed, tmp_path):
    photons = write_long_ptu(path := tmp_path / "a.ptu", 500 if timed else 5)
    try:
        answer = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, path], text=True)
    finally:
        path.unlink()
    summed, extra = map(int, answer.split())
    assert summed == photons
    record("Read a 1 GB PTU of 500 frames: memory beyond the image", extra / 1e6, "MB", at_most=300)
