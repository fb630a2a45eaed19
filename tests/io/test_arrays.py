import sys
import types

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import flimfast as ff
from flimfast.decay.simulate import gaussian_decays
from flimfast.io import describe, formats, limits, raw, read_image, read_irf, time_axis
from flimfast.io.sums import pooled
from tests.io import writers
from tests.io.writers import cube, decay
from tests.test_docs import ROOT, examples

CUBE = cube(12, 10, 64)


def save_hdf5(path, **variables):
    with h5py.File(path, "w") as file:
        for name, value in variables.items():
            file[name] = value


def save_mat73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            file[name] = np.atleast_2d(value).T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


CONTAINERS = {
    "a.npz": np.savez,
    "b.npz": np.savez_compressed,
    "a.mat": lambda path, **variables: scipy.io.savemat(path, variables),
    "struct.mat": lambda path, **variables: scipy.io.savemat(path, {"scan": variables}),
    "v73.mat": save_mat73,
    "a.h5": save_hdf5,
}
SINGLE = {
    "a.npy": lambda path, x: np.save(path, x),
    "a.tif": lambda path, x: tifffile.imwrite(path, x, photometric="minisblack"),
    "bare.tif": lambda path, x: tifffile.imwrite(path, x, photometric="minisblack", metadata=None),
    "imagej.tif": lambda path, x: tifffile.imwrite(path, x, imagej=True),
    "a.ome.tif": lambda path, x: tifffile.imwrite(path, x, photometric="minisblack"),
    "a.ics": lambda path, x: writers.ics(path, x, "z y x"),
    **{name: lambda path, x, save=save: save(path, x=x) for name, save in CONTAINERS.items()},
}


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("name", SINGLE)
def test_time_is_the_axis_shaped_like_a_decay(tmp_path, name, place):
    SINGLE[name](tmp_path / name, np.moveaxis(CUBE, -1, place).copy())
    recording = ff.read(tmp_path / name, bin_width=0.1)
    assert recording.dims == ("Y", "X", "H")
    assert_array_equal(recording.counts, CUBE)
    with pytest.raises(ff.InputError, match="--bin-width"):
        ff.read(tmp_path / name)


@pytest.mark.parametrize("seed", range(24))
def test_time_is_found_under_any_scene(tmp_path, seed):
    random = np.random.default_rng(seed)
    bins, side = random.choice([32, 64, 256]), random.choice([16, 32, 64])
    y, x = np.mgrid[:side, :side] / side - random.uniform(0.3, 0.7, (2, 1, 1))
    scene = [np.exp(-(x**2 + y**2) / 0.03), np.hypot(x, y) < 0.2, 1 + x, np.ones_like(x)][seed % 4]
    curve = np.roll(decay(bins, 4, bins * random.uniform(0.04, 0.4)), random.integers(bins))
    curve = curve + random.choice([0, 0.1])
    counts = random.poisson(scene[..., None] * curve / curve.sum() * random.choice([100, 2000]))
    counts = counts * random.choice([1, 0.37, 40])  # as a camera's gain makes them
    np.save(tmp_path / "a.npy", np.moveaxis(counts, -1, seed % 3))
    assert_array_equal(ff.read(tmp_path / "a.npy", bin_width=0.1).counts, counts)


def test_cell_at_the_edge_is_not_taken_for_time(tmp_path):
    y, x = np.mgrid[:32, :48]
    scene = 50 * np.exp(-x / 5 - (y - 8) ** 2 / 30) + 3 * (np.hypot(y - 25, x - 14) < 5)
    counts = np.random.default_rng(0).poisson(scene[..., None] * decay())
    np.save(tmp_path / "a.npy", counts.transpose(0, 2, 1))
    assert_array_equal(ff.read(tmp_path / "a.npy", bin_width=0.1).counts, counts)


