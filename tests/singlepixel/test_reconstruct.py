"""The methods, on clean measurements and on arrays of every kind."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import flimfast as ff
from flimfast.backend.devices import to_host
from flimfast.backend.fit import Status
from tests.singlepixel.scenes import PATCHES, Scene, paint, patch_means

SCENE = Scene()


@pytest.mark.parametrize("method", ["tv", "direct", "tvrecon"])
def test_every_device_finds_the_patches(device, method):
    few = Scene(timing=ff.Timing(0.1, 12.5), bins=40, patterns=ff.Patterns.by_frequency(16))
    scene = few if method == "tvrecon" else Scene(shift=0.07, patterns=few.patterns)
    image = scene.reconstruct(method=method, device=device)
    scene.check(image, intensity=0.05)
    assert image.method == method
    assert image.shift == pytest.approx(scene.shift, abs=0.01)
    assert np.isnan(image.lifetime[scene.intensity == 0]).mean() > 0.9
    np.testing.assert_array_equal(np.isnan(image.lifetime), image.status >= Status.NOT_CONVERGED)
    np.testing.assert_array_equal(np.isnan(image.lifetime), np.isnan(image.lifetime_error))
    decays = image.decays()
    np.testing.assert_allclose(decays.sum(axis=-1), image.intensity, atol=0.1, rtol=1e-4)
    error = np.abs(patch_means(decays) - patch_means(scene.cube)).sum(axis=1)
    assert (error < 0.07 * patch_means(scene.intensity)).all()


def test_direct_is_the_inverse_transform_of_every_gate(device):
    scene = Scene(patterns=ff.Patterns.by_frequency(16))
    image = scene.reconstruct(scene.means(), "direct", device=device)
    np.testing.assert_allclose(image.decays(), scene.cube, atol=0.01)
    np.testing.assert_allclose(image.intensity, scene.intensity, atol=0.05)


def test_tv_fills_in_what_the_patterns_miss():
    tv, direct = (SCENE.reconstruct(method=m).intensity - SCENE.intensity for m in ("tv", "direct"))
    assert np.abs(tv).mean() < 0.15 * np.abs(direct).mean()


@pytest.mark.parametrize("method", ["tv", "direct", "tvrecon", "auto"])
def test_scenes_do_not_affect_each_other(method):
    counts = np.stack([Scene(shift=0.1 * k).counts(seed=k) for k in range(6)]).astype(np.float32)
    counts[1], counts[2, 7, 1, 30], counts[4] = 0, np.nan, 3
    batch = SCENE.reconstruct(counts.reshape(2, 3, 160, 2, 256), method, threads=1)
    threaded = SCENE.reconstruct(counts, method, threads=3)
    alone = SCENE.reconstruct(counts[5], method)
    for name in ("intensity", "lifetime", "lifetime_error", "status", "shift", "misfit"):
        np.testing.assert_array_equal(getattr(batch, name).ravel(), getattr(threaded, name).ravel())
        np.testing.assert_array_equal(getattr(batch, name)[1, 2], getattr(alone, name))
    assert np.abs(threaded.intensity[[1, 4]]).max() < 1e-3
    assert (threaded.status[[1, 4]] == Status.TOO_FEW_PHOTONS).all()
    assert (threaded.status[2] == Status.NOT_FINITE).all()
    assert np.isnan(threaded.intensity[2]).all()
    assert batch.decays().shape == (2, 3, 16, 16, 256)


def test_any_array_gives_the_same_result():
    counts = SCENE.counts()
    expected = SCENE.reconstruct(counts)
    locked = counts.copy()
    locked.flags.writeable = False
    spaced = np.repeat(counts, 2, axis=-1)[..., ::2]
    for variant in (
        locked,
        spaced,
        np.asfortranarray(counts),
        *map(counts.astype, (">u4", "f8", "i8")),
    ):
        image = SCENE.reconstruct(variant)
        np.testing.assert_allclose(image.intensity, expected.intensity, atol=0.05)
        np.testing.assert_allclose(image.lifetime, expected.lifetime, atol=1e-4)


def test_differences_give_what_pairs_give(device):
    counts = SCENE.counts().astype(np.int32)
    SCENE.check(SCENE.reconstruct(counts[:, 0] - counts[:, 1], signed=True, device=device))


@pytest.mark.parametrize("method", ["tv", "direct", "tvrecon", "auto"])
@pytest.mark.parametrize(("size", "count"), [(1, 1), (2, 3), (4, 16), (256, 40)])
def test_small_and_large_sizes(method, size, count):
    scene = Scene(timing=ff.Timing(0.1, 12.5), bins=41)
    patterns = ff.Patterns.by_frequency(size, count)
    if size == 256 and method == "tvrecon":
        patterns = ff.Patterns.by_frequency(32, count)
    share = np.where(patterns.index[:, None] == 0, [1, 0], 0.5)
    counts = np.random.default_rng(0).poisson(1e7 * share[..., None] * scene.decays(0.9))
    image = scene.reconstruct(counts, method, patterns=patterns)
    np.testing.assert_allclose(image.intensity, 1e7 / patterns.size**2, rtol=0.05)
    np.testing.assert_allclose(image.lifetime, 0.9, rtol=0.03)


@pytest.mark.parametrize("method", ["tv", "direct", "tvrecon"])
def test_one_gate_and_no_scenes(device, method):
    totals = SCENE.counts().sum(axis=-1)
    image = ff.reconstruct(totals, None, SCENE.patterns, method=method, device=device)
    assert np.corrcoef(image.intensity.ravel(), SCENE.intensity.ravel())[0, 1] > 0.95
    assert np.isnan(image.lifetime).all()
    assert (image.status == Status.NO_DECAY).all()
    timed = SCENE.reconstruct(totals[..., None], method, irf=None, device=device)
    np.testing.assert_array_equal(timed.intensity, image.intensity)
    empty = SCENE.reconstruct(np.zeros((0, 160, 2, 256)), method, device=device)
    assert empty.decays().shape == (0, 16, 16, 256)


def test_without_the_uniform_pattern():
    scene = Scene(patterns=ff.Patterns(16, SCENE.patterns.index[1:]))
    counts = scene.counts().astype(np.int32)
    scene.check(scene.reconstruct(counts))
    signed = scene.reconstruct(counts[:, 0] - counts[:, 1], signed=True)
    assert np.abs(signed.intensity - scene.intensity).mean() < 40
    assert np.isnan(signed.lifetime).all()


@pytest.mark.parametrize("method", ["direct", "tv"])
def test_errors_match_the_scatter(method):
    scene = Scene(patterns=ff.Patterns.by_frequency(16))
    counts = np.stack([scene.counts(scene.cube / 10, seed) for seed in range(24)])
    image = scene.reconstruct(counts, method)
    ratio = patch_means(image.lifetime.std(axis=0)) / patch_means(image.lifetime_error.mean(axis=0))
    low, high = (0.8, 1.2) if method == "direct" else (0.4, 1.3)
    assert low < ratio.min() <= ratio.max() < high


@pytest.mark.parametrize("method", ["tv", "auto"])
def test_errors_cover_the_detail_that_is_lost(method):
    rough = gaussian_filter(np.random.default_rng(0).normal(size=(16, 16)), 1)
    lifetime = np.exp(rough)
    image = SCENE.reconstruct(SCENE.counts(2000 * SCENE.decays(lifetime)), method)
    assert 0.5 < np.sqrt(np.mean(((image.lifetime - lifetime) / image.lifetime_error) ** 2)) < 1.5


def test_tvrecon_keeps_a_dim_object_beside_a_bright_one():
    scene = Scene(timing=ff.Timing(0.1, 12.5), bins=40, patterns=ff.Patterns.by_frequency(16))
    cube = scene.cube * paint([10, 0.6, 0])[..., None]
    lifetime = scene.reconstruct(scene.counts(cube), "tvrecon").lifetime
    np.testing.assert_allclose(patch_means(lifetime)[:2], scene.lifetimes[:2], rtol=0.1)


def test_misfit_shows_an_image_that_does_not_explain_the_data():
    counts = SCENE.counts()
    assert 0.3 < SCENE.reconstruct(counts).misfit < 1.5
    assert SCENE.reconstruct(counts[:, ::-1]).misfit > 100


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"method": "direct"}, {"components": 2, "dark": 0.0}])
def test_cupy_in_gives_cupy_out(gpu, options):
    counts = gpu.xp.asarray(np.stack([SCENE.counts()] * 3))
    image, expected = SCENE.reconstruct(counts, **options), SCENE.reconstruct(**options)
    assert isinstance(image.lifetime, gpu.xp.ndarray)
    np.testing.assert_allclose(to_host(image.decays())[2], expected.decays(), atol=1)
    planned = SCENE.plan(**options)(counts)
    for patch in PATCHES:
        np.testing.assert_allclose(
            to_host(planned.lifetime)[2][patch], expected.lifetime[patch], 0.01
        )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"counts": np.zeros((160, 256))}, "signed=True"),
        ({"counts": np.zeros((320, 256))}, "alternate"),
        ({"counts": np.zeros((159, 2, 256))}, "number of patterns"),
        ({"counts": np.zeros((160, 2, 0))}, "gates"),
        ({"counts": "file.npy"}, "numbers"),
        ({"signed": True}, "look like pairs"),
        ({"timing": 0.05}, "Timing"),
        ({"timing": None}, "Timing"),
        ({"patterns": 160}, "by_frequency"),
        ({"method": "tval3"}, "method must be"),
        ({"irf": np.ones(256)}, "flat"),
        ({"components": 3}, "1 or 2"),
        ({"components": 2, "method": "tvrecon"}, "components=2"),
        ({"components": 2, "lifetimes": (1, 1)}, "differ"),
        ({"components": 2, "lifetimes": (1, -2)}, "positive"),
        ({"lifetimes": (1, 2)}, "components=2"),
        ({"exposure": np.ones(7)}, "exposure has the shape"),
        ({"exposure": 0}, "positive"),
        ({"dark": np.ones(7)}, "dark has the shape"),
        ({"dark": np.nan}, "NaN"),
        ({"flat": np.ones((4, 4))}, "16 x 16"),
        ({"flat": np.zeros((16, 16))}, "positive"),
        ({"shift": np.inf}, "shift"),
        ({"weight": 0}, "weight"),
        ({"model": "net.onnx"}, "no model"),
    ],
)
def test_refusals(change, cause):
    with pytest.raises(ff.InputError, match=cause):
        SCENE.reconstruct(**{"counts": np.zeros((160, 2, 256))} | change)


@pytest.mark.parametrize("seed", range(60))
def test_any_numbers_give_a_result_with_a_status(seed):
    rng = np.random.default_rng(seed)
    size, bins = rng.choice([1, 2, 4, 16]), int(rng.choice([3, 8, 17, 64, 133]))
    patterns = ff.Patterns(size, rng.integers(0, size**2, rng.integers(1, size**2 + 3)))
    shape, signed = (2, patterns.count, 2, bins), seed % 4 == 0
    counts = (
        rng.poisson(0.001, shape),
        rng.normal(size=shape),
        np.full(shape, 65535, np.uint16),
        -rng.poisson(100 * 0.9 ** np.arange(bins), shape),
        1e-30 * rng.random(shape),
    )[seed % 5]
    image = ff.reconstruct(
        counts[:, :, 0] if signed else counts,
        ff.Timing(12.5 / bins, rng.choice([12.5, 400, None])),
        patterns,
        np.eye(bins)[rng.integers(bins)] if bins > 3 else None,
        ("tv", "direct", "auto")[seed % 3],
        signed=signed,
        components=int(rng.integers(1, 3)),
    )
    assert np.isfinite(image.decays()).all()
    np.testing.assert_array_equal(np.isnan(image.lifetime), image.status >= Status.NOT_CONVERGED)
