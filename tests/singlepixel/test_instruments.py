"""What real instruments and samples do to the measurements, under default settings."""

import numpy as np
import pytest

import flimfast as ff
from flimfast.backend.fit import Status
from flimfast.decay.simulate import gaussian_decays, gaussian_irf
from tests.singlepixel.scenes import PATCHES, PHOTONS, TIMING, Scene, paint, patch_means

SCENE = Scene()


@pytest.mark.parametrize("shift", [-0.3, 0.013, 5.0, 11.0, 11.45])
def test_the_pulse_may_come_at_any_time(shift):
    scene = Scene(shift=shift)
    image = scene.reconstruct()
    scene.check(image)
    assert (image.shift - shift + 1) % 12.5 - 1 == pytest.approx(0, abs=0.004)
    scene.check(scene.reconstruct(shift=shift))


@pytest.mark.parametrize("lifetimes", [(0.1, 0.15, 0.2), (6, 5, 3), (2.5, 0.6, 4)])
def test_short_and_long_lifetimes(lifetimes):
    scene = Scene(lifetimes)
    scene.check(scene.reconstruct(scene.counts(10 * scene.cube), exposure=10))


@pytest.mark.parametrize("window", [12.5, 10])
@pytest.mark.parametrize("period", [12.5, None])
def test_the_earlier_pulse_is_no_background(window, period):
    scene = Scene((4, 4, 4), ff.Timing(window / 256, 12.5))
    counts = scene.counts(10 * scene.cube)
    scene.check(
        scene.reconstruct(counts, timing=ff.Timing(window / 256, period), exposure=10), 0.01
    )


@pytest.mark.parametrize("lifetimes", [(0.4, 1.2, 0.8), (4, 3, 2)])
def test_background_light(lifetimes):
    scene = Scene(lifetimes)
    cube = 0.7 * scene.cube + 0.3 * scene.intensity[..., None] / 256
    scene.check(scene.reconstruct(scene.counts(10 * cube), exposure=10))


def test_light_that_does_not_decay_has_no_lifetime():
    cube = SCENE.cube.copy()
    cube[PATCHES[2]] = PHOTONS[2] / 256
    scene = Scene(patterns=ff.Patterns.by_frequency(16))
    image = scene.reconstruct(scene.counts(cube))
    assert (image.status[PATCHES[2]] == Status.NO_DECAY).mean() > 0.8


def test_converter_limits():
    scene = Scene((4, 3, 2))
    counts = scene.counts(10 * scene.cube)
    counts[..., :6] = counts[..., 245:] = 0
    counts[..., 6:8] //= 2
    counts[..., 243:245] *= 2
    scene.check(scene.reconstruct(counts, exposure=10), intensity=0.05)


def test_any_form_of_irf():
    finer = ff.Timing(TIMING.bin_width / 4, 12.5)
    dye = ff.Reference(1e7 * SCENE.decays(2.0), 2.0)
    for irf, source in (
        (7e4 * np.roll(SCENE.irf, 9) + 20, "measured"),
        (ff.Recording(gaussian_irf(finer, 1024), ("H",), finer), "measured"),
        (dye, "reference"),
        (None, "estimated"),
    ):
        image = SCENE.reconstruct(irf=irf)
        SCENE.check(image)
        assert image.irf_source == source


@pytest.mark.parametrize(("bins", "width"), [(4, 1.0), (8, 0.78), (16, 0.78), (64, 0.195)])
def test_gates_wider_than_the_pulse(bins, width):
    scene = Scene(timing=ff.Timing(width, 12.5), bins=bins)
    counts = scene.counts(10 * scene.cube)
    scene.check(scene.reconstruct(counts, exposure=10), lifetime=0.05)


@pytest.mark.parametrize(("bins", "width"), [(3, 2.0), (5, 0.78), (8, 1.56), (12, 0.78)])
@pytest.mark.parametrize("period", [12.5, None])
def test_few_gates_without_an_irf(bins, width, period):
    scene = Scene((1.0, 2.0, 1.5), ff.Timing(width, 12.5), bins)
    counts, timing = scene.counts(100 * scene.cube), ff.Timing(width, period)
    scene.check(scene.reconstruct(counts, irf=None, exposure=100, timing=timing), lifetime=0.05)


@pytest.mark.parametrize("options", [{}, {"irf": None}])
def test_a_pulse_somewhere_in_one_of_two_gates_gives_no_lifetimes(options):
    scene = Scene(timing=ff.Timing(2.0, 12.5), bins=2)
    image = scene.reconstruct(**options)
    assert np.isnan(image.lifetime).all()
    assert (image.status == Status.NO_DECAY).all()
    np.testing.assert_allclose(patch_means(image.intensity), PHOTONS, rtol=0.03)


@pytest.mark.parametrize("bins", [2, 3, 6])
def test_few_gates_with_a_finely_recorded_irf(bins):
    scene = Scene(timing=ff.Timing(3.2 / bins, 12.5), bins=bins)
    irf = ff.Recording(SCENE.irf, ("H",), TIMING)
    scene.check(scene.reconstruct(irf=irf), lifetime=0.03)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("kind", ["gain", "electronic"])