@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize("shape", [(64, 64, 64), (48, 48, 256), (40, 56, 32), (64, 64, 16)])
@pytest.mark.parametrize("lifetime", [0.01, 0.1])
def test_light_that_fades_with_depth_is_not_taken_for_time(tmp_path, shape, place, lifetime):
    random, (height, width, bins) = np.random.default_rng(0), shape
    scene = np.exp(-4 * np.arange(height) / height)[:, None] * random.uniform(0.5, 1, width)
    curve = gaussian_decays(lifetime, ff.Timing(1 / bins, 1), bins, 0.3, 0.08)
    counts = random.poisson(1000 * scene[..., None] * curve)
    np.save(tmp_path / "a.npy", np.moveaxis(counts, -1, place))
    try:
        found = ff.read(tmp_path / "a.npy", bin_width=0.1).counts
    except ff.InputError as error:
        found = str(error)
    if isinstance(found, str):  # The fading is an exact exponential, so only a square settles it.
        assert "could each be time" in found
        assert shape != (48, 48, 256)
    else:
        assert_array_equal(found, counts)


@pytest.mark.parametrize("shape", [(40,), (20, 30), (32, 32), (3, 16, 16)])
def test_decays_that_begin_at_their_peak(tmp_path, shape):
    lifetimes = np.broadcast_to(np.linspace(5, 30, shape[-1]), shape)[..., None]
    counts = np.random.default_rng(0).poisson(500 * np.exp(-np.arange(128) / lifetimes))
    np.save(tmp_path / "a.npy", np.moveaxis(counts, -1, 0))
    assert_array_equal(ff.read(tmp_path / "a.npy", bin_width=0.1).counts, counts)


@pytest.mark.parametrize("side", [64, 200])
@pytest.mark.parametrize("radius", [0.5, 4])
def test_a_lone_bead_is_not_taken_for_time(tmp_path, side, radius):
    y, x = np.mgrid[:side, :side]
    bead = (np.hypot(y - 20, x - 31) < radius)[..., None]
    curve = gaussian_decays(3.0, ff.Timing(12.5 / side, 12.5), side)
    counts = (bead * np.random.default_rng(0).poisson(20_000 * curve)).astype(np.uint16)
    np.save(tmp_path / "a.npy", np.moveaxis(counts, -1, 0))
    assert_array_equal(ff.read(tmp_path / "a.npy", bin_width=0.1).counts, counts)


@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize("shape", [(96, 32, 32), (400, 128, 128)])
def test_an_image_may_be_as_wide_as_there_are_bins(tmp_path, shape, place):
    curve = gaussian_decays(5.0, ff.Timing(12.5 / shape[2], 12.5), shape[2], 3.0)
    counts = np.random.default_rng(0).poisson(100 * curve, shape).astype(np.uint16)
    np.save(tmp_path / "a.npy", np.moveaxis(counts, -1, place).copy())
    assert_array_equal(ff.read(tmp_path / "a.npy", bin_width=0.1).counts, counts)


