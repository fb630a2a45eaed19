import tracemalloc

import numpy as np
import ptufile
import pytest
from numpy.testing import assert_array_equal

import flimfast as ff
from flimfast.io import time_tags
from tests.io import writers
from tests.io.writers import GENERIC, HYDRAHARP_V1, PICOHARP, cube, photons_of, ptu, scan_events

FRAMES = cube(3, 4, 5, 32, peak=3)
SIZE = FRAMES.shape[1:3]


@pytest.mark.parametrize("piece", [7, 2**19])
@pytest.mark.parametrize("bidirectional", [0, 1])
@pytest.mark.parametrize("layout", [PICOHARP, HYDRAHARP_V1, GENERIC])
def test_image(tmp_path, monkeypatch, layout, bidirectional, piece):
    monkeypatch.setattr(time_tags, "PIECE", piece)
    events = scan_events(FRAMES, channel=2, dwell=2300, bidirectional=bidirectional)
    path = ptu(tmp_path / "a.ptu", events, layout=layout, image=SIZE, ImgHdr_BiDirect=bidirectional)
    recording = ff.read(path)
    assert_array_equal(recording.counts, FRAMES.sum(0))
    assert_array_equal(recording.counts, ptufile.imread(path, frame=-1, dtime=32).squeeze())
    assert (recording.dims, recording.channels) == (("Y", "X", "H"), (2,))
    assert recording.timing.period == pytest.approx(12.5)
    assert recording.metadata["frames"] == 3


@pytest.mark.parametrize("record_type", [PICOHARP, GENERIC])
def test_file_that_ptufile_wrote(tmp_path, record_type):
    counts = cube(2, 7, 9, 2, 50, peak=4)
    kind = ptufile.PtuRecordType(record_type)
    ptufile.imwrite(
        tmp_path / "a.ptu", counts, 12.5e-9, 0.25e-9, record_type=kind, pixel_resolution=0.5
    )
    recording = ff.read(tmp_path / "a.ptu", frames="each")
    assert recording.dims == ("T", "C", "Y", "X", "H")
    assert_array_equal(recording.counts, counts.transpose(0, 3, 1, 2, 4))
    assert recording.metadata["pixel_size"] == (0.5, 0.5)


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (1, FRAMES[1]),
        (-1, FRAMES[2]),
        ("1:", FRAMES[1:].sum(0)),
        ("0,2", FRAMES[::2].sum(0)),
        (slice(0, 2), FRAMES[:2].sum(0)),
        ("each", FRAMES),
        ("each:1:3", FRAMES[1:]),
    ],
)
def test_frames(tmp_path, frames, expected):
    path = ptu(tmp_path / "a.ptu", scan_events(FRAMES), image=SIZE)
    assert_array_equal(ff.read(path, frames=frames).counts, expected)


@pytest.mark.parametrize("frames", [3, "1:9", "2:1", "first"])
def test_frames_that_are_not_there(tmp_path, frames):
    with pytest.raises(ff.InputError, match="--frames"):
        ff.read(ptu(tmp_path / "a.ptu", scan_events(FRAMES), image=SIZE), frames=frames)


@pytest.mark.parametrize(("period", "bins"), [(132.0, 132), (132.18, 133)])
@pytest.mark.parametrize("last", [20, 131, 132, 133])
def test_bins_follow_from_the_header(tmp_path, period, bins, last):
    recording = ff.read(ptu(tmp_path / "a.ptu", [(5, 0, 3), (9, 0, last)], bins=period))
    assert recording.counts.shape == (bins,)
    assert recording.photons + sum(recording.metadata.get("photons_left_out", {}).values()) == 2
    assert recording.photons == 1 + (last < bins)


def test_sum_of_frames_does_not_wrap(tmp_path):
    frame = np.zeros((1, 2, 32), int)
    frame[0, 1, 5] = 30_000
    path = ptu(tmp_path / "a.ptu", scan_events([frame] * 3), image=(1, 2))
    assert_array_equal(ff.read(path).counts, 3 * frame)


@pytest.mark.parametrize("marker", [0, writers.FRAME])
def test_unfinished_last_frame_keeps_its_photons(tmp_path, marker):
    events = scan_events([*FRAMES[:2], FRAMES[2, :2]], frame_marker=marker)[:-1]
    recording = ff.read(ptu(tmp_path / "a.ptu", events, image=SIZE))
    expected = FRAMES.copy()
    expected[2, 2:] = 0
    assert_array_equal(recording.counts, expected.sum(0))
    assert "unfinished (2 of 4 rows)" in recording.metadata["notes"][0]
    assert "notes" not in ff.read(tmp_path / "a.ptu", frames=":-1").metadata


def test_no_frame_markers(tmp_path):
    odd = FRAMES[:, :3]
    events = scan_events(odd, frame_marker=0, bidirectional=True)
    path = ptu(tmp_path / "a.ptu", events, image=(3, 5), ImgHdr_BiDirect=1)
    assert_array_equal(ff.read(path, frames="each").counts, odd)


def test_scan_that_starts_within_a_frame_accounts_for_it(tmp_path):
    events = scan_events(FRAMES)
    third_line = [i for i, event in enumerate(events) if event[1:] == (None, writers.START)][2]
    recording = ff.read(ptu(tmp_path / "a.ptu", events[third_line:], image=SIZE))
    assert_array_equal(recording.counts, FRAMES[1:].sum(0))
    assert list(recording.metadata["photons_left_out"].values()) == [FRAMES[0, 2:].sum()]


