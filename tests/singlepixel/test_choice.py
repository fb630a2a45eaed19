"""Scenes on which the network is weak, where ``auto`` must still be as good as `tv`."""

import numpy as np
import pytest

import flimfast as ff
from flimfast.singlepixel.simulate import Instrument

DOWN, ACROSS = np.mgrid[:32, :32]
LIFETIME = np.where(ACROSS < 16, 0.6, 1.8)
DISCS = (np.hypot(DOWN - 10, ACROSS - 8) < 6) | (np.hypot(DOWN - 21, ACROSS - 23) < 6)
POINTS = np.random.default_rng(0).random((32, 32)) < 0.02


@pytest.mark.parametrize(
    ("photons", "backdrop", "patterns"),
    [
        pytest.param(800.0 * DISCS, 80, 512, id="backdrop"),
        pytest.param(60 + 200.0 * ((DOWN // 8 + ACROSS // 8) % 2), 0, 60, id="checkerboard"),
        pytest.param(1e4 * POINTS, 0, 60, id="points"),
    ],
)
def test_auto_is_no_worse_than_tv(photons, backdrop, patterns):
    timing = ff.Timing(0.125, 12.5)
    instrument = Instrument(32, patterns, 96, timing)
    cube = photons[..., None] * instrument.decays(LIFETIME) + backdrop / 96
    counts = instrument.measure_decays(cube, np.random.default_rng(0))
    errors = {}
    for method in "auto", "tv", "net":
        image = ff.reconstruct(counts, timing, instrument.patterns, instrument.irf, method)
        lifetime = np.abs(np.nan_to_num(image.lifetime) - LIFETIME)[photons > 0].mean()
        errors[method] = np.array([np.abs(image.intensity - cube.sum(axis=2)).mean(), lifetime])
    assert (errors["net"] > 1.2 * errors["tv"]).any(), "the scene no longer tests the choice"
    assert (errors["auto"] <= errors["tv"]).all()
