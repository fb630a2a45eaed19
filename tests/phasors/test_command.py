import zlib

import numpy as np
import pandas as pd
import pytest
import tifffile

import flimfast as ff
from flimfast.cli import main
from flimfast.decay.simulate import gaussian_decays, gaussian_irf
from flimfast.report.phasors import density_figure, segmentation_figure
from tests.phasors.scenes import species


def segment(*arguments):
    try:
        return main(["segment", *map(str, arguments)]) or 0
    except SystemExit as stop:
        return stop.code or 0


def write_r64(path, phasor):
    polar = [np.rad2deg(phasor.phase), phasor.modulation]
    planes = np.nan_to_num([phasor.intensity, *polar, *polar]).astype("<f4")
    path.write_bytes(zlib.compress(np.int32(len(planes[0])).tobytes() + planes.tobytes(), 1))
    return path


def table(result, name="clusters"):
    return pd.read_csv(result.folder / f"{name}.csv")


def test_r64_needs_no_setting_and_gets_lifetimes_from_the_frequency(tmp_path):
    phasor, truth = species([0.8, 3.0], [150, 400], size=256)
    path = write_r64(tmp_path / "cells.R64", phasor)
    assert segment(path, "-o", tmp_path / "a") == 0
    (result,) = ff.load(tmp_path / "a")
    assert (result.maps["labels"] == truth).mean() > 0.999
    np.testing.assert_array_equal(
        tifffile.imread(result.folder / "labels.tif"), result.maps["labels"]
    )
    assert table(result).phase_lifetime_ns.isna().all()

    options = "--frequency", 80, "--compare", "--true-threshold", 50, "--cursor", "0.86,0.35,0.1"
    assert segment(path, *options, "-o", tmp_path / "b") == 0
    (result,) = ff.load(tmp_path / "b")
    np.testing.assert_allclose(table(result).phase_lifetime_ns, [0.8, 3], rtol=0.01)
    assert len(table(result, "jaccard")) == 18
    assert table(result, "jaccard").gmm.min() > 0.99
    assert table(result, "thresholds").area_ratio[0] == 1
    assert table(result, "cursors").cluster.tolist() == [1]


def test_decays_with_shared_clusters_and_pooled_fits(tmp_path):
    timing, rng = ff.Timing(12.5 / 64, 12.5), np.random.default_rng(0)
    truth = species([1, 1], [1, 1], size=48)[1]
    for name, lifetimes in (("a", [0.7, 2.0]), ("b", [2.0, 4.5]), ("empty", None)):
        signal = gaussian_decays([1, *(lifetimes or [1, 1])], timing, 64, 2.0, 0.6)[truth]
        counts = rng.poisson(600 * signal * (truth[..., None] > 0) * bool(lifetimes) + 0.05)
        irf = gaussian_irf(timing, 64, 2.0, 0.6)
        stored = {"bin_width": timing.bin_width, "period": 12.5, "axes": "YXH", "irf": irf}
        np.savez(tmp_path / f"{name}.npz", counts=counts.astype(np.uint16), **stored)
    inputs = sorted(tmp_path.glob("*.npz"))
    assert segment(*inputs, "--share-clusters", "-o", tmp_path / "out") == 0
    a, b, empty = sorted(ff.load(tmp_path / "out"), key=lambda result: result.input.name)
    assert not empty.maps["labels"].any()
    for result, wanted in ((a, [0.7, 2, np.nan]), (b, [np.nan, 2, 4.5])):
        for column in ("phase_lifetime_ns", "fit_mean_lifetime_intensity_weighted_ns"):
            np.testing.assert_allclose(table(result)[column], wanted, rtol=0.03)


@pytest.mark.parametrize(
    "options",
    [
        ("--clusters", "many"),
        ("--method", "dbscan"),
        ("--threshold", "best"),
        ("--filter", 4),
        ("--cursor", "0.5,0.5"),
        ("--reference-lifetime", 4),
        ("--irf", "missing.sdt"),
    ],
)
def test_wrong_call_writes_nothing(tmp_path, options):
    (tmp_path / "cells.R64").touch()
    assert segment(tmp_path / "cells.R64", *options, "-o", tmp_path / "out") == 2
    assert not (tmp_path / "out").exists()


def test_real_decays_need_no_setting(data, tmp_path):
    folder = data / "tcspc"
    inputs = folder / "skala/neutrophils.sdt", folder / "fcsdata/point5.pt3"
    assert segment(*inputs, "-o", tmp_path) == 0
    cells, point = sorted(ff.load(tmp_path), key=lambda result: result.input.name)
    marked = tifffile.imread(folder / "skala/neutrophils_cell_mask.tif") > 0
    assert (cells.maps["labels"][marked] > 0).mean() > 0.98
    assert (cells.maps["labels"] > 0).mean() < 0.4
    assert table(point).area.tolist() == [1]


def test_figures_show_the_threshold():
    phasor, _ = species([0.8, 3.0], [150, 400])
    parts = ff.segment(phasor)
    for figure in (segmentation_figure(parts), density_figure(phasor.intensity, parts.threshold)):
        (axes,) = (one for one in figure.axes if one.get_xlabel() == "Intensity")
        assert any(line.get_xdata()[0] == parts.threshold for line in axes.lines)
        assert axes.get_xlim()[0] < parts.threshold < axes.get_xlim()[1]
