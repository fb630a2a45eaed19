"""What real instruments and samples do to a decay, under default settings."""

import numpy as np
import pytest

import flimfast as ff
from flimfast.decay.simulate import gaussian_decays, gaussian_irf
from flimfast.fitting import Status
from tests.fitting.scenes import BINS, FULL, SHORT, decay, draw, mixture, response, typical


@pytest.mark.parametrize("timing", [FULL, SHORT], ids=["12.5 ns", "10 ns"])
def test_the_earlier_pulse_has_not_died_away(timing):
    result = ff.fit(draw(5000 * decay(4, timing), (1000,)), timing, response(timing))
    assert typical(result) == pytest.approx(4, rel=0.01)
    assert abs(np.median(result.background)) < 0.1
    assert result.notes == ()


@pytest.mark.parametrize("timing", [FULL, SHORT], ids=["12.5 ns", "10 ns"])
@pytest.mark.parametrize("given", [True, False], ids=["irf", "no irf"])
def test_an_unknown_period_is_not_taken_for_background(timing, given):
    counts = draw(5000 * decay(4, timing), (1000,))
    result = ff.fit(counts, ff.Timing(timing.bin_width), response(timing) if given else None)
    assert typical(result) == pytest.approx(4, rel=0.015)
    assert result.calibration.period == pytest.approx(12.5, rel=0.03)
    assert "period was unknown" in result.notes[-1]


@pytest.mark.parametrize("lifetime", [0.4, 3.0])
def test_thirty_percent_background(lifetime):
    result = ff.fit(draw(1400 * decay(lifetime) + 600 / BINS, (2000,)), FULL, response())
    assert typical(result) == pytest.approx(lifetime, rel=0.01)
    assert np.median(result.background) == pytest.approx(600 / BINS, rel=0.03)


def recorded_irf(bins, bin_width, centre=1.0):
    timing = ff.Timing(bin_width)
    return ff.Recording(draw(1e6 * response(timing, centre, bins) + 9, dtype=int), ("H",), timing)


RESPONSES = {
    "tiny": 1e-12 * response(),
    "huge": 1e15 * response(),
    "list": response().tolist(),
    "column": response()[:, None],
    "background": draw(1e5 * response() + 150, dtype=int),
    "offset": response() + 0.01,
    "subtracted": draw(1e5 * response() + 150, dtype=float) - 150,
    "cropped": response()[13:28],
    "longer": response(bins=400),
    "finer": recorded_irf(4096, 12.5 / 4096),
    "coarser": recorded_irf(128, 0.075),
    "beyond the window": recorded_irf(1024, 0.04, centre=21),
    "3 bins late": np.roll(response(), 3),
    "0.5 ns early": response(centre=0.5),
    "6.37 ns late": response(centre=7.37),
    "wrapped": np.roll(response(), -20),
    "dye": ff.Reference(draw(1e6 * decay(2.5, centre=1.2) + 30, dtype=int), 2.5),
    "estimated": None,
}


@pytest.fixture(scope="module")
def two_lifetimes():
    return draw(1e5 * mixture([0.4, 2.5], [0.7, 0.3]) + 5, (100,))


@pytest.mark.parametrize("name", RESPONSES)
def test_any_form_of_the_response_gives_the_same_lifetimes(name, two_lifetimes):
    result = ff.fit(two_lifetimes, FULL, RESPONSES[name], components=2)
    np.testing.assert_allclose(np.median(result.lifetimes, axis=0), [0.4, 2.5], rtol=0.01)
    np.testing.assert_allclose(np.median(result.fractions, axis=0), [0.7, 0.3], atol=0.005)


@pytest.mark.parametrize("shift", [-0.613, -0.02, 0.007, 0.5, 5.31])
def test_the_shift_is_found_to_a_picosecond(shift):
    counts = draw(1e4 * mixture([0.3, 2.0], [0.6, 0.4], centre=1 + shift), (500,))
    assert ff.fit(counts, FULL, response()).calibration.shift == pytest.approx(shift, abs=1e-3)


