import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import flimfast as ff
from flimfast.io import holds_phasors
from tests.io import writers

PLANES = (
    np.random.default_rng(0).uniform(0.1, 1, (5, 6, 6)) * [[[[1]], [[90]], [[1]], [[90]], [[1]]]][0]
)


@pytest.mark.parametrize("scale", [0.3, 1e4])
@pytest.mark.parametrize("name", ["a.R64", "a.ref"])
def test_referenced(tmp_path, name, scale):
    planes = PLANES.copy()
    planes[0] *= scale
    planes[:, 0, 0], planes[:, 0, 1] = 0, np.nan
    path = writers.referenced(tmp_path / name, planes)
    phasor = ff.read_phasor(path, harmonic=[1, 2], frequency=80)
    expected = planes[2::2] * np.exp(1j * np.radians(planes[1::2]))
    expected[:, 0, 0] = np.nan
    assert_allclose(phasor.g + 1j * phasor.s, expected, atol=1e-6)
    assert_allclose(phasor.intensity, planes[0], rtol=1e-6)
    assert (phasor.frequency, ff.read_phasor(path).frequency) == (80, None)
    assert ff.read_phasor(path).g.shape == (6, 6)
    assert holds_phasors(path)
    with pytest.raises(ff.InputError, match="harmonic 3"):
        ff.read_phasor(path, harmonic=3)
    with pytest.raises(ff.InputError, match="read_phasor"):
        ff.read(path)


def test_decay_file_has_no_phasors(tmp_path):
    path = writers.sdt(tmp_path / "a.sdt", [writers.cube(2, 2, 16)])
    assert not holds_phasors(path)
    with pytest.raises(ff.InputError, match=r"ff\.phasor"):
        ff.read_phasor(path)


def test_flif_is_calibrated_by_its_reference(tmp_path):
    omega, delay, gain = 2 * np.pi * 0.08, 1.1, 0.4
    sample, reference = (gain * np.exp(1j * delay) / (1 - 1j * omega * tau) for tau in (3.0, 1.0))
    phases = np.array([0, 180, 90, 270, 45, 225, 135, 315])
    steps = 500 + 20_000 * (1 + 2 * abs(sample) * np.sin(np.radians(phases) + np.angle(sample)))
    images = np.tile(steps.round()[:, None, None], (2, 3, 5))
    measured = np.degrees(np.angle(reference)), 100 * abs(reference)
    path = writers.flif(tmp_path / "a.flif", images, phases, reference=measured)
    phasor = ff.read_phasor(path)
    assert_allclose(phasor.phase_lifetime, np.full((3, 5), 3.0), rtol=1e-3)
    assert_allclose(phasor.modulation_lifetime, 3.0, rtol=1e-3)
    assert_array_equal(ff.read(path).counts[0, 0], 2 * steps.round()[np.argsort(phases)])
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ff.InputError, match="1 of 16 images"):
        ff.read_phasor(path)


def test_lif(tmp_path):
    pytest.importorskip("liffile")
    intensity, g, s = PLANES[::2, :4]
    raw = (g + 1j * s) * 0.9 * np.exp(1j * np.radians(25))
    images = {"cell": (intensity, raw.real, raw.imag), "blank": (intensity, g, s)}
    path = writers.lif(tmp_path / "a.lif", images, phase=25, amplitude=0.9)
    phasor = ff.read_phasor(path, variable="cell")
    assert_allclose([phasor.intensity, phasor.g, phasor.s], [intensity, g, s], atol=1e-6)
    assert phasor.frequency == 78.02
    with pytest.raises(ff.InputError, match=r"cell.*blank.*--variable"):
        ff.read_phasor(path)
    with pytest.raises(ff.InputError, match="export the raw data as PTU"):
        ff.read(path)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ff.InputError):
        ff.read_phasor(path, variable="blank")


def test_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "liffile", None)
    with pytest.raises(ff.InputError, match=r'pip install "\.\[formats\]"'):
        ff.read_phasor(writers.lif(tmp_path / "a.lif", {}))


def test_phasorpy_tiff_merges_frames_by_intensity(tmp_path):
    phasorpy = pytest.importorskip("phasorpy.io")
    mean, g = np.full((2, 2, 5, 6), [[[[1]], [[3]]], [[[0.2]], [[0.6]]]])
    path = tmp_path / "a.ome.tif"
    phasorpy.phasor_to_ometiff(path, mean, g, g / 2, frequency=40, harmonic=2, dims="TYX")
    phasor = ff.read_phasor(path)
    assert holds_phasors(path)
    assert (phasor.frequency, phasor.harmonic) == (40, 2)
    assert_allclose(
        [phasor.intensity, phasor.g, phasor.s], np.full((3, 5, 6), [[[4]], [[0.5]], [[0.25]]]), 1e-6
    )
    assert_allclose(ff.read_phasor(path, frames="each").g, g, 1e-6)


def test_flimlabs_phasors(tmp_path):
    counts, g, s = writers.cube(1, 6, 6, 256, peak=2), PLANES[2], PLANES[4]
    image = {"harmonic": 1, "channel": 3, "g_data": g.tolist(), "s_data": s.tolist()}
    path = writers.flimlabs(tmp_path / "a.json", counts, (2,), phasors_data=[image])
    phasor = ff.read_phasor(path)
    assert_allclose([phasor.intensity, phasor.g, phasor.s], [counts[0].sum(-1), g, s], 1e-6)
    assert (phasor.frequency, phasor.metadata["channels"]) == (80, (2,))


@pytest.mark.filterwarnings("ignore")
def test_fbd_equals_fbdfile(tmp_path):
    fbdfile = pytest.importorskip("fbdfile")
    path = tmp_path / "scan$AACO.fbd"
    path.write_bytes(bytes(4096))
    with fbdfile.FbdFile(path) as file:
        frame = round(file.units_per_sample * file.scanner_line_length * file.frame_size)
        layout = file.decoder_settings
    random = np.random.default_rng(0)
    ticks = np.cumsum(random.integers(1, 60, 4 * frame // 30))
    words = ticks & layout["tcc_mask"] | random.choice([1, 3], ticks.size) << layout["win_shr"]
    words[np.searchsorted(ticks, 100 + frame * np.arange(4))] |= layout["marker_mask"]
    words.astype("<u2").tofile(path)
    with fbdfile.FbdFile(path) as file:
        expected = file.asimage(integrate_frames=0)[:, 0]
        period = 1e9 / file.laser_frequency / file.harmonics
    recording = ff.read(path)
    assert expected.sum() > 0.2 * ticks.size
    assert_array_equal(recording.counts, expected.sum(0))
    assert_array_equal(ff.read(path, frames="each").counts, expected)
    assert recording.timing.period == pytest.approx(period) == recording.window