@pytest.mark.parametrize("shape", [(64, 96, 64), (160, 256, 160)])
@pytest.mark.parametrize("lifetime", [0.2, 1.0, 4.0])
def test_odd_length_does_not_decide_between_two_decays(tmp_path, shape, lifetime):
    height, width, bins = shape
    scene = np.ones((height, 1, 1)) * decay(width, width // 10, width / 8)[:, None]
    curve = gaussian_decays(lifetime, ff.Timing(12.5 / bins, 12.5), bins, 2.0, 0.6)
    counts = np.random.default_rng(0).poisson(1000 * scene * curve).astype(np.uint16)
    np.save(tmp_path / "a.npy", counts)
    with pytest.raises(ff.InputError, match="axes 1 and 2 could each be"):
        ff.read(tmp_path / "a.npy", bin_width=0.1)


@pytest.mark.parametrize("place", [0, 1, 2])
def test_large_array_with_a_cell_is_not_summed_whole(monkeypatch, place):
    y, x = np.mgrid[:200, :200]
    cell = (np.hypot(y - 70, x - 120) < 15)[..., None] + 0.001
    curve = gaussian_decays(2.0, ff.Timing(12.5 / 128, 12.5), 128)
    counts = np.random.default_rng(0).poisson(2000 * cell * curve).astype(np.uint16)
    monkeypatch.setattr(time_axis, "pooled", None)
    assert time_axis.time_axis(np.moveaxis(counts, -1, place).copy(), "QQQ") == place


def test_two_possible_time_axes(tmp_path):
    counts = np.round(1000 * decay(64)[:, None, None] * np.ones((5, 1)) * decay(48))
    np.save(tmp_path / "a.npy", counts)
    with pytest.raises(ff.InputError, match=r"\(64, 5, 48\).*axes 0 and 2.*--axes"):
        ff.read(tmp_path / "a.npy", bin_width=0.1)
    assert ff.read(tmp_path / "a.npy", bin_width=0.1, axes="hyx").counts.shape == (5, 48, 64)
    for axes in ("YX", "YYH", "TYX", "QXH"):
        with pytest.raises(ff.InputError, match="--axes"):
            ff.read(tmp_path / "a.npy", bin_width=0.1, axes=axes)


@pytest.mark.parametrize("name", CONTAINERS)
def test_variables(tmp_path, name):
    path, irf = tmp_path / name, decay(64, 8, 1.0)
    beside = {"mask": CUBE[..., 9] > 9, "irf": irf, "bin_width_ps": 50.0, "rep_rate": 8e7}
    CONTAINERS[name](path, stack=CUBE, **beside)
    recording = ff.read(path)
    assert_array_equal(recording.counts, CUBE)
    assert recording.timing == ff.Timing(0.05, 12.5)
    assert_array_equal(recording.metadata["irf"], irf)
    assert_array_equal(read_irf(path).counts, irf)
    assert_array_equal(read_image(path), beside["mask"])
    CONTAINERS[name](path, before=CUBE, after=CUBE[:5], t=np.arange(64) * 0.2)
    with pytest.raises(ff.InputError, match=r"before \(12, 10, 64\).*--variable") as error:
        ff.read(path)
    assert "after (5, 10, 64)" in str(error.value)
    chosen = ff.read(path, variable="after")
    assert (chosen.counts.shape, chosen.timing.bin_width) == ((5, 10, 64), 0.2)


@pytest.mark.parametrize("beside", [{"dt": 39.0}, {"dt": 4e-11}, {"t": np.arange(64)}])
def test_number_without_a_unit_is_not_guessed(tmp_path, beside):
    np.savez(tmp_path / "a.npz", stack=CUBE, **beside)
    with pytest.raises(ff.InputError, match="--bin-width"):
        ff.read(tmp_path / "a.npz")


def test_hdf5_axis_names_beat_the_shape(tmp_path):
    flat = np.ones((8, 2, 6, 7), np.uint8)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("run/photons", data=flat)
        for axis, label in zip(dataset.dims, ["microtime", "frame", "y", "x"], strict=True):
            axis.label = label
        file["run"].attrs["bin_width"] = 0.25
    recording = ff.read(tmp_path / "a.h5")
    assert_array_equal(recording.counts, np.full((6, 7, 8), 2))
    assert recording.timing.bin_width == 0.25


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16, np.uint32])
def test_frames_sum_exactly(tmp_path, dtype):
    frames = np.full((3, 2, 2, 8), np.iinfo(dtype).max, dtype)
    np.savez(tmp_path / "a.npz", counts=frames, axes="TYXH", bin_width=0.1)
    assert (ff.read(tmp_path / "a.npz").counts == 3 * int(np.iinfo(dtype).max)).all()
    assert_array_equal(ff.read(tmp_path / "a.npz", frames="each").counts, frames)


def test_unnamed_fourth_axis_is_never_summed(tmp_path):
    np.save(tmp_path / "a.npy", cube(12, 10, 3, 64))
    recording = ff.read(tmp_path / "a.npy", bin_width=0.1)
    assert (recording.dims, recording.counts.shape) == (("N", "Y", "X", "H"), (3, 12, 10, 64))


@pytest.mark.parametrize(
    "stored",
    [np.asfortranarray(CUBE), CUBE.astype(">u2"), CUBE.astype(float), CUBE.astype(np.int64)],
)
def test_layouts_and_types(tmp_path, stored):
    np.save(tmp_path / "a.npy", stored)
    counts = ff.read(tmp_path / "a.npy", bin_width=0.1).counts
    assert_array_equal(counts, CUBE)
    assert counts.dtype.isnative


