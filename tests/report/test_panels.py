import io

import numpy as np
import pytest
from PIL import Image

import flimfast as ff
from flimfast.batch import run
from flimfast.decay.simulate import gaussian_decays, gaussian_irf
from flimfast.report import colours, figure, panels, pictures, stored
from tests.batch.arrival import ArrivalJob, write_input


def test_lifetime_colours_are_perceptually_uniform():
    from skimage.color import deltaE_ciede2000, rgb2lab

    lab = rgb2lab(colours.lifetime_table()[::15] / 255)
    steps = deltaE_ciede2000(lab[:-1], lab[1:])
    assert (np.diff(lab[:, 0]) > 0).all()
    # By this measure, which the table was not built with, viridis has 1.8 and jet 4.4.
    assert steps.max() / steps.min() < 2


def test_the_histogram_counts_photons():
    lifetime, intensity = np.array([[1.0, 2.0, np.nan, 9.0]]), np.array([[30, 10, 50, 0]])
    arrays = panels.lifetime(lifetime.repeat(50, 0), intensity.repeat(50, 0)).arrays
    share = arrays["density"] * np.diff(arrays["centres"])[0]
    assert share[arrays["centres"] < 1.5].sum() == pytest.approx(0.75)
    assert share.sum() == pytest.approx(1)


def test_colour_is_lifetime_and_brightness_is_intensity():
    panel = panels.lifetime([[1.0, 3.0, 3.0, np.nan]], [[100, 100, 0, 100]])
    table = colours.lifetime_table()
    expected = [[table[0], table[255], [0, 0, 0], [0, 0, 0]]]
    np.testing.assert_array_equal(pictures.pixels_of(panel, (1.0, 3.0)), expected)


def test_a_phasor_lies_where_it_is_drawn():
    panel = panels.phasor([0.8, 0.2, np.nan], [0.3, 0.1, 0.1], labels=[2, 0, 1], frequency=80)
    left, right, bottom, top = panel.facts["extent"]
    ((row, column),), (rows, columns) = (
        np.argwhere(panel.arrays["levels"]),
        panel.arrays["levels"].shape,
    )
    assert left + (column + 0.5) / columns * (right - left) == pytest.approx(0.8, abs=0.01)
    assert top - (row + 0.5) / rows * (top - bottom) == pytest.approx(0.3, abs=0.01)
    assert panel.arrays["labels"][row, column] == 2
    for lifetime, g, s in panel.facts["ticks"]:
        assert g + 1j * s == pytest.approx(1 / (1 - 2j * np.pi * 0.08 * lifetime))


def test_residuals_of_a_long_curve_stay_in_standard_deviations():
    model = np.full(40_000, 400.0)
    panel = panels.decay(np.random.default_rng(0).poisson(model), 0.004, model)
    assert panel.arrays["time"].size <= 4096
    assert panel.arrays["residuals"].std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("shape", [(), (0, 4), (1, 1), (5,), (3, 2100), (2, 3, 4, 5)])
@pytest.mark.parametrize("value", [0, 7, -1, np.nan, np.inf])
def test_odd_images_can_be_drawn(shape, value):
    image = np.full(shape, value, np.float32)
    made = [
        panels.intensity(image),
        panels.lifetime(image, image),
        panels.phasor(image, image, image),
    ]
    assert stored.script({0: made}, {})
    files = dict(pictures.png_files({0: made}))
    for name, panel in zip(("intensity.png", "lifetime.png"), made, strict=False):
        np.testing.assert_array_equal(
            Image.open(io.BytesIO(files[name])), pictures.pixels_of(panel)
        )
    assert Image.open(io.BytesIO(files["picture.png"])).width > 256


def test_a_single_curve_gets_a_picture():
    curve = 1e4 * np.exp(-np.arange(100) / 20)
    ((name, picture),) = pictures.png_files({0: [panels.decay(curve, 0.1, 0.9 * curve)]})
    assert name == "picture.png"
    assert (np.asarray(Image.open(io.BytesIO(picture))) == (0xD1, 0x45, 0x2B)).all(-1).sum() > 300


def test_figures_are_drawn_from_the_numbers_of_the_report(tmp_path):
    path = write_input(tmp_path / "cell.npy")
    run(ArrivalJob(), path, tmp_path / "out")
    assert run(ArrivalJob(), path, tmp_path / "out", figures=True).done == [path]
    assert run(ArrivalJob(), path, tmp_path / "out").done == []
    (result,) = ff.load(tmp_path / "out")
    assert (result.folder / "figure.pdf").read_bytes().startswith(b"%PDF")
    _, lifetime, _, decay = figure(result, limits=(0.2, 0.9)).axes
    assert lifetime.child_axes[0].get_ylim() == pytest.approx((0.2, 0.9))
    np.testing.assert_array_equal(decay.child_axes[0].lines[0].get_ydata(), result.arrays["decay"])


def test_each_analysis_shows_itself():
    from flimfast.singlepixel.simulate import Instrument

    timing, rng = ff.Timing(12.5 / 64, 12.5), np.random.default_rng(0)
    lifetimes, irf = np.linspace(0.5, 1.5, 64).reshape(8, 8), gaussian_irf(timing, 64)
    counts = rng.poisson(2000 * gaussian_decays(lifetimes, timing, 64)).astype(np.uint16)
    camera, phasor = Instrument(8, 64), ff.phasor(counts, timing, irf)
    measured = camera.measure(np.full((8, 8), 500.0), lifetimes, rng)
    image = ff.reconstruct(measured, camera.timing, camera.patterns, camera.irf, "direct")
    for result, title in (
        (ff.fit(counts, timing, irf), "amplitude-weighted"),
        (ff.fit(counts[0, 0], timing, irf), "ecay"),
        (image, "intensity-weighted"),
        (phasor, "Phasor plot"),
        (ff.segment(phasor, clusters=2), "Clusters"),
    ):
        assert any(title in axes.get_title("left") for axes in figure(result).axes)
        assert "data:image/png;base64," in result._repr_html_()
    with pytest.raises(ff.InputError, match="cannot be drawn"):
        figure(counts)