def test_noise_above_poisson_is_measured(kind, signed):
    rng = np.random.default_rng(1)
    if kind == "gain":
        counts = 50.0 * SCENE.counts(SCENE.cube / 50)
    else:
        spread = np.sqrt(49 * SCENE.intensity.sum() / 512)
        counts = SCENE.counts() + rng.normal(0, spread, (160, 2, 256))
    image = SCENE.reconstruct(counts[:, 0] - counts[:, 1] if signed else counts, signed=signed)
    assert 35 < image.noise < 70
    assert 0.3 < image.misfit < 1.5
    SCENE.check(image, lifetime=0.12, intensity=0.1)


def test_flicker_drift_and_uneven_pairs():
    counts, rng = SCENE.counts(), np.random.default_rng(2)
    flicker = SCENE.reconstruct(counts * rng.normal(1, 0.01, (160, 2, 1)))
    assert flicker.noise == pytest.approx(1 + 0.01**2 * SCENE.intensity.sum() / 2, rel=0.4)
    SCENE.check(flicker, intensity=0.05)

    drift = SCENE.reconstruct(counts * np.linspace(1, 0.9, 320).reshape(160, 2, 1))
    assert drift.noise < 1.5
    SCENE.check(drift, intensity=0.06)

    uneven = counts + np.isin(np.arange(160), [0, 1, 40])[:, None, None] * SCENE.means()[0, 0]
    assert SCENE.reconstruct(uneven).noise < 1.5


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_unit_of_the_counts_does_not_matter(scale):
    plain, scaled = SCENE.reconstruct(), SCENE.reconstruct(scale * SCENE.counts())
    np.testing.assert_allclose(scaled.intensity / scale, plain.intensity, atol=1)
    np.testing.assert_allclose(patch_means(scaled.lifetime), patch_means(plain.lifetime), 1e-3)


@pytest.mark.parametrize(("method", "whole"), [("tv", False), ("direct", True), ("auto", True)])
def test_dark_flat_field_and_exposure(device, method, whole):
    device = "cpu" if method == "auto" else device
    scene, rng = Scene(patterns=ff.Patterns.by_frequency(16)), np.random.default_rng(3)
    flat = np.tile(np.linspace(0.5, 1.5, 16), (16, 1))
    exposure = rng.uniform(0.5, 3, (256, 2))
    dark = 30 + 5e3 * scene.irf
    if whole:  # Stray excitation light, which differs from pattern to pattern.
        dark = scene.means(rng.uniform(0, 400, (16, 16, 1)) * scene.irf) * exposure[..., None]
    signal = scene.means(scene.cube * flat[..., None])
    counts = rng.poisson(
        signal * exposure[..., None] + dark * (1 if whole else exposure[..., None])
    )
    image = scene.reconstruct(
        counts, method, dark=dark, flat=900 * flat, exposure=exposure, device=device
    )
    scene.check(image)
    assert 0.6 < image.noise < 1.5
    np.testing.assert_allclose(image.decays().sum(axis=-1), image.intensity, atol=0.2, rtol=1e-4)


def test_unlit_pixels_are_masked():
    flat = np.ones((16, 16))
    flat[0] = 0
    image = SCENE.reconstruct(flat=flat)
    assert (image.status[0] == Status.MASKED).all()
    assert np.isnan(image.intensity[0]).all()
    SCENE.check(image)


@pytest.mark.parametrize(
    ("method", "given"),
    [("tv", None), ("direct", (0.3, 2.5)), ("direct", (2.5, np.nan)), ("net", (None, 2.5))],
)
def test_two_components(device, method, given):
    if method == "net":
        device = "cpu"  # Its own tests cover ONNX Runtime's providers.
    fractions, lifetimes = np.array([[0.9, 0.1], [0.7, 0.3], [0.4, 0.6]]), np.array([0.3, 2.5])
    shares = fractions * lifetimes / (fractions @ lifetimes)[:, None]
    scene = Scene(tuple(shares @ lifetimes), patterns=ff.Patterns.by_frequency(16))
    counts = scene.counts(scene.intensity[..., None] * paint(shares @ scene.decays(lifetimes)))
    image = scene.reconstruct(counts, method, components=2, lifetimes=given, device=device)
    np.testing.assert_allclose(image.lifetimes, lifetimes, rtol=0.03)
    np.testing.assert_allclose(patch_means(image.fractions), fractions, atol=0.02)
    assert 1e-4 < np.nanmedian(image.fraction_errors) < 0.05
    scene.check(image)
    scene.check(scene.reconstruct(counts, method), lifetime=0.03)


def test_two_components_asked_of_one():
    scene = Scene((1, 1, 1))
    image = scene.reconstruct(components=2)
    scene.check(image)
    np.testing.assert_allclose(image.lifetimes, 1, rtol=0.01)
    assert np.nanmin(image.fraction_errors) == 1


@pytest.mark.parametrize("method", ["tv", "direct"])
def test_the_mean_lifetime_of_mixtures_on_a_background(method):
    shares, lifetimes = np.array([[2, 2, 6], [3, 2, 5], [2, 4, 4]]) / 10, np.array([0.4, 1.2, 3.5])
    scene = Scene(tuple(shares @ lifetimes), ff.Timing(10 / 256, 12.5))
    decays = gaussian_decays(lifetimes, scene.timing, 256)
    counts = scene.counts(scene.intensity[..., None] * paint(shares @ decays + 0.1 / 256))
    found = patch_means(scene.reconstruct(counts, method).lifetime)
    np.testing.assert_allclose(found, scene.lifetimes, rtol=0.05)
