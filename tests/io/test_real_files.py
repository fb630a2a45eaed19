"""Measurements from other labs, against figures that other readers gave."""

import json

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import flimfast as ff
from flimfast.io import describe, read_image, read_irf, read_measurement, read_pattern_index


def facts(data, folder):
    listed = json.loads((data / "facts.json").read_text())
    return [(data / name, known) for name, known in listed.items() if name.startswith(folder)]


def test_instrument_files(data):
    for path, known in facts(data, "tcspc"):
        recording, period = ff.read(path), known["period_ns"]
        channels = (2,) if "photons_per_channel" in known else ()
        assert recording.counts.shape == (*channels, *(known["image_shape"] or ()), known["bins"])
        assert recording.photons == known["photons"]
        assert recording.timing.bin_width == pytest.approx(known["bin_width_ns"], rel=1e-5)
        assert recording.timing.period == (period and pytest.approx(period, rel=1e-6))
        assert recording.channels[0] == known.get("block", 0)


def test_referenced_files(data):
    for path, known in facts(data, "phasor"):
        phasor = ff.read_phasor(path)
        bright = phasor.intensity > phasor.intensity.mean()
        found = phasor.intensity.mean(), *np.nanmedian([phasor.g[bright], phasor.s[bright]], 1)
        assert_allclose(found, [known[k] for k in ("mean_intensity", "median_g", "median_s")], 1e-4)


@pytest.mark.parametrize(
    ("name", "shape", "bin_width", "photons"),
    [
        ("tcspc/flimj/csarseven.ics", (128, 128, 256), 0.0390625, 5_726_273),
        ("tcspc/flimlabs/calibrator.json", (256, 256, 256), 0.049129, 336_799),
        ("tcspc/skala/neutrophils_irf.asc", (256,), 0.039089, 115_508),
        ("tcspc/skala/irf.csv", (256,), 0.039089, 110_437),
        ("decays/lifefit/atto550_dna.txt", (4096,), 0.02743484, 1_476_495),
        ("decays/lifefit/irf.txt", (4096,), 0.02743484, 124_877),
        ("decays/chisurf/donor.txt", (4096,), None, 17_043_960),
        ("decays/chisurf/donor_acceptor.txt", (4096,), None, 9_689_598),
        ("decays/chisurf/irf.txt", (4096,), None, 1_197_053),
        ("decays/reconfit/daspi.asc", (4096,), 0.000509, 360_076),
        ("decays/reconfit/irf.asc", (4096,), 0.000509, 2_403_380),
        ("decays/flimlib/transient.dat", (256,), None, 1889),
        ("decays/flimlib/prompt.dat", (8,), None, 1),
        ("single-pixel/netflics-cr/sample_tpsf.mat", (256,), None, 177_864),
        ("phasor/phasorpy-tests/flimfast.flif", (220, 300, 32), 1e3 / 80.652 / 32, 706_233_156),
    ],
)
def test_other_decays(data, name, shape, bin_width, photons):
    found = describe(data / name)
    assert tuple(found["axes"].values()) == shape
    assert found["bin_width_ns"] == (bin_width and pytest.approx(bin_width, rel=1e-4))
    assert found["photons"] == pytest.approx(photons, abs=1e-3)


def test_images_equal_other_programs(data):
    import ptufile

    skala = data / "tcspc/skala"
    intensity = read_image(skala / "neutrophils_photons.asc")
    assert_array_equal(ff.read(skala / "neutrophils.sdt").counts.sum(-1), intensity)
    assert np.count_nonzero(read_image(skala / "neutrophils_cell_mask.tif")) == 2179
    hazelnut = data / "tcspc/hazelnut/z2.ptu"
    assert_array_equal(ff.read(hazelnut).counts, ptufile.imread(hazelnut, frame=-1).squeeze())


def test_irfs(data):
    image = ff.Recording(np.ones(256), ("H",), ff.Timing(0.0468), channels=(1,))
    irf = read_irf(data / "tcspc/pytcspc/irf.sdt", image)
    assert (irf.photons, irf.counts.shape) == (3_700_666, (4096,))
    assert read_irf(data / "single-pixel/unmix-me/irf.mat", image).counts.argmax() == 44
    assert read_irf(data / "decays/flimlib/prompt.dat", image).counts.size == 8


def test_ifli(data):
    phasor = ff.read_phasor(data / "phasor/phasorpy-tests/frequency_domain.ifli")
    bright = phasor.intensity > phasor.intensity.mean()
    assert_allclose(np.median([phasor.g[bright], phasor.s[bright]], 1), [0.330, 0.364], atol=1e-3)
    assert (phasor.frequency, phasor.intensity.mean()) == pytest.approx((80.3324, 238.3), 1e-3)
    assert phasor.metadata["harmonics"] == (1, 2, 3, 5)


def test_flif_lands_inside_the_universal_circle(data):
    phasor = ff.read_phasor(data / "phasor/phasorpy-tests/flimfast.flif")
    assert 0.5 < np.median(phasor.phase_lifetime) < np.median(phasor.modulation_lifetime) < 2.5


def test_single_pixel(data):
    for path in (data / "single-pixel/photon-counter").glob("2*.npy"):
        pairs = read_measurement(path).counts[..., 0]
        image = scipy.linalg.hadamard(len(pairs)) @ (pairs[:, 0] - pairs[:, 1]) / len(pairs)
        assert_allclose(image, np.load(path.with_name(f"expected-{path.name}")).ravel(), atol=1e-9)
    for letter in "NJU":
        measurement = read_measurement(
            data / f"single-pixel/nju-quantum/Hadamard_image_{letter}.txt"
        )
        grid, hadamard = np.zeros((64, 64)), scipy.linalg.hadamard(64)
        grid.flat[measurement.index] = measurement.counts[:, 0]
        expected = np.load(data / f"single-pixel/nju-quantum/expected-{letter}.npy")
        assert_allclose(hadamard @ grid @ hadamard / 4096, expected, atol=1e-9)
        assert len(measurement.index) == 1024
    index = read_pattern_index(data / "single-pixel/netflics-cr/pattern_index_HR_128.mat")
    assert (index[:3].tolist(), index.size) == ([1, 65, 8193], 16384)
