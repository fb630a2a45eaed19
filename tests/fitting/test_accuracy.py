"""Bias, spread and errors under default settings. `pytest -s` prints the figures."""

import numpy as np
import pytest

import flimfast as ff
from flimfast.fitting import Status
from tests.fitting.scenes import FULL, decay, draw, response, typical
from tests.reference.reconvolution import lifetime_bound


@pytest.mark.parametrize("background", [0.0, 0.2])
@pytest.mark.parametrize("lifetime", [0.15, 0.5, 1.0, 2.0, 3.0, 5.0])
def test_fits_are_unbiased_and_reach_the_cramer_rao_bound(lifetime, background):
    counts = draw(1000 * decay(lifetime) + background, (20_000 if lifetime > 3 else 8000,))
    result = ff.fit(counts, FULL, response())
    bias = typical(result) / lifetime - 1
    spread = result.mean_lifetime.std() / lifetime_bound(decay, lifetime, 1000, background)
    covered = np.mean(abs(result.mean_lifetime - lifetime) < result.lifetime_errors[:, 0])
    unaided = typical(ff.fit(counts, FULL)) / lifetime - 1
    print(f"\n{lifetime} {background} {bias:+.2%} {spread:.3f} {covered:.1%} {unaided:+.2%}")
    assert abs(bias) < 0.01
    assert abs(unaided) < 0.03
    if lifetime <= 3:
        assert spread < 1.05
        assert 0.65 < covered < 0.71


def test_dim_pixels_converge():
    rng = np.random.default_rng(0)
    shapes = np.array([decay(lifetime) for lifetime in np.geomspace(0.15, 5, 20)])
    counts = rng.multinomial(50, shapes / shapes.sum(axis=1, keepdims=True), (1000, 20))
    converged = np.mean(ff.fit(counts, FULL, response()).status <= Status.AT_BOUND)
    print(f"\n{converged:.3%} converged")
    assert converged >= 0.999


@pytest.mark.parametrize("irf", [response(centre=1.4), None], ids=["shifted", "none"])
def test_a_wide_mix_of_lifetimes_does_not_pass_for_a_shift(irf):
    lifetimes = np.geomspace(0.15, 4, 12)
    counts = draw(1000 * np.array([decay(lifetime) for lifetime in lifetimes])[:, None], (12, 1000))
    result = ff.fit(counts, FULL, irf)
    np.testing.assert_allclose(np.median(result.mean_lifetime, axis=1), lifetimes, rtol=0.02)


@pytest.mark.parametrize("lifetime", [0.2, 2.0])
def test_least_squares_is_unbiased_and_its_errors_hold(lifetime):
    result = ff.fit(draw(1000 * decay(lifetime), (3000,)), FULL, response(), estimator="lsq")
    assert typical(result) == pytest.approx(lifetime, rel=0.01)
    assert 0.63 < np.mean(abs(result.lifetimes - lifetime) < result.lifetime_errors) < 0.73
    assert result.chi2.mean() == pytest.approx(1, abs=0.1)


def test_a_cuvette_is_exact():
    timing = ff.Timing(12.5 / 4096, 12.5)
    curve = 4e6 * decay(0.6, timing, 1.13, 4096) + 6e6 * decay(3.5, timing, 1.13, 4096) + 20
    result = ff.fit(draw(curve, dtype=np.uint32), timing, response(timing, bins=4096), 2)
    assert result.status.shape == ()
    assert (abs(result.lifetimes - [0.6, 3.5]) < 3 * result.lifetime_errors).all()
    assert (result.lifetime_errors < 0.003 * result.lifetimes).all()
    assert result.calibration.shift == pytest.approx(0.13, abs=5e-4)
    assert result.chi2 == pytest.approx(1, abs=0.07)


def test_the_error_of_a_dim_curve_includes_that_of_its_shift():
    curves = draw(500 * decay(0.2, centre=1.2) + 0.1, (150,))
    fits = [ff.fit(curve, FULL, response()) for curve in curves]
    lifetimes, errors = np.array([(fit.lifetimes[0], fit.lifetime_errors[0]) for fit in fits]).T
    assert np.median(lifetimes) == pytest.approx(0.2, rel=0.02)
    assert lifetimes.std() / errors.mean() == pytest.approx(1, abs=0.15)