def test_one_pixel_no_pixels_and_nan(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, CUBE[:1, :1])
    assert ff.read(path, bin_width=0.1).dims == ("H",)
    np.save(path, CUBE[:0])
    assert ff.read(path, bin_width=0.1, axes="YXH").counts.shape == (0, 10, 64)
    with pytest.raises(ff.InputError, match="empty"):
        ff.read(path, bin_width=0.1)
    np.save(path, np.where(np.arange(10)[:, None] == 3, np.nan, CUBE))
    assert ff.read(path, bin_width=0.1).photons == CUBE.sum() - CUBE[:, 3].sum()


def test_tiff_timing_and_pixel_size(tmp_path):
    stack = np.moveaxis(CUBE, -1, 0)
    facts = {"axes": "TYX", "finterval": 97, "tunit": "ps", "unit": "um"}
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, resolution=(4, 2), metadata=facts)
    facts = {"axes": "TYX", "TimeIncrement": 0.097, "TimeIncrementUnit": "ns"}
    facts |= {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}
    tifffile.imwrite(tmp_path / "b.ome.tif", stack, metadata=facts)
    for name in ("a.tif", "b.ome.tif"):
        recording = ff.read(tmp_path / name)
        assert_array_equal(recording.counts, CUBE)
        assert recording.timing.bin_width == pytest.approx(0.097)
        assert recording.metadata["pixel_size"] == (0.5, 0.25)


@pytest.mark.parametrize("odd", [1, 20, 62])
def test_plain_tiff_with_one_odd_page_is_refused(tmp_path, odd):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for number, page in enumerate(np.moveaxis(CUBE, -1, 0)):
            file.write(page[: 11 if number == odd else 12], metadata=None)
    with pytest.raises(ff.InputError, match=r"\(11, 10\)"):
        ff.read(tmp_path / "a.tif", bin_width=0.1)


def test_ome_lifetime_axis_within_frames(tmp_path):
    frames = cube(2, 12, 10, 64)
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, np.moveaxis(frames, -1, 1), metadata={"axes": "THYX"})
    text = tifffile.tiffcomment(path).replace('Type="lifetime"', 'Type="lifetime" Unit="ps"')
    tifffile.tiffcomment(path, text.replace('End="63"', 'Step="50" End="3150"'))
    recording = ff.read(path)
    assert_array_equal(recording.counts, frames.sum(0))
    assert recording.timing.bin_width == 0.05


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("packed", "dtype"), [(True, "<u2"), (False, ">f4")])
def test_ics(tmp_path, version, packed, dtype):
    history = "history labels t~x~y", "history extents 1.28e-8~?~?"
    path = tmp_path / "a.ics"
    writers.ics(path, CUBE.astype(dtype), "z y x", *history, version=version, packed=packed)
    recording = ff.read(path)
    assert_array_equal(recording.counts, CUBE)
    assert recording.timing.bin_width == pytest.approx(0.2)


def test_ics_that_diplib_wrote(tmp_path):
    diplib = pytest.importorskip("diplib")
    image = diplib.Image(np.moveaxis(CUBE, -1, 0).copy())
    image.SetPixelSize(2, diplib.PhysicalQuantity(0.2, "ns"))
    diplib.ImageWriteICS(image, str(tmp_path / "a.ics"))
    recording = ff.read(tmp_path / "a.ics")
    assert_array_equal(recording.counts, CUBE)
    assert recording.timing.bin_width == pytest.approx(0.2)


def test_flimlabs(tmp_path):
    counts = cube(2, 3, 4, 256, peak=2, dtype=np.uint32)
    counts[0, 0, 0, 32] = 70_000
    recording = ff.read(writers.flimlabs(tmp_path / "a.json", counts, channels=(1, 4)))
    assert_array_equal(recording.counts, counts)
    assert (recording.channels, recording.timing) == ((1, 4), ff.Timing(12.5 / 256, 12.5))


def test_pickles_are_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"counts": CUBE}], dtype=object))
    with pytest.raises(ff.InputError, match="pickled"):
        ff.read(tmp_path / "a.npy", bin_width=0.1)


