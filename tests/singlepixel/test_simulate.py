import numpy as np
import pytest

import flimfast as ff
from flimfast.singlepixel.glyphs import draw_letters
from flimfast.singlepixel.simulate import Instrument, glyph_scenes
from tests.singlepixel.scenes import Scene, paint


def test_measurements_are_those_of_the_dense_matrices():
    scene, instrument = Scene(), Instrument(16, 160)
    lifetime = paint(scene.lifetimes)
    means = instrument.measure(scene.intensity, lifetime, None)
    np.testing.assert_allclose(means, scene.means(), rtol=1e-4, atol=0.01)
    np.testing.assert_allclose(
        instrument.scan(scene.intensity, lifetime, None), scene.cube, 1e-5, 1e-9
    )
    counts = instrument.measure(scene.intensity, lifetime, np.random.default_rng(0))
    bright = means > 5
    assert np.mean((counts - means)[bright] ** 2 / means[bright]) == pytest.approx(1, abs=0.03)
    measured = Instrument(16, 160, irf=scene.irf).decays([0.3, 3])
    np.testing.assert_allclose(measured, instrument.decays([0.3, 3]), atol=2e-4)


def test_glyph_scenes_keep_to_the_papers_ranges():
    intensity, lifetime = glyph_scenes(np.random.default_rng(0), 60)
    assert 1000 < intensity.max() <= 1600
    assert 15 < intensity.max(axis=(1, 2)).min() < 100
    assert ((lifetime >= 0.3) & (lifetime <= 1.5))[intensity > 0].all()
    assert {len(np.unique(image)) - 1 for image in lifetime} == {1, 2, 4}
    np.testing.assert_array_equal(glyph_scenes(np.random.default_rng(0), 1)[0][0], intensity[0])


def test_letters_are_distinct():
    rng = np.random.default_rng(0)
    means = np.stack([draw_letters(rng, 8, text=name).mean(axis=0).ravel() for name in "ILOX7"])
    assert (np.corrcoef(means) - np.eye(5)).max() < 0.7
    with pytest.raises(ff.InputError, match="A to Z"):
        draw_letters(rng, 1, text="é")


def test_tv_on_jittered_glyphs():
    rng, instrument = np.random.default_rng(1), Instrument()
    intensity, lifetime = glyph_scenes(rng, 16)
    counts = instrument.measure(intensity, lifetime, rng, jitter=0.1)
    image = ff.reconstruct(counts, instrument.timing, instrument.patterns, instrument.irf, "tv")
    error = np.abs(np.nan_to_num(image.lifetime) - lifetime)
    assert np.abs(image.intensity - intensity).mean() < 0.1 * intensity.mean()
    assert error.mean() < 0.04
    assert error[intensity > 0].mean() < 0.06
    assert 0.05 < image.shift.std() < 0.2
