import struct

import numpy as np
import pytest
import sdtfile
from numpy.testing import assert_array_equal

import flimfast as ff
from flimfast.io import read_irf
from tests.io.writers import cube, sdt

IMAGE = cube(5, 6, 64)
FLAT = np.random.default_rng(1).poisson(2.0, IMAGE.shape).astype(np.uint16)


@pytest.mark.parametrize("packing", [None, "zip", "lz4"])
def test_period_is_from_the_sync_rate_not_the_window(tmp_path, packing):
    if packing == "lz4":
        pytest.importorskip("lz4")
    recording = ff.read(sdt(tmp_path / "a.sdt", [IMAGE], sync=(8e7, 8e7), packing=packing))
    assert_array_equal(recording.counts, IMAGE)
    assert recording.dims == ("Y", "X", "H")
    assert recording.window == pytest.approx(10.0)
    assert recording.timing.period == pytest.approx(12.5)


def test_the_test_files_are_what_sdtfile_reads(tmp_path):
    with sdtfile.SdtFile(sdt(tmp_path / "a.sdt", [FLAT, IMAGE], packing="zip")) as file:
        assert_array_equal(file.data, [FLAT, IMAGE])


@pytest.mark.parametrize(
    "sync", [(0, 0), (-1, -1), (np.nan, np.nan), (2e-41, 9e20), (3e7, 8e7), (4e-45, 8e7), (50, 50)]
)
def test_unusable_sync_rate_leaves_the_period_open(tmp_path, sync):
    path = sdt(tmp_path / "a.sdt", [IMAGE], sync=sync)
    assert ff.read(path).timing.period is None
    assert ff.read(path, period=12.5).timing.period == 12.5
    assert ff.read(path, frequency=40).timing.period == 25


@pytest.mark.parametrize(
    "first", [FLAT, 0 * IMAGE, np.zeros((0, 64), np.uint16), np.zeros((2, 2, 16), np.uint16)]
)
def test_block_without_a_decay_is_skipped(tmp_path, first):
    recording = ff.read(sdt(tmp_path / "a.sdt", [first, IMAGE], kinds=[0x60, 0x60]))
    assert_array_equal(recording.counts, IMAGE)
    assert recording.channels == (1,)
    assert list(recording.metadata["skipped_channels"]) == [0]
    assert "Channel 0" in recording.metadata["notes"][0]


def test_channels_keep_their_numbers_and_get_their_own_irf(tmp_path):
    dim = cube(5, 6, 64, peak=0.3)
    path = sdt(tmp_path / "a.sdt", [IMAGE, FLAT, dim], modules=[0, 1, 3])
    recording = ff.read(path)
    assert (recording.dims, recording.channels) == (("C", "Y", "X", "H"), (0, 3))
    assert_array_equal(recording.counts, [IMAGE, dim])
    assert_array_equal(ff.read(path, channel=1).counts, FLAT)
    pulses = np.full((3, 1, 256), 40, np.uint32)
    pulses[0, 0, 30], pulses[2, 0, 50] = 9000, 7000
    irf = sdt(tmp_path / "irf.sdt", list(pulses), modules=[0, 1, 3])
    assert [read_irf(irf, one).counts.argmax() for one in recording.split_channels()] == [30, 50]
    with pytest.raises(ff.InputError, match=r"channel 1.*flat"):
        read_irf(irf, ff.read(path, channel=1))
    with pytest.raises(ff.InputError, match=r"no channel 2.*0, 1, 3"):
        ff.read(path, channel=2)


def test_flat_irf_is_an_error(tmp_path):
    with pytest.raises(ff.InputError, match="flat"):
        read_irf(sdt(tmp_path / "irf.sdt", [FLAT]))


def test_slow_decay_on_a_high_background_is_kept(tmp_path):
    slow = np.random.default_rng(0).poisson(5 + 4 * np.exp(-np.arange(64) / 40), IMAGE.shape)
    assert ff.read(sdt(tmp_path / "a.sdt", [IMAGE, slow.astype(np.uint16)])).channels == (0, 1)


def test_routed_and_padded_images(tmp_path):
    routed = cube(2, 5, 6, 64)
    recording = ff.read(sdt(tmp_path / "a.sdt", [routed], image_rx=2, image_ry=1))
    assert_array_equal(recording.counts, routed)
    padded = np.pad(IMAGE, [(0, 3), (0, 2), (0, 0)])
    assert_array_equal(
        ff.read(sdt(tmp_path / "b.sdt", [padded], image_y=5, image_x=6)).counts, IMAGE
    )


def test_traces_and_summed_curves_beside_an_image_are_left_out(tmp_path):
    blocks = [IMAGE[:2].sum(1, np.uint32), np.ones((1, 100), np.uint16), IMAGE]
    assert_array_equal(
        ff.read(sdt(tmp_path / "a.sdt", blocks, kinds=[0, 0x50, 0x60], meas_mode=13)).counts, IMAGE
    )


def test_unlike_channels_ask_for_a_choice(tmp_path):
    path = sdt(tmp_path / "a.sdt", [IMAGE, cube(3, 3, 32)])
    with pytest.raises(ff.InputError, match="--channel"):
        ff.read(path)
    assert ff.read(path, channel=1).counts.shape == (3, 3, 32)


def test_zip_directory_short_of_its_last_byte(tmp_path):
    path = sdt(tmp_path / "a.sdt", [IMAGE], packing="zip")
    path.write_bytes(path.read_bytes()[:-1])
    assert_array_equal(ff.read(path).counts, IMAGE)


def test_cut_file_says_what_is_missing(tmp_path):
    path = sdt(tmp_path / "a.sdt", [IMAGE])
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ff.InputError, match=f"100 of {IMAGE.nbytes} bytes"):
        ff.read(path)


def test_block_that_unpacks_short_is_not_padded(tmp_path):
    path = sdt(tmp_path / "a.sdt", [IMAGE], packing="zip", image_y=10)
    claim = struct.pack("<I", IMAGE.nbytes)
    path.write_bytes(path.read_bytes().replace(claim, struct.pack("<I", 2 * IMAGE.nbytes), 1))
    with pytest.raises(ff.InputError, match="cut short"):
        ff.read(path)


def test_three_detectors_in_four_planes(tmp_path):
    planes = cube(4, 5, 7, 64)
    planes[3] = 0
    recording = ff.read(sdt(tmp_path / "a.sdt", [planes], image_rx=3, image_ry=1))
    assert_array_equal(recording.counts, planes[:3])
    # 4 x 8 x 12 curves are as many as 3 x 8 x 16.
    path = sdt(tmp_path / "b.sdt", [cube(4, 8, 12, 64)], image_rx=3, image_ry=1)
    with pytest.raises(ff.InputError, match="could be stored as"):
        ff.read(path)