def test_claims_beyond_the_file_or_the_memory(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<u2", "fortran_order": False, "shape": (2**12, 2**12, 256)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ff.InputError, match="values are missing"):
        ff.read(tmp_path / "a.npy", bin_width=0.1)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("counts", (2**16, 2**16, 256), "u2", chunks=(8, 8, 256))
    with pytest.raises(ff.InputError, match="more than"):
        ff.read(tmp_path / "a.h5", bin_width=0.1)


def test_file_past_the_limit(tmp_path, monkeypatch):
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(limits.MAX_TEXT_BYTES + 1)
    with pytest.raises(ff.InputError, match=r"limit.*512 MiB"):
        ff.read(tmp_path / "a.txt")
    monkeypatch.setattr("flimfast.io.formats.MAX_FILE_BYTES", 1000)
    np.save(tmp_path / "a.npy", CUBE)
    with pytest.raises(ff.InputError, match="limit"):
        ff.read(tmp_path / "a.npy", bin_width=0.1)


def test_paths(tmp_path):
    folder = tmp_path / "Mes données 試料"
    folder.mkdir()
    for name in ("a.mat", "v73.mat", "a.h5", "a.tif", "a.npy"):
        SINGLE[name](tmp_path / name, CUBE)
        path = (tmp_path / name).rename(folder / f"é {name.upper()}")
        assert_array_equal(ff.read(str(path), bin_width=0.1).counts, CUBE)
    (tmp_path / "a.xyz").write_text("1")
    (tmp_path / "a.sdt").touch()
    causes = {"b.sdt": "no such file", "a.sdt": "empty", "a.xyz": r"\.ptu", "": "not a file"}
    for name, cause in causes.items():
        with pytest.raises(ff.InputError, match=cause):
            ff.read(tmp_path / name)


@pytest.mark.parametrize(
    "options",
    [{"period": -1}, {"bin_width": np.nan}, {"frequency": 8e7}, {"period": 10, "frequency": 80}],
)
def test_wrong_timing_options(tmp_path, options):
    np.savez(tmp_path / "a.npz", counts=CUBE, bin_width=0.1)
    with pytest.raises(ff.InputError, match=r"ns|MHz"):
        ff.read(tmp_path / "a.npz", **options)


def test_label_images(tmp_path):
    from PIL import Image

    labels = np.array([[0, 1, 1, 2], [2, 0, 0, 1], [1, 1, 2, 0]], np.uint8)
    colours = np.array([[0, 0, 0], [0, 0, 255], [255, 0, 0]], np.uint8)[labels]
    tifffile.imwrite(tmp_path / "a.tif", labels)
    tifffile.imwrite(tmp_path / "colour.tif", colours)
    Image.fromarray(labels).save(tmp_path / "a.png")
    Image.fromarray(labels).convert("RGBA").save(tmp_path / "grey.png")
    Image.fromarray(colours).save(tmp_path / "colour.png")
    np.savetxt(tmp_path / "a.asc", labels, "%d")
    for path in tmp_path.iterdir():
        assert_array_equal(read_image(path), labels, path.name)


def test_units_and_settings_groups_of_hdf5(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["flim/data"], file["other/period"] = CUBE, 50.0
        file["flim/bin_edges"] = 0.5 * np.arange(65)
        file["flim/bin_edges"].attrs["units"] = "ps"
        file.create_group("metadata").attrs["rep_rate"] = 80e6
    assert ff.read(path).timing == ff.Timing(0.0005, 12.5)


@pytest.mark.parametrize("stack", [np.column_stack, np.stack])
def test_a_matrix_of_times_and_counts_is_one_decay(tmp_path, stack):
    np.save(path := tmp_path / "a.npy", stack([0.25 * np.arange(64), CUBE[0, 0]]))
    assert ff.read(path).timing.bin_width == 0.25
    assert_array_equal(ff.read(path).counts, CUBE[0, 0])


def test_curves_of_evenly_rising_brightness_are_no_times(tmp_path):
    np.save(path := tmp_path / "a.npy", curves := np.linspace(1, 9, 100)[:, None] * decay(32, 2, 5))
    assert_array_equal(ff.read(path, bin_width=0.1).counts, curves)


def test_cells_of_matlab_and_tiff_written_page_by_page(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"scan": np.array([CUBE, "a remark"], object)})
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for page in np.moveaxis(CUBE, -1, 0):
            file.write(page)
    for name in ("a.mat", "a.tif"):
        assert_array_equal(ff.read(tmp_path / name, bin_width=0.1).counts, CUBE)


@pytest.mark.parametrize("name", ["a.npy", "a.h5", "v73.mat"])
def test_threads_share_a_large_array(tmp_path, monkeypatch, name):
    monkeypatch.setattr(raw, "_SHARE_BYTES", 1000)
    SINGLE[name](tmp_path / name, np.asfortranarray(CUBE[:11, :9], ">u2"))
    assert_array_equal(ff.read(tmp_path / name, bin_width=0.1).counts, CUBE[:11, :9])


def test_lzw_needs_no_extra(tmp_path):
    image = CUBE[..., 8]
    Image.fromarray(image).save(tmp_path / "mask.tif", compression="tiff_lzw")
    assert_array_equal(read_image(tmp_path / "mask.tif"), image)
    first, *others = (Image.fromarray(page.copy()) for page in np.moveaxis(CUBE, -1, 0))
    first.save(tmp_path / "a.tif", compression="tiff_lzw", save_all=True, append_images=others)
    assert_array_equal(ff.read(tmp_path / "a.tif", bin_width=0.1).counts, CUBE)


def test_the_manuals_new_format_reads(tmp_path, monkeypatch):
    reader = types.ModuleType("flimfast.io.readers.acme")
    exec(examples(ROOT / "docs/formats.md")[-1], vars(reader))
    monkeypatch.setitem(sys.modules, reader.__name__, reader)
    monkeypatch.setitem(formats._BY_EXTENSION, ".acm", formats.Format("Acme", "acme", ".acm"))
    content = reader.HEADER.pack(10, 64, 50.0) + np.moveaxis(CUBE[:10], -1, 0).tobytes()
    (path := tmp_path / "a.acm").write_bytes(content)
    assert_array_equal(ff.read(path).counts, CUBE[:10])
    assert describe(path)["bin_width_ns"] == 0.05
    path.write_bytes(content[:-9])
    with pytest.raises(ff.InputError, match=r"a\.acm.*cut short"):
        ff.read(path)


def test_a_cell_in_a_few_photons_is_not_taken_for_time(tmp_path):
    y, x = np.mgrid[:8, :8]
    scene = np.exp(-((y - 3.5) ** 2) / 3) + 0 * x
    counts = np.random.default_rng(0).poisson(0.15 * scene[..., None] * (1 + decay(256, 30, 200)))
    np.save(tmp_path / "a.npy", counts[:, :, :200])
    with pytest.raises(ff.InputError, match="--axes"):
        ff.read(tmp_path / "a.npy", bin_width=0.1)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "u8", "f4"])
