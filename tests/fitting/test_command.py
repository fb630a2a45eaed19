"""`flimfast fit`, from files to results."""

import csv

import numpy as np
import pytest
import tifffile

import flimfast as ff
from flimfast.cli import main
from tests.fitting.scenes import FULL, decay, draw, mixture, response

MEAN = "mean_lifetime_amplitude_weighted_ns"


@pytest.fixture
def fit(tmp_path, monkeypatch, capsys):
    """Run the command in an empty folder that holds irf.npz. Give its status and output."""
    monkeypatch.chdir(tmp_path)
    save("irf.npz", 1e6 * response())

    def call(line):
        with pytest.raises(SystemExit) as ended:
            main(["fit", "-o", "out", *line.split()])
        return ended.value.code, " ".join("".join(capsys.readouterr()).split())

    return call


def save(name, counts, **more):
    np.savez(name, counts=counts, bin_width=FULL.bin_width, period=FULL.period, **more)


def rows(path="out/summary.csv"):
    with open(path, encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


def column(name):
    return [float(row[name]) for row in rows()]


def test_the_command_saves_what_the_function_returns(fit):
    counts = draw(3000 * mixture([0.5, 2.5], [0.6, 0.4], centre=1.1), (12, 9))
    save("a.npz", counts)
    options = "--lifetimes free,2.5 --binning 1 --fit-range 0.5: --exclude 6:7 --background 0:1"
    assert fit(f"a.npz --irf irf.npz {options} --curves")[0] == 0
    chosen = {"fit_range": (0.5, None), "exclude": [(6, 7)], "background": (0, 1)}
    expected = ff.fit(counts, FULL, response(), 2, lifetimes=(None, 2.5), binning=1, **chosen)
    (saved,) = ff.load("out")
    for name, values in expected.named.items():
        np.testing.assert_allclose(saved.maps[name], values, rtol=1e-3, atol=1e-4, err_msg=name)
    assert saved.found["shift_ns"] == pytest.approx(0.1, abs=0.003)
    assert saved.arrays["residuals"].shape == counts.shape


def test_each_channel_has_its_own_response(fit):
    centres = 1.0, 3.0
    save("irf.npz", np.array([1e6 * response(centre=c) for c in centres]), axes="CH")
    images = [draw(2000 * decay(c, centre=c + 0.05), (10, 10)) for c in centres]
    save("a.npz", np.array(images), axes="CYXH")
    assert fit("a.npz --irf irf.npz")[0] == 0
    np.testing.assert_allclose(column("shift_ns"), 0.05, atol=0.004)
    np.testing.assert_allclose(column(f"median_{MEAN}"), centres, rtol=0.03)


@pytest.mark.parametrize("shared", [False, True])
def test_a_shift_that_stands_out_is_flagged_or_overruled(fit, shared):
    for name, shift in zip("abcde", [0.1, 0.102, 0.4, 0.098, 0.1], strict=True):
        save(f"{name}.npz", draw(3000 * decay(2, centre=1 + shift), (8, 8), ord(name)))
    status, said = fit("?.npz --irf irf.npz" + " --share-shift" * shared)
    assert status == 0
    assert said.count("stands out") == (not shared)
    assert column("shift_ns")[2] == pytest.approx(0.1 if shared else 0.4, abs=0.004)


def test_lifetimes_shared_over_files_despite_a_bad_one(fit, tmp_path):
    for name, first in (("a", 0.2), ("b", 0.8)):
        save(f"{name}.npz", draw(2000 * mixture([1.0, 2.5], [first, 1 - first]), (24, 24)))
    (tmp_path / "c.npz").write_bytes(b"cut short")
    assert fit("?.npz --irf irf.npz --donor-lifetime 2.5 --share-lifetimes files")[0] == 1
    a, b = (result.maps for result in ff.load("out"))
    np.testing.assert_array_equal(a["lifetime_1_ns"], b["lifetime_1_ns"])
    np.testing.assert_allclose(a["fret_efficiency"], 0.6, atol=0.015)
    fractions = [np.median(maps["fret_interacting_fraction"]) for maps in (a, b)]
    np.testing.assert_allclose(fractions, [0.2, 0.8], atol=0.03)


def test_each_input_has_its_own_cells_and_mask(fit, tmp_path):
    labels = np.repeat([0, 4, 9], 4)[:, None] * np.ones((12, 10), np.uint16)
    save("a.npz", draw(500 * np.where(labels[..., None] == 4, decay(1), decay(3))))
    save("dye.npz", draw(1e6 * decay(2.5), dtype=np.uint32))
    tifffile.imwrite("a_cells.tif", labels.astype(np.uint16))
    images = "--labels-suffix _cells.tif --mask-suffix _cells.tif"
    assert fit(f"a.npz --reference dye.npz --reference-lifetime 2.5 {images}")[0] == 0
    cells = rows(next(tmp_path.glob("out/*/regions.csv")))
    assert [(cell["label"], cell["pixels"]) for cell in cells] == [("4", "40"), ("9", "40")]
    np.testing.assert_allclose([float(cell[MEAN]) for cell in cells], [1, 3], rtol=0.05)
    np.testing.assert_array_equal(np.isnan(ff.load("out")[0].maps[MEAN]), labels == 0)


def test_a_text_curve_with_no_response_or_period(fit):
    counts = draw(1e6 * mixture([0.5, 2.5], [0.5, 0.5]), dtype=int)
    table = np.c_[np.arange(256) * FULL.bin_width, counts]
    np.savetxt("curve.txt", table, header="time (ns) counts", comments="")
    status, said = fit("curve.txt")
    assert status == 0
    assert all(words in said for words in ("it needs 2", "estimated", "period was unknown"))
    assert 0.5 < column(MEAN)[0] < 2.5


def test_an_image_of_nothing(fit):
    save("a.npz", draw(np.full(256, 0.01), (5, 6)), axes="YXH")
    status, said = fit("a.npz")
    assert status == 0
    assert "no decay" in said
    assert column("fitted_pixels") == [0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--components 7", "components"),
        ("--lifetimes one", "--lifetimes"),
        ("--components 2 --lifetimes 1", "2 components"),
        ("--fit-range 3", "pair"),
        ("--irf missing.sdt", "missing.sdt"),
        ("--reference irf.npz", "--reference-lifetime"),
        ("--shift 0.1", "--irf"),
        ("--share-shift", "--irf"),
        ("--share-lifetimes all", "image or files"),
        ("--donor-lifetime -2", "donor_lifetime"),
    ],
)
def test_a_wrong_call_is_refused_before_any_work(fit, tmp_path, options, cause):
    save("a.npz", draw(1000 * decay(2), (4, 4)))
    status, said = fit(f"a.npz {options}")
    assert status == 2
    assert cause in said
    assert not (tmp_path / "out").exists()