def test_a_dye_stands_in_for_a_response_of_any_shape():
    def seen(lifetime):  # With a reflection, which no estimated shape has.
        return 0.9 * decay(lifetime) + 0.1 * decay(lifetime, centre=2.2)

    dye = ff.Reference(draw(1e8 * seen(2.5) + 1000, dtype=int), 2.5)
    result = ff.fit(draw(1e4 * seen(0.6), (200,)), FULL, dye)
    assert typical(result) == pytest.approx(0.6, rel=0.01)
    assert result.calibration.irf_source == "reference"


@pytest.mark.parametrize("centre", [9.0, 11.6, 12.45])
@pytest.mark.parametrize("period", [12.5, None])
@pytest.mark.parametrize("given", [True, False], ids=["irf", "no irf"])
def test_a_decay_that_wraps_round(centre, period, given):
    counts = draw(5000 * decay(2, centre=centre) + 1, (500,))
    result = ff.fit(counts, ff.Timing(FULL.bin_width, period), response() if given else None)
    assert typical(result) == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize("start", [0, 20])
@pytest.mark.parametrize("given", [True, False], ids=["delta", "no irf"])
@pytest.mark.parametrize("period", [12.5, None])
def test_a_decay_that_starts_with_a_step(start, given, period):
    since = (np.arange(BINS) - start) % BINS * FULL.bin_width
    counts = draw(700 * np.exp(-since / 0.3) + 300 * np.exp(-since / 1.2), (200,))
    irf = np.eye(BINS)[start] if given else None
    result = ff.fit(counts, ff.Timing(FULL.bin_width, period), irf, components=2)
    np.testing.assert_allclose(np.median(result.lifetimes, axis=0), [0.3, 1.2], rtol=0.02)
    np.testing.assert_allclose(np.median(result.fractions, axis=0), [0.7, 0.3], atol=0.015)


@pytest.mark.parametrize("centre", [2.0, 2.1, 2.2, 2.3])
def test_a_pulse_narrower_than_the_bins(centre):
    timing = ff.Timing(12.5 / 32, 12.5)
    counts = draw(5000 * gaussian_decays(1.5, timing, 32, centre, 0.1), (500,))
    result = ff.fit(counts, timing, gaussian_irf(timing, 32, 1.96, 0.1))
    assert typical(result) == pytest.approx(1.5, rel=0.01)
    assert result.notes == ()


@pytest.mark.parametrize("lifetime", [0.5, 2.0])
def test_an_estimated_response_has_a_tail(lifetime):
    seen = (lifetime * decay(lifetime) - 0.15 * decay(0.15)) / (lifetime - 0.15)
    result = ff.fit(draw(2000 * seen.clip(0), (1000,)), FULL)
    assert typical(result) == pytest.approx(lifetime, rel=0.01)
    assert "estimated" in result.notes[0]


@pytest.mark.parametrize("centre", np.linspace(0.5, 0.54, 6))
def test_an_estimate_does_not_collapse_on_a_mixture(centre):
    timing = ff.Timing(0.048, 13.168)
    counts = draw(
        [1.9e6, 7e6] @ gaussian_decays([0.08, 1.13], timing, 274, centre, 0.12), dtype=int
    )
    found = ff.fit(counts + 5000, timing).calibration
    np.testing.assert_allclose(found.lifetimes, [0.08, 1.13], rtol=0.04)
    assert found.fitted.all()


def test_bins_at_the_converter_limits_are_left_out():
    gain = np.r_[[0] * 9, 0.2, 0.6, [1] * 226, 1.8, 0.7, 0.3, [0] * 16]
    result = ff.fit(draw((3000 * decay(3, centre=2) + 1) * gain, (1000,)), FULL, response())
    assert typical(result) == pytest.approx(3, rel=0.01)
    assert not result.calibration.fitted[gain != 1].any()
    assert result.calibration.fitted.sum() > 220