def test_flyback_photons_are_counted_but_not_placed(tmp_path):
    events = scan_events(FRAMES)
    stop = next(i for i, event in enumerate(events) if event[1:] == (None, writers.STOP))
    events.insert(stop + 1, (events[stop][0] + 5, 0, 7))
    recording = ff.read(ptu(tmp_path / "a.ptu", events, image=SIZE))
    assert_array_equal(recording.counts, FRAMES.sum(0))
    assert recording.metadata["photons_left_out"] == {"outside the scan lines": 1}


def test_resonant_scan_equals_ptufile(tmp_path):
    path = ptu(tmp_path / "a.ptu", scan_events(FRAMES), image=SIZE, ImgHdr_SinCorrection=90)
    assert_array_equal(ff.read(path).counts, ptufile.imread(path, frame=-1, dtime=32).squeeze())
    assert (ff.read(path).counts != FRAMES.sum(0)).any()


def test_stack_repeated_lines_and_line_scan(tmp_path):
    events = scan_events(FRAMES)
    stack = ptu(tmp_path / "z.ptu", events, image=SIZE, ImgHdr_Dimensions=4, ImgHdr_PixZ=3)
    assert ff.read(stack).dims == ("Z", "Y", "X", "H")
    assert_array_equal(ff.read(stack).counts, FRAMES)
    repeated = ff.read(ptu(tmp_path / "r.ptu", events, image=(2, 5)))
    assert_array_equal(repeated.counts, FRAMES.reshape(3, 2, 2, 5, 32).sum((0, 2)))
    line = ptu(tmp_path / "l.ptu", events, image=SIZE, Measurement_SubMode=2, ImgHdr_Dimensions=2)
    assert ff.read(line).dims == ("X", "H")
    assert_array_equal(ff.read(line).counts, FRAMES.sum((0, 1)))


def test_point_measurement_skips_a_flat_channel(tmp_path):
    curves = {1: cube(32, peak=200), 2: np.full(32, 9), 3: cube(32, peak=90)}
    events = [(0, channel, b) for channel, curve in curves.items() for b in photons_of(curve)]
    recording = ff.read(ptu(tmp_path / "a.ptu", events, layout=GENERIC))
    assert (recording.dims, recording.channels) == (("C", "H"), (1, 3))
    assert_array_equal(recording.counts, [curves[1], curves[3]])


def test_pt3(tmp_path):
    path = writers.pt3(tmp_path / "a.pt3", scan_events(FRAMES), image=SIZE)
    assert_array_equal(ff.read(path).counts, FRAMES.sum(0))
    point = ff.read(writers.pt3(tmp_path / "b.pt3", scan_events(FRAMES)))
    assert_array_equal(point.counts, FRAMES.sum((0, 1, 2)))
    assert point.timing == ff.Timing(12.5 / 32, 12.5)


@pytest.mark.parametrize("write", [ptu, writers.pt3])
@pytest.mark.parametrize("padding", [b"", bytes(1200)])
def test_failed_copy_says_how_many_records_are_missing(tmp_path, write, padding):
    path = write(tmp_path / f"a.{write.__name__}", scan_events(FRAMES), image=SIZE)
    path.write_bytes(path.read_bytes()[:-1200] + padding)
    with pytest.raises(ff.InputError, match=r"300 of \d+ records are missing"):
        ff.read(path)


def test_count_of_records_that_was_never_written(tmp_path):
    path = ptu(tmp_path / "a.ptu", scan_events(FRAMES), image=SIZE, TTResult_NumberOfRecords=0)
    assert_array_equal(ff.read(path).counts, FRAMES.sum(0))


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"TTResult_NumberOfRecords": 2**40}, "records are missing"),
        ({"ImgHdr_PixX": 10**6, "ImgHdr_PixY": 10**6}, "more than"),
        ({"ImgHdr_PixY": 4000}, "4000 lines"),
        ({"ImgHdr_PixX": -3}, "damaged"),
        ({"MeasDesc_Resolution": 0.0}, "damaged"),
        ({"Measurement_Mode": 2}, "T2"),
    ],
)
def test_wrong_header_is_refused_before_allocating(tmp_path, tags, cause):
    path = ptu(tmp_path / "a.ptu", scan_events(FRAMES), image=SIZE, **tags)
    ff.read(ptu(tmp_path / "warm.ptu", [(0, 0, 1)]))
    tracemalloc.start()
    with pytest.raises(ff.InputError, match=cause):
        ff.read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_phu_uses_each_curves_own_resolution(tmp_path):
    curves = np.pad(cube(2, 100, peak=500), [(0, 0), (0, 924)])
    recording = ff.read(writers.phu(tmp_path / "a.phu", curves, widths=[125e-12] * 2))
    assert_array_equal(recording.counts, curves[:, :100])
    assert (recording.timing.bin_width, recording.timing.period) == pytest.approx((0.125, 12.5))
    path = writers.phu(tmp_path / "b.phu", curves, widths=[125e-12, 64e-12], rate=0)
    with pytest.raises(ff.InputError, match="--channel"):
        ff.read(path)
    second = ff.read(path, channel=1)
    assert (second.timing.bin_width, second.timing.period) == (pytest.approx(0.064), None)


def test_a_scan_of_unknown_size_is_one_decay_with_a_note(tmp_path):
    path = ptu(tmp_path / "a.ptu", scan_events(FRAMES), Measurement_SubMode=3)
    recording = ff.read(path)
    assert_array_equal(recording.counts, FRAMES.sum((0, 1, 2)))
    assert "summed to one decay" in recording.metadata["notes"][0]
