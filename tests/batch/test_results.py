import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

import flimfast as ff
from flimfast.batch import Channel, Outcome, run
from flimfast.report import figure
from tests.batch.arrival import ArrivalJob, write_input

# Written by release 0.1.0. Never write it again: a new format gets a folder of its own.
FORMAT_1 = Path(__file__).with_name("format-1")


def test_results_of_the_first_format_open():
    (result,) = ff.load(FORMAT_1)
    assert result.record["format_version"] == 1
    assert (result.input.name, result.settings["gain"]) == ("cell.npy", 2.0)
    assert [channel.number for channel in result.channels] == [1, 2]
    np.testing.assert_array_equal(result.maps["ch1_intensity"], [[6, 22, 38], [54, 70, 86]])
    assert result.channels[0].maps["arrival_ns"][0, 0] == np.float32(2 * 1.4 / 6)
    assert result.summary["ch2_photons"] == 852
    assert result.found["ch1_unknown"] is None
    assert result.arrays["ch1_decay"].tolist() == [60, 66, 72, 78]
    assert result.tables["rows"]["photons"].tolist() == [66, 210, 354, 498]
    assert len(figure(result).axes) == 8


@pytest.mark.parametrize(
    ("axes", "shape", "stored"),
    [
        ("", (), (1, 1, 2, 1, 1)),
        ("N", (5,), (1, 1, 2, 1, 5)),
        ("YX", (4, 3), (1, 1, 2, 4, 3)),
        ("TYX", (3, 4, 5), (3, 1, 2, 4, 5)),
        ("NYX", (3, 1, 4), (1, 3, 2, 1, 4)),
        ("TZNYX", (2, 3, 2, 4, 5), (2, 6, 2, 4, 5)),
    ],
)
def test_maps_are_a_plain_ome_tiff(tmp_path, axes, shape, stored):
    first = np.random.default_rng(0).random(shape)
    maps = {"τ <ns> & more": first, "second": np.where(first > 0.5, np.nan, first)}

    class Fixed(ArrivalJob):
        def analyse(self, path, data, shared):
            return Outcome(
                [Channel(maps=maps, summary={"photons": 1})], axes, pixel_size=(0.5, 0.25)
            )

    assert not run(Fixed(), write_input(tmp_path / "cell.npy"), tmp_path / "out").failed
    (result,) = ff.load(tmp_path / "out")
    for name, values in maps.items():
        np.testing.assert_array_equal(result.maps[name], np.float32(values), strict=True)
    with tifffile.TiffFile(result.folder / "maps.ome.tif") as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert tuple(pixels[f"Size{axis}"] for axis in "TZCYX") == stored
    assert [channel["Name"] for channel in pixels["Channel"]] == list(maps)
    assert (pixels["Type"], pixels["PhysicalSizeY"], pixels["PhysicalSizeX"]) == (
        "float",
        0.5,
        0.25,
    )


def test_what_cannot_be_loaded_is_named(tmp_path):
    folder = shutil.copytree(ff.load(FORMAT_1)[0].folder, tmp_path / "copy")
    record = json.loads((folder / "result.json").read_text())
    (folder / "maps.ome.tif").write_bytes((folder / "maps.ome.tif").read_bytes()[:-9])
    with pytest.raises(ff.InputError, match="damaged or edited"):
        _ = ff.load(folder).maps
    for text, cause in (
        (json.dumps(record | {"format_version": 99}), "Upgrade flimfast"),
        (json.dumps({k: v for k, v in record.items() if k != "channels"}), "lacks channels"),
        ("[]", "not written by flimfast"),
        ("{", "cannot be read"),
    ):
        (folder / "result.json").write_text(text)
        with pytest.raises(ff.InputError, match=cause):
            ff.load(folder)
    (tmp_path / "empty").mkdir()
    for nothing in ("empty", "absent"):
        with pytest.raises(ff.InputError, match=nothing):
            ff.load(tmp_path / nothing)