@pytest.mark.parametrize("shape", [(20, 33, 67), (2, 20, 33, 41), (3, 40_000)])
def test_pooled_sums_are_exact_in_any_order(dtype, shape):
    top = 255 if dtype == "u1" else 32767 if dtype == "i2" else 65535
    counts = np.random.default_rng(0).integers(top - 9, top, shape, endpoint=True).astype(dtype)
    for stored in (counts, counts[..., ::-1], counts[:, 1:]):
        for axis in range(counts.ndim):
            lines = np.moveaxis(stored, axis, -1)
            expected = lines.astype(np.float64).reshape(-1, lines.shape[-1]).sum(0)
            assert_array_equal(pooled(lines), expected)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "b.npz", "a.h5", "a.tif", "imagej.tif"])
def test_a_large_array_is_whole_and_writable(tmp_path, name):
    counts = np.tile(CUBE, (25, 23, 1))
    counts[-1, -1, -1] = 77
    SINGLE[name](tmp_path / name, np.moveaxis(counts, -1, 0).astype(">u2"))
    found = ff.read(tmp_path / name, bin_width=0.1).counts
    assert_array_equal(found, counts)
    assert found.flags.writeable


def test_colours_are_numbered_in_their_order(tmp_path):
    colours = np.random.default_rng(0).integers(0, 3, (9, 11, 3), np.uint8)
    colours[0, 0] = 0
    Image.fromarray(colours).save(tmp_path / "a.png")
    ranks = np.unique(colours.reshape(-1, 3), axis=0, return_inverse=True)[1]
    assert_array_equal(read_image(tmp_path / "a.png"), ranks.reshape(9, 11))