def test_pixels_without_a_lifetime_say_why_and_leave_the_rest_alone():
    counts = draw(1000 * decay(2), (40,))
    odd = np.zeros((4, BINS), np.uint16)
    odd[1, 30], odd[2], odd[3] = 1, 7, (1e7 * decay(0.3)).clip(max=65535)
    alone, result = (ff.fit(c, FULL, response()) for c in (counts, np.r_[counts, odd]))
    few = Status.TOO_FEW_PHOTONS
    assert result.status[40:].tolist() == [few, few, Status.NO_DECAY, Status.SATURATED]
    assert np.isnan(result.lifetimes[40:]).all()
    np.testing.assert_allclose(result.lifetimes[:40], alone.lifetimes, rtol=1e-4)


@pytest.mark.parametrize("level", [0, 5])
@pytest.mark.parametrize("irf", [response(), None], ids=["irf", "no irf"])
def test_an_image_without_any_decay(level, irf):
    result = ff.fit(draw(np.full(BINS, level), (50,)), FULL, irf)
    assert np.isnan(result.mean_lifetime).mean() > 0.95
    assert "no decay" in result.notes[0]


@pytest.mark.parametrize(("components", "shared"), [(2, False), (3, False), (2, True)])
def test_too_many_components_keep_the_mean_and_show_in_the_errors(components, shared):
    result = ff.fit(draw(2000 * decay(2), (1500,)), FULL, response(), components, shared=shared)
    assert np.mean(abs(result.mean_lifetime / 2 - 1) < 0.1) > 0.98
    assert typical(result) == pytest.approx(2, rel=0.01)
    assert np.mean(result.lifetime_errors.max(axis=1) > 1) > 0.98
    assert "only 1 component" in result.notes[0]
    np.testing.assert_allclose(np.nanmedian(result.fractions.sum(axis=1)), 1, rtol=1e-5)


def test_a_rare_mixture_is_still_found_where_the_pooled_decay_hides_it():
    counts = draw(3000 * decay(2), (3000,))
    counts[0] = draw(3000 * mixture([0.3, 3.0], [0.8, 0.2]))
    result = ff.fit(counts, FULL, response(), components=2)
    assert result.calibration.components == 1
    assert (abs(result.lifetimes[0] - [0.3, 3]) < 3 * result.lifetime_errors[0]).all()
    assert (result.lifetime_errors[0] < 0.2 * result.lifetimes[0]).all()


@pytest.mark.parametrize("lifetimes", [[0.4, 2.5], [0.08, 2.0], [0.2, 1.0, 4.0]])
def test_a_mixture_rejects_one_component(lifetimes):
    counts = draw(1e4 * mixture(lifetimes, 1 / np.sqrt(lifetimes)), (300,))
    result = ff.fit(counts, FULL, response())
    assert f"rejects a model of 1 component: it needs {len(lifetimes)}" in result.notes[0]
    assert result.notes[0] in repr(result)
    assert lifetimes[0] < typical(result) < lifetimes[-1]


def test_negative_counts_need_least_squares():
    counts = draw(2000 * decay(1.5, centre=1.1) + 10, (500,), dtype=np.float32) - 10
    with pytest.raises(ff.InputError, match="negative"):
        ff.fit(counts, FULL, response())
    result = ff.fit(counts, FULL, response(), estimator="lsq")
    assert typical(result) == pytest.approx(1.5, rel=0.01)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_stays_in_its_pixel(value):
    counts = draw(1000 * decay(2), (6, 6), dtype=np.float32)
    counts[2, 3, 50] = value
    result = ff.fit(counts, FULL, response(), binning=1)
    assert np.argwhere(np.isnan(result.mean_lifetime)).tolist() == [[2, 3]]
    assert result.status[2, 3] == Status.NOT_FINITE


@pytest.mark.parametrize("scale", [1e-6, 0.37, 1e4])
def test_curves_on_any_scale(scale):
    counts = draw(1e5 * mixture([0.5, 2.5], [0.5, 0.5], centre=1.1) + 3)
    plain, scaled = (ff.fit(c, FULL, response(), 2) for c in (counts, scale * counts))
    np.testing.assert_allclose(scaled.lifetimes, plain.lifetimes, rtol=2e-3)
    assert scaled.notes == ()
